"""The one parser of delimited text: bytes in, rows of cells out."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator

import charset_normalizer

SAMPLE_ROWS = 200
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]

Row = tuple[int, list[str]]  # The line number and the cells.


def decode(content: bytes) -> str | None:
    """The text, if it is UTF-8, UTF-16 or Windows-1252."""
    text = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0).best()
    return None if text is None else unicodedata.normalize("NFC", str(text)).replace("\0", "")


def find_separator(text: str, candidates: str) -> str:
    """The first candidate that cuts the most lines. A comma between digits counts half."""
    lines = itertools.islice(io.StringIO(text[:5_000_000], newline=""), SAMPLE_ROWS)
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    both = unquoted + [re.sub(r"(?<=\d),(?=\d)", "", line) for line in unquoted]
    return max(candidates, key=lambda separator: sum(separator in line for line in both))


def split_rows(text: str, separator: str, origin: str) -> Iterator[Row]:
    """The rows that hold anything, with their cells stripped. A space stands for any blanks."""
    lines: Iterator[str] = io.StringIO(text, newline="")
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"{origin} is not a readable table: {error}. Check its quotes.") from error
