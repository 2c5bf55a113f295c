"""What GPUs and replicas need, whichever backend runs."""

import contextlib
import os

import keras
from keras import ops

from cmikeras._core.types import Tensor


def grow_gpu_memory() -> None:
    """Let this process and its children take GPU memory as they need it, not all at once.

    It is for programs of our own. A library must leave this choice to the program that imports it.
    """
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def whole_batch(size: int, replicas: int) -> int:
    """`size`, rounded up until the replicas get equal shares."""
    return size + -size % replicas


def exact_product(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix` on the last axis, spared the 10-bit mantissa that GPUs multiply with."""
    precision: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    dtype = keras.backend.standardize_dtype(rows.dtype)
    if keras.config.backend() == "jax":
        import jax

        precision = jax.default_matmul_precision("highest")
    elif keras.config.backend() == "tensorflow":  # Its only switch is for the whole process.
        rows, matrix = ops.cast(rows, "float64"), ops.cast(matrix, "float64")
    with precision:
        return ops.cast(ops.tensordot(rows, matrix, axes=1), dtype)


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
