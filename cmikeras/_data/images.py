"""An image file's pixels: upright, of 8 bits and resized."""

import contextlib
import math
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from cmikeras._data.limits import MAX_IMAGE_PIXELS

LISTED = 100  # Files that a message names.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")  # A raw mode, with its byte order.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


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
