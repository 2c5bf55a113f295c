"""Endless `tf.data` pipelines, in which batch `t` depends only on the seed and `t`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cmikeras._core.attributes import Labels
from cmikeras._core.checks import check_integer, check_seed
from cmikeras.datasets._groups import find_groups
from cmikeras.datasets._selection import warn_of_unlabelled

if TYPE_CHECKING:
    import tensorflow as tf

Uniform = Callable[[int, tuple[int, ...]], Any]  # (stream number, shape) -> numbers in [0, 1)


def endless(draw: Callable[[Uniform], Any], seed: int | None) -> "tf.data.Dataset":
    """A dataset of `draw(uniform)`, with fresh random numbers for each batch."""
    import tensorflow as tf

    from cmikeras._core.tf_data import prefetch_depth, untuned

    seed = check_seed(seed)

    @tf.function(autograph=False)
    def batch(step: Any) -> Any:
        def uniform(stream: int, shape: tuple[int, ...]) -> Any:
            key = tf.stack([tf.constant(seed * 16 + stream, tf.int64), step])
            return tf.random.stateless_uniform(shape, key)

        return draw(uniform)

    def from_step(step: int) -> "tf.data.Dataset":
        options = untuned()
        # Every worker draws the same global batch and keeps its own share.
        options.experimental_distribute.auto_shard_policy = (
            tf.data.experimental.AutoShardPolicy.DATA
        )
        # `Dataset.counter` would call a function for each number. `repeat` marks it as endless.
        batches = tf.data.Dataset.range(step, tf.int64.max).repeat().map(batch)
        return batches.prefetch(prefetch_depth(batches.element_spec)).with_options(options)

    dataset = from_step(0)
    dataset._from_step = from_step  # `fit` uses it to go on where a model stopped.
    return dataset


def choose(shares: np.ndarray, numbers: Any) -> Any:
    """Turn uniform numbers into indices that have the probabilities `shares`."""
    import tensorflow as tf

    possible = np.flatnonzero(shares > 0)
    edges = np.cumsum(shares[possible])[:-1].astype("float32")
    place = tf.searchsorted(tf.constant(edges), numbers, side="right")
    return tf.gather(possible.astype("int32"), place)


def member(starts: np.ndarray, counts: np.ndarray, group: Any, numbers: Any) -> Any:
    """A uniform position within each of the groups, which lie one after another."""
    import tensorflow as tf

    count = tf.gather(counts.astype("int32"), group)
    offset = tf.minimum(tf.cast(numbers * tf.cast(count, "float32"), "int32"), count - 1)
    return tf.gather(starts.astype("int32"), group) + offset


def resample(
    x: Any,
    labels: Mapping[str, Any],
    correlation: float,
    *,
    batch_size: int = 128,
    seed: int | None = None,
) -> "tf.data.Dataset":
    """Return endless `(x, labels)` batches, drawn with replacement at this correlation.

    Every class is equally frequent. `x` is read a batch at a time, so it may be a memory map.

    Args:
        x: An array of numbers, with a row for each label.
        labels: Attribute name to classes.
        correlation: Between the attributes. At 0 they are independent.
        batch_size: The rows in a batch.
        seed: Fixes the draws.

    Returns:
        A `tf.data.Dataset` of `(x, labels)`.

    Raises:
        TypeError: If `x` does not hold numbers.

    >>> labels = {"a": np.array([0, 0, 1, 1]), "b": np.array([0, 1, 0, 1])}
    >>> _, drawn = take(resample(np.eye(4), labels, -1.0, seed=0), 50)
    >>> bool((drawn["a"] != drawn["b"]).all())
    True
    """
    import tensorflow as tf

    batch_size = check_integer("batch_size", batch_size)
    x = np.asarray(x)
    if x.ndim == 0 or x.dtype.kind not in "biuf":
        raise TypeError(f"`x` must be an array of numbers. Received: {x.dtype}, shape {x.shape}.")
    groups = find_groups(labels, correlation, rows=len(x))
    warn_of_unlabelled(groups)
    dtype = "float32" if x.dtype == "float64" else x.dtype.name

    def read(rows: np.ndarray) -> np.ndarray:
        return x[rows].astype(dtype, copy=False)

    def draw(uniform: Uniform) -> Any:
        group = choose(groups.shares, uniform(0, (batch_size,)))
        rows = tf.gather(
            groups.rows, member(groups.starts, groups.counts, group, uniform(1, (batch_size,)))
        )
        batch = tf.numpy_function(read, [rows], dtype, stateful=False)
        batch.set_shape((batch_size, *x.shape[1:]))
        return batch, {name: tf.gather(column, rows) for name, column in groups.labels.items()}

    return endless(draw, seed)


def take(dataset: "tf.data.Dataset", rows: int) -> tuple[np.ndarray, Labels]:
    """Return the first `rows` rows of a dataset of `(x, labels)` batches, as arrays.

    Args:
        dataset: Such as one from `toy_task`, `digit_pairs` or `resample`.
        rows: How many to take.

    Returns:
        The inputs, and a dict of their labels.

    Raises:
        ValueError: If the dataset ends before that many rows.

    >>> from cmikeras.datasets import toy_task
    >>> x, labels = take(toy_task(0.8, seed=0), 300)
    >>> x.shape, len(labels)
    ((300, 2), 2)
    """
    rows = check_integer("rows", rows)
    batches, count = [], 0
    for batch in dataset.as_numpy_iterator():
        batches.append(batch)
        count += len(batch[0])
        if count >= rows:
            break
    if count < rows:
        raise ValueError(f"`rows` must be at most the dataset's {count} rows. Received: {rows}.")
    x = np.concatenate([x for x, _ in batches])[:rows]
    return x, {
        n: np.concatenate([labels[n] for _, labels in batches])[:rows] for n in batches[0][1]
    }
