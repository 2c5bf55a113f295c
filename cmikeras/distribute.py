"""The `tf.distribute` strategy that fits the machine."""

import contextlib
import functools
import json
import os
from typing import Any

import keras

__all__ = ["default_strategy"]


class _OneDevice:
    """Stands in for a strategy on the backends that have none."""

    num_replicas_in_sync = 1

    def scope(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


def default_strategy() -> Any:
    """Return a strategy over all workers in TF_CONFIG, or else over all visible GPUs.

    With one device, or on another backend, its scope does nothing. Inside a strategy's scope it
    returns that strategy. With several workers, call it before any other TensorFlow operation.

    Returns:
        An object whose `scope()` is where to build and compile a model.

    >>> with default_strategy().scope():
    ...     encoder = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    """
    if keras.config.backend() != "tensorflow":
        return _OneDevice()
    import tensorflow as tf

    if tf.distribute.has_strategy():
        return tf.distribute.get_strategy()
    return _strategy(os.environ.get("TF_CONFIG", "").strip())


@functools.cache
def _strategy(config: str) -> Any:
    import tensorflow as tf

    if config and _count_workers(config) > 1:
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.get_visible_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def _count_workers(text: str) -> int:
    """TensorFlow waits for ever on some mistakes in TF_CONFIG, so they are caught here."""

    def refuse(problem: str) -> ValueError:
        example = {
            "cluster": {"worker": ["host0:2222", "host1:2222"]},
            "task": {"type": "worker", "index": 0},
        }
        return ValueError(f"TF_CONFIG {problem}, as in {json.dumps(example)}. Received: {text}")

    try:
        config = json.loads(text)
    except ValueError:
        raise refuse("must be JSON") from None
    if config == {}:
        return 1
    parts = [config.get(key) if isinstance(config, dict) else None for key in ("cluster", "task")]
    cluster, task = parts
    if not isinstance(cluster, dict) or not isinstance(task, dict):
        raise refuse("must hold a 'cluster' and a 'task'")
    lists = all(isinstance(addresses, list) for addresses in cluster.values())
    if not lists or not set(cluster) <= {"chief", "worker"} or len(cluster.get("chief", [])) > 1:
        raise refuse("must list the 'worker' addresses, and at most one 'chief'")
    addresses = [str(address) for job in cluster.values() for address in job]
    for address in addresses:
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
            raise refuse("must give each address as host:port")
    if len(set(addresses)) < len(addresses):
        raise refuse("must give each worker its own address")
    index = task.get("index")
    if type(index) is not int or not 0 <= index < len(cluster.get(str(task.get("type")), [])):
        raise refuse("must give a task whose type and index are in the cluster")
    return len(addresses)
