"""Image files as rows of pixels, which are decoded only when they are new or needed."""

import contextlib
import hashlib
import math
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from PIL import ExifTags, Image, ImageOps
from tqdm import tqdm

from cmikeras._core.files import Store, open_store
from cmikeras._data.limits import MAX_IMAGE_PIXELS
from cmikeras._data.rows import DiskRows, row_digest

_AT_ONCE = 256
_RECIPE = 3  # Raise it when decoding changes, so that no cached digest is reused.

LISTED = 100  # Files that a message names.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # A raw mode, with its byte order.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class ImageRows:
    """`rows[index]` gives uint8 pixels, and `digests` identifies each row's pixels without them.

    The digest of an unchanged file comes from the cache. Any other file is decoded at once, so
    that those which cannot be read are listed before the work starts.
    """

    dtype = np.dtype("uint8")

    def __init__(
        self,
        paths: Sequence[str],
        shape: tuple[int, ...],
        white: float | None,
        progress: bool,
        *,
        legacy: bool = False,
    ) -> None:
        """`legacy` is for models before format 5: it crops the centre, and inverts no TIFF."""
        self.shape = (len(paths), *shape)
        self._paths, self._white, self._legacy = paths, white, legacy
        self._pixels, self._places = DiskRows(shape), np.full(len(paths), -1)
        self._lock = threading.Lock()
        stamps = [self._stamp(path) for path in paths]
        with open_store("images") as store:
            self.digests = [store.get(stamp) or b"" for stamp in stamps]
            self._read_new(stamps, store, progress)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def digest(self) -> str:
        """Of all rows."""
        return hashlib.sha256(b"".join(self.digests)).hexdigest()[:16]

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        with self._lock:
            absent = np.unique(np.asarray(index)[self._places[index] < 0])
            for _ in self._decode(absent.tolist()):
                pass
        return self._pixels[self._places[index]]

    def _stamp(self, path: str) -> bytes:
        """Changes whenever the file, or the way to decode it, does."""
        facts: list[object] = [path, self.shape[1:], self._white, self._legacy]
        facts += [PIL.__version__, _RECIPE]
        with contextlib.suppress(OSError, ValueError):  # Decoding reports it.
            status = Path(path).stat()
            facts += [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        return hashlib.sha256(repr(facts).encode()).digest()[:16]

    def _read_new(self, stamps: list[bytes], store: Store, progress: bool) -> None:
        new = [row for row, digest in enumerate(self.digests) if not digest]
        quiet = not (progress and new) or None
        bar = tqdm(self._decode(new), "Reading images", len(new), leave=False, disable=quiet)
        for row, pixels in bar:
            self.digests[row] = row_digest(pixels)
        store.put((stamps[row], self.digests[row]) for row in new)

    def _decode(self, rows: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Decode these rows to disk, or list the files that cannot be."""

        def attempt(row: int) -> np.ndarray | str:
            return decode(self._paths[row], self.shape[1:], self._white, self._legacy)

        problems = []
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for start in range(0, len(rows), _AT_ONCE):
                some = rows[start : start + _AT_ONCE]
                for row, result in zip(some, pool.map(attempt, some), strict=True):
                    if isinstance(result, str):
                        problems.append(f"{self._paths[row]}: {result}")
                    elif not problems:
                        self._places[row] = len(self._pixels)
                        self._pixels.append(result)
                        yield row, result
        if problems:
            more = [f"and {len(problems) - LISTED:,} more"] if len(problems) > LISTED else []
            raise OSError(
                f"{len(problems):,} of {len(self):,} images cannot be read. Restore them, or leave "
                "them out:\n  " + "\n  ".join(problems[:LISTED] + more)
            )


# One file's pixels: upright, of 8 bits, cropped and resized


def white_level(paths: Sequence[str]) -> float | None:
    """The power of two that the pixels of more than 8 bits reach up to, if there are such."""
    top = 0.0
    for path in (path for path in paths if path.lower().endswith((".png", ".tif", ".tiff"))):
        # What cannot be read is reported when it is decoded.
        with contextlib.suppress(*_UNREADABLE), _open(path) as image:
            if _is_deep(image):
                pixels = _deep_pixels(image, path, invert=True)
                top = max(top, float(np.nan_to_num(pixels, posinf=0).max()))
    return 2.0 ** math.ceil(math.log2(top)) if top else None


def decode(
    path: str, shape: tuple[int, ...], white: float | None, legacy: bool
) -> np.ndarray | str:
    """The pixels as `(height, width, channels)`, or why there are none."""
    try:
        return _decode(path, shape, white, legacy)
    except FileNotFoundError:
        return "missing"
    except Image.UnidentifiedImageError:
        return f"not a {', '.join(_FORMATS)} image"
    except _UNREADABLE as error:
        return str(error)


def _open(path: str) -> Any:
    image = Image.open(path, formats=_FORMATS)
    if image.width * image.height > MAX_IMAGE_PIXELS:
        image.close()
        raise ValueError(
            f"{image.width}x{image.height} is over the limit of {MAX_IMAGE_PIXELS:,} pixels"
        )
    return image


def _check_one_page(image: Any) -> None:
    """Further pages may be smaller copies of the first, which a bit of their type says."""
    if image.format == "TIFF" and image.is_animated:
        image.seek(1)
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1:
            raise ValueError(f"a TIFF of {image.n_frames} pages. Save each page as an image")
        image.seek(0)


def _upright(image: Image.Image) -> Image.Image:
    # Once the tags are read, their source is dropped: Pillow fails to rewrite a mistyped one.
    image.getexif()
    image.info.pop("exif", None)
    return ImageOps.exif_transpose(image)


def _raw_mode(tile: Any) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _is_deep(image: Any) -> bool:
    """Whether a file that is not yet loaded has more than 8 bits a channel."""
    return image.mode[0] in "IF" or any(_DEEP_COLOUR.match(_raw_mode(t)) for t in image.tile)


def _deep_pixels(image: Any, path: str, *, invert: bool) -> np.ndarray:
    pixels = np.asarray(_upright(image))
    if image.mode[0] in "IF":
        tags = getattr(image, "tag_v2", {})
        white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
        return ~pixels if invert and white_is_zero and pixels.dtype.kind == "u" else pixels
    # Of colours, Pillow keeps the high bytes. Told the other byte order, it keeps the low ones.
    with _open(path) as again:
        given = _raw_mode(again.tile[0])
        swapped = given[:-1] + _OTHER_ORDER[given[-1]]
        again.tile = [
            tile._replace(args=swapped if tile.args == given else (swapped, *tile.args[1:]))
            for tile in again.tile
        ]
        return (pixels.astype("uint16") * 256 + np.asarray(_upright(again)))[..., :3]


def _to_8_bits(pixels: np.ndarray, white: float | None) -> Image.Image:
    """Pillow's own conversion would clip these pixels. Some overshoot is normal in new images."""
    white = white or (2**16 if pixels.dtype.itemsize == 2 else 2**8)
    low, high = pixels.min(), pixels.max()
    black = pixels.dtype.kind == "f" and 0 < high <= 1 and white >= 2**8
    if black or not -white / 16 <= low <= high <= 1.5 * white:
        raise ValueError(
            f"its {pixels.dtype.name} pixels run from {low:g} to {high:g}, but the scale is 0 to "
            f"{white:g}. Save all images on one scale that starts at 0"
        )
    return Image.fromarray((pixels * np.float32(256 / white)).clip(0, 255).astype("uint8"))


def _decode(path: str, shape: tuple[int, ...], white: float | None, legacy: bool) -> np.ndarray:
    height, width, channels = shape
    with _open(path) as opened:
        opened.draft(None, (2 * max(shape), 2 * max(shape)))  # A JPEG decodes faster when small.
        _check_one_page(opened)
        if opened.mode[0] in "IF" or (white and _is_deep(opened)):
            image = _to_8_bits(_deep_pixels(opened, path, invert=not legacy), white)
            if opened.mode == "RGBA":
                image.putalpha(_upright(opened).getchannel("A"))
        else:
            image = _upright(opened)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    resize = ImageOps.fit if legacy else Image.Image.resize
    return np.asarray(resize(image, (width, height), Image.Resampling.BILINEAR)).reshape(shape)
