"""An image file's pixels: upright, of 8 bits, cropped and resized."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from cmikeras._data.limits import MAX_IMAGE_PIXELS

LISTED = 100  # Files that a message names.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def white_level(paths: Sequence[str]) -> float | None:
    """The power of two that the pixels of more than 8 bits reach up to, if there are such."""
    top = 0.0
    for path in (path for path in paths if path.lower().endswith((".png", ".tif", ".tiff"))):
        # What cannot be read is reported when it is decoded.
        with contextlib.suppress(*_UNREADABLE), _open(path) as image:
            if image.mode[0] in "IF":
                top = max(top, float(np.nan_to_num(np.asarray(image), posinf=0).max()))
    return 2.0 ** math.ceil(math.log2(top)) if top else None


def decode(path: str, shape: tuple[int, ...], white: float | None) -> np.ndarray | str:
    """The pixels as `(height, width, channels)`, or why there are none."""
    try:
        return _decode(path, shape, white)
    except FileNotFoundError:
        return "missing"
    except Image.UnidentifiedImageError:
        return f"not a {', '.join(_FORMATS)} image"
    except _UNREADABLE as error:
        return str(error)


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
