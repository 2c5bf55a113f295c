"""The default optimizers, and what any optimizer needs before a model uses it."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, TypeAlias

import keras
from keras import ops

from cmikeras._core.checks import check_integer, check_number
from cmikeras._core.types import Config, Tensor
from cmikeras.models._training import compat

Optimizer: TypeAlias = keras.optimizers.Optimizer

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
        boost_narrow: Raises the rate of narrow kernels, whose large initial weights have far to go.
        annealed_decay: Weight decay that falls along with the rate.
    """

    def __init__(
        self, *args: Any, boost_narrow: bool = False, annealed_decay: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.boost_narrow, self.annealed_decay = boost_narrow, annealed_decay

    def update_step(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        anneal = 1.0
        if not compat.schedule(self):
            anneal = ops.rsqrt(1 + ops.cast(self.iterations, "float32") / _ANNEAL_STEPS)
            learning_rate *= anneal
        if self.annealed_decay:
            rate = ops.cast(learning_rate, variable.dtype)
            self.assign_sub(variable, variable * self.annealed_decay * rate)
        inputs = math.prod(variable.shape[:-1])
        if len(variable.shape) > 1 and "kernel" in variable.name:  # "kernel/replica_1:0" too.
            if inputs > _WIDE:
                learning_rate *= math.sqrt(_WIDE / inputs)
                flat = ops.reshape(gradient, (inputs, -1))
                gradient -= ops.matmul(ops.full((1, inputs), _DAMPING / inputs, flat.dtype), flat)
            elif self.boost_narrow and inputs < _NARROW:
                # The boost fades as well, since it is for the journey and adds jitter at the end.
                learning_rate *= 1 + (min((_NARROW / inputs) ** 2, 10.0) - 1) * anneal**2
        if self.beta_1 or self.amsgrad:
            super().update_step(gradient, variable, learning_rate)
        else:
            self._step_without_momentum(gradient, variable, learning_rate)

    def _step_without_momentum(
        self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor
    ) -> None:
        """Adam's step at `beta_1=0`, which spares the pass that copies the gradient to a buffer."""
        gradient, rate, step, beta_2 = (
            ops.cast(value, variable.dtype)
            for value in (gradient, learning_rate, self.iterations + 1, self.beta_2)
        )
        velocity = compat.velocity(self, variable)
        self.assign_add(velocity, (ops.square(gradient) - velocity) * (1 - self.beta_2))
        rate *= ops.sqrt(1 - ops.power(beta_2, step))
        self.assign_sub(variable, gradient * rate / (ops.sqrt(velocity) + self.epsilon))

    # Saved files hold the two settings under these keys.
    def get_config(self) -> Config:
        return {**super().get_config(), "hurry": self.boost_narrow, "shrink": self.annealed_decay}

    @classmethod
    def from_config(cls, config: Config, custom_objects: Config | None = None) -> "SteadyAdam":
        names = {"hurry": "boost_narrow", "shrink": "annealed_decay"}
        return super().from_config({names.get(k, k): v for k, v in config.items()}, custom_objects)


def adam(
    rate: float, decay_steps: int | None, kind: type = keras.optimizers.Adam, **options: float
) -> Optimizer:
    """Adam at a constant rate, or on a cosine that reaches zero after `decay_steps`."""
    rate = check_number("learning_rate", rate)
    if decay_steps is None:
        return kind(rate, **options)
    steps = check_integer("decay_steps", decay_steps)
    return kind(keras.optimizers.schedules.CosineDecay(rate, steps), **options)


def wrap_optimizers(given: Mapping[str, Optimizer | str], scale_loss: bool) -> dict[str, Optimizer]:
    """Optimizer objects by name, each with loss scaling if that is asked for."""
    optimizers = {name: keras.optimizers.get(each) for name, each in given.items()}
    if len({id(each) for each in optimizers.values()}) < len(optimizers):
        raise ValueError(
            f"Each of {list(optimizers)} needs its own optimizer. Received: one object twice."
        )
    for name, optimizer in optimizers.items():
        if name != "optimizer" and getattr(optimizer, "use_ema", False):
            warnings.warn(
                f"`use_ema` has no effect on `{name}`. Set it on `optimizer`, whose averages cover "
                "every weight of the model.",
                stacklevel=4,
            )
        if scale_loss and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            optimizers[name] = keras.optimizers.LossScaleOptimizer(optimizer)
    return optimizers
