"""The `tf.data` settings that all of our datasets share."""

import numpy as np
import tensorflow as tf

from cmikeras._core.types import Inputs, Tensor

STACK_BATCHES = 10  # The most batches that training takes at once.
_STACK_BYTES = 2**23


def untuned() -> tf.data.Options:
    """Closing a tuned iterator waits for the tuner to wake, which can take a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return options


def stack_height(batch: Inputs) -> Tensor:
    """How many batches like this one training takes at once."""
    size = sum(tf.size(part, tf.int64) * part.dtype.size for part in tf.nest.flatten(batch))
    return tf.cast(tf.clip_by_value(_STACK_BYTES // (size + 1), 1, STACK_BATCHES), tf.int32)


def prefetch_depth(batch: Inputs) -> int:
    """Enough to prepare a whole stack while the last one trains. Takes arrays or their specs."""
    size = sum(
        (tf.TensorShape(part.shape).num_elements() or _STACK_BYTES) * tf.as_dtype(part.dtype).size
        for part in tf.nest.flatten(batch)
    )
    return max(4, min(_STACK_BYTES // max(size, 1), STACK_BATCHES))


def ragged_rows(ragged: tf.RaggedTensor, rows: np.ndarray) -> tf.RaggedTensor:
    batch = tf.gather(ragged, rows)
    return tf.cast(batch, "float32") if batch.dtype == tf.float64 else batch
