"""The `tf.data` options that all of our datasets share."""

import tensorflow as tf


def untuned() -> tf.data.Options:
    """Closing a tuned iterator waits for the tuner to wake, which can take a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return options
