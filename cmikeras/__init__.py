"""Find the shortcuts that a model takes, and cure them."""

import importlib
from typing import Any

import wrapt

from cmikeras._core.registry import announce_classes

__version__ = "0.5.0"

_LAZY_MODULES = (
    "callbacks",
    "datasets",
    "distribute",
    "estimators",
    "evaluation",
    "experiments",
    "layers",
    "models",
    "penalties",
    "plots",
    "theory",
)
_LAZY_NAMES = {
    "Comparison": "_compare.report",
    "Model": "_serving.functions",
    "Scan": "_scan.scanning",
    "balancing_weights": "_scan.weights",
    "compare": "_compare.comparison",
    "evaluate": "_compare.evaluating",
    "export": "_serving.functions",
    "load": "_serving.functions",
    "monitor": "_serving.functions",
    "predict": "_serving.functions",
    "scan": "_scan.scanning",
}

__all__ = [*_LAZY_MODULES, *_LAZY_NAMES]

wrapt.register_post_import_hook(announce_classes, "keras")


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"cmikeras.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"cmikeras.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'cmikeras' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
