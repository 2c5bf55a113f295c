"""Weights of rows under which the nuisances say nothing about the classes."""

import numpy as np
import pandas as pd
from scipy.stats.contingency import expected_freq

_USABLE, _LEAST_USABLE = 0.25, 0.1  # Of the rows' worth.
_POOLED_BELOW = (0, 2, 4, 8, 16, 32)  # Rows in a level's smallest group, tried in turn.
_RAKINGS, _RAKED_ROWS = 10, 8


def group_weights(
    classes: np.ndarray, columns: np.ndarray, *, keep_frequencies: bool = False
) -> np.ndarray:
    """Weights with mean 1, which are the same in total for every group.

    Args:
        classes: Each row's class number, without gaps.
        columns: `(rows, nuisances)` codes. A row with a -1 is weighted by the codes that it has.
        keep_frequencies: Whether classes and levels keep their shares, and only their link goes.

    >>> group_weights(np.array([0, 0, 0, 1, 1, 1]), np.array([[0], [0], [1], [0], [1], [1]]))
    array([0.75, 0.75, 1.5 , 1.5 , 0.75, 0.75])
    """
    classes = np.unique(classes, return_inverse=True)[1]
    weights = np.ones(len(classes))
    patterns, pattern_of = np.unique(columns >= 0, axis=0, return_inverse=True)
    for number, known in enumerate(patterns):
        held = np.flatnonzero((columns[:, known] >= 0).all(axis=1))
        found = _usable_weights(classes[held], columns[held][:, known], keep_frequencies)
        own = pattern_of.ravel()[held] == number
        weights[held[own]] = found[own]
    # Empty groups and gaps must not move the classes' shares.
    sizes = np.bincount(classes)
    totals = sizes if keep_frequencies else np.full(len(sizes), sizes.mean())
    return weights * (totals / np.bincount(classes, weights))[classes]


def label_weights(labels: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """One weight a row, under which no column says anything about any of several labels.

    `labels` is `(rows, labels)` of 0, 1 and -1 for a gap. One weight cannot make all of them
    even, so only their links go, as far as the weights stay usable.
    """
    levels = np.column_stack([crossed(columns), columns + 1])
    weights = np.ones(len(labels))
    for _ in range(_RAKINGS):
        for label in labels.T[(labels >= 0).any(axis=0)]:
            known = label >= 0
            weights[known] = _raked(weights[known], label[known], levels[known], rounds=1)
    while _worth(weights, np.zeros(len(weights), int)) < _LEAST_USABLE:
        weights **= 0.9
    return weights / weights.mean()


def crossed(columns: np.ndarray) -> np.ndarray:
    """A code from 0 for each combination of the columns' codes that occurs."""
    codes = np.zeros(len(columns), "int64")
    for column in columns.T:
        codes = pd.factorize(codes * (column.max() + 2) + column + 1)[0]
    return codes


def _usable_weights(classes: np.ndarray, columns: np.ndarray, keep_frequencies: bool) -> np.ndarray:
    """Levels with a rare group are pooled for as long as a few rows carry most of the weight.

    Each class has its own pool, of the levels that go with it, so opposite links do not cancel.
    """
    classes, levels = pd.factorize(classes)[0], crossed(columns)
    counts = _counts(classes, levels)
    sizes = counts.sum(axis=1, keepdims=True)
    smallest = np.where(counts > 0, counts, len(classes)).min(axis=0)
    pools = counts.shape[1] + (counts / sizes).argmax(axis=0)
    for least in _POOLED_BELOW:
        pooled = np.where(smallest[levels] < least, pools[levels], levels)
        counts = _counts(classes, pooled)
        even = sizes / np.count_nonzero(counts, axis=1, keepdims=True)
        wanted = expected_freq(counts) if keep_frequencies else even
        weights = (wanted / counts.clip(1))[classes, pooled]
        if _worth(weights, classes) >= _USABLE:
            break
    if least and columns.shape[1] > 1 and _worth(weights, classes) < _LEAST_USABLE:
        weights = (expected_freq(counts) / counts.clip(1))[classes, pooled]  # Only the link goes.
    return _raked(weights, classes, columns) if least else weights


def _worth(weights: np.ndarray, classes: np.ndarray) -> float:
    """Kish's effective number of rows, as a share of that with one weight for each class."""
    worth = np.bincount(classes, weights) ** 2 / np.bincount(classes, weights**2)
    return float(np.sum(1 / np.bincount(classes)) / np.sum(1 / worth))


def _raked(
    weights: np.ndarray, classes: np.ndarray, columns: np.ndarray, rounds: int = _RAKINGS
) -> np.ndarray:
    """A pool hides its members' links. They go again for each column's own common levels."""
    are_common = [_counts(classes, each).min(axis=0) >= _RAKED_ROWS for each in columns.T]
    for _ in range(rounds):
        for levels, is_common in zip(columns.T, are_common, strict=True):
            totals = _counts(classes, levels, weights)
            factors = expected_freq(totals) / np.where(is_common, totals, 1)
            weights = weights * np.where(is_common, factors, 1)[classes, levels]
    return weights


def _counts(
    classes: np.ndarray, levels: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    shape = (classes.max() + 1, levels.max() + 1)
    return np.bincount(classes * shape[1] + levels, weights, shape[0] * shape[1]).reshape(shape)
