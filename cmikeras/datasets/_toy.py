"""The linear toy tasks of Funke et al."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cmikeras._core.checks import check_integer, check_number
from cmikeras._core.groups import joint
from cmikeras.datasets._streams import Uniform, endless

if TYPE_CHECKING:
    import tensorflow as tf


def toy_task(
    correlation: float,
    *,
    attributes: int = 2,
    noise_variance: float = 1.0,
    mixing: Any = None,
    continuous: bool = False,
    batch_size: int = 256,
    seed: int | None = None,
) -> "tf.data.Dataset":
    """Return endless batches of `x = mixing @ (s + noise)`, labelled "s1", "s2", ...

    The sources `s` are -1 or +1 (classes 0 and 1), or standard normal if `continuous`. Every pair
    has the given correlation, which can be negative only for two. The noise is Gaussian, and is
    mixed along with the sources, so that the inverse of `mixing` is the robust solution.

    Args:
        correlation: Between any two sources.
        attributes: The number of sources, at least two.
        noise_variance: Of the noise on each source.
        mixing: A matrix with a column for each source. By default the identity.
        continuous: Whether the sources and their labels are numbers.
        batch_size: The rows in a batch.
        seed: Fixes the draws.

    Returns:
        A `tf.data.Dataset` of `(x, labels)`.

    Raises:
        ValueError: If the correlation is impossible, or `mixing` has the wrong shape.

    >>> x, labels = next(iter(toy_task(0.8, attributes=3, batch_size=4, seed=0)))
    >>> tuple(x.shape), list(labels)
    ((4, 3), ['s1', 's2', 's3'])
    """
    import tensorflow as tf

    count = check_integer("attributes", attributes, minimum=2)
    shape = (check_integer("batch_size", batch_size), count)
    spread = check_number("noise_variance", noise_variance) ** 0.5
    joint([1] * min(count, 32), correlation)  # Only to check that the correlation is possible.
    matrix = np.eye(count, dtype="float32") if mixing is None else np.asarray(mixing, "float32")
    if matrix.ndim != 2 or matrix.shape[1] != count or not np.isfinite(matrix).all():
        raise ValueError(
            f"`mixing` must be a finite matrix with {count} columns, one for each attribute. "
            f"Received: shape {matrix.shape}."
        )
    tie = abs(correlation)
    signs = np.where(np.arange(count) * correlation < 0, -1, 1).astype("float32")

    def draw(uniform: Uniform) -> Any:
        def normal(stream: int, shape: tuple[int, int]) -> Any:
            return tf.math.ndtri(uniform(stream, shape) + 2.0**-24)

        common, own = normal(0, (shape[0], 1)) * signs, normal(1, shape)
        if continuous:
            labels = sources = tie**0.5 * common + (1 - tie) ** 0.5 * own
        else:
            labels = tf.cast(tf.where(uniform(2, (shape[0], 1)) < tie, common, own) > 0, "int32")
            sources = 2.0 * tf.cast(labels, "float32") - 1.0
        x = tf.matmul(sources + spread * normal(3, shape), matrix.T)
        return x, {f"s{index + 1}": labels[:, index] for index in range(count)}

    return endless(draw, seed)
