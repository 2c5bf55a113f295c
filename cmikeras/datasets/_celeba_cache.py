"""Decode CelebA once, into a cache that appears whole or not at all."""

import hashlib
import io
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from cmikeras._core.files import cache_dir

ALIGNED_SIZE = (178, 218)
CROP = 128
_FORMAT = 1
_CHUNK = 256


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


@dataclass(frozen=True)
class Decoded:
    """A `Source` after decoding."""

    attributes: list[str]
    found: list[int]
    listed: list[int]
    unlisted: int
    images: NDArray[np.uint8]
    labels: NDArray[np.int8]


def cached(
    root: Path,
    files: Iterable[str],
    size: int,
    open_source: Callable[[Path], AbstractContextManager[Source]],
) -> Decoded:
    """Return the cache of `root`, decoding it first if any of `files` has changed.

    `open_source` is given a scratch folder.
    """
    place = hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
    home = cache_dir() / "celeba" / f"{place}-{size}px"
    folder = home / _fingerprint(files)
    decoded = _open(folder)
    if decoded:
        return decoded
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        decoded = _open(folder)  # Another process may have written it while this one waited.
        if decoded:
            return decoded
        scratch = home / ".partial"
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            with open_source(scratch) as source:
                _write(source, size, scratch)
            for stale in home.glob("v*"):
                shutil.rmtree(stale, ignore_errors=True)
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return _read(folder)


def _fingerprint(files: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in files:
        try:
            status = os.stat(path)  # noqa: PTH116 (faster)
        except FileNotFoundError:  # A dangling link, which reading reports if it matters.
            continue
        # The change time catches edits by tools that restore the modification time.
        stamp = f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}\0"
        digest.update(os.fsencode(stamp))
    return f"v{_FORMAT}-{digest.hexdigest()[:24]}"


def _open(folder: Path) -> Decoded | None:
    try:
        return _read(folder)
    except (FileNotFoundError, EOFError, ValueError):
        return None


def _read(folder: Path) -> Decoded:
    return Decoded(
        **json.loads((folder / "counts.json").read_text(encoding="utf-8")),
        images=np.load(folder / "images.npy", mmap_mode="r"),
        labels=np.load(folder / "labels.npy", mmap_mode="r"),
    )


def _write(source: Source, size: int, folder: Path) -> None:
    total = sum(source.found)
    labels = np.empty((total, len(source.attributes)), np.int8)
    header = {"descr": "|u1", "fortran_order": False, "shape": (total, size, size, 3)}
    # Plain writes, because pages written through a memory map would count as this process's.
    with (
        (folder / "images.npy").open("wb") as file,
        ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool,
        tqdm(total=total, desc="Decoding faces", unit="image", delay=1) as bar,
    ):
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        while chunk := list(islice(source.records, _CHUNK)):
            images = pool.map(partial(_decode, size=size), chunk)
            for record, pixels in zip(chunk, images, strict=True):
                file.seek(start + record.row * len(pixels))
                file.write(pixels)
                labels[record.row] = record.labels
            bar.update(len(chunk))
        file.flush()
        os.fsync(file.fileno())
    np.save(folder / "labels.npy", labels)
    counts = {key: getattr(source, key) for key in ("attributes", "found", "listed", "unlisted")}
    (folder / "counts.json").write_text(json.dumps(counts), encoding="utf-8")


def _decode(record: Record, size: int) -> bytes:
    width, height = ALIGNED_SIZE
    left, top = (width - CROP) // 2, (height - CROP) // 2
    try:
        with Image.open(io.BytesIO(record.content), formats=("JPEG", "PNG")) as image:
            if image.size != ALIGNED_SIZE:
                raise ValueError(
                    f"{record.origin} must be an aligned CelebA image of {width}x{height} pixels. "
                    f"Received: {image.width}x{image.height}. Use the img_align_celeba folder."
                )
            face = image.crop((left, top, left + CROP, top + CROP)).convert("RGB")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(
            f"{record.origin} is not a readable image ({len(record.content):,} bytes). "
            "Replace it, or delete it to load the others."
        ) from error
    return face.resize((size, size), Image.Resampling.BILINEAR).tobytes()
