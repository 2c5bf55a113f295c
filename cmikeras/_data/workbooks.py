"""The data sheet of an .xlsx file, with each cell as the sheet shows it."""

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

from cmikeras._core.delimited import SAMPLE_ROWS, IsHeader, Row, Sheet, find_table
from cmikeras._data import limits
from cmikeras._data.cells import cell_text, is_footer

UNCALCULATED = "#UNCALCULATED"  # Stands for a formula whose value the file lacks.
_BLOCK_BYTES = 2**20
_MERGE = re.compile(rb"""mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_SHARED = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d+)""")
_LITERAL = re.compile(r'"[^"]*"|\\.')  # In a number format.
_RECALCULATE = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
_STRICT = re.compile(rb"purl\.oclc\.org/ooxml/(spreadsheetml|officeDocument)/")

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
