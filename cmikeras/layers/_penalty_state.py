"""How `CMIPenalty` speaks to the user from inside a model whose loop it does not control."""

import warnings

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import Attributes
from cmikeras._core.devices import is_concrete
from cmikeras._core.shuffling import COUNTER
from cmikeras._core.types import ArrayLike, Tensor

_AVERAGE_OVER = 50.0  # Steps.


class WarmupCounter(keras.Variable):
    """A step counter that warns when weights from before step `end` are put back.

    A layer never sees the callbacks. This is the one place where it learns what they have done.
    """

    def __init__(self, end: int) -> None:
        super().__init__(name="step", **COUNTER)
        self.end = end

    def assign(self, value: ArrayLike) -> Tensor:
        if not ops.is_tensor(value) and not isinstance(value, keras.Variable):
            step = int(np.asarray(value))
            if 0 < step < min(self.end, int(self.numpy())):
                warnings.warn(
                    f"The weights went back to step {step}, inside the warm-up of `CMIPenalty`, "
                    "so the model leans on the correlation again. `val_loss` is lowest there. Let "
                    f"`EarlyStopping(start_from_epoch=...)` skip the first {self.end} steps, or "
                    "keep the last epoch.",
                    stacklevel=3,
                )
        return super().assign(value)


class AdversaryLog(keras.metrics.Metric):
    """Reports the adversaries' recent accuracy, and raises if a step has met a faulty label.

    Both numbers lie in a weight of the layer, since JAX drops what a layer writes to a metric.
    Its steps cannot read that weight here either, so they report the value of the last epoch's end.
    """

    def __init__(self, state: keras.Variable, attributes: Attributes, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self._weight = lambda: (
            state
        )  # As an attribute, it would be reset and saved as the metric's.
        self._expected = str(dict(attributes))
        on_jax = keras.config.backend() == "jax"
        self._last = self.add_variable((), keras.initializers.Constant(0.5)) if on_jax else None

    def record(self, accuracy: Tensor, faults: Tensor, step: Tensor) -> None:
        recent, count = ops.unstack(self._weight().value)
        recent += (accuracy - recent) / ops.minimum(ops.cast(step, "float32") + 1, _AVERAGE_OVER)
        self._weight().assign(ops.stack([recent, count + faults]))

    def refuse(self, faults: Tensor) -> None:
        if is_concrete(faults) and (count := int(faults)):
            raise ValueError(
                f"The `labels` of `CMIPenalty` must be classes of {self._expected}, or -1 for "
                f"missing. Received: {count} others. Correct them, or `attributes`."
            )

    def result(self) -> Tensor:
        if self._last is not None and not is_concrete(self._last.value):
            return self._last.value
        recent, faults = ops.unstack(self._weight().value)
        if self._last is not None:
            self._last.assign(recent)
        if is_concrete(faults) and faults:
            self._weight().assign(ops.stack([recent, 0 * faults]))  # Sound labels may train on.
            self.refuse(faults)
        return recent

    def reset_state(self) -> None:
        """A running mean needs no reset."""

    # It has nothing of its own to save, so a file moves between backends.
    def save_own_variables(self, store: object) -> None:
        pass

    def load_own_variables(self, store: object) -> None:
        pass
