"""Rows as a report shows them: a picture, a text with its term marked, or a few cells."""

import base64
import dataclasses
import functools
import io
import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from cmikeras._data.cells import cell_text
from cmikeras._data.task import Inputs
from cmikeras._findings import pictures
from cmikeras._findings.terms import words_of

_SIDE = 112
_CELLS = 6
_CONTEXT = 140  # Characters on each side of a term.
_LONGEST_CELL = 40

Pieces = list[tuple[str, bool]]  # A text in parts, and whether each is marked.


@dataclasses.dataclass(frozen=True)
class Example:
    caption: str
    picture: str = ""  # A JPEG in base 64.
    pieces: Pieces = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Gallery:
    """`inputs` are as they were read, before any encoder."""

    inputs: Inputs

    @functools.cached_property
    def has_pictures(self) -> bool:
        return pictures.are_pictures(self.inputs)

    @functools.cached_property
    def _pixel_range(self) -> tuple[float, float]:
        return pictures.pixel_range(self.inputs)

    def example(self, row: int, *, column: str | None = None, term: str = "") -> Example:
        """`column` is the one to show first, and `term` is marked in it."""
        caption = Path(self.inputs.paths[row]).name if self.inputs.paths else f"row {row + 1:,}"
        if self.has_pictures:
            return Example(caption, picture=self._picture(row))
        if not self.inputs.is_typed:
            return Example(caption)
        texts = [each.name for each in self.inputs.features if each.kind == "text"]
        if texts:
            text = self.inputs.x[column if column in texts else texts[0]].iloc[row]
            return Example(caption, pieces=marked(text, term))
        shown = [each.name for each in self.inputs.features if each.kind != "vector"]
        names = sorted(shown, key=lambda name: name != column)[:_CELLS]
        pieces: Pieces = []
        for name in names:
            cell = f"{name}: {_shown(self.inputs.x[name].iloc[row])}"
            pieces += [(cell, name == column), (" · ", False)]
        return Example(caption, pieces=pieces[:-1])

    def _picture(self, row: int) -> str:
        pixels = pictures.as_pixels(np.asarray(self.inputs.x[np.array([row])]), *self._pixel_range)
        image = Image.fromarray((255 * pixels[0].clip(0, 1)).round().astype("uint8").squeeze())
        image.thumbnail((_SIDE, _SIDE))
        file = io.BytesIO()
        image.save(file, "JPEG", quality=90)
        return base64.b64encode(file.getvalue()).decode()


def marked(text: str, term: str) -> Pieces:
    """The text around the term's first place, or its start.

    >>> marked("Not bad, not BAD at all", "not bad")
    [('Not bad,', True), (' ', False), ('not BAD', True), (' at all', False)]
    """
    # Each word, with the run of characters between spaces that it came from.
    runs = re.finditer(r"\S+", text)
    words = [(word, run.span()) for run in runs for word in words_of(run[0])]
    wanted, marks = term.split(), np.zeros(len(text), bool)
    for at in range(len(words) - len(wanted) + 1) if wanted else ():
        here = words[at : at + len(wanted)]
        if [word for word, _ in here] == wanted:
            marks[here[0][1][0] : here[-1][1][1]] = True
    start = max(0, int(marks.argmax()) - _CONTEXT) if text else 0
    stop = start + 2 * _CONTEXT
    signs = zip(text[start:stop], marks[start:stop].tolist(), strict=True)
    pieces = [
        ("".join(sign for sign, _ in run), mark)
        for mark, run in itertools.groupby(signs, key=lambda pair: pair[1])
    ]
    return [("…", False)] * (start > 0) + pieces + [("…", False)] * (stop < len(text))


def _shown(cell: object) -> str:
    if pd.isna(cell):
        return "(missing)"
    is_fraction = isinstance(cell, float | np.floating) and not float(cell).is_integer()
    return f"{cell:.4g}" if is_fraction else cell_text(cell)[:_LONGEST_CELL]
