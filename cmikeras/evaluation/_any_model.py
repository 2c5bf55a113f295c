"""One batch through a model of any kind."""

from typing import Any

import keras
import numpy as np
import pandas as pd

from cmikeras._core.types import ArrayLike


def is_ours(model: object) -> bool:
    """Whether `cmikeras.load` returned it."""
    return isinstance(getattr(model, "classes", None), dict) and hasattr(model, "columns")


def call_model(model: Any, x: ArrayLike, target: str | None = None) -> np.ndarray | pd.DataFrame:
    """Its most telling outputs: a frame if it names its classes. `target` picks among several.

    A tuple holds images and the columns beside them.
    """
    arguments = x if isinstance(x, tuple) else (x,)
    if is_ours(model):
        name = _pick({name: name for name in model.classes}, target)
        classes = model.classes[name]
        table = model.predict(*arguments, probabilities=bool(classes))
        if not classes:
            return table.iloc[:, 1:][name].to_numpy()
        return table[[f"{name}_probability_{each}" for each in classes]].set_axis(classes, axis=1)
    if isinstance(model, keras.Model):
        if isinstance(x, np.ndarray) and x.dtype.kind in "biu" and not hasattr(model, "inputs"):
            x = x.astype("float32")  # A subclassed model does not say which type it takes.
        x = list(x) if isinstance(x, tuple) else x
        return np.asarray(_pick(model.predict_on_batch(x), target), "float64")
    for method in ("predict_proba", "decision_function", "predict", "__call__"):
        if hasattr(model, method):
            outputs = _pick(getattr(model, method)(*arguments), target)
            break
    else:
        raise TypeError(
            "`model` must be a fitted estimator, a Keras model, a function, or a model from "
            f"`compare`. Received: {type(model).__name__}."
        )
    if isinstance(outputs, pd.DataFrame):
        return outputs
    outputs, classes = np.asarray(outputs), getattr(model, "classes_", ())
    return (
        pd.DataFrame(outputs, columns=classes) if outputs.shape[1:] == (len(classes),) else outputs
    )


def _pick(outputs: Any, target: str | None) -> Any:
    if not isinstance(outputs, dict):
        return outputs
    # The network that `compare` saves gives its decisions beside its probabilities.
    outputs = {name: each for name, each in outputs.items() if not name.endswith(" (decision)")}
    if target not in outputs and len(outputs) != 1:
        raise ValueError(
            f"`target` must name one of the model's outputs, {list(outputs)}. Received: {target!r}."
        )
    return outputs.get(target, next(iter(outputs.values())))
