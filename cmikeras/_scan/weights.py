"""`balancing_weights`: the cure for a model of any library."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cmikeras._core.levels import encode_nuisance
from cmikeras._core.types import ArrayLike
from cmikeras._core.weights import crossed, group_weights, label_weights
from cmikeras._data.labels import encode_labels
from cmikeras._data.measures import as_few_classes
from cmikeras._data.tables import Table, from_columns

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
    which serves the worst group best. Amounts are cut at their quartiles, and whole numbers that
    the target follows as codes are levels. A numeric target keeps its distribution, and so does
    its nuisance. Where a few rows would carry most of the weight, rare groups are pooled.

    Args:
        target: Each row's class or number; or, for a multi-label task, a 2-D array or DataFrame
            of 0 and 1, with NaN or -1 for a gap. Only the labels' links to the nuisance then go.
        nuisance: Each row's class or number; or several such columns, as a DataFrame, a dict or a
            2-D array. A row with a gap (None, NaN, or -1 among codes from 0) is weighted by
            the columns that it has.
        numeric: Whether the target holds amounts. By default its values and the nuisance tell.
        keep_frequencies: For classes too, remove only the link: a rare class stays rare, so
            a model's probabilities keep their level.

    Returns:
        A weight for each row, in the order of `target`, with mean 1.

    Raises:
        ValueError: If the lengths differ, the target has gaps or does not vary, the groups are
            too small to balance, or a column can be read in two ways.

    >>> ill, site = [0, 0, 0, 1, 0, 1, 1, 1], ["a", "a", "a", "a", "b", "b", "b", "b"]
    >>> balancing_weights(ill, site).round(2).tolist()
    [0.67, 0.67, 0.67, 2.0, 2.0, 0.67, 0.67, 0.67]
    """
    if np.ndim(target) == 2 and np.shape(target)[1] > 1:
        return _for_labels(pd.DataFrame(target), nuisance, indexed=hasattr(target, "iloc"))
    table = _as_table(target, nuisance)
    nuisances = dict.fromkeys(table.frame.columns[1:], table)
    encoded = encode_labels(
        {_TARGET: table},
        nuisances,
        verbatim=(),
        arrays=nuisances,
        numeric=numeric,
        witnesses=lambda: as_few_classes(table[name] for name in nuisances),
    )
    classes, *others = encoded.labels.values()
    if (classes < 0).any():
        raise ValueError(
            f"`target` must have no gaps. Received: one in row {(classes < 0).argmax()}. Drop the "
            "rows without a target, which no model can learn from."
        )
    if not classes.any():
        raise ValueError(f"`target` must vary. Received: only {encoded.classes[_TARGET][0]!r}.")
    keep_frequencies = keep_frequencies or _TARGET in encoded.numbers
    return group_weights(classes, _shared(others), keep_frequencies=keep_frequencies)


def _for_labels(target: pd.DataFrame, nuisance: ArrayLike, indexed: bool) -> np.ndarray:
    is_valid = (target.isin([0, 1, -1]) | target.isna()).to_numpy()
    if not is_valid.all():
        raise ValueError(
            "A 2-D `target` must hold labels of 0 and 1, with NaN or -1 for a gap. Received: "
            f"{target.to_numpy()[~is_valid][0]!r}. Give classes or numbers as one column."
        )
    labels = target.astype("Float64").fillna(-1).to_numpy("int64")
    if (labels.sum(axis=1) == 1).all() or not ((labels == 0).any(0) & (labels == 1).any(0)).any():
        raise ValueError(
            "A 2-D `target` must hold labels that vary between 0 and 1, and are not one-hot. "
            f"Received: rows such as {labels[:2].tolist()!s:.60}. Give classes as a 1-D array."
        )
    table = _as_table(target.iloc[:, 0] if indexed else labels[:, 0], nuisance)
    codes = [encode_nuisance(table[name], *labels.T)[0] for name in table.frame.columns[1:]]
    return label_weights(labels, _shared(codes))


def _shared(codes: list[np.ndarray]) -> np.ndarray:
    columns = np.column_stack(codes)
    complete = (columns >= 0).all(axis=1)
    different = len(np.unique(crossed(columns)[complete]))
    if different > max(10, complete.sum() / 2):
        raise ValueError(
            f"`nuisance` must have values that many rows share. Received: {different:,} different "
            f"ones in {len(columns):,} rows. Merge the rare ones, or give fewer columns."
        )
    return columns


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
