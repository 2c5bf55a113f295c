"""The rows of delimited text or of a worksheet, as columns of strings."""

import dataclasses
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from cmikeras._core.delimited import Sheet, is_number
from cmikeras._data import limits
from cmikeras._data.cells import NO_VALUE, TRUTH, class_key, fold, is_footer
from cmikeras._data.tables import INDEX, Table, assemble

_BLOCK_CELLS = 200_000  # So many are Python strings at a time.
_IMPORT_ID = re.compile(r"""\{["']ImportId["']:""")  # Qualtrics: names, questions, and then these.


@dataclasses.dataclass(frozen=True)
class Expected:
    """The columns that a model stored. The layout of new rows follows from them."""

    kinds: dict[str, str]  # By folded name.
    categories: dict[str, list[str]]  # Likewise.
    encoding: str | None = None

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


def by_columns(sheet: Sheet, source: str, expected: Expected | None) -> Table:
    names, blocks, count = sheet.names, [], 0
    for numbers, flat in _blocks(sheet):
        count += len(numbers)
        limits.check_table(source, rows=count, columns=len(names))
        cells = [pa.array(flat[at :: len(names)], pa.string()) for at in range(len(names))]
        blocks.append([np.array(numbers, "int32"), *cells])
    lines, *columns = zip(*blocks, strict=True)
    index = pd.Index(np.concatenate(lines))
    series = [
        pd.Series(pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks)), index, name=name)
        for name, chunks in zip(names, columns, strict=True)
    ]
    unnamed = [at + 1 for at, s in enumerate(series) if at and not s.name and (s != "").any()]
    if unnamed:
        sheet.notes.append(f"Columns {unnamed} of {source} were left out for having no name.")
    first = series[0].rename(INDEX) if not names[0] and (series[0] != "").any() else None
    data, notes = _between_units_and_totals(series, source, expected)
    empty = [at for at, cells in sheet.empty if at > sheet.line and (cells or at < index[-1])]
    if expected and empty:
        notes.append(f"Empty rows of {source} were left out: line {_some(empty)}.")
    unit = "line" if sheet.separator else "row"
    table = Table(
        pd.DataFrame(),
        source,
        sheet.separator,
        first,
        {},
        (*sheet.notes, *notes),
        unit=unit,
        encoding=sheet.encoding,
    )
    return assemble([cells for cells in series if cells.name], table).take(data)


def _some(lines: list[int]) -> str:
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return ", ".join(map(str, lines[:5])) + more


def _between_units_and_totals(
    series: list[pd.Series], source: str, expected: Expected | None
) -> tuple[slice, list[str]]:
    index, notes = series[0].index, []
    if len(index) > 2 and _IMPORT_ID.match(series[0].iloc[1]):
        return slice(2, None), []
    tops = [cells.iloc[:4].tolist() for cells in series if cells.iloc[0]]
    units = len(index) > 3 and all(
        (top == "-" or (class_key(top) and not re.search(r"\d", top)))
        and all(map(is_number, below))
        for top, *below in tops
    )
    units = units and ({top[0] for top in tops} != {"-"} or len(tops) < len(series))
    last = [cells for cells in series if cells.iloc[-1]]
    word = last[0].iloc[-1]
    totals = len(last) < len(series) and is_footer(word)
    totals = totals and len(index) > 2 and (last[0] == word).sum() == 1
    if expected:  # A row that the model can read is a row.
        units = units and not all(expected.reads(cells.name, cells.iloc[0]) for cells in series)
        totals = totals and not expected.knows(last[0].name, word)
    if units:
        notes.append(f"{source}, line {index[0]} was left out as a row of units.")
    if totals:
        notes.append(f"{source}, line {index[-1]}, {word!r}, was left out as a footer.")
    return slice(int(units), -1 if totals else None), notes
