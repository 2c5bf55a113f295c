"""Image files, found as a label file names them and decoded once to disk."""

import functools
import os
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from cmikeras._inputs.limits import MAX_IMAGE_PIXELS
from cmikeras._inputs.rows import DiskRows
from cmikeras._inputs.tables import Table

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
_FILE_COLUMNS = ("file", "filename", "file_name", "file name", "path", "filepath", "image", "img")
_LISTED = 100
_AT_ONCE = 256


def file_column(table: Table) -> str:
    """The column of image names: the one whose values look like them, else one named so."""
    sample = table.frame.head(100).astype(str)
    found = [
        name
        for name in sample
        if sample[name].str.lower().str.endswith(IMAGE_SUFFIXES).mean() > 0.5
    ]
    column = found[0] if len(found) == 1 else table.find(*_FILE_COLUMNS, "image_id", "id")
    if column is None:
        raise ValueError(
            f"{table.source} must have one column of image names. Call it 'file'. "
            f"Received: {list(table.frame.columns)[:50]}."
        )
    return column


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


def locate_images(folder: Path, table: Table, column: str) -> list[str]:
    """A path for each row. One that is not found is reported when the images are read."""

    def loose(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    @functools.cache
    def index() -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for name in list_images(folder):
            for spelling in (name, name.rpartition(".")[0]):
                files.setdefault(loose(spelling), []).append(name)
        return files

    def locate(cell: str) -> Path:
        name = str(PurePosixPath(cell.replace("\\", "/")))
        if (folder / name).is_file():
            return folder / name
        # The name may start above the folder, as in C:\data\photos\a.png.
        inside = f"/{loose(name)}".partition(f"/{loose(folder.resolve().name)}/")[2]
        matches = index().get(loose(name)) or index().get(inside) or [name]
        if len(matches) > 1:
            raise ValueError(f"{cell!r} in {table.source} could be any of {matches}. Spell it out.")
        return folder / matches[0]

    lines: dict[str, int] = {}
    for line, cell in table.frame[column].items():
        if not str(cell):
            raise ValueError(f"{table.place(line)} has no image name in column {column!r}.")
        if (earlier := lines.setdefault(str(locate(str(cell))), line)) != line:
            raise ValueError(
                f"{table.place(line)} names {cell!r} again, after {earlier}. List each image "
                "once, or it could be both trained and tested on."
            )
    return list(lines)


def read_images(
    paths: Sequence[str], shape: tuple[int, ...], *, progress: bool, pixel_max: float | None = None
) -> DiskRows:
    """Decode all files to `(height, width, channels)`, or list those that cannot be."""

    def attempt(path: str) -> np.ndarray | str:
        try:
            return _decode(path, shape)
        except FileNotFoundError:
            return f"{path}: missing"
        except Image.UnidentifiedImageError:
            return f"{path}: not a {', '.join(_FORMATS)} image"
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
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


def _decode(path: str, shape: tuple[int, ...]) -> np.ndarray:
    height, width, channels = shape
    with Image.open(path, formats=_FORMATS) as opened:
        if opened.width * opened.height > MAX_IMAGE_PIXELS:
            raise ValueError(
                f"{opened.width}x{opened.height} is over the limit of {MAX_IMAGE_PIXELS:,} pixels"
            )
        opened.draft(None, (2 * max(shape), 2 * max(shape)))  # A JPEG decodes faster when small.
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype("uint8"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)).reshape(
        shape
    )
