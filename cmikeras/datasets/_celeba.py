"""Load CelebA from whichever copy the user holds."""

import difflib
import hashlib
import io
import json
import os
import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from cmikeras._core.checks import check_choice, check_integer
from cmikeras._core.files import cache_dir
from cmikeras.datasets._celeba_files import ALIGNED_SIZE, SPLITS, Record, Source, open_files, walk

CROP = 128
_FORMAT = 1
_CHUNK = 256


@dataclass(frozen=True)
class Decoded:
    """A `Source` after decoding."""

    attributes: list[str]
    found: list[int]
    listed: list[int]
    unlisted: int
    images: NDArray[np.uint8]
    labels: NDArray[np.int8]


def load_celeba(
    root: str | os.PathLike[str],
    split: str,
    *,
    attributes: Sequence[str] = ("Male", "Smiling"),
    size: int = 64,
) -> tuple[NDArray[np.uint8], dict[str, NDArray[np.int32]]]:
    """Load one split of CelebA: the central 128x128 pixels of each face, resized.

    CelebA (Liu, Luo, Wang and Tang, 2015) is for non-commercial research only and may not be
    redistributed. This function downloads nothing.

    The first call decodes all three splits into a cache, which `CMIKERAS_CACHE` can move. Later
    calls map it into memory, until a file under `root` changes. Absent images and missing labels
    are counted in a warning; an image without a label is kept, with the label -1.

    Args:
        root: A folder or zip archive with the aligned images, `list_attr_celeba` and
            `list_eval_partition`, in the official, torchvision or Kaggle layout. Or the data
            folder of a prepared TFDS `celeb_a`.
        split: `"train"`, `"validation"` or `"test"`.
        attributes: Any of the 40 attributes, in any letter case.
        size: The side of the returned images, at most 128.

    Returns:
        Read-only uint8 images of shape `(n, size, size, 3)` in file-name order, and a dict from
        each name, spelled as in `attributes`, to classes 0 (no) and 1 (yes).

    Raises:
        FileNotFoundError: If `root` does not exist.
        ValueError: If the split has no image, an attribute is unknown, or `size` is too large.

    Example:
        >>> import tempfile
        >>> from cmikeras.datasets import load_celeba, write_drawn_faces
        >>> with tempfile.TemporaryDirectory() as root:  # Drawings in CelebA's layout.
        ...     write_drawn_faces(root, count=20)
        ...     images, labels = load_celeba(root, "train", attributes=["male", "eyeglasses"])
        >>> images.shape, list(labels)
        ((12, 64, 64, 3), ['male', 'eyeglasses'])
    """
    if not isinstance(root, str | os.PathLike):
        raise TypeError(f"`root` must be the path of a folder or zip archive. Received: {root!r}.")
    check_choice("split", split, SPLITS)
    names = [attributes] if isinstance(attributes, str) else list(attributes)
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(
            f"`attributes` must hold names, such as ('Male', 'Smiling'). Received: {attributes!r}."
        )
    if check_integer("size", size) > CROP:
        raise ValueError(
            f"`size` must be at most {CROP}, the side of the crop. Received: {size!r}."
        )
    path = Path(root).expanduser().resolve()
    if root == "" or not path.exists():
        raise FileNotFoundError(
            f"`root` must be a folder or zip archive that holds CelebA. Received: {str(root)!r}, "
            "which does not exist."
        )

    decoded = _decoded(path, int(size), names)
    index = SPLITS.index(split)
    start = sum(decoded.found[:index])
    rows = slice(start, start + decoded.found[index])
    labels = {
        name: np.array(decoded.labels[rows, column], np.int32)
        for name, column in zip(names, _columns(names, decoded.attributes), strict=True)
    }
    if not decoded.found[index]:
        raise ValueError(
            f"{path} has no image of the split {split!r}. "
            f"Found: {dict(zip(SPLITS, decoded.found, strict=True))}."
        )
    for gap in _gaps(decoded, split, labels):
        warnings.warn(f"CelebA: {gap}", stacklevel=2)
    return decoded.images[rows], labels


def _decoded(root: Path, size: int, names: list[str]) -> Decoded:
    prepared = _find_prepared(root)

    @contextmanager
    def open_source(scratch: Path) -> Iterator[Source]:
        opener = nullcontext(_open_prepared(prepared)) if prepared else open_files(root, scratch)
        with opener as source:
            _columns(names, source.attributes)  # A misspelling should not wait for the decoding.
            yield source

    files = map(str, sorted(prepared.iterdir())) if prepared else walk(root)
    return _cached(root, files, size, open_source)


def _columns(names: list[str], known: list[str]) -> list[int]:
    def fold(name: str) -> str:
        return name.strip().lower().replace(" ", "_")

    folded = [fold(name) for name in known]
    for name in names:
        if fold(name) not in folded:
            (nearest,) = difflib.get_close_matches(fold(name), folded, n=1, cutoff=0)
            raise ValueError(
                f"`attributes` must name CelebA's attributes. Received: {name!r}. Did you mean "
                f"{known[folded.index(nearest)]!r}? This copy has: {', '.join(known)}."
            )
    return [folded.index(fold(name)) for name in names]


def _gaps(decoded: Decoded, split: str, labels: dict[str, NDArray[np.int32]]) -> Iterator[str]:
    found, listed = decoded.found[SPLITS.index(split)], decoded.listed[SPLITS.index(split)]
    if found < listed:
        yield f"found {found} of the {listed} images listed for the {split} split."
    if decoded.unlisted:
        yield f"{decoded.unlisted} image(s) are not in list_eval_partition, and so in no split."
    for name, classes in labels.items():
        missing = int((classes < 0).sum())
        if missing:
            yield f"the label {name} is missing for {missing} of {found} images; it is set to -1."


# It is decoded once, into a cache that appears whole or not at all.


def _cached(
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


# A `celeb_a` that TensorFlow Datasets has already prepared


def _find_prepared(root: Path) -> Path | None:
    """Return the newest prepared version at, or up to two folders under, `root`."""
    patterns = ("dataset_info.json", "[0-9]*/dataset_info.json", "celeb_a/*/dataset_info.json")
    versions = [
        path.parent
        for pattern in patterns
        for path in root.glob(pattern)
        if "incomplete" not in path.parent.name and any(path.parent.glob("celeb_a-*"))
    ]
    return max(versions, default=None)


def _open_prepared(folder: Path) -> Source:
    """Open a version folder. Nothing is downloaded."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(folder)
    attributes = sorted(builder.info.features["attributes"].keys())
    splits = builder.info.splits
    counts = [splits[split].num_examples if split in splits else 0 for split in SPLITS]

    def examples(split: str) -> Iterable[Any]:
        decoders = {"image": tfds.decode.SkipDecoding()}
        if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
            return iter(builder.as_data_source(split, decoders=decoders))
        in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        dataset = builder.as_dataset(split, decoders=decoders, read_config=in_order)
        return iter(dataset.as_numpy_iterator())

    def records() -> Iterator[Record]:
        for index, split in enumerate(SPLITS):
            if not counts[index]:
                continue
            rows = _stored_order(split, sum(counts[:index]), counts[index])
            try:
                for number, (row, example) in enumerate(zip(rows, examples(split), strict=True)):
                    labels = np.array([example["attributes"][a] for a in attributes], np.int8)
                    origin = f"{folder}, record {number} of {split}"
                    yield Record(row, origin, example["image"], labels)
            except (tf.errors.OpError, ValueError) as error:
                raise ValueError(
                    f"The {split} files in {folder} are damaged: {error} Prepare `celeb_a` again."
                ) from error

    return Source(attributes, found=counts, listed=counts, unlisted=0, records=records())


def _stored_order(split: str, start: int, count: int) -> list[int]:
    """Return the file-name rank of each stored record.

    TFDS drops the file names, but sorts a split by the MD5 of its name followed by the file's.
    CelebA's splits are consecutive runs of names, so the order can be undone.
    """

    def key(row: int) -> bytes:
        return hashlib.md5(f"{split}{row + 1:06d}.jpg".encode(), usedforsecurity=False).digest()

    return sorted(range(start, start + count), key=key)
