"""Rows as a report shows them: a picture, a text with its term marked, or only where they are."""

import base64
import dataclasses
import functools
import io
import itertools
import re

import numpy as np
from PIL import Image

from cmikeras._data.tables import Table
from cmikeras._data.task import Inputs
from cmikeras._findings import pictures
from cmikeras._findings.terms import words_of

_SIDE = 112
_CONTEXT = 140  # Characters on each side of a term.
_HOT = np.array([1.0, 0.25, 0.0])  # The colour of heat.

Pieces = list[tuple[str, bool]]  # A text in parts, and whether each is marked.


@dataclasses.dataclass(frozen=True)
class Example:
    caption: str
    picture: str = ""  # A JPEG in base 64.
    pieces: Pieces = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Gallery:
    """`inputs` are as they were read, before any encoder. `table` numbers their rows."""

    inputs: Inputs
    table: Table | None = None

    @functools.cached_property
    def has_pictures(self) -> bool:
        return pictures.are_pictures(self.inputs)

    @functools.cached_property
    def _pixel_range(self) -> tuple[float, float]:
        return pictures.pixel_range(self.inputs)

    def example(
        self, row: int, *, column: str | None = None, term: str = "", heat: np.ndarray | None = None
    ) -> Example:
        """A page is passed around, so a text is shown only if the finding is about its `column`.

        Without a `column`, it is about all the inputs. `term` is marked, and `heat` is laid over.
        """
        caption = f"{self.table.unit} {self.table.frame.index[row]}" if self.table else f"row {row}"
        if self.has_pictures:
            return Example(caption, picture=self._picture(row, heat))
        texts = [each.name for each in self.inputs.features if each.kind == "text"]
        shown = [name for name in texts if column in (None, name)]
        return Example(
            caption, pieces=marked(self.inputs.x[shown[0]].iloc[row], term) if shown else []
        )

    def _picture(self, row: int, heat: np.ndarray | None) -> str:
        images = np.asarray(self.inputs.x[np.array([row])])
        pixels = pictures.as_pixels(images, *self._pixel_range)[0].clip(0, 1)
        if heat is not None:
            cover = 0.7 * heat[..., None]
            pixels = (1 - cover) * pixels.mean(axis=2, keepdims=True) + cover * _HOT
        image = Image.fromarray((255 * pixels).round().astype("uint8").squeeze())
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
    wanted, marks = words_of(term), np.zeros(len(text), bool)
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
