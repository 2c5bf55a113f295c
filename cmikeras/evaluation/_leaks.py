"""Signs that random folds would flatter any model: shared subjects, time, or a telltale feature."""

import re

import numpy as np
import pandas as pd

from cmikeras.evaluation._labelling import Labelling

_MIN_ROWS, _MAX_ROWS = 100, 20_000
_NEARLY_PERFECT = 0.95  # A balanced accuracy, on rows that the rule was not made from.
_NEARLY_EQUAL = 0.99  # A rank correlation.
_ROWS_A_RANGE = 10
_ALIKE, _ALL_BUT_EQUAL = 0.5, 0.9  # How alike two rows' labels are: 0 by chance, 1 if always.
_MIN_SUBJECTS, _REPEATED = 30, 0.2  # The second is the share of rows that repeat a value.
_SUBJECT_NAME = re.compile(
    r"(^|[^a-z])(id|uuid|patient|subject|participant|person|user|customer|client|speaker)s?"
    r"([^a-z]*(id|no|nr|num|number|code|key|name))?$"
)


def marks_subjects(cells: pd.Series, labelling: Labelling, *, is_feature: bool) -> bool:
    """Whether rows that share a value of this column seem to come from one person or thing.

    A true feature leaves some doubt of the label, and an amount orders the labels too.
    """
    if cells.dtype.kind == "f" and (cells.dropna() % 1).any():
        return False
    codes, values = pd.factorize(cells, sort=cells.dtype.kind in "iuf")
    rows = np.flatnonzero((codes >= 0) & labelling.has_target)
    if len(values) < _MIN_SUBJECTS or len(values) > (1 - _REPEATED) * len(rows):
        return False
    rows = np.random.default_rng(0).permutation(rows)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    same = np.diff(codes[rows]) == 0
    within, between = (_likeness(labelling, rows[:-1][at], rows[1:][at]) for at in (same, ~same))
    if cells.dtype.kind in "iuf" and between > _ALIKE:
        return False
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(cells.name)).lower()
    is_named = bool(_SUBJECT_NAME.search(name))
    if is_feature:
        return within > (_ALIKE if is_named else _ALL_BUT_EQUAL)
    return is_named or within > _ALIKE


def runs_in_time(times: np.ndarray, labelling: Labelling) -> bool:
    """Whether neighbours in time have like labels, although each class comes and goes."""
    rows = np.flatnonzero(labelling.has_target & ~pd.isna(times))
    if len(rows) < _MIN_ROWS:
        return False
    rows = np.random.default_rng(0).permutation(rows)  # So that ties keep no order.
    rows = rows[np.argsort(times[rows], kind="stable")]
    return _likeness(labelling, rows[:-1], rows[1:]) > _ALIKE


def is_sorted_by(column: np.ndarray) -> bool:
    """Whether the rows come in a few blocks for each of this column's values, or in its order."""
    codes, values = pd.factorize(column, sort=column.dtype.kind in "iuf")
    steps = np.diff(codes[codes >= 0])
    if len(values) > len(column) / 5:
        return bool((steps >= 0).all() or (steps <= 0).all())
    return len(values) > 1 and bool(np.count_nonzero(steps) < 3 * len(values))


def _likeness(labelling: Labelling, first: np.ndarray, second: np.ndarray) -> float:
    """Of the labels of these pairs of rows, for the target where it is highest."""
    found = [0.0]
    for name in labelling.targets if len(first) > 2 else ():
        if labelling.is_numeric:
            ranks = pd.Series(labelling.numbers[name]).rank().to_numpy()
            found.append(pd.Series(ranks[first]).corr(pd.Series(ranks[second])))
        else:
            classes = labelling.groups.labels[name]
            both = (classes[first] >= 0) & (classes[second] >= 0)
            agree = np.sum(both & (classes[first] == classes[second])) / max(both.sum(), 1)
            by_chance = np.sum(labelling.frequencies(name) ** 2)
            found.append((agree - by_chance) / (1 - by_chance))
    return float(np.nanmax(found))


def gives_away(cells: pd.Series, labelling: Labelling, name: str) -> bool:
    """Whether this feature alone predicts the target `name` almost perfectly."""
    classes = labelling.groups.labels[name]
    rows = np.random.default_rng(0).permutation(np.flatnonzero(classes >= 0))[:_MAX_ROWS]
    cells = cells.iloc[rows]
    if len(rows) < _MIN_ROWS:
        return False
    if not labelling.is_numeric:
        return _alone(cells, classes[rows]) >= _NEARLY_PERFECT
    truth = pd.Series(labelling.numbers[name][rows], cells.index)
    is_amount = cells.dtype.kind in "iuf" and cells.nunique() > 1
    return is_amount and abs(cells.rank().corr(truth.rank())) >= _NEARLY_EQUAL


def _alone(cells: pd.Series, classes: np.ndarray) -> float:
    """The balanced accuracy of each value's, or range's, commonest class in the other rows."""
    codes = pd.factorize(cells, sort=True, use_na_sentinel=False)[0]
    ranges = min(len(cells) // _ROWS_A_RANGE // 2, 200)
    if cells.dtype != "category" and codes.max() > ranges:
        below = np.cumsum(np.bincount(codes)) - np.bincount(codes)
        codes = (below * ranges // len(codes))[codes]
    half, size = len(codes) // 2, classes.max() + 1
    counts = np.zeros((codes.max() + 1, size))
    np.add.at(counts, (codes[:half], classes[:half]), 1)
    right = (counts / counts.sum(axis=0).clip(1)).argmax(axis=1)[codes[half:]] == classes[half:]
    totals = np.bincount(classes[half:])
    return float(np.mean(np.bincount(classes[half:], right)[totals > 0] / totals[totals > 0]))
