"""Signs that a table's test rows will flatter any model: a near-perfect feature, or time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cmikeras._data.task import Inputs, Target

_MIN_ROWS, _MAX_ROWS = 100, 20_000
_NEARLY_PERFECT = 0.95  # A balanced accuracy, on rows that the rule was not made from.
_NEARLY_EQUAL = 0.99  # A rank correlation.
_ROWS_A_RANGE = 10
_RUNNING = 0.5  # How alike neighbours' labels are: 0 by chance, and 1 if they never differ.


def near_leaks(inputs: Inputs, name: str, target: Target) -> Iterator[tuple[str, str]]:
    """The features that nearly give the target away, each with its note."""
    rows = _labelled(target)
    rows = np.random.default_rng(0).permutation(rows)[:_MAX_ROWS]
    for column in inputs.features if len(rows) >= _MIN_ROWS else ():
        if column.kind in ("text", "vector"):
            continue
        cells, values = inputs.x[column.name].iloc[rows], target.values[rows]
        if target.classes is not None:
            share = _alone(cells, values)
            found = share >= _NEARLY_PERFECT and f"in {share:.1%} of the rows"
        elif column.kind == "number":
            rho = cells.rank().corr(pd.Series(values, cells.index).rank())
            found = abs(rho) >= _NEARLY_EQUAL and f"at a rank correlation of {rho:.3f}"
        else:
            continue
        if found:
            yield (
                column.name,
                (
                    f"The feature {column.name!r} alone predicts {name!r} almost perfectly, "
                    f"{found}. "
                    "That may be a leak: if it was made from that label, or new rows will lack it, "
                    "leave it out with `ignore` (--ignore)."
                ),
            )


def runs_in_time(inputs: Inputs, name: str, target: Target) -> str | None:
    """For a split that was drawn at random."""
    rows = _labelled(target)
    if len(rows) < _MIN_ROWS or inputs.is_image:
        return None
    dates = [column.name for column in inputs.features if column.kind == "date"]
    shuffled = np.random.default_rng(0).permutation(rows)  # So that ties keep no order.
    orders = {
        f"in time, by {each!r}": shuffled[np.argsort(inputs.x[each].to_numpy()[shuffled])]
        for each in dates
    }
    steps = np.diff(target.values[rows])
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    if not is_sorted and np.count_nonzero(steps) >= 2 * len(target.classes or ()):
        orders["in the order of the rows, as they would in time"] = rows
    for how, order in orders.items():
        if _likeness(target.values[order], target.classes is None) > _RUNNING:
            return (
                f"The labels of {name!r} run {how}: neighbours are alike. A random split puts "
                "neighbours on both sides, which flatters every method. To see how a model does on "
                "later rows, give a `split` (--split) by time."
            )
    return None


def _labelled(target: Target) -> np.ndarray:
    return np.flatnonzero(
        ~np.isnan(target.values) if target.classes is None else target.values >= 0
    )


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


def _likeness(values: np.ndarray, numeric: bool) -> float:
    if numeric:
        return float(pd.Series(values).rank().autocorr())
    by_chance = np.sum((np.bincount(values) / len(values)) ** 2)
    return float((np.mean(values[1:] == values[:-1]) - by_chance) / (1 - by_chance))
