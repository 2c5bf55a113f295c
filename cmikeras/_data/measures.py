"""Labels that are numbers, and the ranges that stand for them where groups are needed."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cmikeras._core.groups import quartiles
from cmikeras._data.cells import cell_text
from cmikeras._data.columns import Column, describe, read_column
from cmikeras._data.limits import MAX_CLASSES
from cmikeras._data.tables import Table

_MOST_CLASSES = 10  # A nuisance with more different numbers is a number.
_LONGEST_NAME = 8  # Of a range's end, before it is rounded.


def are_numeric(targets: Mapping[str, Table], numeric: bool | None, notes: list[str]) -> bool:
    """Unless the user has said so, targets are numbers only if they are too many to be classes."""
    if numeric is not None:
        if not isinstance(numeric, bool | np.bool_):
            raise TypeError(f"`numeric` must be True, False or None. Received: {numeric!r}.")
        return bool(numeric)
    many, few = [], []
    for name, table in targets.items():
        if describe(table, name).kind != "number":
            continue
        cells = table[name].dropna()
        different = cells.nunique() if table.separator is None else cells[cells != ""].nunique()
        if different > min(MAX_CLASSES, max(_MOST_CLASSES, len(cells) / 2)):
            many.append(name)
        elif different > 2:
            few.append(name)
    if many and len(many) + len(few) < len(targets):
        raise ValueError(
            f"The targets must all be classes, or all be numbers. Received: {list(targets)}, of "
            f"which {many} hold many different numbers. Compare on each kind apart."
        )
    if many:
        notes.append(f"{many[0]!r} has too many different values for classes, so it is `numeric`.")
    elif few:
        notes.append(
            f"The numbers in {few[0]!r} were read as classes. If they are amounts, pass "
            "`numeric=True` (--numeric)."
        )
    return bool(many)


def read_numbers(table: Table, name: str) -> np.ndarray:
    """A target's cells, with NaN for a gap."""
    if table[name].dtype.kind == "M":
        raise ValueError(f"A `numeric` target must hold numbers. Received: dates in {name!r}.")
    try:
        numbers = read_column(table, Column(name, "number", unit=describe(table, name).unit))[0]
    except ValueError as error:
        message = str(error).replace("the feature", "the target")
        problem, remedy, _ = message.partition("Correct it, or")
        if remedy:
            message = problem + "Correct it, or leave it empty."
        raise ValueError(message) from None
    return numbers.to_numpy()


def read_target(table: Table, name: str) -> np.ndarray:
    numbers = pd.Series(read_numbers(table, name))
    if numbers.nunique() < 2:
        raise ValueError(
            f"The target {name!r} must vary, or there is nothing to learn. Received: the constant "
            f"{numbers.max():g}."
        )
    return numbers.to_numpy()


def read_nuisance(table: Table, name: str, notes: list[str]) -> np.ndarray | None:
    """None unless the column holds many different numbers."""
    column = describe(table, name)
    if column.kind != "number" or table[name].nunique() <= _MOST_CLASSES:
        return None
    values = read_column(table, column)[0]
    if values.min() == -1 and not (values % 1).any():
        notes.append(f"In {name!r}, -1 was read as a missing label.")
        values = values.mask(values == -1)
    return values.to_numpy() if values.nunique() > _MOST_CLASSES else None


def in_ranges(numbers: np.ndarray, cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's range, and the ranges' names, as the `cells` spell their ends."""

    def spelled(row: int) -> str:
        text = cell_text(cells.iloc[row])
        is_long = len(text) > _LONGEST_NAME and numbers[row] % 1
        return f"{numbers[row]:.6g}" if is_long else text

    codes, names = quartiles(numbers), []
    for code in range(codes.max() + 1):
        rows = np.flatnonzero(codes == code)
        ends = dict.fromkeys([rows[numbers[rows].argmin()], rows[numbers[rows].argmax()]])
        names.append(" to ".join(map(spelled, ends)))
    return codes.astype("int32"), names
