"""Pairs of occluded digits, the MNIST task of Funke et al."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cmikeras._attributes import check_labels
from cmikeras._checks import check_integer, check_number
from cmikeras._joint import joint
from cmikeras.datasets._streams import Uniform, choose, endless, member

if TYPE_CHECKING:
    import tensorflow as tf

_SIDE = 32
_GRID = 4


def _bilinear(source: int) -> np.ndarray:
    """The matrix `(32, source)` that resizes one axis, taking pixels at their centres."""
    centres = (np.arange(_SIDE) + 0.5) * source / _SIDE - 0.5
    columns = [np.interp(centres, np.arange(source), unit) for unit in np.eye(source)]
    return np.stack(columns, axis=1).astype("float32")


def digit_pairs(
    images: np.ndarray,
    digits: np.ndarray,
    correlation: float,
    *,
    noise: float = 0.6,
    classes: Sequence[int] = (3, 8),
    batch_size: int = 100,
    seed: int | None = None,
) -> "tf.data.Dataset":
    """Return endless batches of two digits side by side, labelled "left" and "right".

    A pair is a float32 image `(32, 64, 1)` in [0, 1], drawn afresh for each batch. A label is the
    digit's position in `classes`. With two classes, the digits match with probability
    `(1 + correlation) / 2`. Each digit gets its own mask, a 4x4 grid of uniform numbers enlarged
    bilinearly, and turns grey where that is at most `noise`.

    Args:
        images: uint8 `(rows, height, width)`, as from `load_mnist`.
        digits: The digit in each image.

    >>> from cmikeras.datasets import load_mnist
    >>> x, labels = next(iter(digit_pairs(*load_mnist("test"), 1.0, seed=0)))
    >>> tuple(x.shape), bool(np.all(labels["left"] == labels["right"]))
    ((100, 32, 64, 1), True)
    """
    import tensorflow as tf

    images = np.asarray(images)
    if images.ndim != 3 or images.dtype != "uint8":
        raise ValueError(
            "`images` must be uint8, of shape (rows, height, width). "
            f"Received: {images.dtype}, shape {images.shape}."
        )
    digits = check_labels({"digits": digits}, rows=len(images))["digits"]
    noise = check_number("noise", noise, high=1)
    size = check_integer("batch_size", batch_size)
    members = [np.flatnonzero(digits == digit) for digit in classes]
    counts = np.array([len(rows) for rows in members])
    if len(set(classes)) < max(len(classes), 2) or not counts.all():
        raise ValueError(
            f"`classes` must be two or more distinct digits of {np.unique(digits).tolist()}. "
            f"Received: {list(classes)}."
        )
    shares = joint([len(classes)] * 2, correlation).ravel()
    chosen = images[np.concatenate(members)] / np.float32(255)
    # Row r of image i is row 32 i + r, so that one lookup lays two digits side by side.
    lines = _bilinear(images.shape[1]) @ chosen @ _bilinear(images.shape[2]).T
    lines = tf.constant(lines.clip(0, 1).reshape(-1, _SIDE))
    enlarge = _bilinear(_GRID)
    across = np.kron(np.eye(2, dtype="float32"), enlarge.T)

    def draw(uniform: Uniform) -> Any:
        group = choose(shares, uniform(0, (size,)))
        pair = tf.stack([group // len(classes), group % len(classes)], axis=1)
        rows = member(np.cumsum(counts) - counts, counts, pair, uniform(1, (size, 2)))
        wanted = rows[:, None, :] * _SIDE + np.arange(_SIDE, dtype="int32")[:, None]
        x = tf.reshape(tf.gather(lines, wanted), (size * _SIDE, 2 * _SIDE))
        if noise > 0:
            down = tf.matmul(enlarge, uniform(2, (size, _GRID, 2 * _GRID)))
            masks = tf.matmul(tf.reshape(down, (size * _SIDE, 2 * _GRID)), across)
            x = tf.where(masks <= noise, 0.5, x)
        return tf.reshape(x, (size, _SIDE, 2 * _SIDE, 1)), {"left": pair[:, 0], "right": pair[:, 1]}

    return endless(draw, seed)
