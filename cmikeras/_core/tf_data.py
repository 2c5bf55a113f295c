"""The `tf.data` settings that all of our datasets share."""

from typing import Any

import tensorflow as tf

STACK_BATCHES = 10  # The most batches that training takes at once.
_STACK_BYTES = 2**23


def untuned() -> tf.data.Options:
    """Closing a tuned iterator waits for the tuner to wake, which can take a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return options


def stack_height(batch: Any) -> Any:
    """How many batches like this one training takes at once."""
    size = sum(tf.size(part, tf.int64) * part.dtype.size for part in tf.nest.flatten(batch))
    return tf.cast(tf.clip_by_value(_STACK_BYTES // (size + 1), 1, STACK_BATCHES), tf.int32)


def prefetch_depth(batch: Any) -> int:
    """Enough to prepare a whole stack while the last one trains. Takes arrays or their specs."""
    size = sum(
        (tf.TensorShape(part.shape).num_elements() or _STACK_BYTES) * tf.as_dtype(part.dtype).size
        for part in tf.nest.flatten(batch)
    )
    return max(4, min(_STACK_BYTES // size, STACK_BATCHES))
