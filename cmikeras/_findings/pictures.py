"""Plain properties of images as candidates. They are defined so that one does not move another."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from cmikeras._core.types import ArrayLike
from cmikeras._data.limits import IMAGE_SIZES
from cmikeras._data.rows import chunks
from cmikeras._data.task import Inputs
from cmikeras._findings.candidate import Candidate, of_codes, of_numbers

PREFIX = "image:"
_COLOURS = np.array(["redder", "greener", "bluer"])
_SMALL = 32  # Pixels a side that are enough for all but sharpness.
_THUMBNAIL, _OUTLINE, _DIRECTIONS = 8, 6, 8
_SAMPLED = 256
_TINY = 1e-6
_TURNED = (5, 6, 7, 8)  # EXIF orientations that swap the sides.


def are_pictures(inputs: Inputs) -> bool:
    shape = inputs.x.shape[1:]
    return len(shape) > 1 and min(shape[:2]) >= IMAGE_SIZES[0] and shape[2:] in ((), (1,), (3,))


def pixel_range(inputs: Inputs) -> tuple[float, float]:
    """Black and white."""
    if inputs.x.dtype == np.uint8 and inputs.is_image:
        return 0.0, 255.0
    some = np.asarray(inputs.x[np.arange(0, len(inputs.x), 1 + len(inputs.x) // _SAMPLED)])
    low, high = min(float(some.min()), 0.0), float(some.max())
    return low, high if high > low else low + 1


def as_pixels(images: np.ndarray, black: float, white: float) -> np.ndarray:
    """`(rows, height, width, channels)` from 0 to 1."""
    pixels = (images.astype("float32") - black) / (white - black)
    return pixels.reshape(*images.shape[:3], -1)


def thumbnails(images: ArrayLike) -> np.ndarray:
    """Each image as a vector of block means: what stands in for an embedding."""
    return np.concatenate([_block_sums(chunk, _THUMBNAIL) for chunk in chunks(images)])


def outlines(images: ArrayLike) -> np.ndarray:
    """Histograms of the edges' directions (HOG), in which a linear model can see shapes."""
    parts = []
    for chunk in chunks(images):
        light = chunk.reshape(*chunk.shape[:3], -1).mean(axis=3, dtype="float32")
        down, across = np.gradient(light, axis=(1, 2))
        turns = np.round(np.arctan2(down, across) / np.pi * _DIRECTIONS) % _DIRECTIONS
        strength = np.hypot(down, across)
        sums = [_block_sums(strength * (turns == each), _OUTLINE) for each in range(_DIRECTIONS)]
        histograms = np.stack(sums, axis=2)  # (rows, blocks, directions)
        totals = histograms.sum(axis=2, keepdims=True)
        floor = totals.mean(axis=1, keepdims=True) + _TINY
        parts.append(np.sqrt(histograms / (totals + floor)).reshape(len(chunk), -1))
    return np.concatenate(parts)


def _block_sums(images: np.ndarray, count: int) -> np.ndarray:
    blocks = images.astype("float32")
    for axis, side in enumerate(images.shape[1:3], 1):
        blocks = np.add.reduceat(blocks, np.linspace(0, side, count + 1).astype(int)[:-1], axis)
    return blocks.reshape(len(images), -1)


def property_candidates(inputs: Inputs) -> Iterator[Candidate]:
    scale = pixel_range(inputs)
    measured = pd.concat([_measure(chunk, *scale) for chunk in chunks(inputs.x)], ignore_index=True)
    shares = measured[_COLOURS].to_numpy()
    if np.ptp(shares, axis=0).max() > _TINY:
        colour = (shares - shares.mean(axis=0)).argmax(axis=1)
        yield of_codes(PREFIX + "colour", "property", colour, pd.Series(_COLOURS[colour]))
    measured = measured.drop(columns=_COLOURS)
    if inputs.paths:
        files = pd.DataFrame(map(_header, inputs.paths), columns=["width", "height", "format"])
        measured["size"] = files["width"] * files["height"]
        measured["shape"] = files["width"] / files["height"]
        formats = pd.factorize(files["format"], sort=True)[0]
        yield of_codes(PREFIX + "format", "property", formats, files["format"])
    for name, values in measured.items():
        numbers = values.to_numpy("float64").round(4)
        cells = pd.Series([f"{each:.3g}" if each < 1000 else f"{each:,.0f}" for each in numbers])
        yield of_numbers(PREFIX + name, "property", numbers, cells)


def _measure(images: np.ndarray, black: float, white: float) -> pd.DataFrame:
    step = max(1, min(images.shape[1:3]) // _SMALL)
    small = as_pixels(images[:, ::step, ::step], black, white)
    channels = [small[..., at % small.shape[3]] for at in range(3)]
    light = sum(channels) / 3
    brightness = np.mean(light, axis=(1, 2))
    floor = np.maximum(brightness, _TINY)
    spread = np.maximum.reduce(channels) - np.minimum.reduce(channels)
    measured = {
        "brightness": brightness,
        "contrast": np.std(light, axis=(1, 2)) / floor,
        "saturation": spread.mean(axis=(1, 2)) / floor,
        "sharpness": _sharpness(images),
    }
    for name, channel in zip(_COLOURS, channels, strict=True):
        measured[name] = np.maximum(channel.mean(axis=(1, 2)), _TINY) / floor
    return pd.DataFrame(measured)


def _sharpness(images: np.ndarray) -> np.ndarray:
    """The spread of the Laplacian, over that of the pixels."""
    planes = np.moveaxis(images.reshape(*images.shape[:3], -1), 3, 0)
    light = sum((plane.astype("float32") for plane in planes[1:]), planes[0].astype("float32"))
    around = light[:, :-2, 1:-1] + light[:, 2:, 1:-1] + light[:, 1:-1, :-2] + light[:, 1:-1, 2:]
    edges = around - 4 * light[:, 1:-1, 1:-1]
    return edges.std(axis=(1, 2)) / (light.std(axis=(1, 2)) + _TINY)


def _header(path: str) -> tuple[int, int, str]:
    with Image.open(path) as image:
        # A PNG would be decoded whole in the search for its EXIF.
        has_exif = "exif" in image.info or image.format == "TIFF"
        turned = has_exif and image.getexif().get(ExifTags.Base.Orientation) in _TURNED
        width, height = image.size[::-1] if turned else image.size
        return width, height, str(image.format)
