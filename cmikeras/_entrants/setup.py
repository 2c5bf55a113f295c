"""The encoder, the budget and the devices that all entrants of a contest share."""

import dataclasses
import math
from collections.abc import Callable

from cmikeras._core.devices import whole_batch
from cmikeras._data.task import Task
from cmikeras._encoders.choice import Encoder
from cmikeras._entrants.placement import Placement, place
from cmikeras._entrants.recipe import Recipe

_CHECKS = 10  # How often a run is scored on the validation rows.
_PASSES, _MIN_STEPS = 20, 2000
_MAX_WARMUP = 2000
_BATCH_SIZE, _ROWS_PER_CLASS = 100, 5


@dataclasses.dataclass(frozen=True)
class Setup:
    """`tick` reports a share of a fit as done."""

    encoder: Encoder
    recipe: Recipe
    placement: Placement
    tick: Callable[[float], None] = lambda share: None

    @property
    def solves(self) -> bool:
        """Whether the methods are convex here, and need no steps."""
        return self.encoder.is_linear and self.encoder.linear is not None


def make_setup(
    task: Task,
    encoder: Encoder,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
) -> Setup:
    """Fill in the defaults, and round to what the devices and the checks divide."""
    placement = place(encoder)
    size = batch_size or max(_BATCH_SIZE, _ROWS_PER_CLASS * max(task.groups.sizes.values()))
    size = whole_batch(size, placement.replicas)
    steps = steps or max(_MIN_STEPS, _PASSES * math.ceil(len(task.split["train"]) / size))
    steps += -steps % _CHECKS
    recipe = Recipe(
        steps,
        size,
        _CHECKS,
        learning_rate or encoder.learning_rate,
        encoder.weight_decay,
        # However short the run, most of its checkpoints have the penalty at full strength.
        warmup_steps=min(steps // 10, _MAX_WARMUP),
        ramp_steps=min(steps // 4, Recipe.ramp_steps),
        full_batches=True,
    )
    return Setup(encoder, recipe, placement)
