"""Labels that are numbers, and the ranges that stand for them where groups are needed."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from cmikeras._core.groups import quartiles
from cmikeras._core.levels import FEW_VALUES, link, may_be_codes
from cmikeras._core.types import ArrayLike
from cmikeras._data.cells import cell_text
from cmikeras._data.columns import Column, describe, read_column
from cmikeras._data.limits import MIN_CLASS_ROWS
from cmikeras._data.rows import Subset, chunks
from cmikeras._data.tables import Table

_LONGEST_NAME = 8  # Of a range's end, before it is rounded.
_WITNESSES, _WITNESSED_ROWS = 32, 20_000

Witnesses = Callable[[], Iterable[np.ndarray]]  # Other columns as a few classes, read on demand.


def are_numeric(
    targets: Mapping[str, np.ndarray | None], numeric: bool | None, witnesses: Witnesses
) -> bool:
    """Whether the targets are amounts, unless the user has said so. None stands for words."""
    if numeric is not None:
        if not isinstance(numeric, bool | np.bool_):
            raise TypeError(f"`numeric` must be True, False or None. Received: {numeric!r}.")
        return bool(numeric)
    different = {name: pd.Series(each, dtype=float).nunique() for name, each in targets.items()}
    amounts = [
        name
        for name, numbers in targets.items()
        if numbers is not None
        and different[name] > FEW_VALUES
        and _is_amount(name, numbers, witnesses)
    ]
    if amounts and min(different.values()) <= 2:
        raise ValueError(
            f"The targets must all be classes, or all be numbers. Received: {list(targets)}, of "
            f"which {amounts} hold many different numbers. Compare on each kind apart."
        )
    return bool(amounts)


def _is_amount(name: str, numbers: np.ndarray, witnesses: Witnesses) -> bool:
    """The values and the other columns each have a say, and must not disagree."""
    if not may_be_codes(numbers):
        return True
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    are_numbered = values[0] in (-1, 0, 1) and (np.diff(values) == 1).all()
    are_filled = counts.min() >= MIN_CLASS_ROWS
    readings = set()
    if are_numbered == are_filled:
        readings.add("levels" if are_numbered else "amounts")
    votes = collections.Counter(link(numbers, each) for each in witnesses())
    if votes["levels"] != votes["amounts"]:
        readings.add("levels" if votes["levels"] > votes["amounts"] else "amounts")
    if len(readings) != 1:
        raise ValueError(
            f"The {len(values):,} whole numbers in {name!r}, {values[0]:.0f} to {values[-1]:.0f}, "
            "could be amounts or the codes of classes. Say which, with `numeric=True` (--numeric) "
            "or `numeric=False` (in the command, name the column in --verbatim)."
        )
    return readings == {"amounts"}


def as_few_classes(columns: Iterable[pd.Series]) -> Iterator[np.ndarray]:
    """The first columns as witnesses: their quartiles, or their commonest values."""
    for values in itertools.islice(columns, _WITNESSES):
        if values.dtype.kind in "iufM":
            yield quartiles(values.rank().to_numpy("float64", na_value=np.nan))
        else:
            yield values.value_counts().index[:FEW_VALUES].astype(object).get_indexer(values)


def some_columns(x: ArrayLike) -> Iterator[pd.Series]:
    """Of an array or of images. The rows that were not read are gaps."""
    rows = np.sort(np.random.default_rng(0).permutation(len(x))[:_WITNESSED_ROWS])
    places = np.random.default_rng(0).permutation(np.prod(x.shape[1:]))[:_WITNESSES]
    parts = [part.reshape(len(part), -1)[:, places] for part in chunks(Subset(x, rows))]
    for values in np.concatenate(parts).T:
        yield pd.Series(values, rows, float).reindex(range(len(x)))


def numbers_in(table: Table, name: str) -> np.ndarray | None:
    """A label's numbers, with NaN for a gap, or None if it holds words."""
    column = describe(table, name)
    if column.kind != "number":
        return None
    try:
        return read_numbers(table, name)
    except ValueError:
        if table[name].nunique() > FEW_VALUES:
            raise
        return None  # Classes such as 0, 1, 2 and a rare 3+.


def read_numbers(table: Table, name: str) -> np.ndarray:
    """A label's cells, with NaN for a gap."""
    if table[name].dtype.kind == "M":
        raise ValueError(f"A `numeric` target must hold numbers. Received: dates in {name!r}.")
    try:
        numbers = read_column(table, Column(name, "number", unit=describe(table, name).unit))[0]
    except ValueError as error:
        message = str(error).replace("the feature", "the label")
        problem, remedy, _ = message.partition("Correct it, or")
        if remedy:
            message = problem + "Correct it, or leave it empty."
        raise ValueError(message) from None
    return numbers.to_numpy()


def in_ranges(numbers: np.ndarray, cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's range, and the ranges' names, as the `cells` spell their ends.

    The names are stored in models, so they leave out the extremes, which single rows hold.
    """

    def spelled(row: int) -> str:
        text = cell_text(cells.iloc[row])
        is_long = len(text) > _LONGEST_NAME and numbers[row] % 1
        return f"{numbers[row]:.6g}" if is_long else text

    codes, names = quartiles(numbers), []
    for code in range(codes.max() + 1):
        rows = np.flatnonzero(codes == code)
        low, high = rows[numbers[rows].argmin()], rows[numbers[rows].argmax()]
        first = spelled(low) if code else "lowest"
        last = spelled(high) if code < codes.max() else "highest"
        names.append(spelled(low) if low == high else f"{first} to {last}")
    return codes.astype("int32"), names
