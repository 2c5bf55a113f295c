"""Delimited text, worksheets, Parquet files and DataFrames, each read into a table of columns."""

import contextlib
import csv
import dataclasses
import functools
import gzip
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cmikeras._core.delimited import (
    SAMPLE_ROWS,
    IsHeader,
    Row,
    Sheet,
    find_table,
    is_image,
    is_number,
    read_delimited,
)
from cmikeras._core.types import ArrayLike
from cmikeras._data import limits
from cmikeras._data.cells import NO_VALUE, TRUTH, cell_text, class_key, decimal_marks, fold

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data", ".gz", ".parquet", ".xlsx")
INDEX = "(index)"
_BLOCK_CELLS = 200_000  # So many are Python strings at a time.
_REMEDY = "Correct it, or name the column in `ignore` or `verbatim` (--ignore, --verbatim)."
_FOOTER = re.compile(r"((grand )?totals?|sum):?|```")


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns with the place they came from. A file's cells are strings, indexed by line."""

    frame: pd.DataFrame
    source: str
    separator: str | None = None  # Empty for a worksheet, and None when the columns have types.
    row_names: pd.Series | None = None  # A pandas index, or a first column without a name.
    repeated: frozenset[str] = frozenset()  # Names of several columns that differ.
    notes: tuple[str, ...] = ()
    wordy: frozenset[str] = frozenset()  # Folded names of columns that are known to hold words.

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """The columns, and then the rows' names, by their folded names."""
        index = [] if self.row_names is None else [self.row_names.name]
        return {fold(name): name for name in [*self.frame.columns, *index]}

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
    def unit(self) -> str:
        return "line" if self.separator else "row"

    def __getitem__(self, name: str) -> pd.Series:
        if name in self.repeated:
            raise ValueError(f"{self.source} has more than one column named {name!r}. Rename one.")
        return self.frame.get(name, self.row_names)

    def find(self, *names: str) -> str | None:
        """The column with the first of these names that is present, in any letter case."""
        return next((self.names[fold(name)] for name in names if fold(name) in self.names), None)

    def require(self, name: str, argument: str) -> str:
        if (column := self.find(name)) is None:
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


@dataclasses.dataclass(frozen=True)
class Expected:
    """The columns that a model stored. The layout of new rows follows from them."""

    kinds: dict[str, str]  # By folded name.
    categories: dict[str, list[str]]  # Likewise.

    def is_header(self, cells: list[str]) -> bool:
        return self.kinds.keys() <= set(map(fold, cells))

    def reads(self, name: str, word: str) -> bool:
        """Whether that column can hold a word."""
        kind = self.kinds.get(fold(name), "text")
        return (
            kind in ("category", "text")
            or fold(word) in NO_VALUE
            or (kind == "boolean" and fold(word) in TRUTH)
        )

    def knows(self, name: str, word: str) -> bool:
        known = map(fold, self.categories.get(fold(name), ()))
        return self.kinds.get(fold(name)) == "text" or fold(word) in known


def from_columns(columns: Mapping[str, ArrayLike] | pd.DataFrame, source: str) -> Table:
    """Wrap a DataFrame or a dict of 1-D arrays. Series with the same index values are aligned."""
    series, index = [], None
    for name, values in columns.items():
        if isinstance(values, pd.Series):
            index = values.index if index is None else index
            aligned = values.index.equals(index) or not values.index.is_unique
            if not aligned and len(values) == len(index) and index.isin(values.index).all():
                values = values.reindex(index)
        elif (values := np.asarray(values)).ndim != 1 and values.shape[1:] != (1,):
            raise ValueError(
                f"{name!r} in {source} must be 1-D, one value a row and not one-hot. "
                f"Received: shape {values.shape}."
            )
        cells = values if isinstance(values, pd.Series) else pd.Series(values.ravel())
        series.append(cells.reset_index(drop=True).rename(str(name)))
    if len({len(cells) for cells in series}) > 1:
        lengths = {cells.name: len(cells) for cells in series}
        raise ValueError(f"The columns of {source} must have one length. Received: {lengths}.")
    limits.check_table(source, rows=len(series[0]) if series else 0, columns=len(series))
    row_names = None
    if index is not None:
        taken = index.name is None or fold(str(index.name)) in {fold(s.name) for s in series}
        row_names = pd.Series(index.to_flat_index(), name=INDEX if taken else str(index.name))
    return _assemble(series, Table(pd.DataFrame(), source, row_names=row_names))


def read_table(path: Path, expected: Expected | None = None, encoding: str | None = None) -> Table:
    """Without a header, which only numbers and image names may lack, columns are numbered."""
    is_header = expected.is_header if expected else None
    source, suffix = str(path), path.suffix.lower()
    limits.check_table(source, size=path.stat().st_size)
    try:
        if suffix == ".parquet":
            return from_columns(_read_parquet(path), source)
        if suffix == ".xlsx":
            with _open_worksheet(path, is_header) as sheet:
                return _by_columns(sheet, source, expected)
        with gzip.open(path) if suffix == ".gz" else path.open("rb") as file:
            content = file.read(limits.MAX_TABLE_BYTES + 1)
        if content.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11", b"PAR1\x15")):
            raise ValueError(f"{path} is not text. Save it as CSV, or give it its true extension.")
        lines = max(content.count(b"\n"), content.count(b"\r")) - 1
        limits.check_table(source, size=len(content), rows=lines)
        sheet = read_delimited(content, source, encoding=encoding, is_header=is_header)
        limits.check_table(source, rows=lines, columns=len(sheet.names))
        return _by_columns(sheet, source, expected)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is damaged, or in another encoding ({error}). Give `encoding` (--encoding)."
        ) from error
    except (
        EOFError,
        KeyError,
        SyntaxError,
        gzip.BadGzipFile,
        zlib.error,
        zipfile.BadZipFile,
        pa.ArrowException,
    ) as error:
        raise ValueError(
            f"{path} is damaged, or no {suffix} file ({error}). Save it again."
        ) from error


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        limits.check_table(str(path), rows=file.metadata.num_rows, columns=len(file.schema_arrow))
        batches, size = [], 0
        for batch in file.iter_batches(2048):  # The stored sizes leave out repeated values.
            limits.check_table(str(path), size=(size := size + batch.nbytes))
            batches.append(batch)
        return pa.Table.from_batches(batches, file.schema_arrow).to_pandas()


@contextlib.contextmanager
def _open_worksheet(path: Path, is_header: IsHeader | None) -> Iterator[Sheet]:
    """The fullest visible sheet, with the values that its formulas last had."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        limits.check_table(str(path), size=sum(part.file_size for part in archive.infolist()))
    with contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:

        def rows(title: str) -> Iterator[Row]:
            book[title].reset_dimensions()  # Some writers state them wrongly.
            return enumerate(([*map(cell_text, row)] for row in book[title].values), 1)

        def fullness(title: str) -> int:
            return sum(sum(map(bool, row)) for _, row in itertools.islice(rows(title), SAMPLE_ROWS))

        titles = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
        title = max(titles, key=fullness)
        notes = [f"Of the sheets {titles} in {path}, {title!r} was read."] * (len(titles) > 1)
        yield find_table(rows(title), "", str(path), notes, is_header=is_header)


def _blocks(sheet: Sheet) -> Iterator[tuple[list[int], list[str]]]:
    """Line numbers, with their cells in one list. A list a row would busy the garbage collector."""
    while True:
        numbers, flat = [], []
        for number, row in itertools.islice(sheet.rows, max(100, _BLOCK_CELLS // len(sheet.names))):
            numbers.append(number)
            flat += row
        if not numbers:
            return
        yield numbers, flat


def _by_columns(sheet: Sheet, source: str, expected: Expected | None) -> Table:
    names, blocks, count = sheet.names, [], 0
    for numbers, flat in _blocks(sheet):
        limits.check_table(source, rows=(count := count + len(numbers)), columns=len(names))
        cells = [pa.array(flat[at :: len(names)], pa.string()) for at in range(len(names))]
        blocks.append([np.array(numbers, "int32"), *cells])
    lines, *columns = zip(*blocks, strict=True)
    index = pd.Index(np.concatenate(lines))
    series = [
        pd.Series(pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks)), index, name=name)
        for name, chunks in zip(names, columns, strict=True)
    ]
    if unnamed := [at + 1 for at, s in enumerate(series) if at and not s.name and (s != "").any()]:
        sheet.notes.append(f"Columns {unnamed} of {source} were left out for having no name.")
    first = series[0].rename(INDEX) if not names[0] and (series[0] != "").any() else None
    data, notes = _between_units_and_totals(series, source, expected)
    empty = [at for at, cells in sheet.empty if at > sheet.line and (cells or at < index[-1])]
    if expected and empty:
        notes.append(f"Empty rows of {source} were left out: line {_some(empty)}.")
    table = Table(pd.DataFrame(), source, sheet.separator, first, notes=(*sheet.notes, *notes))
    return _assemble([cells for cells in series if cells.name], table).take(data)


def _some(lines: list[int]) -> str:
    more = f" and {len(lines) - 5:,} more" * (len(lines) > 5)
    return ", ".join(map(str, lines[:5])) + more


def _between_units_and_totals(
    series: list[pd.Series], source: str, expected: Expected | None
) -> tuple[slice, list[str]]:
    index, notes = series[0].index, []
    tops = [cells.iloc[:4].tolist() for cells in series if cells.iloc[0]]
    units = len(index) > 3 and all(
        (top == "-" or (class_key(top) and not re.search(r"\d", top)))
        and all(map(is_number, below))
        for top, *below in tops
    )
    units = units and ({top[0] for top in tops} != {"-"} or len(tops) < len(series))
    last = [cells for cells in series if cells.iloc[-1]]
    word = last[0].iloc[-1]
    totals = len(last) < len(series) and _FOOTER.fullmatch(fold(word)) is not None
    totals = totals and len(index) > 2 and (last[0] == word).sum() == 1
    if expected:  # A row that the model can read is a row.
        units = units and not all(expected.reads(cells.name, cells.iloc[0]) for cells in series)
        totals = totals and not expected.knows(last[0].name, word)
    if units:
        notes.append(f"{source}, line {index[0]} was left out as a row of units.")
    if totals:
        notes.append(f"{source}, line {index[-1]}, {word!r}, was left out as a footer.")
    return slice(int(units), -1 if totals else None), notes


def _assemble(series: list[pd.Series], table: Table) -> Table:
    """The first column of each name is kept. A name with different columns is refused when used."""
    kept: dict[str, pd.Series] = {}
    repeated = set()
    for cells in series:
        if (first := kept.setdefault(fold(cells.name), cells)) is not cells and not first.equals(
            cells
        ):
            repeated.add(first.name)
    frame = pd.DataFrame({cells.name: cells for cells in kept.values()}, copy=False)
    return dataclasses.replace(table, frame=frame, repeated=frozenset(repeated))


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
    heads = {
        name: table[name].head(100) for name in table.names.values() if name not in table.repeated
    }
    return [
        name
        for name, head in heads.items()
        if 2 * sum(is_image(str(cell)) for cell in head) > len(head)
    ]


def csv_text(frame: pd.DataFrame) -> str:
    """CSV in which no name can be taken for a spreadsheet formula."""

    def as_text(cell: object) -> object:
        risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if risky and not is_number(str(cell)) else cell

    safe = frame.round(4).map(as_text).rename(columns=as_text)
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
