"""The choice of the module that routes gradients."""

import importlib
from typing import Any

import keras

TRAINS_ON = ("tensorflow", "jax")


def backend() -> Any:
    name = keras.config.backend()
    if name not in TRAINS_ON:
        raise NotImplementedError(
            f"cmikeras models train on the backends {list(TRAINS_ON)}. Received: '{name}', where "
            "only the layers and `predict` are supported. Set KERAS_BACKEND before importing Keras."
        )
    return importlib.import_module(f"cmikeras.models._{name}")
