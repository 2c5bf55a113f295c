"""Load CelebA from whichever copy the user holds."""

import difflib
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cmikeras._core.checks import check_choice, check_integer
from cmikeras.datasets._celeba_cache import CROP, Decoded, Source, cached
from cmikeras.datasets._celeba_files import open_files, walk
from cmikeras.datasets._celeba_labels import SPLITS
from cmikeras.datasets._celeba_tfds import find_prepared, open_prepared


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
    prepared = find_prepared(root)

    @contextmanager
    def open_source(scratch: Path) -> Iterator[Source]:
        opener = nullcontext(open_prepared(prepared)) if prepared else open_files(root, scratch)
        with opener as source:
            _columns(names, source.attributes)  # A misspelling should not wait for the decoding.
            yield source

    files = map(str, sorted(prepared.iterdir())) if prepared else walk(root)
    return cached(root, files, size, open_source)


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
