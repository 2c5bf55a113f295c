"""`balancing_weights`: the cure for a model of any library."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cmikeras._core.groups import quartiles
from cmikeras._core.types import ArrayLike
from cmikeras._data import measures
from cmikeras._data.cells import cell_text, class_key, spellings
from cmikeras._data.tables import Table, from_columns
from cmikeras.evaluation._stake import independence_weights, pair_counts

_TARGET = "target"


def balancing_weights(
    target: ArrayLike,
    nuisance: ArrayLike | Mapping[str, ArrayLike] | pd.DataFrame,
    *,
    numeric: bool | None = None,
    keep_frequencies: bool = False,
) -> np.ndarray:
    """Weigh the rows so that the nuisance says nothing about the target.

    For classes, every group (a class with a value of the nuisance) gets the same total weight,
    which serves the worst group best. Numbers are cut at their quartiles. A numeric target keeps
    its distribution, and so does its nuisance.

    Args:
        target: Each row's class or number.
        nuisance: Each row's class or number; or several such columns, as a DataFrame, a dict or a
            2-D array. A row with a gap (None, NaN, or -1 among codes from 0) is weighted by
            the columns that it has.
        numeric: Whether the target holds numbers. By default only if they are too many for classes.
        keep_frequencies: For classes too, remove only the link: a rare class stays rare, so
            a model's probabilities keep their level.

    Returns:
        A weight for each row, in the order of `target`, with mean 1.

    Raises:
        ValueError: If the lengths differ, the target has gaps or does not vary, or the groups are
            too small to balance.

    >>> ill, site = [0, 0, 0, 1, 0, 1, 1, 1], ["a", "a", "a", "a", "b", "b", "b", "b"]
    >>> balancing_weights(ill, site).round(2).tolist()
    [0.67, 0.67, 0.67, 2.0, 2.0, 0.67, 0.67, 0.67]
    """
    table = _as_table(target, nuisance)
    numeric = measures.are_numeric({_TARGET: table}, numeric, [])
    classes = quartiles(measures.read_target(table, _TARGET)) if numeric else _codes(table, _TARGET)
    if (classes < 0).any():
        raise ValueError(
            f"`target` must have no gaps. Received: one in row {(classes < 0).argmax()}. Drop the "
            "rows without a target, which no model can learn from."
        )
    if not classes.any():
        raise ValueError(f"`target` must vary. Received: only {cell_text(table[_TARGET][0])!r}.")
    columns = np.column_stack([_nuisance_codes(table, name) for name in table.frame.columns[1:]])

    weights = np.ones(len(classes))
    patterns, pattern_of = np.unique(columns >= 0, axis=0, return_inverse=True)
    for number, known in enumerate(patterns):
        rows = pattern_of.ravel() == number
        values = _combined(columns[:, known])
        if numeric or keep_frequencies:
            weights[rows] = independence_weights(classes, values)[rows]
        else:
            weights[rows] = _even_within_classes(classes, values)[rows]
    # Empty groups and gaps must not move the classes' shares.
    sizes = np.bincount(classes)
    totals = sizes if numeric or keep_frequencies else np.full(len(sizes), sizes.mean())
    return weights * (totals / np.bincount(classes, weights))[classes]


def _as_table(target: ArrayLike, nuisance: ArrayLike) -> Table:
    if isinstance(nuisance, Mapping | pd.DataFrame):
        columns = {f"nuisance {name!r}": values for name, values in nuisance.items()}
    elif np.ndim(nuisance) == 2:
        listed = isinstance(nuisance, list | tuple) and len(nuisance) != np.size(target)
        parts = nuisance if listed else pd.DataFrame(nuisance).to_dict("series").values()
        columns = {f"nuisance {number}": values for number, values in enumerate(parts)}
    else:
        columns = {"nuisance": nuisance}
    if not columns or not np.size(target) or isinstance(nuisance, str) or nuisance is None:
        raise ValueError(
            "`target` and `nuisance` must hold a value for each row. Received: "
            f"{target!r:.60} and {nuisance!r:.60}."
        )
    return from_columns({_TARGET: target} | columns, "`balancing_weights`")


def _codes(table: Table, name: str) -> np.ndarray:
    places, texts = spellings(table[name])
    keys = np.array([class_key(text) or None for text in texts], object)
    return pd.factorize(keys)[0][places]


def _nuisance_codes(table: Table, name: str) -> np.ndarray:
    numbers = measures.read_nuisance(table, name, [])
    if numbers is not None:
        return quartiles(numbers)
    codes, cells = _codes(table, name), table[name]
    if cells.dtype.kind in "if" and cells.min() == -1 and (cells == 0).any():
        codes[(cells == -1).to_numpy(bool, na_value=False)] = -1
    return codes


def _combined(columns: np.ndarray) -> np.ndarray:
    """A code for each combination of the columns' codes, and -1 where one is missing."""
    codes = np.zeros(len(columns), "int64")
    for column in columns.T:
        codes = pd.factorize(codes * (column.max() + 2) + column + 1)[0]
    codes = np.where((columns >= 0).all(axis=1), codes, -1)
    different = len(np.unique(codes[codes >= 0]))
    if different > max(10, np.sum(codes >= 0) / 2):
        raise ValueError(
            f"`nuisance` must have values that many rows share. Received: {different:,} different "
            f"ones in {len(codes):,} rows. Merge the rare ones, or give fewer columns."
        )
    return codes


def _even_within_classes(classes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With mean 1 in each class."""
    counts = pair_counts(classes, values)
    each = counts.sum(axis=1) / np.count_nonzero(counts, axis=1).clip(1)
    return each[classes] / counts.clip(1)[classes, values]
