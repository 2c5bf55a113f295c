"""The one parser of delimited text, and the table among the rows of a file or a worksheet."""

import codecs
import csv
import dataclasses
import io
import itertools
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import ftfy

SAMPLE_ROWS = 200
IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
SEPARATORS = "\t;,|"  # In order of preference: a file with the first two may hold decimal commas.
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_STRAY_QUOTE = re.compile(r'(^|\t) *"(?!([^"\t]|"")*+" *([\t\r\n]|$))')

Row = tuple[int, list[str]]  # The line number and the cells.
IsHeader = Callable[[list[str]], bool]


@dataclasses.dataclass(frozen=True)
class Sheet:
    names: list[str]  # Empty where a column has none.
    line: int  # Of the header, or 0 without one.
    rows: Iterator[Row]
    separator: str
    notes: list[str]  # Whole once the rows have been read.
    empty: list[Row]  # The lines that hold nothing, and were skipped. Whole then, too.
    encoding: str | None = None  # Unless it is Unicode's.


def is_number(text: str) -> bool:
    return NUMBER.fullmatch(text) is not None


def is_image(text: str) -> bool:
    return text.lower().endswith(IMAGE_SUFFIXES)


def read_delimited(
    content: bytes,
    origin: str,
    *,
    encoding: str | None = None,
    ragged: bool = True,
    is_header: IsHeader | None = None,
) -> Sheet:
    """`origin` names the file in messages. If `ragged`, a row may lack its last cells.

    `is_header` knows the header by its names, so that neither it nor the separator is guessed.
    """
    read_as, notes = encoding or ftfy.guess_bytes(content)[1], list[str]()
    if not (encoding or read_as.startswith("utf")):
        name = read_as.removeprefix("sloppy-")
        notes.append(f"{origin} was read as {name}. If it is not, give `encoding` (--encoding).")

    def lines() -> Iterator[str]:
        file = io.TextIOWrapper(io.BytesIO(content), read_as, newline="")
        return (unicodedata.normalize("NFC", s.replace("\0", "").lstrip("\ufeff")) for s in file)

    head = list(itertools.islice(lines(), SAMPLE_ROWS))
    separator = _separator("".join(head))
    if is_header:
        fitting = (
            each
            for each in (separator, *SEPARATORS)
            if any(is_header([cell.strip(' "\r\n') for cell in line.split(each)]) for line in head)
        )
        separator = next(fitting, separator)
    rows = _split(lines(), separator, origin, notes)
    if separator == "\t" and b'"' in content and _quotes_are_text(lines()):
        rows = enumerate((line.split("\t") for line in lines()), 1)
    ragged = ragged and separator != " "
    sheet = find_table(rows, separator, origin, notes, ragged=ragged, is_header=is_header)
    return dataclasses.replace(sheet, encoding=unless_unicode(read_as))


def unless_unicode(encoding: str) -> str | None:
    """Unicode shows in a file's bytes. Any other encoding must be remembered."""
    return None if codecs.lookup(encoding).name.startswith("utf") else encoding


def _separator(text: str) -> str:
    """The one that cuts the most lines, where a comma between digits counts half; else blanks."""
    lines = [line for line in re.sub(r'"[^"]*"', "x", text).splitlines() if line.strip()] or [""]
    both = lines + [re.sub(r"(?<=\d),(?=\d)", "", line) for line in lines]
    best = max(SEPARATORS, key=lambda separator: sum(separator in line for line in both))
    if 2 * sum(best in line for line in lines) > len(lines):
        return best
    words = [line.split() or [""] for line in lines]
    if len(words[0]) == 1 and not _is_value(words[0][0]) and not is_image(words[-1][0]):
        return ","  # One name heads one column, whatever its cells hold.
    width, count = Counter(map(len, words)).most_common(1)[0]
    return " " if width > 1 and count > max(1, len(lines) / 2) else best


def _quotes_are_text(lines: Iterable[str]) -> bool:
    """Whether every line is a whole row, and some cell opens with a quote that does not wrap it."""
    widths, stray = set(), False
    for line in itertools.dropwhile(lambda line: "\t" not in line, filter(str.strip, lines)):
        widths.add(line.count("\t"))
        stray = stray or _STRAY_QUOTE.search(line) is not None
    return stray and len(widths) == 1


def _split(lines: Iterable[str], separator: str, origin: str, notes: list[str]) -> Iterator[Row]:
    record: list[str] = []

    def feed() -> Iterator[str]:
        for line in itertools.chain(lines, ["\n"]):  # An open quote then always spans lines.
            record.append(" ".join(line.split()) if separator == " " else line)
            yield record[-1]

    line, spanning = 1, False
    try:
        for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True):
            if len(record) > 1:  # A stray quote does no harm unless it swallows other rows.
                list(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))
                if not spanning:
                    notes.append(f"Quoted cells span lines in {origin}, first from line {line}.")
                spanning = True
            yield line, cells
            line += len(record)
            record.clear()
    except csv.Error as error:
        raise ValueError(
            f"{origin}, line {line} has a quote that is never closed, or too long a cell "
            f"({error}). Close or remove the quote, or shorten the cell."
        ) from error


def find_table(
    rows: Iterable[Row],
    separator: str,
    origin: str,
    notes: list[str],
    *,
    ragged: bool = True,
    is_header: IsHeader | None = None,
) -> Sheet:
    """The header, below any title, and the rows that hold anything, stripped and equally wide."""
    empty: list[Row] = []
    filled = _filled(rows, empty)
    head = list(itertools.islice(filled, SAMPLE_ROWS))
    if len(head) < 2:
        raise ValueError(f"{origin} must hold a header and rows of data. It has no rows of data.")
    start, line, names = _header(head, separator)
    known = next((at for at, (_, row) in enumerate(head) if is_header and is_header(row)), None)
    if known is not None and head[known][0] != line:
        start, (line, names) = known + 1, head[known]
    above = start - 1 if line else start
    if above and not head[0][1][0].isdigit():  # Not just a count of rows.
        notes.append(f"What stands above line {head[above][0]} of {origin} was read as a title.")
    if start == len(head):
        raise ValueError(f"{origin} has no rows of data below its header on line {line}.")
    again = [
        name
        for at, name in enumerate(names)
        if any([name] == c[at : at + 1] for _, c in head[start:])
    ]
    words = [name for name in again if name and not is_number(name)]
    if words and (again == names or (known is None and any(map(is_number, names)))):
        raise ValueError(
            f"{origin}, line {line} was read as the header, but its {words[0]!r} is also a value "
            "below. The table needs one header that names every column."
        )

    def fitted(width: int) -> Iterator[Row]:
        padded = False
        for number, cells in itertools.chain(head[start:], filled):
            if any(cells[width:]) or (len(cells) < width and not ragged):
                raise ValueError(
                    f"{origin}, line {number} has {len(cells)} values, but line "
                    f"{line or head[start][0]} gives {width} columns. Name every column, write "
                    f"NA for gaps, and quote values that hold {separator!r}."
                )
            if len(cells) < width and separator and not padded:
                notes.append(f"Short rows of {origin} end in gaps, first on line {number}.")
                padded = True
            yield number, cells if len(cells) == width else (cells + [""] * width)[:width]

    return Sheet(names, line, fitted(len(names)), separator, notes, empty)


def _filled(rows: Iterable[Row], empty: list[Row]) -> Iterator[Row]:
    for line, cells in rows:
        if "".join(cells).strip():
            yield line, [*map(str.strip, cells)]
        else:
            empty.append((line, cells[:1]))


def _header(head: list[Row], separator: str) -> tuple[int, int, list[str]]:
    """Where in `head` the data start, the header's line, and the names."""
    rows = [cells[: max(at for at, cell in enumerate(cells) if cell) + 1] for _, cells in head]
    width = statistics.mode(map(len, reversed(rows)))
    if separator == " ":  # NumPy writes a header as a comment, and a title has any number of words.
        for at, row in enumerate(rows):
            if row[0] == "#":
                rows[at] = row[1:] if len(row) == width + 1 else []
            elif len(row) > width:
                rows[at] = []
    # The header is the first row that names the most columns in use. The first may lack a name.
    filled = [{at for at, cell in enumerate(row) if cell} for row in rows]
    uses = Counter(itertools.chain(*filled))
    in_use = {at for at, count in uses.items() if count > max(1, len(rows) // 10)}
    covered = [len((row | {0}) & in_use) + (len(row) > 1) - (not row) for row in filled]
    at = covered.index(max(covered))
    if any(map(is_image, itertools.chain(*rows[at + 2 : at + 3]))) and len(rows[at]) == 2:
        at += not any(map(is_image, rows[at] + rows[at + 1]))  # A title with one comma came first.
    names, named = rows[at], [name for name in rows[at] if name]
    if named == list(map(str, range(len(named)))):  # As pandas numbers them.
        return at + 1, head[at][0], names
    above = rows[at - 1] if at else []
    if any(map(_is_value, names)) and above and not any(map(_is_value, above)):
        ids = [row[0] for row in rows[at:] if row and (row[0].isdigit() or not is_number(row[0]))]
        if separator in (" ", "\t") and len(above) == width - 1 and len(set(ids)) > len(ids) / 2:
            return at, head[at - 1][0], ["", *above]  # As R and CelebA head the rows' names.
        if len(above) > 1 and separator != " ":
            return at, head[at - 1][0], above  # Narrower than its data, which is refused.
    if any(map(is_image, names)) or (names[0] and all(map(is_number, set(named) - {"nan", "NA"}))):
        return at, 0, [f"column {number + 1}" for number in range(max(width, len(names)))]
    return at + 1, head[at][0], names


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_image(cell)
