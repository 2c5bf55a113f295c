"""Whether one method's worst group is really better than another's, on the same rows."""

import numpy as np
from scipy import stats

from cmikeras.evaluation._scorer import PRIOR_SQUARES, GroupScores

_DRAWS = 4000


def is_ahead(first: GroupScores, second: GroupScores, tail: float | None = None) -> bool:
    """Whether the interval of the difference between their worst known groups lies above zero.

    The worst group can differ between methods and between samples, so the difference has no
    formula. Its spread is simulated, from the covariance of all runs' hits within each group.
    """
    if not first.known.any():
        return False
    accuracy = np.concatenate([first.accuracy, second.accuracy])  # (runs, groups)
    # Only groups that are some run's worst take part. More would hide the spread of a lone one.
    groups = np.unique(np.where(first.known, accuracy, np.inf).argmin(axis=1))
    accuracy, sides = accuracy[:, groups], [len(first.accuracy)]
    redrawn = accuracy + _sampling_noise(first, second, groups)
    ours, theirs = np.split(redrawn.min(axis=2), sides, axis=1)
    variances = [np.var(ours.mean(axis=1) - theirs.mean(axis=1))]
    ours, theirs = np.split(accuracy.min(axis=1), sides)
    # Welch and Satterthwaite: the rows' variance is known well, and that of a few seeds is not.
    doubt = 1e-30
    for seeds in (ours, theirs):
        if len(seeds) > 1:
            variances.append(stats.sem(seeds) ** 2)
            doubt += variances[-1] ** 2 / (len(seeds) - 1)
    margin = stats.t.isf(tail or first.tail, sum(variances) ** 2 / doubt) * np.sqrt(sum(variances))
    return bool(ours.mean() - theirs.mean() > margin)


def _sampling_noise(first: GroupScores, second: GroupScores, groups: np.ndarray) -> np.ndarray:
    """`(draws, runs, groups)`: how other rows would move each accuracy."""
    residuals = first.residuals(np.concatenate([first.all_right, second.all_right]))
    covariances = []
    for group in groups:
        rows = residuals[:, first.group == group]
        squares = rows @ rows.T + PRIOR_SQUARES * np.eye(len(rows))
        covariances.append(squares / first.count[group] ** 2)
    ours, theirs = first.all_right.mean(axis=0), second.all_right.mean(axis=0)
    inflation = max(map(first.design_effect, (ours, theirs, ours - theirs)))
    covariance = inflation * np.array(covariances)
    normal = np.random.default_rng(0).standard_normal((*covariance.shape[:2], _DRAWS))
    return (np.linalg.cholesky(covariance) @ normal).T
