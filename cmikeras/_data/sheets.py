"""The rows of delimited text or of a worksheet, as columns of strings."""

import contextlib
import dataclasses
import functools
import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cmikeras._core.delimited import SAMPLE_ROWS, IsHeader, Row, Sheet, find_table, is_number
from cmikeras._data import limits
from cmikeras._data.cells import NO_VALUE, TRUTH, cell_text, class_key, fold, is_footer
from cmikeras._data.tables import INDEX, Table, assemble

_BLOCK_CELLS = 200_000  # So many are Python strings at a time.
_IMPORT_ID = re.compile(r"""\{["']ImportId["']:""")  # Qualtrics: names, questions, and then these.

UNCALCULATED = "#UNCALCULATED"  # Stands for a formula whose value the file lacks.
_BLOCK_BYTES = 2**20
_MERGE = re.compile(rb"""mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_SHARED = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d+)""")
_LITERAL = re.compile(r'"[^"]*"|\\.')  # In a number format.
_RECALCULATE = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
_STRICT = re.compile(rb"purl\.oclc\.org/ooxml/(spreadsheetml|officeDocument)/")

Range = tuple[int, int, int, int]  # Left, top, right and bottom, from 1.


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


# The data sheet of an .xlsx file, with each cell as the sheet shows it


@dataclasses.dataclass
class _Survey:
    """What a quick look at a sheet's XML shows. Merged ranges stand after all of its rows."""

    rows: int = 0
    values: int = 0
    characters: int = 0  # Of the shared strings, at each use.
    merged: list[Range] = dataclasses.field(default_factory=list)


@contextlib.contextmanager
def open_worksheet(path: Path, is_header: IsHeader | None) -> Iterator[Sheet]:
    """The visible sheet with the most values. One with the header that is sought comes first."""
    import openpyxl
    from openpyxl.workbook.properties import CalcProperties

    source = str(path)
    with zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
        limits.check_table(source, size=size)
        limits.check_packing(path, size)
        names = [name for name in archive.namelist() if re.search(r"workbook\d*\.xml$", name)]
        settings = b"".join(map(archive.read, names))
        file = _transitional(archive) if _STRICT.search(settings) else path
    with contextlib.closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        # openpyxl takes this setting to be on where the file lacks it.
        book.calculation = CalcProperties(fullCalcOnLoad=bool(_RECALCULATE.search(settings)))
        surveys = {each: _survey(each, source) for each in book if each.sheet_state == "visible"}

        def rank(worksheet: Any) -> tuple[bool, int]:
            head = itertools.islice(_rows(worksheet, [], source), SAMPLE_ROWS)
            has_header = is_header is not None and any(is_header(cells) for _, cells in head)
            return has_header, surveys[worksheet].values

        worksheet, notes = max(surveys, key=rank), []
        if len(surveys) > 1:
            titles = [each.title for each in surveys]
            notes.append(f"Of the sheets {titles} in {path}, {worksheet.title!r} was read.")
        survey = surveys[worksheet]
        limits.check_table(source, size=survey.characters)
        rows = _rows(worksheet, survey.merged, source)
        sheet = find_table(rows, "", source, notes, is_header=is_header)
        limits.check_table(source, rows=min(survey.rows, survey.values), columns=len(sheet.names))
        yield dataclasses.replace(sheet, rows=_merged_across(sheet.rows, survey.merged))


def _transitional(strict: zipfile.ZipFile) -> io.BytesIO:
    """A Strict Open XML workbook with the usual namespaces, which alone openpyxl knows."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as copy:
        for name in strict.namelist():
            xml = _STRICT.sub(rb"schemas.openxmlformats.org/\1/2006/", strict.read(name))
            copy.writestr(name, xml)
    return file


def _survey(worksheet: Any, source: str) -> _Survey:
    from openpyxl.utils import range_boundaries

    survey, rest, strings = _Survey(), b"", worksheet._shared_strings
    with worksheet._get_source() as file:
        for block in iter(functools.partial(file.read, _BLOCK_BYTES), b""):
            xml, start, rest = (rest + block).rpartition(b"<")  # No tag is cut in two.
            rest = start + rest
            limits.check_table(source, line=len(rest))
            survey.rows += xml.count(b"row>")
            survey.values += (xml.count(b"v>") + xml.count(b"is>")) // 2
            survey.characters += sum(len(strings[int(at)]) for at in _SHARED.findall(xml))
            survey.merged += [range_boundaries(each.decode()) for each in _MERGE.findall(xml)]
    return survey


def _rows(worksheet: Any, merged: list[Range], source: str) -> Iterator[Row]:
    """The rows with a value of their own. A merged cell's value stands in each of its rows."""
    ranges = {(top, left): (right, bottom) for left, top, right, bottom in merged}
    carried: dict[int, tuple[str, int]] = {}  # By column: the value, and its last row.
    size = 0
    for line, own in _cells(worksheet):
        carried = {column: each for column, each in carried.items() if each[1] >= line}
        cells = own | {column: text for column, (text, _) in carried.items()}
        for column, text in own.items():
            if (line, column) in ranges:
                right, bottom = ranges[line, column]
                carried[column] = text, bottom
                # Counted here, before any copy is made.
                size += len(text) * (right - column + 1) * (bottom - line + 1)
        size += sum(map(len, own.values()))
        limits.check_table(source, size=size)
        row = [""] * max(cells)
        for column, text in cells.items():
            row[column - 1] = text
        yield line, row


def _merged_across(rows: Iterator[Row], merged: list[Range]) -> Iterator[Row]:
    """Only among the data: across a title, a heading or a footer, merging is a matter of looks."""
    waiting = sorted((each for each in merged if each[0] < each[2]), key=lambda each: -each[1])
    current: list[Range] = []
    for line, cells in rows:
        while waiting and waiting[-1][1] <= line:
            current.append(waiting.pop())
        current = [each for each in current if each[3] >= line and each[0] <= len(cells)]
        for left, _, right, _ in current:
            text = cells[left - 1]
            if sum(map(bool, cells)) > 1 and not is_footer(text):
                cells[left:right] = [text] * len(cells[left:right])
        yield line, cells


def _cells(worksheet: Any) -> Iterator[tuple[int, dict[int, str]]]:
    """By column. openpyxl's public rows are padded up to any formatted cell, and hide formulas."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.utils.escape import unescape
    from openpyxl.worksheet import _reader

    book = worksheet.parent
    stale = book.calculation.fullCalcOnLoad

    @functools.cache
    def number_format(style: int) -> str:
        cell = ReadOnlyCell(worksheet, 1, 1, None, style_id=style)
        return _LITERAL.sub("", cell.number_format)

    def shown(cell: dict[str, Any], *, is_formula: bool) -> str:
        value, kind = cell["value"], cell["data_type"]
        # A writer that cannot calculate stores nothing, or stores 0 and asks for a recalculation.
        if is_formula and kind != "str" and (value is None or (value == 0 and stale)):
            return UNCALCULATED
        if kind == "e":
            return "#N/A"
        if kind != "n" or value is None:
            return cell_text(unescape(value) if isinstance(value, str) else value)
        form = number_format(cell["style_id"])
        if "%" in form:
            return f"{100 * value:.15g}%"
        return cell_text(value).zfill(len(form) if set(form) == {"0"} else 0)

    class Parser(_reader.WorkSheetParser):
        def parse_cell(self, element: Any) -> tuple[int, str]:
            cell = super().parse_cell(element)
            is_formula = element.find(_reader.FORMULA_TAG) is not None
            return cell["column"], shown(cell, is_formula=is_formula)

    dates = (book.epoch, book._date_formats, book._timedelta_formats)
    with worksheet._get_source() as file:
        for line, cells in Parser(file, worksheet._shared_strings, True, *dates).parse():
            filled = {column: text for column, text in cells if text}
            if filled:
                yield line, filled
