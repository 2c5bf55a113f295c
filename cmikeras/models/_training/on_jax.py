"""Gradient routing on JAX, where a step is a pure function of the model's state."""

from collections.abc import Callable
from typing import Any

import jax
import keras

from cmikeras._core.types import Tensor

STEPS_PER_CALL = 1


def gradients(
    model: keras.Model, objectives: Callable[[], Any], variables: dict[str, list[keras.Variable]]
) -> tuple[dict[str, list[Tensor]], Any]:
    """Run `objectives` once, and differentiate each player's loss by that player's variables."""
    fixed = model.non_trainable_variables
    current = [(variable, variable.value) for variable in model.trainable_variables + fixed]

    def forward(values: dict[str, list[Tensor]]) -> Any:
        own = [pair for name in values for pair in zip(variables[name], values[name], strict=True)]
        with keras.StatelessScope(current + own, collect_losses=True):
            losses, extra = objectives()
            return {name: losses[name] for name in values}, (extra, [v.value for v in fixed])

    start = {name: [variable.value for variable in group] for name, group in variables.items()}
    losses, pull_back, (extra, updates) = jax.vjp(forward, start, has_aux=True)
    for variable, value in zip(fixed, updates, strict=True):
        variable.assign(value)
    found = {}
    for name in variables:
        only = {other: jax.numpy.full_like(loss, other == name) for other, loss in losses.items()}
        found[name] = pull_back(only)[0][name]
    return found, extra


def step(model: keras.Model, work: Callable[[Any], Any], arguments: tuple[Any, ...]) -> Any:
    """The body of `train_step(state, data)` and `test_step(state, data)`."""
    state, data = arguments
    groups = [model.trainable_variables, model.non_trainable_variables, model.metrics_variables]
    if len(state) == 4:  # Training.
        groups.insert(2, model.optimizer.variables)
    mapping = [pair for both in zip(groups, state, strict=True) for pair in zip(*both, strict=True)]
    with keras.StatelessScope(mapping, collect_losses=True):
        logs = work(data)
        new_state = tuple([variable.value for variable in group] for group in groups)
        return logs, new_state


def zero_unless(condition: Tensor, gradient: Tensor) -> Tensor:
    return jax.numpy.where(condition, gradient, 0)


def prefers_xla(model: keras.Model) -> bool:
    return True
