"""The choice of the module that routes gradients."""

import contextlib
import importlib
from types import ModuleType

import keras

TRAINS_ON = ("tensorflow", "jax")


def trains_here() -> bool:
    return keras.config.backend() in TRAINS_ON


def backend() -> ModuleType:
    name = keras.config.backend()
    if not trains_here():
        raise NotImplementedError(
            f"cmikeras models train on the backends {list(TRAINS_ON)}. Received: '{name}', where "
            "only the layers and `predict` are supported. Set KERAS_BACKEND before importing Keras."
        )
    return importlib.import_module(f"cmikeras.models._training.on_{name}")


def replicas(model: keras.Model) -> int:
    strategy = getattr(model, "distribute_strategy", None)
    return 1 if strategy is None else int(strategy.num_replicas_in_sync)


def scope(model: keras.Model) -> contextlib.AbstractContextManager[object]:
    """Where the model's variables must be made."""
    on_tensorflow = keras.config.backend() == "tensorflow"
    return backend().scope(model) if on_tensorflow else contextlib.nullcontext()
