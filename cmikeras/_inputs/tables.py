"""Delimited text, as people and spreadsheets save it, read into a table of strings."""

import csv
import dataclasses
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cmikeras._core.delimited import SAMPLE_ROWS, Row, decode, find_separator, split_rows
from cmikeras._core.types import ArrayLike
from cmikeras._inputs.limits import MAX_TABLE_BYTES

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SEPARATORS = "\t;,"  # In order of preference: a file with the first two may hold decimal commas.
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def fold(text: str) -> str:
    """The form in which two spellings of one name are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-").split())


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns with the place they came from. A file's cells are strings, indexed by line."""

    frame: pd.DataFrame
    source: str
    separator: str | None = None  # None when the columns were never text.

    def find(self, *names: str) -> str | None:
        """The column with the first of these names that is present, in any letter case."""
        columns = {fold(column): column for column in self.frame.columns}
        return next((columns[fold(name)] for name in names if fold(name) in columns), None)

    def require(self, name: str, argument: str) -> str:
        if (column := self.find(name)) is None:
            columns = list(self.frame.columns)
            more = f" and {len(columns) - 50} more" if len(columns) > 50 else ""
            raise ValueError(
                f"{argument} names the column {name!r}, but {self.source} has the columns "
                f"{columns[:50]}{more}."
            )
        return column

    @property
    def unit(self) -> str:
        return "line" if self.separator else "row"

    def place(self, index: object) -> str:
        return f"{self.source}, {'line' if self.separator else 'row'} {index}"


def from_columns(columns: Mapping[str, ArrayLike] | pd.DataFrame, source: str) -> Table:
    """Wrap a DataFrame or a dict of 1-D arrays. Rows are matched by position."""
    series = {}
    for name, values in columns.items():
        array = np.asarray(values)
        if array.ndim != 1 and array.shape[1:] != (1,):
            raise ValueError(
                f"{name!r} in {source} must be 1-D, one value a row and not one-hot. "
                f"Received: shape {array.shape}."
            )
        series[str(name)] = array.ravel()
    lengths = {name: len(array) for name, array in series.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of {source} must have one length. Received: {lengths}.")
    _check_distinct([str(name) for name in columns], source)
    return Table(pd.DataFrame(series), source)


def read_table(path: Path) -> Table:
    """Read a table. Without a header, which only numbers may lack, columns are numbered."""
    text = _decode(path)
    separator = find_separator(text, _SEPARATORS)
    rows = list(split_rows(text, separator, str(path)))
    for _, cells in rows:
        while not cells[-1]:
            cells.pop()
    if len(rows) < 2:
        raise ValueError(f"{path} must hold a header and rows of data. It has no rows of data.")
    start = _header_position(rows[:SAMPLE_ROWS])
    names = rows[start][1]
    numbered = [name for name in names if name] == list(map(str, range(sum(map(bool, names)))))
    if start and len(rows[start - 1][1]) > 1 and any(map(is_number, names)) and not numbered:
        start -= 1  # These are data, and wider than their header: reported below.
    line, names = rows[start]
    body = rows[start + 1 :]
    if all(map(is_number, names)) and not numbered:
        names, body = [f"column {index + 1}" for index in range(len(names))], rows[start:]
    for number, cells in body:
        if len(cells) > len(names):
            raise ValueError(
                f"{path}, line {number} has {len(cells)} values, but the header on line {line} has "
                f"{len(names)}. Name every column, and quote values that hold {separator!r}."
            )
        cells += [""] * (len(names) - len(cells))
    frame = pd.DataFrame(
        [cells for _, cells in body], [number for number, _ in body], names, dtype=object
    )
    frame = frame.loc[:, frame.columns != ""]  # Such as the index that pandas writes.
    _check_header(frame, path, line)
    return Table(frame, str(path), separator)


def _decode(path: Path) -> str:
    if (size := path.stat().st_size) > MAX_TABLE_BYTES:
        raise ValueError(
            f"{path} has {size / 1e6:.0f} MB, and the limit for a table is "
            f"{MAX_TABLE_BYTES / 1e6:.0f} MB. Save the features as .npy."
        )
    text = decode(path.read_bytes())
    if text is None or text.startswith("PK\x03\x04"):
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV.")
    return text


def _header_position(rows: list[Row]) -> int:
    """The first row that names the most columns in use. A title above it names fewer."""
    filled = [{index for index, cell in enumerate(cells) if cell} for _, cells in rows]
    uses = Counter(index for row in filled for index in row)
    in_use = {index for index, count in uses.items() if count > max(1, len(rows) // 10)}
    # The first column may lack a name, as an index does.
    covered = [len((row | {0}) & in_use) + (len(row) > 1) for row in filled]
    return covered.index(max(covered))


def _check_header(frame: pd.DataFrame, path: Path, line: int) -> None:
    if frame.empty:
        raise ValueError(f"{path} has no rows of data below its header on line {line}.")
    for index, name in enumerate(frame.columns):
        cells = frame.iloc[:, index]
        if not is_number(name) and (cells == name).mean() > 0.02:
            raise ValueError(
                f"{path}, line {line} was read as the header, but its {name!r} is also a value on "
                f"line {(cells == name).idxmax()}. The table needs one header that names every "
                "column."
            )
    _check_distinct(list(frame.columns), str(path))


def _check_distinct(names: list[str], source: str) -> None:
    if twice := [name for name, count in Counter(map(fold, names)).items() if count > 1]:
        raise ValueError(f"{source} has more than one column named {twice[0]!r}. Rename one.")


def csv_text(frame: pd.DataFrame) -> str:
    """CSV in which no name can be taken for a spreadsheet formula."""

    def as_text(cell: object) -> object:
        risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky and not is_number(str(cell)) else cell

    safe = frame.round(4).map(as_text).rename(columns=as_text)
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
