"""Confidence bounds. Counts may be fractions, as the effective sizes of dependent rows are."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from cmikeras._core.types import ArrayLike


class Estimate(NamedTuple):
    """A value with its interval. The value is NaN where it is unknown."""

    value: float
    low: float
    high: float

    @classmethod
    def unknown(cls) -> "Estimate":
        return cls(np.nan, np.nan, np.nan)

    def as_columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def wilson(share: np.ndarray, rows: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's bounds, each wrong with chance `tail`. SciPy's take whole counts only."""
    pull = stats.norm.isf(tail) ** 2 / np.where(rows > 0, rows, np.nan)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
    # With up to three hits or errors his bound covers as little as 84%, so the exact one serves.
    low = np.where(share * rows < 3.5, np.minimum(low, exact_low(share, rows, tail)), low)
    high = np.where((1 - share) * rows < 3.5, np.maximum(high, exact_high(share, rows, tail)), high)
    return low.clip(0, share), high.clip(share, 1)


def exact_low(share: np.ndarray, rows: np.ndarray, tail: float) -> np.ndarray:
    """Clopper and Pearson's lower bound, which holds far out in the tail. 0 without rows."""
    return np.nan_to_num(stats.beta.ppf(tail, share * rows, (1 - share) * rows + 1))


def exact_high(share: np.ndarray, rows: np.ndarray, tail: float) -> np.ndarray:
    return 1 - exact_low(1 - share, rows, tail)


def seed_margin(by_seed: np.ndarray, tail: float) -> ArrayLike:
    """Half of Student's interval for the luck of training, which one seed cannot show."""
    seeds = len(by_seed)
    if seeds == 1:
        return 0.0
    return stats.t.isf(tail, seeds - 1) * by_seed.std(axis=0, ddof=1) / np.sqrt(seeds)


def widen(share: ArrayLike, low: ArrayLike, high: ArrayLike, margin: ArrayLike) -> np.ndarray:
    """Join an interval for a share with an independent error."""
    below, above = np.hypot(share - low, margin), np.hypot(high - share, margin)
    return np.clip([share - below, share + above], 0, 1)
