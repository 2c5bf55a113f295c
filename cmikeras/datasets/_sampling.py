"""Rows chosen or drawn at a correlation, and labels hidden."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cmikeras._core.attributes import CONTINUOUS, Labels, check_labels, check_names
from cmikeras._core.checks import check_integer, check_number, check_seed
from cmikeras._core.groups import group_counts, group_labels, group_numbers, joint
from cmikeras._core.types import ArrayLike

if TYPE_CHECKING:
    import tensorflow as tf

Uniform = Callable[[int, tuple[int, ...]], Any]  # (stream number, shape) -> numbers in [0, 1)


@dataclass(frozen=True)
class _GroupedRows:
    labels: Labels
    shares: np.ndarray  # The target probability of each group.
    counts: np.ndarray  # How many rows each has.
    rows: np.ndarray  # The row numbers, one group after another.
    unlabelled: int  # Rows that lack a label, and so have no group.

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts


def _grouped_rows(
    labels: Mapping[str, ArrayLike], correlation: float, rows: int | None = None
) -> _GroupedRows:
    """Group the rows, and check that every group that `correlation` needs has some."""
    labels = check_labels(labels, rows=rows)
    sizes = {name: max(int(column.max(initial=0)) + 1, 2) for name, column in labels.items()}
    shares, counts = joint(list(sizes.values()), correlation).ravel(), group_counts(labels, sizes)
    empty = np.flatnonzero((counts == 0) & (shares > 0))
    if len(empty):
        first = {name: int(column[empty[0]]) for name, column in group_labels(sizes).items()}
        raise ValueError(
            f"Correlation {correlation} needs rows of the label combination {first}. Received: "
            f"none, and {len(empty)} empty combinations in all. Add such rows, or merge classes."
        )
    order = np.argsort(group_numbers(labels, sizes), kind="stable")
    unlabelled = len(order) - int(counts.sum())  # Their number, -1, sorts first.
    return _GroupedRows(labels, shares, counts, order[unlabelled:], unlabelled)


def _warn_of_unlabelled(groups: _GroupedRows) -> None:
    if groups.unlabelled:
        warnings.warn(
            f"{groups.unlabelled} rows lack a label. They belong to no group and are left out.",
            stacklevel=3,
        )


def subsample(
    labels: Mapping[str, Any], correlation: float, *, seed: int | None = None
) -> np.ndarray:
    """Return the sorted row numbers of the largest subset with this correlation.

    Every class is equally frequent in it, and no row occurs twice. Group sizes are whole numbers,
    so the correlation is exact up to one row a group.

    Args:
        labels: Attribute name to classes.
        correlation: Between the attributes. At 0 they are independent.
        seed: Fixes which rows are chosen.

    Returns:
        Positions in `labels`.

    Raises:
        ValueError: If a rare group would hold no row at this correlation.

    >>> labels = {"a": np.repeat([0, 0, 1, 1], 90), "b": np.repeat([0, 1, 0, 1], 90)}
    >>> rows = subsample(labels, 0.8, seed=0)
    >>> len(rows), round(float(np.corrcoef(labels["a"][rows], labels["b"][rows])[0, 1]), 6)
    (200, 0.8)
    """
    groups = _grouped_rows(labels, correlation)
    _warn_of_unlabelled(groups)
    needed = groups.shares > 0
    total = (groups.counts[needed] / groups.shares[needed]).min()
    sizes = np.rint(np.round(total * groups.shares, 6)).astype(int)
    if (sizes[needed] == 0).any():
        raise ValueError(
            f"Correlation {correlation} is out of reach: its rare groups would hold no row. "
            f"Received: groups of {groups.counts.min()} to {groups.counts.max()} rows. Use more "
            "rows, a weaker correlation, or `resample`."
        )
    random = np.random.default_rng(check_seed(seed))
    members = np.split(groups.rows, groups.starts[1:])
    chosen = [random.permutation(rows)[:size] for rows, size in zip(members, sizes, strict=True)]
    return np.sort(np.concatenate(chosen))


def hide_labels(
    labels: Mapping[str, Any],
    keep: float | None = None,
    *,
    exclusive: bool = False,
    seed: int | None = None,
) -> Labels:
    """Return a copy in which only the share `keep` of each attribute's rows has its label.

    Attributes are hidden independently. With `exclusive=True` no row keeps more than one label;
    `keep` can then be at most one over the number of attributes, which is its default. A hidden
    label is -1 in an integer column and NaN in a float column.

    Args:
        labels: Attribute name to integer classes or float values.
        keep: A share from 0 to 1.
        exclusive: Whether the attributes keep their labels on different rows.
        seed: Fixes which labels are hidden.

    Returns:
        New labels, with the same names and lengths.

    Raises:
        ValueError: If `keep` is too large, or is left out without `exclusive`.

    >>> hidden = hide_labels({"a": np.arange(10) % 2, "b": np.arange(10) % 3}, exclusive=True)
    >>> int((hidden["a"] >= 0).sum()), bool(((hidden["a"] >= 0) & (hidden["b"] >= 0)).any())
    (5, False)
    """
    check_names(labels, None, "labels")
    kinds: dict[str, int | str] = {
        name: CONTINUOUS if np.asarray(column).dtype.kind == "f" else 2**31
        for name, column in labels.items()
    }
    hidden = check_labels(labels, kinds)
    most = 1 / len(hidden) if exclusive else 1.0
    keep = check_number("keep", most if keep is None and exclusive else keep, high=most)
    rows = len(next(iter(hidden.values())))
    random = np.random.default_rng(check_seed(seed))
    rank = random.permutation(rows)
    for index, column in enumerate(hidden.values()):
        start = index * keep if exclusive else 0.0
        rank = rank if exclusive else random.permutation(rows)
        kept = (rank >= round(start * rows)) & (rank < round((start + keep) * rows))
        column[~kept] = np.nan if column.dtype.kind == "f" else -1
    return hidden


# Endless `tf.data` pipelines, in which batch `t` depends only on the seed and `t`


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
    groups = _grouped_rows(labels, correlation, rows=len(x))
    _warn_of_unlabelled(groups)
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
