"""Pairs of occluded digits, the MNIST task of Funke et al."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cmikeras._core.attributes import check_labels
from cmikeras._core.checks import check_integer, check_number
from cmikeras._core.groups import joint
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


@functools.cache
def _renderer() -> Any:
    """Join, scale and occlude a batch. XLA does it in one pass over the pixels."""
    import tensorflow as tf

    down = _bilinear(_GRID)
    across = np.kron(np.eye(2, dtype="float32"), down.T)

    @tf.function(jit_compile=True, autograph=False)
    def render(digits: Any, grids: Any, threshold: Any) -> Any:
        # digits: (2, rows, 32, 32); grids: (rows, 4, 8), the two digits' side by side.
        lines = tf.matmul(tf.reshape(grids, (-1, 2 * _GRID)), across)
        lines = tf.reshape(lines, (-1, _GRID, 1, 2 * _SIDE))
        masks = sum(lines[:, line] * down[:, line, None] for line in range(_GRID))
        pixels = tf.cast(tf.concat([digits[0], digits[1]], axis=2), "float32") / 255
        return tf.where(masks <= threshold, 0.5, pixels)[..., None]

    return render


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
        correlation: Between the left and the right label.
        noise: From 0, which hides nothing, to 1, which hides everything.
        classes: The digits to draw from.
        batch_size: The rows in a batch.
        seed: Fixes the pairs and their masks.

    Returns:
        A `tf.data.Dataset` of `(x, labels)`.

    Raises:
        ValueError: If `images` has another type or shape, or a digit of `classes` has no image.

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
    chosen = images[np.concatenate(members)]
    resized = _bilinear(images.shape[1]) @ chosen @ _bilinear(images.shape[2]).T
    pool = tf.constant(resized.round().astype("uint8"))
    threshold = np.float32(noise or -1)  # A mask can be exactly 0.

    def draw(uniform: Uniform) -> Any:
        group = choose(shares, uniform(0, (size,)))
        pair = tf.stack([group // len(classes), group % len(classes)])
        rows = member(np.cumsum(counts) - counts, counts, pair, uniform(1, (2, size)))
        x = _renderer()(tf.gather(pool, rows), uniform(2, (size, _GRID, 2 * _GRID)), threshold)
        return x, {"left": pair[0], "right": pair[1]}

    return endless(draw, seed)
