"""How each column's values were spread in training, and how far new rows have drifted from that."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from cmikeras._core.types import ArrayLike, Config
from cmikeras._data.columns import vector_matrix
from cmikeras._data.rows import chunks
from cmikeras._features.feature import Feature
from cmikeras._features.numbers import as_numbers
from cmikeras._features.ranges import blurred

_RANGES = 10
_NAMED_CATEGORIES = 20  # The commonest. The other known ones share a cell.
_UNKNOWN, _GAP = -2, -1  # The last two cells of every profile.
_LEVEL = 0.001  # Of the tests. They run on every batch, so a false alarm must be rare.
_NOTABLE = 0.1  # Of the rows.
_SLACK = 0.02  # A share of gaps or unknown categories that any column may have by now.


@dataclasses.dataclass(frozen=True)
class Profile:
    """The training rows' shares of some cells: ranges between `edges`, or else categories."""

    edges: list[float]
    shares: list[float]
    rows: int

    @classmethod
    def of(cls, cells: pd.Series, feature: Feature | None) -> "Profile":
        edges: ArrayLike = []
        if not _is_category(feature):
            values = _measure(cells, feature)
            known = blurred(values[~np.isnan(values)])
            levels = np.linspace(0, 1, _RANGES + 1)[1:-1]
            edges = np.unique(np.quantile(known, levels, method="lower")) if len(known) else []
        counts = _count(cells, feature, edges)
        return cls(list(map(float, edges)), (counts / len(cells)).tolist(), len(cells))

    def drift(self, cells: pd.Series, feature: Feature | None) -> Config:
        """`drift` is the share of the rows that would have to move to restore the old spread."""
        counts, old = _count(cells, feature, self.edges), np.array(self.shares)
        new = counts / len(cells)
        return {
            "drift": float(np.abs(new - old).sum() / 2),
            "drifted": self._is_exceeded(counts, 1.0),
            "gaps": float(new[_GAP]),
            "training_gaps": float(old[_GAP]),
            "unknown": float(new[_UNKNOWN]),
            "training_unknown": float(old[_UNKNOWN]),
        }

    def is_exceeded(
        self, cells: pd.Series, feature: Feature | None, weights: np.ndarray, part: float
    ) -> bool:
        """Whether no `part` of the training rows, such as half, was spread as these rows are."""
        worth = weights * weights.sum() / np.sum(weights**2)  # They add up to the effective rows.
        return self._is_exceeded(_count(cells, feature, self.edges, worth), part)

    def _is_exceeded(self, counts: np.ndarray, part: float) -> bool:
        old = np.array(self.shares)
        excess = np.maximum(counts / counts.sum() - old / part, 0).sum()
        table = np.array([counts, old * self.rows])
        table = table[:, table.any(axis=0)]
        return bool(excess > _NOTABLE and stats.chi2_contingency(table).pvalue < _LEVEL)


def array_columns(x: ArrayLike, names: Sequence[str] | None) -> dict[str, pd.Series]:
    """An array's columns by `names`. Without them, each row's mean and spread stand for it."""
    if names:
        values = np.concatenate(list(chunks(x)), dtype="float32")
        return {name: pd.Series(column) for name, column in zip(names, values.T, strict=True)}
    flat = (chunk.reshape(len(chunk), -1).astype("float32") for chunk in chunks(x))
    means, spreads = np.hstack([(chunk.mean(axis=1), chunk.std(axis=1)) for chunk in flat])
    return {"mean value": pd.Series(means), "spread of values": pd.Series(spreads)}


def shortfalls(
    cells: Mapping[str, pd.Series], features: Sequence[Feature], profiles: Mapping[str, Profile]
) -> Iterator[str]:
    """The columns with far more gaps, or unknown categories, than training had."""
    for feature in features:
        name = feature.column.name
        profile, rows = profiles.get(name), len(cells[name])
        counts = _count(cells[name], feature, [])
        for place, what in ((_GAP, "a gap"), (_UNKNOWN, "an unknown category")):
            # A model of an earlier release has no profiles, so only a majority is odd.
            usual = profile.shares[place] if profile else 0.4
            count = counts[place]
            if count / rows < usual + _NOTABLE:
                continue
            if stats.binom.sf(count - 1, rows, usual + _SLACK) < _LEVEL:
                before = f", against {usual:.1%} in training" if profile else ""
                yield f"{name!r} has {what} in {count:,} rows of {rows:,}{before}"


def _is_category(feature: Feature | None) -> bool:
    return feature is not None and feature.column.kind == "category"


def _measure(cells: pd.Series, feature: Feature | None) -> np.ndarray:
    """A text or a vector counts by its length."""
    if feature and feature.column.kind == "vector":
        norms = np.linalg.norm(vector_matrix(cells, feature.width), axis=1)
        return np.where(cells.isna(), np.nan, norms.round(4))  # Many are 1 but for rounding.
    if feature and feature.column.kind == "text":
        lengths = cells.str.len().to_numpy("float64")
        return np.where(lengths > 0, lengths, np.nan)
    return as_numbers(cells)


def _count(
    cells: pd.Series, feature: Feature | None, edges: Sequence[float], weights: ArrayLike = None
) -> np.ndarray:
    if feature and _is_category(feature):
        places = np.zeros((len(cells), 1), "int64")
        feature.transform(cells, places)
        size, gaps = _NAMED_CATEGORIES + 3, cells.array.codes < 0
        found = np.where(places[:, 0] > 0, np.minimum(places[:, 0] - 1, size - 3), size + _UNKNOWN)
    else:
        values = _measure(cells, feature)
        size, gaps = len(edges) + 3, np.isnan(values)
        found = np.searchsorted(edges, values)
    return np.bincount(np.where(gaps, size + _GAP, found), weights, size)
