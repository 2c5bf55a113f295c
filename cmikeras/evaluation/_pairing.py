"""Which classes a correlation ties together, where the order of their names means nothing."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, sparse, stats
from scipy.stats.contingency import expected_freq

from cmikeras._core.groups import joint

_CHANCE = 0.001  # That rows without a link seem to have one.


def find_pairing(
    counts: np.ndarray, accuracy: np.ndarray, is_number: Sequence[bool]
) -> np.ndarray | None:
    """The groups' shares at correlation 1, or None if the labels' own order serves.

    `counts` and `accuracy` have an axis for each label. Each label is paired with the first.
    """
    tied, all_in_order = np.full(len(counts), 1 / len(counts)), True
    for axis in range(1, counts.ndim):
        others = tuple(each for each in range(1, counts.ndim) if each != axis)
        pair = counts.sum(axis=others)
        expected = expected_freq(pair).clip(1e-9)
        excess = (pair - expected) / np.sqrt(expected)
        freedom = np.prod(np.subtract(pair.shape, 1))
        is_linked = stats.chi2.sf(np.sum(excess**2), freedom) < _CHANCE
        merit = np.nan_to_num(accuracy).mean(axis=others)
        plan = _best_plan(excess + 1e-4 * merit if is_linked else merit)  # The merit breaks ties.
        # Numbers may be mere codes, which shows in a link that their order does not explain.
        by_order = max(np.sum(joint(pair.shape, sign) * excess) for sign in (1, -1))
        are_codes = is_linked and by_order < np.sum(plan * excess) / 2
        if is_number[0] and is_number[axis] and not are_codes:
            plan = joint(pair.shape, 1)
        else:
            all_in_order = False
        given_first = len(plan) * plan.reshape(len(plan), *[1] * (axis - 1), -1)
        tied = tied[..., None] * given_first
    return None if all_in_order else tied


def paired_joint(tied: np.ndarray, correlation: float) -> np.ndarray:
    """As `joint`. A negative correlation favours all the pairs that a positive one does not."""
    if correlation < 0 and min(tied.shape) > 1:
        tied = (1 / max(tied.shape) - tied).round(12).clip(0) / (min(tied.shape) - 1)
    return abs(correlation) * tied + (1 - abs(correlation)) / tied.size


def _best_plan(gains: np.ndarray) -> np.ndarray:
    """The joint shares, with even marginals, that gain most."""
    rows, columns = gains.shape
    by_row = sparse.kron(sparse.eye(rows), np.full((1, columns), rows))
    by_column = sparse.kron(np.full((1, rows), columns), sparse.eye(columns))
    marginals = sparse.vstack([by_row, by_column])
    best = optimize.linprog(-gains.ravel(), A_eq=marginals, b_eq=np.ones(rows + columns))
    return best.x.reshape(gains.shape).clip(0)
