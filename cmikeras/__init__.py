"""Keras models that stay accurate when the correlation between labels shifts."""

import importlib
import sys
from pathlib import Path
from typing import Any

# Imported at once, so that `keras.saving.load_model` knows their classes. Only the `cmikeras`
# script waits with that, until it has checked its arguments.
if Path("".join(sys.argv[:1])).stem != "cmikeras":
    from cmikeras import layers, models, penalties  # noqa: F401

__version__ = "0.3.0"

_LAZY_MODULES = (
    "callbacks",
    "datasets",
    "distribute",
    "evaluation",
    "experiments",
    "layers",
    "models",
    "penalties",
    "plots",
    "theory",
)
_LAZY_FUNCTIONS = ("compare", "export", "monitor", "predict")

__all__ = [*_LAZY_MODULES, *_LAZY_FUNCTIONS]


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"cmikeras.{name}")
    if name in _LAZY_FUNCTIONS:
        return getattr(importlib.import_module("cmikeras._compare"), name)
    raise AttributeError(f"module 'cmikeras' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
