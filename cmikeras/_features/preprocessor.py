"""A typed table as a narrow matrix, by what its training rows showed. `table_net` widens it."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from cmikeras._core.types import Config, Tensor
from cmikeras._data.columns import NUMERIC, Column, as_numbers
from cmikeras._features.categories import Category
from cmikeras._features.feature import Feature
from cmikeras._features.graph import Graph
from cmikeras._features.masking import TermSets, masked, masked_in_graph
from cmikeras._features.numbers import Date, Number, Vector
from cmikeras._features.texts import Text, TextEmbedder

_MAX_CATEGORIES = 8192  # Of all columns together. The commonest of each are kept.
_BLOCK_CELLS = 2**21  # So many numbers are handled at a time.
_KINDS: dict[str, Callable[..., Feature]] = {
    "number": Number,
    "boolean": Number,
    "date": Date,
    "category": Category,
    "text": Text,
    "vector": Vector,
}


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    features: list[Feature]
    text_model: TextEmbedder | None = None

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        columns: Sequence[Column],
        rows: np.ndarray,
        text_model: TextEmbedder | None = None,
        *,
        flag_gaps: bool = True,
    ) -> "Preprocessor":
        categorical = sum(column.kind == "category" for column in columns)
        numeric = [column for column in columns if column.kind in NUMERIC]
        numbers: dict[str, Feature] = {}
        step = max(1, _BLOCK_CELLS // len(frame))
        for some in (numeric[at : at + step] for at in range(0, len(numeric), step)):
            names = [column.name for column in some]
            values = frame[names].to_numpy().T.take(np.sort(rows), axis=1).T
            numbers |= dict(zip(names, Number.fit(some, values, flag_gaps=flag_gaps), strict=True))

        def fit_one(column: Column) -> Feature:
            cells = frame[column.name].iloc[rows]
            if column.kind == "category":
                return Category.fit(column, cells, most=_MAX_CATEGORIES // categorical)
            if column.kind == "text":
                return Text.fit(column, cells, embedded=text_model.width if text_model else 0)
            if column.kind == "vector":
                return Vector.fit(column)
            return Date.fit([column], as_numbers(cells)[:, None], flag_gaps=flag_gaps)[0]

        return cls([numbers.get(column.name) or fit_one(column) for column in columns], text_model)

    @classmethod
    def from_config(cls, features: list[Config], text_model: TextEmbedder | None) -> "Preprocessor":
        fields = [each | {"column": Column(**each["column"])} for each in features]
        return cls([_KINDS[each["column"].kind](**each) for each in fields], text_model)

    def masking(self, sets: TermSets) -> "Preprocessor":
        """For new rows, after it was fitted on texts in which these sets were masked."""
        features = [
            dataclasses.replace(each, masked=sets) if each.column.kind == "text" else each
            for each in self.features
        ]
        return dataclasses.replace(self, features=features)

    @property
    def columns(self) -> list[Column]:
        return [feature.column for feature in self.features]

    def places(self) -> Iterator[tuple[Feature, slice]]:
        """Each feature, and its columns of the matrix."""
        start = 0
        for feature in self.features:
            yield feature, slice(start, start + feature.width)
            start += feature.width

    def transform(self, frame: Mapping[str, pd.Series], *, progress: bool) -> np.ndarray:
        rows = len(frame[self.columns[0].name])
        x = np.zeros((rows, sum(feature.width for feature in self.features)), "float32")
        self._fill_in_numbers(frame, x)
        for feature, place in self.places():
            if feature.column.kind in NUMERIC:
                continue
            cells, out = frame[feature.column.name], x[:, place]
            if feature.masked:
                cells = pd.Series(masked(cells, feature.masked))
            if self.text_model and feature.embedded:
                out[:, : feature.embedded] = self.text_model.embed(list(cells), progress=progress)
            feature.transform(cells, out[:, feature.embedded :])
        return x

    def _fill_in_numbers(self, frame: Mapping[str, pd.Series], x: np.ndarray) -> None:
        """All numeric columns at once. The rest of `x` becomes zeros."""
        places = [(each, at.start) for each, at in self.places() if each.column.kind in NUMERIC]
        if not places:
            return
        features, starts = zip(*places, strict=True)
        block = pd.DataFrame(frame, copy=False)[[each.column.name for each in features]]
        step = max(1, _BLOCK_CELLS // x.shape[1])
        for start in range(0, len(x), step):
            values = (block if len(x) <= step else block.iloc[start : start + step]).to_numpy()
            out = np.zeros((len(values), x.shape[1]), x.dtype, order="F")  # As a frame lies.
            Number.fill_in(features, values, out, np.array(starts))
            x[start : start + step] = out

    def in_graph(self, graph: Graph) -> Callable[[Mapping[str, Tensor]], Tensor]:
        """`transform` in TensorFlow, from a dict of raw columns."""
        import tensorflow as tf

        steps = []
        for feature in self.features:
            if self.text_model and feature.embedded:
                steps.append((feature.column.name, self.text_model.in_graph(graph)))
            steps.append((feature.column.name, feature.in_graph(graph)))

        def transform(columns: Mapping[str, Tensor]) -> Tensor:
            cells = {
                each.column.name: masked_in_graph(columns[each.column.name], each.masked)
                for each in self.features
            }
            return tf.concat([tf.cast(step(cells[name]), "float32") for name, step in steps], 1)

        return transform
