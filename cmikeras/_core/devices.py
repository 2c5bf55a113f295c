"""Inside a training step: what GPUs and replicas need, and the labels as tensors."""

import os
from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import Attributes, check_names, class_counts
from cmikeras._core.types import Tensor

Tensors = dict[str, Tensor]


def grow_gpu_memory() -> None:
    """Let this process and its children take GPU memory as they need it, not all at once.

    It is for programs of our own. A library must leave this choice to the program that imports it.
    """
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def whole_batch(size: int, replicas: int) -> int:
    """`size`, rounded up until the replicas get equal shares."""
    return size + -size % replicas


def is_concrete(tensor: Tensor) -> bool:
    """Whether Python can read `tensor` now, which it cannot while a graph is traced."""
    if keras.config.backend() == "jax":
        import jax

        return not isinstance(tensor, jax.core.Tracer)
    return hasattr(tensor, "numpy")


def local_replicas() -> int:
    """How many replicas run the current step in this process, each in a thread of its own."""
    if keras.config.backend() != "tensorflow":
        return 1
    import tensorflow as tf

    return (
        len(tf.distribute.get_strategy().extended.worker_devices)
        if tf.distribute.has_strategy()
        else 1
    )


def gather(rows: Tensor) -> Tensor:
    """The rows of all `tf.distribute` replicas, in order. Gradients reach this replica's own.

    TensorFlow's gradient of `all_gather` assumes shards of equal size, so the own rows are spliced
    in as a term that is worth zero. Its factor undoes the division of each replica's loss by their
    number, which is how a loss that all of them compute in full is counted once.
    """
    if keras.config.backend() != "tensorflow":
        return rows
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return rows
    frozen = tf.stop_gradient(rows)
    everyone = tf.stop_gradient(context.all_gather(frozen, axis=0))
    everyone = tf.ensure_shape(everyone, [None, *rows.shape[1:]])
    if not rows.dtype.is_floating:
        return everyone
    sizes = context.all_gather(tf.shape(rows)[:1], axis=0)
    own = context.replica_id_in_sync_group
    padding = [[tf.reduce_sum(sizes[:own]), tf.reduce_sum(sizes[own + 1 :])]]
    padding += [[0, 0]] * (rows.shape.rank - 1)
    return everyone + tf.pad((rows - frozen) * context.num_replicas_in_sync, padding)


def own_share(everyone: Tensor, own: Tensor) -> Tensor:
    """Undo `gather`: of a result for all replicas' rows, the part for this one's rows `own`."""
    if keras.config.backend() != "tensorflow":
        return everyone
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return everyone
    sizes = context.all_gather(tf.shape(own)[:1], axis=0)
    start = tf.reduce_sum(sizes[: context.replica_id_in_sync_group])
    return everyone[start : start + tf.shape(own)[0]]


# Labels. Nothing can be raised inside a step, and masks stand in for selection.


def read_labels(given: Mapping[str, Tensor], attributes: Attributes) -> tuple[Tensors, Tensor]:
    """All replicas' labels as int32 classes and float32 values, and the number of faulty ones.

    A label that is no class of its attribute is counted, and read as missing.
    """
    check_names(given, attributes, "labels")
    classes, labels, faults = class_counts(attributes), {}, ops.zeros(())
    for name in attributes:
        column = gather(ops.reshape(ops.cast(given[name], "float32"), [-1]))
        if name in classes:
            valid = ops.equal(ops.clip(ops.floor(column), -1, classes[name] - 1), column)
            faults += ops.sum(1.0 - ops.cast(valid, "float32"))
            column = ops.cast(ops.where(valid, column, -1.0), "int32")
        labels[name] = column
    return labels, faults


def known_rows(label: Tensor, classes: int | None) -> Tensor:
    """1.0 in each row that has the label."""
    return ops.cast(label >= 0 if classes else ops.logical_not(ops.isnan(label)), "float32")


def one_hot(label: Tensor, classes: int) -> Tensor:
    """A new last axis of `classes` columns, all zero where the label is missing."""
    return ops.cast(ops.expand_dims(label, -1) == np.arange(classes, dtype="int32"), "float32")


def standardise(values: Tensor, known: Tensor) -> Tensor:
    """Give each column mean 0 and variance 1 over the rows where `known` is 1, and 0 elsewhere."""
    count = ops.maximum(ops.sum(known, axis=0), 1.0)
    centred = (values - ops.sum(values * known, axis=0) / count) * known
    return centred * ops.rsqrt(ops.sum(ops.square(centred), axis=0) / count + 1e-8)


def mean(total: Tensor, count: Tensor) -> Tensor:
    """`total / count` for a count of rows, and 0 where there are none."""
    return total / ops.maximum(count, 1.0)
