"""Parse CelebA's attribute and partition lists, as text or as CSV."""

import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cmikeras._core.delimited import read_delimited

SPLITS = ("train", "validation", "test")

_IMAGE = re.compile(r"([^/\\]+)\.(?:jpe?g|png)$", re.IGNORECASE)
_ROW = re.compile(rb"\.\0?(j\0?p|p\0?n)", re.IGNORECASE)  # In UTF-16 too.
_MINUS, _ZERO, _PLUS, _MISSING = range(4)
_VALUES = {
    "-1": _MINUS,
    **dict.fromkeys(("0", "false", "no"), _ZERO),
    **dict.fromkeys(("1", "true", "yes"), _PLUS),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null"), _MISSING),
}
_PARTITIONS = {
    **{str(index): index for index in range(len(SPLITS))},
    **{name: index for index, name in enumerate(SPLITS)},
}


@dataclass(frozen=True)
class AttributeList:
    """The rows of `list_attr_celeba`."""

    names: list[str]
    rows: dict[str, int]
    """From an image's name without its suffix to its row of `values`."""
    values: NDArray[np.int8]
    """(images, attributes): 0, 1, or -1 for missing."""


def image_stem(path: str) -> str | None:
    """Return an image's name without folder and suffix, or None if it is not an image's."""
    match = _IMAGE.search(path)
    return match[1] if match else None


def parse_attributes(content: bytes, origin: str) -> AttributeList:
    """Read an attribute list. `origin` names the file in errors."""
    table = _Table(content, origin)
    names = table.column_names()
    rows: dict[str, int] = {}
    lines = []
    packed = bytearray()
    for number, stem, cells in table.rows(len(names)):
        rows[stem] = len(rows)
        lines.append(number)
        try:
            packed += bytes(map(_VALUES.__getitem__, cells))
        except KeyError:
            for name, cell in zip(names, cells, strict=True):
                packed.append(table.look_up(_VALUES, cell, number, f"`{name}` must be 1 or -1"))
    codes = np.frombuffer(packed, np.uint8).reshape(len(rows), len(names))

    # "No" is -1 in the official file and 0 in recoded copies, where -1 may mean missing.
    spellings = {"-1": codes == _MINUS, "0": codes == _ZERO}
    if all(found.any() for found in spellings.values()):
        rarer = min(spellings, key=lambda value: spellings[value].sum())
        row, column = np.argwhere(spellings[rarer])[0]
        raise table.error(
            lines[row],
            f"`{names[column]}` is {rarer}, but the file holds both -1 and 0, and either could "
            "mean no or missing. Use one of them for no, and NA for missing.",
        )
    return AttributeList(names, rows, np.array([0, 0, 1, -1], np.int8)[codes])


def parse_partition(content: bytes, origin: str) -> dict[str, int]:
    """Read a partition list into an index of `SPLITS` for each image."""
    table = _Table(content, origin)
    expected = "the partition must be 0 (train), 1 (validation) or 2 (test)"
    return {
        stem: table.look_up(_PARTITIONS, cell, number, expected)
        for number, stem, (cell,) in table.rows(1)
    }


class _Table:
    """Lines that each name an image, under an optional count, title and header."""

    def __init__(self, content: bytes, origin: str) -> None:
        self._origin = origin
        if not _ROW.search(content):
            raise ValueError(
                f"{origin} must have a line for each image, starting with a name like 000001.jpg. "
                f"Received a file that starts with {content[:40]!r}. If a download returned a "
                "web page, fetch the file again in a browser."
            )
        self._sheet = read_delimited(content, origin, ragged=False)
        self._first = next(self._sheet.rows)
        self._name = next((at for at, cell in enumerate(self._first[1]) if image_stem(cell)), 0)
        # pandas writes its index as a first column without a heading.
        self._start = int(self._name > 0 and self._sheet.names[0] in ("", "Unnamed: 0"))

    def error(self, number: int, problem: str) -> ValueError:
        return ValueError(f"{self._origin}, line {number}: {problem}")

    def look_up(self, codes: Mapping[str, int], cell: str, number: int, expected: str) -> int:
        key = cell.lower()
        with suppress(ValueError):
            key = f"{float(key):.17g}"  # Such as +1 and 1.0.
        code = codes.get(key)
        if code is None:
            raise self.error(number, f"{expected}. Received: {cell!r}.")
        return code

    def column_names(self) -> list[str]:
        number, names = self._sheet.line, self._without_name(self._sheet.names)
        if not number or any(name.lower() in _VALUES or name.isdigit() for name in names):
            raise self.error(number or 1, "expected the attributes' names above the first image.")
        folded = [name.lower() for name in names]
        for name in names:
            if folded.count(name.lower()) > 1:
                raise self.error(number, f"two columns are named `{name}`. Remove one.")
        return names

    def rows(self, width: int) -> Iterator[tuple[int, str, list[str]]]:
        """Yield each row's line number, image and `width` cells."""
        seen: dict[str, int] = {}
        for number, cells in itertools.chain([self._first], self._sheet.rows):
            name, cells = cells[self._name], self._without_name(cells)
            stem = image_stem(name)
            if stem is None:
                raise self.error(number, f"expected a name like 000001.jpg. Received: {name!r}.")
            if len(cells) != width:
                raise self.error(
                    number, f"expected {width} value(s) after {name}. Received: {len(cells)}."
                )
            if seen.setdefault(stem, number) != number:
                raise self.error(number, f"{name} is already on line {seen[stem]}. Remove one.")
            yield number, stem, cells

    def _without_name(self, cells: list[str]) -> list[str]:
        return cells[self._start : self._name] + cells[self._name + 1 :]
