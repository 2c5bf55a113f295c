"""Accuracy by group and across correlations, with 95% intervals.

An interval joins two errors in quadrature: that of measuring on finitely many rows (Wilson's), and
that of training with few seeds (Student's).
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from cmikeras._compare.data import Data
from cmikeras._compare.groups import group_index, group_names
from cmikeras._compare.splits import select
from cmikeras._core.attributes import Labels
from cmikeras._core.joint import joint

_Z = stats.norm.ppf(0.975)
_SHIFTS = np.arange(-9, 10) / 10

Estimate = tuple[float, float, float]  # The value, and the interval's low and high end.


@dataclasses.dataclass(frozen=True)
class GroupScores:
    """One method's hits in one set, for the groups that have rows there."""

    names: list[str]
    present: np.ndarray  # Which of all groups these are.
    rows: np.ndarray  # (groups,)
    all_right: np.ndarray  # (seeds, groups): the share of rows with every attribute right.
    mean_right: np.ndarray  # (seeds, groups): the accuracy, averaged over attributes.

    def worst(self) -> Estimate:
        """Each seed's worst group, averaged over the seeds."""
        rows = self.rows[self.all_right.argmin(axis=1)].min()
        return _estimate(self.all_right.min(axis=1), rows)

    def by_group(self) -> list[Estimate]:
        return [_estimate(*pair) for pair in zip(self.all_right.T, self.rows, strict=True)]

    def reweighted(self, shares: np.ndarray) -> Estimate:
        """The accuracy where all groups occur with these `shares`."""
        weights = shares[self.present]
        if not weights.any():
            return np.nan, np.nan, np.nan
        weights = weights / weights.sum()
        # Kish's effective size: rare groups that are weighted up count for their few rows.
        return _estimate(self.mean_right @ weights, 1 / np.sum(weights**2 / self.rows))


def score_groups(data: Data, part: str, predictions: Sequence[Labels]) -> GroupScores:
    """Without rows that hold every label, each class of each attribute is its own group."""
    labels = data.measured(part)[1]
    right = np.array([[found[name] == labels[name] for name in labels] for found in predictions])
    if data.has_groups:
        names, group = group_names(data.classes), group_index(labels, data.classes)
        hits = [np.asarray(right.all(axis=1)), right.mean(axis=1)]
    else:
        names = [name for pair in data.classes.items() for name in group_names(dict([pair]))]
        table = np.stack(list(labels.values()))
        starts = np.cumsum([0, *data.attributes.values()])[:-1, None]
        group = (table + starts)[table >= 0]
        hits = [right[:, table >= 0]] * 2
    rows = np.bincount(group)
    present = np.flatnonzero(rows)
    all_right, mean_right = (
        np.array([np.bincount(group, seed)[present] for seed in each]) / rows[present]
        for each in hits
    )
    return GroupScores([names[i] for i in present], present, rows[present], all_right, mean_right)


@dataclasses.dataclass(frozen=True)
class Shift:
    """A line of label distributions through the training one, the even one and the reversed one.

    For two binary attributes the position is their Pearson correlation. Other classes have no
    order, so there 1 is the training mix of groups, and -1 weights each group by its rarity.
    """

    is_pearson: bool
    trained: float
    mix: np.ndarray

    def shares(self, position: float) -> np.ndarray:
        if self.is_pearson:
            return joint([2, 2], position).ravel()
        rarity = 1 / np.maximum(self.mix, self.mix[self.mix > 0].min())
        end = self.mix if position >= 0 else rarity / rarity.sum()
        return abs(position) * end + (1 - abs(position)) / len(end)

    def curve(self, scores: GroupScores) -> pd.DataFrame:
        positions = _SHIFTS if self.is_pearson else np.arange(-5, 6) / 5
        records = [(at, *scores.reweighted(self.shares(at))) for at in positions]
        return pd.DataFrame(records, columns=["correlation", "accuracy", "low", "high"])


def find_shift(data: Data) -> Shift | None:
    if not data.has_groups:
        return None
    group = group_index(select(data.labels, data.split["train"]), data.classes)
    if len(np.unique(group)) < 2:  # The training rows show no mix, so all rows must.
        group = group_index(data.labels, data.classes)
    sizes = list(data.attributes.values())
    mix = np.bincount(group, minlength=int(np.prod(sizes))) / len(group)
    if sizes != [2, 2]:
        return Shift(False, 1.0, mix)
    table = mix.reshape(2, 2)
    spread = np.sqrt(table.sum(axis=0).prod() * table.sum(axis=1).prod())
    return Shift(True, float(np.clip(np.linalg.det(table) / (spread or 1), -1, 1)), mix)


def _estimate(by_seed: np.ndarray, rows: float) -> Estimate:
    value, seeds = float(np.clip(by_seed.mean(), 0, 1)), len(by_seed)
    between = stats.t.ppf(0.975, seeds - 1) * stats.sem(by_seed) if seeds > 1 else 0.0
    # By formula, as SciPy's Wilson interval takes whole counts only.
    centre = (value + _Z**2 / (2 * rows)) / (1 + _Z**2 / rows)
    half = _Z * np.sqrt(value * (1 - value) / rows + _Z**2 / (4 * rows**2)) / (1 + _Z**2 / rows)
    below, above = (np.hypot(abs(centre + side * half - value), between) for side in (-1, 1))
    return value, float(max(value - below, 0)), float(min(value + above, 1))
