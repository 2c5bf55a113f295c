"""A typed table as a narrow matrix, by what its training rows showed. `table_net` widens it."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cmikeras._core.types import Config, Tensor
from cmikeras._inputs import words
from cmikeras._inputs.columns import Column
from cmikeras._inputs.pretrained import TextModel

_MIN_CATEGORY_ROWS = 2
_MAX_CATEGORIES = 8192  # Of all columns together. The commonest of each are kept.


@dataclasses.dataclass(frozen=True)
class Feature:
    """One column's part of the matrix, `width` values wide.

    A number gives itself, and a date its `calendar`. A gap gives `fill`, and is flagged in one more
    value if training rows had gaps. A category gives its place in `vocabulary`, from 1, or else 0.
    A text gives its embedding, if there is a model for that, and then the places of its terms.
    """

    column: Column
    width: int = 1
    fill: float = 0.0
    flags_gaps: bool = False
    vocabulary: list[str] = dataclasses.field(default_factory=list)
    embedded: int = 0  # How much of `width` is an embedding.

    @classmethod
    def from_config(cls, config: Config) -> "Feature":
        return cls(**{**config, "column": Column(**config["column"])})


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    features: list[Feature]
    text_model: TextModel | None = None

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        columns: Sequence[Column],
        rows: np.ndarray,
        text_model: TextModel | None = None,
        *,
        flag_gaps: bool = True,
    ) -> "Preprocessor":
        features, categorical = [], sum(column.kind == "category" for column in columns)
        for column in columns:
            cells = frame[column.name].iloc[rows]
            if column.kind == "category":
                counts = (
                    cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
                )
                common = counts.index[counts >= _MIN_CATEGORY_ROWS]
                feature = Feature(column, vocabulary=list(common[: _MAX_CATEGORIES // categorical]))
            elif column.kind == "text":
                vocabulary, width = words.common_terms(cells.tolist())
                embedded = text_model.frozen.model.output_shape[1] if text_model else 0
                feature = Feature(
                    column, embedded + width, vocabulary=vocabulary, embedded=embedded
                )
            else:
                known = (values := as_numbers(cells))[~np.isnan(values)]
                gaps = flag_gaps and len(known) < len(values)
                width = (len(calendar(0.0)) if column.kind == "date" else 1) + gaps
                feature = Feature(
                    column, width, float(np.median(known)) if len(known) else 0.0, gaps
                )
            features.append(feature)
        return cls(features, text_model)

    @property
    def columns(self) -> list[Column]:
        return [feature.column for feature in self.features]

    def places(self) -> Iterator[tuple[Feature, slice]]:
        """Each feature, and its columns of the matrix."""
        start = 0
        for feature in self.features:
            yield feature, slice(start, start := start + feature.width)

    def transform(self, frame: pd.DataFrame, *, progress: bool) -> np.ndarray:
        x = np.zeros((len(frame), sum(feature.width for feature in self.features)), "float32")
        for feature, place in self.places():
            cells, kind = frame[feature.column.name], feature.column.kind
            if kind == "category":
                x[:, place.start] = cells.cat.set_categories(feature.vocabulary).cat.codes + 1.0
            elif kind == "text":
                embedding, terms = np.split(x[:, place], [feature.embedded], axis=1)
                words.number_terms(cells, feature.vocabulary, terms)
                if self.text_model:
                    embedding[:] = self.text_model.embed(cells.tolist(), progress=progress)
            else:
                gaps = np.isnan(values := as_numbers(cells))
                values = np.where(gaps, feature.fill, values)
                parts = calendar(values) if kind == "date" else [values]
                for index, part in enumerate(parts + [gaps] * feature.flags_gaps, place.start):
                    x[:, index] = part
        return x


def as_numbers(cells: pd.Series) -> np.ndarray:
    """Dates count in days since 1970. A gap is NaN."""
    values = cells.to_numpy()
    if values.dtype.kind == "M":
        return (values - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return values.astype("float64")


def calendar(days: Tensor) -> list[Tensor]:
    """The day itself, the time of the year, the weekday from Monday, and the time of the day."""
    return [days, days % 365.2425, (days + 3) // 1 % 7, days % 1]
