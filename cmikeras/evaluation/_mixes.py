"""Mixes of the groups that differ from the training mix in their correlation alone."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from scipy.stats.contingency import expected_freq, margins

_RAKING_ROUNDS = 200


def rake(table: np.ndarray, marginals: Sequence[np.ndarray]) -> np.ndarray:
    """Scale `table` to these marginals, keeping its odds ratios (iterative proportional fit)."""
    for _ in range(_RAKING_ROUNDS):
        before = table
        for axis, wanted in enumerate(marginals):
            found = margins(table)[axis]
            table = table * wanted.reshape(found.shape) / np.where(found > 0, found, 1)
        if np.abs(table - before).max() < 1e-13:
            break
    return table / table.sum()


@dataclasses.dataclass(frozen=True)
class Shift:
    """A line of mixes through the training one, the uncorrelated one at 0 and the reversed one.

    For two binary attributes the position is their Pearson correlation. Other classes have no
    order, so there 1 is the training mix, and -1 inverts each of its odds ratios.
    """

    mix: np.ndarray  # The training rows' shares, with an axis for each attribute.

    @property
    def is_pearson(self) -> bool:
        return self.mix.shape == (2, 2)

    @property
    def trained(self) -> float:
        """The position of the training mix."""
        if not self.is_pearson:
            return 1.0
        return float(np.linalg.det(self.mix) / (_spread(self.mix) or 1))

    @property
    def positions(self) -> np.ndarray:
        """Where a curve is drawn."""
        return np.arange(-9, 10) / 10 if self.is_pearson else np.arange(-5, 6) / 5

    def shares(self, position: float) -> np.ndarray:
        """Each group's share. The classes are as frequent as in training, where that can be."""
        if not self.is_pearson:
            end = self.mix if position >= 0 else self._reversed
            return (abs(position) * end + (1 - abs(position)) * expected_freq(self.mix)).ravel()
        # Uneven classes cannot be strongly correlated, so they are evened out as far as needed.
        tables = (self._pearson(position, evened) for evened in np.linspace(0, 1, 201))
        return next(table for table in tables if table.min() > -1e-9).clip(0).ravel()

    def keeps_marginals(self, position: float) -> bool:
        return not self.is_pearson or bool(self._pearson(position, 0).min() > -1e-9)

    def _pearson(self, correlation: float, evened: float) -> np.ndarray:
        mix = (1 - evened) * self.mix + evened / 4
        return expected_freq(mix) + correlation * _spread(mix) * np.array([[1, -1], [-1, 1]])

    @functools.cached_property
    def _reversed(self) -> np.ndarray:
        return rake(1 / np.maximum(self.mix, self.mix[self.mix > 0].min() / 2), margins(self.mix))


def _spread(mix: np.ndarray) -> float:
    """The product of two binary attributes' standard deviations."""
    return float(np.sqrt(mix.sum(axis=0).prod() * mix.sum(axis=1).prod()))
