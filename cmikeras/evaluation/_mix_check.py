"""How far an estimated mix of groups can be trusted, judged by a summary of labelled rows.

Neither the shares nor the test assume that the model is calibrated. Both rest on one fact: if
only the mix has changed, the mean of anything over the new rows is that mix of its group means.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from cmikeras.evaluation._scorer import PRIOR_SQUARES, GroupScores

_LEVEL = 0.001  # Of the test. It runs on every batch, so a false alarm must be rare.
_NEGLIGIBLE = 0.05  # The share of the rows that may lie elsewhere than any mix would put them.
_CELLS_A_GROUP, _MAX_CELLS, _ROWS_A_CELL = 8, 512, 15
_CROWD_ROWS, _CROWD_SUBJECTS = 10, 5  # A mean of fewer could give one of them away.


def in_crowds(kind: np.ndarray, subjects: np.ndarray | None) -> np.ndarray:
    """Which rows are of a kind that has enough rows, and enough subjects, to hide each one."""
    people = np.arange(len(kind)) if subjects is None else subjects
    distinct = np.bincount(np.unique([kind, people], axis=1)[0])
    return ((np.bincount(kind) >= _CROWD_ROWS) & (distinct >= _CROWD_SUBJECTS))[kind]


class Looks(NamedTuple):
    """What each group looks like to a model. Its shapes depend on the groups alone."""

    rows: np.ndarray  # How many independent rows a group's are worth. 0 if they were no crowd.
    confusion: np.ndarray  # `(groups, groups)`: each one's mean posteriors under an even prior.
    centres: np.ndarray  # `(cells, logits)`, each the mean of a crowd. NaN for an unused cell.
    spread: np.ndarray  # `(cells, groups)`: the share of each group's rows in each cell.

    @classmethod
    def of(
        cls, group: np.ndarray, subjects: np.ndarray | None, logits: np.ndarray, even: np.ndarray
    ) -> "Looks":
        """`even` are the rows' posteriors under an even prior."""
        groups, kept = even.shape[1], in_crowds(group, subjects)
        group, logits, even = group[kept], logits[kept], even[kept]
        subjects = None if subjects is None else subjects[kept]
        size = min(_CELLS_A_GROUP * groups, _MAX_CELLS)
        centres, spread = np.full((size, logits.shape[1]), np.nan), np.zeros((size, groups))
        if not kept.any():
            return cls(np.zeros(groups), np.zeros((groups, groups)), centres, spread)
        cell = _cluster(logits, min(size, max(len(logits) // _ROWS_A_CELL, 1)))
        crowded = np.unique(cell[in_crowds(cell, subjects)])
        found = [logits[cell == each].mean(axis=0) for each in crowded] or [logits.mean(axis=0)]
        centres[: len(found)] = found
        scores = GroupScores(group, np.ones((1, 1, len(group)), bool), groups, subjects=subjects)
        np.add.at(spread, (_nearest(logits, centres[: len(found)]), group), 1 / scores.count[group])
        likeness = np.mean([scores.design_effect(column) for column in even.T])
        return cls(scores.count / likeness, np.nan_to_num(scores.means(even.T).T), centres, spread)

    def filled(self, logits: np.ndarray, even: np.ndarray, posteriors: np.ndarray) -> "Looks":
        """With the new rows that the model takes for a group, in place of too few labelled ones."""
        used = ~np.isnan(self.centres[:, 0])
        centres, spread = self.centres[used], self.spread[used].copy()
        rows, confusion, weights = self.rows.copy(), self.confusion.copy(), _by_group(posteriors)
        cell = _nearest(logits, centres) if used.any() else None
        for group in np.flatnonzero((rows == 0) & weights.any(axis=0)):
            rows[group], confusion[group] = _CROWD_ROWS / 2, weights[:, group] @ even
            if cell is not None:
                spread[:, group] = np.bincount(cell, weights[:, group], len(centres))
        return Looks(rows, confusion, centres, spread)

    def votes(self, even: np.ndarray) -> np.ndarray:
        """The new rows' posteriors under an even prior, corrected for the model's confusion.

        Over the labelled rows of a group, the mean vote is 1 for that group and 0 for all others.
        So the new rows' mean vote estimates their mix without bias (Lipton et al., 2018).
        """
        # Groups that the model cannot tell apart get huge votes, and so intervals from 0 to 1.
        return even @ np.linalg.inv(self.confusion + np.diag((self.rows == 0) + 1e-9))

    def margins(self, votes: np.ndarray, posteriors: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Half of the 95% interval for the mean of each column of votes, from both sets of rows."""
        seen = self.rows > 0
        weights = _by_group(posteriors)[:, seen].T  # They show how a group's own votes vary.
        within = np.maximum(weights @ votes**2 - (weights @ votes) ** 2, 0)
        rows, mix = np.append(self.rows[seen], len(votes)), np.append(shares[seen], 1)
        squares = np.vstack([within, votes.var(axis=0)]).T * rows + 2 * PRIOR_SQUARES
        free = np.maximum(rows - 1, 1)
        parts = mix**2 * squares / free / rows
        freedom = parts.sum(axis=1) ** 2 / np.sum(parts**2 / free, axis=1)  # Satterthwaite's.
        return stats.t.isf(0.025, freedom) * np.sqrt(parts.sum(axis=1))

    def is_mix(self, logits: np.ndarray, shares: np.ndarray) -> bool:
        """Whether some mix of the groups spreads over the cells as these rows do (Pearson)."""
        seen = self.rows > 0
        if len(self.centres) < 2:
            return True
        # Few new rows cannot fill every cell, so neighbours are joined.
        count = min(max(len(logits) // _ROWS_A_CELL, seen.sum() + 2), len(self.centres))
        inside = _cluster(self.centres, count) == np.arange(count)[:, None]
        by_group, rows, mix = inside @ self.spread[:, seen], self.rows[seen], shares[seen]
        cell = _nearest(logits, self.centres)
        found = inside @ np.bincount(cell, minlength=len(self.centres)) / len(logits)
        for _ in range(3):  # The variances depend on the mix.
            expected = (by_group @ mix + found) / 2 + 1 / len(logits)
            unsure = (by_group + found[:, None]) / 2 + 1 / rows / count
            spread = np.sqrt(expected / len(logits) + unsure @ (mix**2 / rows))
            mix, distance = optimize.nnls(by_group / spread[:, None], found / spread)
        astray = np.abs(by_group @ mix - found).sum() / 2
        return bool(astray < _NEGLIGIBLE or stats.chi2.sf(distance**2, count - 1) > _LEVEL)


def _by_group(posteriors: np.ndarray) -> np.ndarray:
    """Weights of the rows that sum to 1 for each possible group."""
    return posteriors / np.maximum(posteriors.sum(axis=0), 1e-300)


def _cluster(points: np.ndarray, count: int) -> np.ndarray:
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # Equal points give fewer cells, which is fine.
        return KMeans(count, n_init=1, random_state=0).fit_predict(points)


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    from sklearn.metrics import pairwise_distances_argmin

    return pairwise_distances_argmin(points, centres)


def groups_differ(parts: Sequence[GroupScores], posteriors: Sequence[np.ndarray]) -> bool:
    """Whether a group's rows get other posteriors in one set of labelled rows than in another."""
    means, variances = [], []
    for rows, chances in zip(parts, posteriors, strict=True):
        own = chances[np.arange(len(chances)), rows.group]  # Each row's of its own group.
        count = np.where(rows.count > 0, rows.count, np.nan)
        spread = rows.means(rows.residuals(own) ** 2) + PRIOR_SQUARES / count
        means.append(rows.means(own))
        variances.append(rows.design_effect(own) * spread / count)
    gaps = means[0] - means[1]
    both = ~np.isnan(gaps)
    if not both.any():
        return False
    chance = stats.chi2.sf(np.sum(gaps[both] ** 2 / np.add(*variances)[both]), both.sum())
    size = np.average(np.abs(gaps[both]), weights=parts[1].count[both])
    return bool(size > _NEGLIGIBLE / 2 and chance < _LEVEL)
