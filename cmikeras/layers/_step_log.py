"""How a layer speaks to the user from inside a model whose loop it does not control."""

from collections.abc import Callable

import keras
from keras import ops

from cmikeras._core.attributes import Attributes
from cmikeras._core.devices import is_concrete
from cmikeras._core.types import Tensor

_AVERAGE_OVER = 50.0  # Steps.


def recent_mean(mean: Tensor, value: Tensor, step: Tensor) -> Tensor:
    """`mean`, moved toward the `value` of this step, so that it covers the last 50 or so."""
    return mean + (value - mean) / ops.minimum(ops.cast(step, "float32") + 1, _AVERAGE_OVER)


class StepLog(keras.metrics.Metric):
    """Logs a figure of the recent steps as `key`, and raises if a step has met a faulty label.

    Both numbers lie in `state`, a weight of the layer, since JAX drops what a layer writes to a
    metric. Its steps cannot read that weight here either, so they report the value of the last
    epoch's end, and `resting` until then.

    `on_readable` is called whenever Python can read the weights, as at the end of an epoch.
    """

    def __init__(
        self, state: keras.Variable, owner: str, kinds: Attributes, key: str | None, resting: float
    ) -> None:
        super().__init__(name=key or "label_check", dtype="float32")
        self._weight = lambda: state  # As an attribute, it would be reset and saved as ours.
        self._demand = f"The `labels` of `{owner}` must be classes of {kinds}, or -1 for missing."
        self._silent = key is None
        on_jax = keras.config.backend() == "jax"
        self._last = self.add_variable((), keras.initializers.Constant(resting)) if on_jax else None
        self.on_readable: Callable[[], None] = lambda: None

    def record(self, faults: Tensor, figure: Tensor, step: Tensor) -> None:
        recent, count = ops.unstack(self._weight().value)
        self._weight().assign(ops.stack([recent_mean(recent, figure, step), count + faults]))

    def record_faults(self, faults: Tensor) -> None:
        self._weight().assign_add(faults * ops.array([0.0, 1.0]))

    def refuse(self, faults: Tensor) -> None:
        if is_concrete(faults) and int(faults):
            raise ValueError(
                f"{self._demand} Received: {int(faults)} others. Correct them, or the class counts."
            )

    def result(self) -> Tensor:
        recent = self._read_state()
        return {} if self._silent else recent

    def _read_state(self) -> Tensor:
        if self._last is not None and not is_concrete(self._last.value):
            return self._last.value
        recent, faults = ops.unstack(self._weight().value)
        if self._last is not None:
            self._last.assign(recent)
        if is_concrete(faults):
            if faults:
                self._weight().assign(ops.stack([recent, 0 * faults]))  # Sound labels may train on.
                self.refuse(faults)
            self.on_readable()
        return recent

    def reset_state(self) -> None:
        """A running mean needs no reset."""

    # It has nothing of its own to save, so a file moves between backends.
    def save_own_variables(self, store: object) -> None:
        pass

    def load_own_variables(self, store: object) -> None:
        pass
