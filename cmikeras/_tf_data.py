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
    parts = tf.nest.flatten(batch)
    size = sum(tf.size(part, tf.int64) * tf.as_dtype(part.dtype).size for part in parts)
    return tf.cast(tf.clip_by_value(_STACK_BYTES // (size + 1), 1, STACK_BATCHES), tf.int32)


def prefetch_depth(batch: Any) -> int:
    """Enough to prepare a whole stack while the last one trains."""
    return max(4, int(stack_height(batch)))
