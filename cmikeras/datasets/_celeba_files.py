"""Find CelebA's files in folders and zip archives, whatever the layout, and parse its lists."""

# ruff: noqa: PTH118, PTH119, PTH122 (pathlib is several times slower, over 200,000 names)

import itertools
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmikeras._core.delimited import read_delimited

ALIGNED_SIZE = (178, 218)
_LISTS = ("list_attr_celeba", "list_eval_partition")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".zip")
_DEPTH = 4
# img_celeba holds the unaligned photographs under the same names as the aligned ones.
_SKIPPED_FOLDERS = ("__macosx", "img_celeba", "img_celeba.7z")
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)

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


class Record(NamedTuple):
    """One undecoded image. Rows are ordered by split, then by file name."""

    row: int
    origin: str
    content: bytes
    labels: NDArray[np.int8]


@dataclass(frozen=True)
class Source:
    """An opened copy of CelebA. `found` and `listed` count the images of each split."""

    attributes: list[str]
    found: list[int]
    listed: list[int]
    unlisted: int
    records: Iterator[Record]


def walk(root: Path) -> Iterator[str]:
    """Yield the paths under `root` that could be part of a copy of CelebA, in a fixed order."""
    if root.is_file():
        yield str(root)
        return
    for folder, folders, files in os.walk(root, followlinks=True):
        deep = len(Path(folder).relative_to(root).parts) >= _DEPTH
        folders[:] = [] if deep else sorted(name for name in folders if not _is_skipped(name))
        for name in sorted(files):
            wanted = name.lower().endswith(_SUFFIXES) or name.lower().startswith(_LISTS)
            if wanted and not _is_skipped(name):
                yield os.path.join(folder, name)


@contextmanager
def open_files(root: Path, scratch: Path) -> Iterator[Source]:
    """Open the copy at `root`. Archives inside archives are unpacked under `scratch`."""
    with ExitStack() as stack:
        index = _Index(root, stack, scratch)
        attribute_file, partition_file = (index.label_file(name) for name in _LISTS)
        attributes = parse_attributes(attribute_file.read(), attribute_file.origin)
        partition = parse_partition(partition_file.read(), partition_file.origin)
        images = index.image_folder(partition)
        stems = sorted((s for s in images if s in partition), key=lambda s: (partition[s], s))
        unlabelled = np.full(len(attributes.names), -1, np.int8)

        def records() -> Iterator[Record]:
            for row, stem in enumerate(stems):
                found = attributes.rows.get(stem)
                labels = unlabelled if found is None else attributes.values[found]
                yield Record(row, images[stem].origin, images[stem].read(), labels)

        yield Source(
            attributes=attributes.names,
            found=np.bincount([partition[stem] for stem in stems], minlength=3).tolist(),
            listed=np.bincount(list(partition.values()), minlength=3).tolist(),
            unlisted=len(images) - len(stems),
            records=records(),
        )


@dataclass(frozen=True, slots=True)
class _File:
    path: str
    archive: zipfile.ZipFile | None = field(default=None, compare=False)
    prefix: str = ""

    @property
    def origin(self) -> str:
        return self.prefix + self.path

    def read(self) -> bytes:
        if self.archive is None:
            return Path(self.path).read_bytes()
        try:
            return self.archive.read(self.path)
        except _ARCHIVE_ERRORS as error:
            raise ValueError(
                f"{self.origin} cannot be unpacked: {error}. Download the archive again."
            ) from error


class _Index:
    """The label files and image folders under a root, inside archives too."""

    def __init__(self, root: Path, stack: ExitStack, scratch: Path) -> None:
        self._root, self._stack, self._scratch = root, stack, scratch
        self._lists: dict[str, list[_File]] = defaultdict(list)
        self._folders: dict[str, dict[str, _File]] = defaultdict(dict)
        self._broken: list[str] = []
        if root.is_file():
            self._add_archive(_File(str(root)))
        else:
            for path in walk(root):
                self._add(_File(path))

    def label_file(self, name: str) -> _File:
        def rank(file: _File) -> tuple[bool, int, bool]:
            depth = len(Path(file.origin).parts)
            return file.archive is not None, depth, file.path.lower().endswith(".csv")

        files = sorted(self._lists[name], key=rank)
        if not files:
            raise self._missing(f"{name}.txt or {name}.csv")
        for other in files[1:]:
            if rank(other) == rank(files[0]) and other.read() != files[0].read():
                raise ValueError(
                    f"`root` must hold one copy of CelebA, but {files[0].origin} and "
                    f"{other.origin} differ. Pass the folder or archive of the copy to use."
                )
        return files[0]

    def image_folder(self, listed: dict[str, int]) -> dict[str, _File]:
        """Return the fullest folder, so that a half-unpacked archive loses to the archive."""

        def rank(folder: str) -> tuple[bool, int, bool]:
            images = self._folders[folder]
            count = sum(stem in listed for stem in images)
            aligned = "img_align_celeba" in os.path.basename(folder).lower()
            return aligned and count > 0, count, next(iter(images.values())).archive is None

        best = max(self._folders, key=rank, default=None)
        if best is None or rank(best)[1] == 0:
            raise self._missing("the images (img_align_celeba/000001.jpg and so on)")
        return self._folders[best]

    def _add(self, file: _File) -> None:
        folder, name = os.path.split(file.origin.replace("\\", "/"))
        base, suffix = os.path.splitext(name.lower())
        stem = image_stem(name)
        if stem:
            self._folders[folder][stem] = file
        elif base in _LISTS and suffix in (".txt", ".csv"):
            self._lists[base].append(file)
        elif suffix == ".zip" and (
            # Google Drive zips a folder that holds img_align_celeba.zip; nothing nests deeper.
            file.archive is None or ("celeba" in base and file.prefix.count(".zip/") < 2)
        ):
            self._add_archive(file)

    def _add_archive(self, file: _File) -> None:
        try:
            if file.archive is None:
                archive = zipfile.ZipFile(file.path)
            else:
                # Seeking backwards in a compressed member would inflate it from the start.
                copy = self._stack.enter_context(tempfile.TemporaryFile(dir=self._scratch))  # noqa: SIM115
                with file.archive.open(file.path) as member:
                    shutil.copyfileobj(member, copy)
                archive = zipfile.ZipFile(copy)
        except _ARCHIVE_ERRORS as error:
            self._broken.append(f"{file.origin} is not a whole zip archive ({error}).")
            return
        self._stack.enter_context(archive)
        prefix = f"{file.origin}/"
        for name in archive.namelist():
            if not any(map(_is_skipped, name.replace("\\", "/").split("/"))):
                self._add(_File(name, archive, prefix))

    def _missing(self, what: str) -> Exception:
        if self._broken:
            return ValueError(
                f"{' '.join(self._broken)} Could not find {what}. A download may have been cut "
                "short or have returned a web page: fetch it again. Unpack other kinds of archive."
            )
        return FileNotFoundError(
            f"`root` must hold {what}, at most {_DEPTH} folders down, zipped or not. Received: "
            f"{self._root}, which does not. Pass the folder or zip archive that holds both "
            "CelebA's aligned images and its two lists, or a prepared TFDS `celeb_a`."
        )


def _is_skipped(name: str) -> bool:
    return (name.startswith(".") and name != ".") or name.lower() in _SKIPPED_FOLDERS


# The lists of attributes and of the partition, as text or as CSV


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
