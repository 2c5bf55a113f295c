"""The data sheet of an .xlsx file, with each cell as the sheet shows it."""

import contextlib
import dataclasses
import functools
import itertools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cmikeras._core.delimited import SAMPLE_ROWS, IsHeader, Row, Sheet, find_table
from cmikeras._data import limits
from cmikeras._data.cells import cell_text, is_footer

UNCALCULATED = "#UNCALCULATED"  # Stands for a formula whose value the file lacks.
_BLOCK_BYTES = 2**20
_MERGE = re.compile(rb"""mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_SHARED = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d+)""")
_LITERAL = re.compile(r'"[^"]*"|\\.')  # In a number format.

Range = tuple[int, int, int, int]  # Left, top, right and bottom, from 1.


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

    source = str(path)
    with zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
    limits.check_table(source, size=size)
    limits.check_packing(path, size)
    with contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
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
    from openpyxl.worksheet import _reader

    @functools.cache
    def is_percent(style: int) -> bool:
        cell = ReadOnlyCell(worksheet, 1, 1, None, style_id=style)
        return "%" in _LITERAL.sub("", cell.number_format)

    class Parser(_reader.WorkSheetParser):
        def parse_cell(self, element: Any) -> tuple[int, str]:
            cell = super().parse_cell(element)
            column, value = cell["column"], cell["value"]
            if value is None:
                is_formula = element.find(_reader.FORMULA_TAG) is not None
                return column, UNCALCULATED if is_formula and cell["data_type"] != "str" else ""
            if cell["data_type"] == "n" and is_percent(cell["style_id"]):
                return column, f"{100 * value:.15g}%"
            return column, cell_text(value)

    book = worksheet.parent
    dates = (book.epoch, book._date_formats, book._timedelta_formats)
    with worksheet._get_source() as file:
        for line, cells in Parser(file, worksheet._shared_strings, True, *dates).parse():
            filled = {column: text for column, text in cells if text}
            if filled:
                yield line, filled
