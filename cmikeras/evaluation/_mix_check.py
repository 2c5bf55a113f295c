"""How far an estimated mix of groups can be trusted, judged by labelled reference rows.

Neither the intervals nor the test assume that the model is calibrated. Both rest on one fact: if
only the mix has changed, the mean of anything over the new rows is that mix of its group means.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import optimize, stats

from cmikeras.evaluation._scorer import PRIOR_SQUARES, GroupScores

_LEVEL = 0.001  # Of the test. It runs on every batch, so a false alarm must be rare.
_NEGLIGIBLE = 0.05  # The share of the rows that may lie elsewhere than any mix would put them.
_MAX_CELLS, _ROWS_A_CELL = 8, 15  # The first is for each group.


def votes(reference: GroupScores, old: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """The reference and the new rows' posteriors, corrected for the model's confusion.

    Over the reference rows of a group, the mean vote is 1 for that group and 0 for all others.
    So the new rows' mean vote estimates their mix without bias (Lipton et al., 2018).
    """
    seen = reference.count > 0
    confusion = np.nan_to_num(reference.means(old.T).T) + np.diag(~seen)
    # Groups that the model cannot tell apart get huge votes, and so intervals from 0 to 1.
    inverse = np.linalg.inv(confusion + 1e-9 * np.eye(len(seen)))
    return [old @ inverse, new @ inverse]


def margins(
    reference: GroupScores, old: np.ndarray, new: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Half of the interval for the mean of each column of votes, from both sets of rows."""
    seen = reference.count > 0
    squares = reference.means(reference.residuals(old.T) ** 2)[:, seen] * reference.count[seen]
    squares *= np.array([reference.design_effect(column) for column in old.T])[:, None]
    squares = np.column_stack([squares, new.var(axis=0) * len(new)]) + 2 * PRIOR_SQUARES
    rows, weights = np.append(reference.count[seen], len(new)), np.append(shares[seen], 1)
    free = np.maximum(rows - 1, 1)
    parts = weights**2 * squares / free / rows
    freedom = parts.sum(axis=1) ** 2 / np.sum(parts**2 / free, axis=1)  # Satterthwaite's.
    return stats.t.isf(reference.tail, freedom) * np.sqrt(parts.sum(axis=1))


def is_mix(reference: GroupScores, old: np.ndarray, new: np.ndarray, shares: np.ndarray) -> bool:
    """Whether some mix of the reference groups spreads over the logits as the new rows do.

    It is Pearson's test, on cells that the reference rows' logits `old` define.
    """
    from sklearn.cluster import KMeans

    seen = reference.count > 0
    filled = min(len(old), len(new)) // _ROWS_A_CELL
    count = np.clip(filled, seen.sum() + 2, _MAX_CELLS * seen.sum())
    with warnings.catch_warnings(action="ignore"):  # Equal rows give fewer cells, which is fine.
        cells = KMeans(min(count, len(old)), n_init=1, random_state=0).fit(old)
    inside = cells.labels_ == np.arange(cells.n_clusters)[:, None]
    by_group, rows = reference.means(inside)[:, seen], reference.count[seen]  # (cells, groups)
    found = np.bincount(cells.predict(new), minlength=len(inside)) / len(new)
    likeness = np.mean([reference.design_effect(cell) for cell in inside])
    mix = shares[seen]
    for _ in range(3):  # The variances depend on the mix.
        expected = (by_group @ mix + found) / 2 + 1 / len(new)
        unsure = (by_group + found[:, None]) / 2 + 1 / rows / len(inside)
        spread = np.sqrt(expected / len(new) + likeness * unsure @ (mix**2 / rows))
        mix, distance = optimize.nnls(by_group / spread[:, None], found / spread)
    astray = np.abs(by_group @ mix - found).sum() / 2
    return bool(astray < _NEGLIGIBLE or stats.chi2.sf(distance**2, len(inside) - 1) > _LEVEL)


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
