"""Find CelebA's files in folders and zip archives, whatever the layout."""

# ruff: noqa: PTH118, PTH119, PTH122 (pathlib is several times slower, over 200,000 names)

import os
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cmikeras.datasets._celeba_cache import Record, Source
from cmikeras.datasets._celeba_labels import image_stem, parse_attributes, parse_partition

_LISTS = ("list_attr_celeba", "list_eval_partition")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".zip")
_DEPTH = 4
# img_celeba holds the unaligned photographs under the same names as the aligned ones.
_SKIPPED_FOLDERS = ("__macosx", "img_celeba", "img_celeba.7z")
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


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
