"""Compiled models, one for each shape of run. What else tells runs apart is held in variables.

Tracing and compiling a step takes longer than thousands of steps, and XLA never frees the result.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence

import keras
import numpy as np

from cmikeras.models import SubspaceModel
from cmikeras.models._training import compat

_KEPT_WEIGHTS = 10_000_000  # Of all models but the latest. The oldest go first.
_programs: dict[Hashable, "_Program"] = {}

Setting = tuple[object, str]  # An attribute, with its owner.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The learning rates fall to zero on a cosine."""

    steps: int
    batch_size: int | None = None  # A dataset has its own.
    checks: int = 1  # Into how many epochs the steps are divided, for the callbacks.
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    penalty_weight: float = 5.0
    warmup_steps: int | None = None
    ramp_steps: int = 500
    pack: int = 1
    head_steps: int = 0
    constant_rates: Sequence[float] | None = None  # Plain Adam: encoder, heads and adversary.
    full_batches: bool = False  # A pass over arrays runs on into the next, so batches are alike.


def loaded_program(
    start: SubspaceModel, build: Callable[[], SubspaceModel], recipe: Recipe, context: Hashable
) -> "_Program":
    """A compiled model in the state of the untrained `start`, with the settings of `recipe`.

    `build` gives another model like `start`, if no program of its shape is kept.
    """
    shape = (
        context,
        tuple((variable.shape, variable.dtype) for variable in start.variables),
        tuple(start.attributes.items()),
        (type(start.penalty).__name__, recipe.warmup_steps == 0, start.balance, start.head_steps),
        (recipe.weight_decay, recipe.constant_rates is None, keras.config.dtype_policy().name),
    )
    values = [variable.numpy() for variable in start.variables]
    settings = [getattr(*setting) for setting in _model_settings(start)]
    program = _programs.pop(shape, None) or _Program(build(), recipe)
    while sum(each.weights for each in _programs.values()) > _KEPT_WEIGHTS:
        del _programs[next(iter(_programs))]
    _programs[shape] = program
    program.load(values, settings, recipe)
    program.model.seed = start.seed
    return program


def _model_settings(model: SubspaceModel) -> list[Setting]:
    if model.penalty is None:
        return []
    own = [(model.penalty, name) for name in ("_seed", "_warmup_span", "ramp_steps")]
    return [(model, "penalty_weight"), *own]


class _Program:
    def __init__(self, model: SubspaceModel, recipe: Recipe) -> None:
        self.model, self._state = model, list(model.variables)
        self.weights = sum(math.prod(variable.shape) for variable in self._state)
        if recipe.constant_rates:
            encoder, head, adversary = (keras.optimizers.Adam() for _ in recipe.constant_rates)
            model.compile(encoder, head_optimizer=head, adversary_optimizer=adversary)
        else:  # At rate 1 and for one step, each optimizer shows its own factors.
            model.compile(learning_rate=1.0, decay_steps=1, weight_decay=recipe.weight_decay)
        self._optimizers = [getattr(model, name) for name in model._optimizer_names]
        self._unused = [(v, v.numpy()) for each in self._optimizers for v in each.variables]
        compat.allow_new_state(model)
        self._settings = [self._as_variable(setting) for setting in _model_settings(model)]
        self._schedules = [
            (
                schedule.initial_learning_rate,
                schedule.decay_steps,
                self._as_variable((schedule, "initial_learning_rate")),
                self._as_variable((schedule, "decay_steps")),
            )
            for schedule in filter(None, map(compat.schedule, self._optimizers))
        ]

    def _as_variable(self, setting: Setting) -> keras.Variable:
        owner, name = setting
        variable = self.model.add_weight(
            shape=np.shape(getattr(owner, name)),
            initializer="zeros",
            dtype="int" if name == "_seed" else "float32",
            trainable=False,
            autocast=False,
            aggregation="only_first_replica",
        )
        vars(owner)[name] = variable  # Past Keras' tracking, which would list it twice.
        return variable

    def load(self, values: list[np.ndarray], settings: list[object], recipe: Recipe) -> None:
        """Overwrite every variable, so that nothing is left of an earlier run."""
        pairs = [*zip(self._state + self._settings, values + settings, strict=True), *self._unused]
        for factor, length, rate, steps in self._schedules:
            pairs += [(rate, factor * recipe.learning_rate), (steps, length * recipe.steps)]
        for variable, value in pairs:
            variable.assign(np.asarray(value, variable.dtype))
        for optimizer, rate in zip(self._optimizers, recipe.constant_rates or (), strict=False):
            optimizer.learning_rate = rate

    def copy_to(self, model: SubspaceModel) -> None:
        for variable, trained in zip(model.variables, self._state, strict=True):
            variable.assign(trained.numpy())
