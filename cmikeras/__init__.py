"""Keras models that stay accurate when the correlation between labels shifts."""

import importlib
import sys
from pathlib import Path
from typing import Any

# Imported at once, so that `keras.saving.load_model` knows their classes. Only the command
# waits with that, until it has checked its arguments and silenced TensorFlow's log.
_program = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-m"] else "".join(sys.argv[:1])
if Path(_program).name not in ("cmikeras", "cmikeras.exe"):
    from cmikeras import layers, models, penalties  # noqa: F401

__version__ = "0.4.0"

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
_LAZY_FUNCTIONS = {
    "balancing_weights": "_scan.weights",
    "compare": "_compare.comparison",
    "export": "_serving.functions",
    "load": "_serving.functions",
    "monitor": "_serving.functions",
    "predict": "_serving.functions",
    "scan": "_scan.scanning",
}

__all__ = [*_LAZY_MODULES, *_LAZY_FUNCTIONS]


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"cmikeras.{name}")
    if name in _LAZY_FUNCTIONS:
        return getattr(importlib.import_module(f"cmikeras.{_LAZY_FUNCTIONS[name]}"), name)
    raise AttributeError(f"module 'cmikeras' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
