"""The default optimizer of `SubspaceModel`."""

import math
from typing import Any

import keras
from keras import ops

_NARROW, _WIDE = 25, 256  # A kernel's rate changes below and above these numbers of inputs.
_DAMPING = 0.95
_ANNEAL_STEPS = 1000


@keras.saving.register_keras_serializable(package="cmikeras")
class SteadyAdam(keras.optimizers.Adam):
    """Adam, adjusted so that one rate suits small and large encoders in a game.

    Adam moves every weight by about the rate. In a wide layer those moves add up, most of all when
    the inputs are positive, and an adversary's pushes then kill its ReLUs. So a wide kernel's rate
    falls with the root of its inputs, and the part of the gradient that they all share is damped.

    A game also circles its solution at a constant rate. Unless the rate is a schedule, it falls as
    `1 / sqrt(1 + step / 1000)`, which needs no end date and leaves `learning_rate` to callbacks.

    Args:
        hurry: Raises the rate of narrow kernels, whose large initial weights have far to go.
        shrink: Weight decay that falls along with the rate.
    """

    def __init__(self, *args: Any, hurry: bool = False, shrink: float = 0.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.hurry, self.shrink = hurry, shrink

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        anneal = 1.0
        if not isinstance(self._learning_rate, keras.optimizers.schedules.LearningRateSchedule):
            anneal = ops.rsqrt(1 + ops.cast(self.iterations, "float32") / _ANNEAL_STEPS)
            learning_rate *= anneal
        if self.shrink:
            rate = ops.cast(learning_rate, variable.dtype)
            self.assign_sub(variable, variable * self.shrink * rate)
        inputs = math.prod(variable.shape[:-1])
        if len(variable.shape) > 1 and "kernel" in variable.name:  # "kernel/replica_1:0" too.
            if inputs > _WIDE:
                learning_rate *= math.sqrt(_WIDE / inputs)
                flat = ops.reshape(gradient, (inputs, -1))
                gradient -= ops.matmul(ops.full((1, inputs), _DAMPING / inputs, flat.dtype), flat)
            elif self.hurry and inputs < _NARROW:
                # The boost fades as well, since it is for the journey and adds jitter at the end.
                learning_rate *= 1 + (min((_NARROW / inputs) ** 2, 10.0) - 1) * anneal**2
        if self.beta_1 or self.amsgrad:
            super().update_step(gradient, variable, learning_rate)
        else:
            self._step_without_momentum(gradient, variable, learning_rate)

    def _step_without_momentum(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        """Adam's step at `beta_1=0`, which spares the pass that copies the gradient to a buffer."""
        gradient, rate, step, beta_2 = (
            ops.cast(value, variable.dtype)
            for value in (gradient, learning_rate, self.iterations + 1, self.beta_2)
        )
        velocity = self._velocities[self._get_variable_index(variable)]
        self.assign_add(velocity, (ops.square(gradient) - velocity) * (1 - self.beta_2))
        rate *= ops.sqrt(1 - ops.power(beta_2, step))
        self.assign_sub(variable, gradient * rate / (ops.sqrt(velocity) + self.epsilon))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "hurry": self.hurry, "shrink": self.shrink}
