"""The bytes of a text file, packed with gzip or not, measured before they are held."""

import contextlib
import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cmikeras._core.delimited import SEPARATORS, IsHeader, Sheet, read_delimited
from cmikeras._data import limits

_BLOCK_BYTES = 2**20
_BINARY = (b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11", b"PAR1\x15")


def open_bytes(path: Path) -> io.BufferedReader | gzip.GzipFile:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def count_lines(path: Path, *, delimited: bool) -> int:
    """Refuse a file that is past a limit, in little memory."""
    size, lines = 0, 0
    for block in _blocks(path):
        signs = np.frombuffer(block, "uint8")
        feeds, returns = signs == ord("\n"), signs == ord("\r")
        size += len(block)
        lines += int(max(np.count_nonzero(feeds), np.count_nonzero(returns)))
        ends = np.concatenate([[0], np.flatnonzero(feeds | returns), [len(block)]])
        lengths = np.diff(ends)
        limits.check_table(str(path), size=size, rows=lines - 1, line=lengths.max())
        for at in np.flatnonzero(lengths >= limits.MAX_COLUMNS) if delimited else ():
            limits.check_table(str(path), columns=_width(block[ends[at] : ends[at + 1]]))
    return lines


def open_delimited(path: Path, encoding: str | None, is_header: IsHeader | None) -> Sheet:
    source, lines = str(path), count_lines(path, delimited=True)
    start = next(_blocks(path), b"")
    if start.startswith(_BINARY):
        raise ValueError(f"{path} is not text. Save it as CSV, or give it its true extension.")
    names: list[str] = []
    with contextlib.suppress(ValueError):  # The whole file's faults are reported below.
        if lines * limits.MAX_COLUMNS > limits.MAX_CELLS:
            names = read_delimited(start, source, encoding=encoding).names
    limits.check_table(source, rows=lines - 1, columns=len(names))
    with open_bytes(path) as file:
        return read_delimited(file.read(), source, encoding=encoding, is_header=is_header)


def _blocks(path: Path) -> Iterator[bytes]:
    """Each ends with a line, unless that line is past the limit."""
    with open_bytes(path) as file:
        while file.peek(1):
            yield file.read(_BLOCK_BYTES) + file.readline(limits.MAX_LINE_BYTES + 1)


def _width(line: bytes) -> int:
    unquoted = re.sub(rb'"[^"]*"', b"x", line)
    marks = max(unquoted.count(each) for each in SEPARATORS.encode())
    return marks + 1 if marks else len(unquoted.split(maxsplit=limits.MAX_COLUMNS))
