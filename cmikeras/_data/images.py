"""Image files, found as a label file names them and decoded once to disk."""

import contextlib
import math
import os
import posixpath
import unicodedata
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from cmikeras._core.delimited import IMAGE_SUFFIXES
from cmikeras._data.cells import cell_text
from cmikeras._data.limits import MAX_IMAGE_PIXELS
from cmikeras._data.rows import DiskRows
from cmikeras._data.tables import Table, image_columns

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
_FILE_COLUMNS = ("file", "filename", "file_name", "file name", "path", "filepath", "image", "img")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_LISTED = 100
_AT_ONCE = 256


def find_images(folder: Path, table: Table, ignored: Collection[str]) -> tuple[str, dict[str, int]]:
    """The column that names most of the folder's images, and the row of each file to read."""
    named = table.find(*_FILE_COLUMNS, "image_id", "id")
    columns = [name for name in image_columns(table) if name not in ignored] or (
        [named] if named else []
    )
    listed = list_images(folder)
    located = {name: _locate(folder, listed, table, name) for name in columns}
    found = {name: len(set(paths) - {None}) for name, paths in located.items()}
    best = [name for name in columns if found[name] == max(found.values())]
    if not best or (named not in best and any(located[n] != located[best[0]] for n in best)):
        raise ValueError(
            f"{table.source} must have one column of image names. Call it 'file'. "
            f"Received: {best or list(table.frame.columns)[:50]}."
        )
    column = named if named in best else best[0]
    if not found[column]:
        raise FileNotFoundError(
            f"No image in column {column!r} of {table.source} is in {folder}. It names "
            f"{table[column].iloc[0]!r}, and the folder holds {listed[:3] or 'no images'}."
        )
    # A few absent files are a fault, which reading them reports. Many are a part of a data set.
    paths, rows = located[column], dict[str, int]()
    strict = paths.count(None) <= min(_LISTED, len(paths) / 50)
    for row, path in enumerate(paths):
        if strict and not path and (name := cell_text(table[column].iloc[row])):
            path = str(folder / name)
        if path and (earlier := rows.setdefault(path, row)) != row:
            raise ValueError(
                f"{table.place(row)} names {table[column].iloc[row]!r} again, after "
                f"{table.frame.index[earlier]}. List each image once, or it could be both "
                "trained and tested on."
            )
    return column, rows


def list_images(folder: Path) -> list[str]:
    """The images at any depth, relative to `folder`, sorted. Hidden ones are left out."""
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        prefix = PurePosixPath(*Path(parent).relative_to(folder).parts)
        names += [
            str(prefix / name)
            for name in files
            if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")
        ]
    return sorted(names)


def _locate(folder: Path, listed: list[str], table: Table, column: str) -> list[str | None]:
    def loose(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    def locate(name: str) -> str | None:
        if name in exact or os.path.isfile(os.path.join(folder, name)):  # noqa: PTH113, PTH118
            return str(folder / name)
        # The name may start above the folder, as in C:\data\photos\a.png.
        matches = files.get(loose(name)) or files.get(f"/{loose(name)}".partition(above)[2])
        if matches and len(matches) > 1:
            raise ValueError(f"{name!r} in {table.source} could be any of {matches}. Spell it out.")
        return str(folder / matches[0]) if matches else None

    names = [
        posixpath.normpath(cell_text(cell).replace("\\", "/")) for cell in table[column].tolist()
    ]
    exact, above = set(listed), f"/{loose(folder.resolve().name)}/"
    for shorten in (str, posixpath.basename):  # Or all the images lie in folders further down.
        files: dict[str, list[str]] = {}
        for name in listed:
            for spelling in (name, name.rpartition(".")[0]):
                files.setdefault(loose(shorten(spelling)), []).append(name)
        if any(paths := [*map(locate, names)]):
            break
    return paths


def white_level(paths: Sequence[str]) -> float | None:
    """The power of two that the pixels of more than 8 bits reach up to, if there are such."""
    top = 0.0
    for path in (path for path in paths if path.lower().endswith((".png", ".tif", ".tiff"))):
        # What cannot be read is reported when it is decoded.
        with contextlib.suppress(*_UNREADABLE), _open(path) as image:
            if image.mode[0] in "IF":
                top = max(top, float(np.nan_to_num(np.asarray(image), posinf=0).max()))
    return 2.0 ** math.ceil(math.log2(top)) if top else None


def read_images(
    paths: Sequence[str], shape: tuple[int, ...], *, progress: bool, pixel_max: float | None = None
) -> DiskRows:
    """Decode all files to `(height, width, channels)`, or list those that cannot be."""

    def attempt(path: str) -> np.ndarray | str:
        try:
            return _decode(path, shape, pixel_max)
        except FileNotFoundError:
            return f"{path}: missing"
        except Image.UnidentifiedImageError:
            return f"{path}: not a {', '.join(_FORMATS)} image"
        except _UNREADABLE as error:
            return f"{path}: {error}"

    rows, problems = DiskRows(shape), []
    bar = tqdm(total=len(paths), desc="Reading images", leave=False, disable=not progress or None)
    with bar, ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(paths), _AT_ONCE):
            for result in pool.map(attempt, paths[start : start + _AT_ONCE]):
                if isinstance(result, str):
                    problems.append(result)
                elif not problems:
                    rows.append(result)
                bar.update()
    if problems:
        more = [f"and {len(problems) - _LISTED:,} more"] if len(problems) > _LISTED else []
        raise OSError(
            f"{len(problems):,} of {len(paths):,} images cannot be read. Restore them, or leave "
            "them out:\n  " + "\n  ".join(problems[:_LISTED] + more)
        )
    return rows


def _open(path: str) -> Image.Image:
    image = Image.open(path, formats=_FORMATS)
    if image.width * image.height > MAX_IMAGE_PIXELS:
        image.close()
        raise ValueError(
            f"{image.width}x{image.height} is over the limit of {MAX_IMAGE_PIXELS:,} pixels"
        )
    return image


def _to_8_bits(image: Image.Image, white: float | None) -> Image.Image:
    """Pillow's own conversion would clip these pixels. Some overshoot is normal in new images."""
    pixels = np.asarray(image)
    white = white or (2**16 if pixels.dtype.itemsize == 2 else 2**8)
    low, high = pixels.min(), pixels.max()
    black = pixels.dtype.kind == "f" and 0 < high <= 1 and white >= 2**8
    if black or not -white / 16 <= low <= high <= 1.5 * white:
        raise ValueError(
            f"its {pixels.dtype.name} pixels run from {low:g} to {high:g}, but the scale is 0 to "
            f"{white:g}. Save all images on one scale that starts at 0"
        )
    return Image.fromarray((pixels * np.float32(256 / white)).clip(0, 255).astype("uint8"))


def _decode(path: str, shape: tuple[int, ...], white: float | None) -> np.ndarray:
    height, width, channels = shape
    with _open(path) as opened:
        opened.draft(None, (2 * max(shape), 2 * max(shape)))  # A JPEG decodes faster when small.
        image = ImageOps.exif_transpose(opened)
    if image.mode[0] in "IF":
        image = _to_8_bits(image, white)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)).reshape(
        shape
    )
