"""A table of columns that knows where each cell came from."""

import csv
import dataclasses
import functools
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from cmikeras._core.delimited import is_image, is_number
from cmikeras._core.types import ArrayLike
from cmikeras._data import limits
from cmikeras._data.cells import cell_text, decimal_marks, fold

INDEX = "(index)"
_REMEDY = "Correct it, or name the column in `ignore` or `verbatim` (--ignore, --verbatim)."
_folded = functools.lru_cache(limits.MAX_COLUMNS)(fold)  # The same names come with every request.


@dataclasses.dataclass(frozen=True)
class Column:
    """How a feature was read in training. The defaults are what earlier models did."""

    name: str
    kind: Literal["number", "boolean", "category", "date", "text", "vector"]
    # What settles a doubtful cell: the decimal mark and the separator that it came with,
    # "day first" or "month first", or "verbatim".
    format: str = ""
    unit: str = ""  # What stands beside every number, or "duration".
    fill: float | None = None  # What a gap becomes in a matrix.
    zone: str | None = None  # A date's time zone: its name, "none" or "several".
    size: int = 0  # How many numbers a vector has.
    first_year: int | None = None  # Of the hundred that a two-digit year can mean.
    gap_code: int | None = None  # The highest of `GAP_CODES` that is a gap here.
    centre: float = 0.0  # Taken off before rounding to float32, where that would merge values.
    encoding: str | None = None  # Of a file that was not in Unicode.
    optional: bool = False  # It had gaps, so JSON may leave its key out.


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns with the place they came from. A file's cells are strings, indexed by line."""

    frame: pd.DataFrame
    source: str
    separator: str | None = None  # Empty for a worksheet, and None when the columns have types.
    row_names: pd.Series | None = None  # A pandas index, or a first column without a name.
    faults: dict[str, str] = dataclasses.field(default_factory=dict)  # Why a column is unusable.
    notes: tuple[str, ...] = ()
    wordy: frozenset[str] = frozenset()  # Folded names of columns that are known to hold words.
    unit: str = "row"  # What the index counts.
    target: str | None = None  # The column to predict, where the layout leaves no choice.
    encoding: str | None = None  # Of a text file that is not in Unicode.
    is_json: bool = False  # Then a row may leave out the key of a gap.

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """The columns, and then the rows' names, by their folded names."""
        index = [] if self.row_names is None else [self.row_names.name]
        return {_folded(name): name for name in [*self.frame.columns.tolist(), *index]}

    @functools.cached_property
    def marks(self) -> set[str]:
        """The decimal marks that some cell leaves no doubt about."""
        columns = [
            pa.table({"cells": cells})[0]
            for name, cells in self.frame.items()
            if self.separator is not None and fold(name) not in self.wordy
        ]
        return decimal_marks(
            pa.chunked_array([c for each in columns for c in each.chunks], pa.string())
        )

    @property
    def usable(self) -> list[str]:
        return [name for name in self.names.values() if name not in self.faults]

    def __getitem__(self, name: str) -> pd.Series:
        if name in self.faults:
            raise ValueError(self.faults[name])
        return self.frame.get(name, self.row_names)

    def find(self, *names: str) -> str | None:
        """The column with the first of these names that is present, in any letter case."""
        for name in map(_folded, names):
            if name in self.names:
                return self.names[name]
        return None

    def require(self, name: str, argument: str) -> str:
        column = self.find(name)
        if column is None:
            columns = list(self.frame.columns)
            more = f" and {len(columns) - 50} more" if len(columns) > 50 else ""
            raise ValueError(
                f"{argument} names the column {name!r}, but {self.source} has the columns "
                f"{columns[:50]}{more}."
            )
        return column

    def place(self, row: int | np.integer) -> str:
        return f"{self.source}, {self.unit} {self.frame.index[row]}"

    def take(self, rows: np.ndarray | slice) -> "Table":
        if not isinstance(rows, slice) and np.array_equal(rows, np.arange(len(self.frame))):
            return self
        names = None if self.row_names is None else self.row_names.iloc[rows]
        return dataclasses.replace(self, frame=self.frame.iloc[rows], row_names=names)


def from_columns(columns: Mapping[str, ArrayLike] | pd.DataFrame, source: str) -> Table:
    """Wrap a DataFrame or a dict of 1-D arrays. Series with the same index values are aligned."""
    series, index = [], None
    for name, values in columns.items():
        if isinstance(values, pd.Series):
            index = values.index if index is None else index
            aligned = values.index.equals(index) or not values.index.is_unique
            if not aligned and len(values) == len(index) and index.isin(values.index).all():
                values = values.reindex(index)
        else:
            values = np.asarray(values)
            if values.ndim != 1 and values.shape[1:] != (1,):
                raise ValueError(
                    f"{name!r} in {source} must be 1-D, one value a row and not one-hot. "
                    f"Received: shape {values.shape}."
                )
        cells = values if isinstance(values, pd.Series) else pd.Series(values.ravel())
        series.append(_without_arrow(cells).reset_index(drop=True).rename(str(name)))
    if len({len(cells) for cells in series}) > 1:
        lengths = {cells.name: len(cells) for cells in series}
        raise ValueError(f"The columns of {source} must have one length. Received: {lengths}.")
    limits.check_table(source, rows=len(series[0]) if series else 0, columns=len(series))
    row_names = None if index is None else _row_names(index, [cells.name for cells in series])
    return assemble(series, Table(pd.DataFrame(), source, row_names=row_names))


def is_frame(data: object) -> bool:
    """Of pandas, or of any library that speaks Arrow's protocol, such as Polars."""
    is_arrow = hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema")
    return is_arrow or isinstance(data, pd.DataFrame)


def from_frame(frame: ArrayLike, source: str) -> Table:
    if not isinstance(frame, pd.DataFrame):
        frame = _from_arrow(pa.table(frame))
    if frame.empty:
        raise ValueError(f"{source} must hold rows. Received: an empty table {frame.shape}.")
    names = [str(name) for name in frame.columns.tolist()]
    has_arrow = any(isinstance(dtype, pd.ArrowDtype) for dtype in frame.dtypes.tolist())
    if has_arrow or len(set(map(_folded, names))) < len(names):
        return from_columns(frame, source)
    # Whole, since taking a wide frame apart costs far more than predicting does.
    limits.check_table(source, rows=len(frame), columns=len(names))
    row_names, frame = _row_names(frame.index, names), frame.copy(deep=False)
    frame.index = pd.RangeIndex(len(frame))
    if names != frame.columns.tolist():
        frame.columns = names
    return Table(frame, source, row_names=row_names)


def _row_names(index: pd.Index, columns: list[str]) -> pd.Series:
    taken = index.name is None or fold(str(index.name)) in map(fold, columns)
    return pd.Series(index.to_flat_index(), name=INDEX if taken else str(index.name))


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    """A struct gives columns such as "meta.site", and whole numbers stay whole beside gaps."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    for at, field in enumerate(table.schema):
        if pa.types.is_nested(field.type) and "_view" in str(field.type):  # Polars' lists of words.
            table = table.set_column(at, field.name, pa.array(table[at].to_pylist()))
    has_gaps = any(pa.types.is_integer(each.type) and each.null_count for each in table.columns)
    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return table.to_pandas(types_mapper=nullable.get if has_gaps else None)


def _without_arrow(cells: pd.Series) -> pd.Series:
    """pandas can do little with Arrow's other types than whole numbers, booleans and strings."""
    if not isinstance(cells.dtype, pd.ArrowDtype) or cells.dtype.kind in "biuU":
        return cells
    array = pa.array(cells)
    if pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())
    return array.to_pandas(date_as_object=False)


def assemble(series: list[pd.Series], table: Table) -> Table:
    """The first column of each name is kept. A name with different columns is refused when used."""
    kept: dict[str, pd.Series] = {}
    faults = {}
    for cells in series:
        first = kept.setdefault(fold(cells.name), cells)
        if first is not cells and not first.equals(cells):
            message = f"{table.source} has more than one column named {first.name!r}. Rename one."
            faults[first.name] = message
    frame = pd.DataFrame({cells.name: cells for cells in kept.values()}, copy=False)
    return dataclasses.replace(table, frame=frame, faults=faults)


def refuse(
    table: Table, name: str, wrong: np.ndarray, expected: str, remedy: str = _REMEDY
) -> None:
    if wrong.any():
        cell = cell_text(table[name].iloc[wrong.argmax()])
        raise ValueError(
            f"{table.place(wrong.argmax())}: the feature {name!r} must {expected}. "
            f"Received: {cell!r:.100}. {remedy}"
        )


def image_columns(table: Table) -> list[str]:
    """The columns whose cells are mostly the names of image files."""
    heads = {name: table[name].head(100) for name in table.usable}
    return [
        name
        for name, head in heads.items()
        if 2 * sum(is_image(str(cell)) for cell in head) > len(head)
    ]


def csv_text(frame: pd.DataFrame, *, rounded: bool = True) -> str:
    """CSV in which no name can be taken for a spreadsheet formula."""

    def as_text(cell: object) -> object:
        risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky and not is_number(str(cell)) else cell

    safe = (frame.round(4) if rounded else frame).map(as_text).rename(columns=as_text)
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
