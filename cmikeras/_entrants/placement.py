"""Where a network trains. A small one is slower on several devices, and often on one GPU."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import keras

from cmikeras import distribute
from cmikeras._encoders.choice import Encoder
from cmikeras.models._training.stacks import takes_stacks

SMALL_NETWORK = 1_000_000  # Weights.


@dataclasses.dataclass(frozen=True)
class Placement:
    strategy: Any = dataclasses.field(default_factory=lambda: distribute.default_strategy())
    on_cpu: bool = False  # Its steps then loop inside XLA, and one core is all that a run can use.
    is_small: bool = False  # Then several seeds can be served as one model.

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    @contextlib.contextmanager
    def device(self) -> Iterator[None]:
        with keras.device("cpu:0") if self.on_cpu else contextlib.nullcontext():
            yield


def place(encoder: Encoder) -> Placement:
    """A scope that the caller has opened, and several workers, are always honoured."""
    distribute.default_strategy()  # Several workers must meet before any other operation.
    with keras.device("cpu:0"):
        network = encoder.build(2, seed=0)
    default = Placement(is_small=network.count_params() <= SMALL_NETWORK)
    if keras.config.backend() != "tensorflow" or not default.is_small:
        return default
    import tensorflow as tf

    several_workers = isinstance(default.strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if tf.distribute.has_strategy() or several_workers:
        return default
    return Placement(tf.distribute.get_strategy(), takes_stacks(network), is_small=True)
