"""The settings of one training run."""

import dataclasses
from collections.abc import Sequence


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
    constant_rates: Sequence[float] | None = None  # Plain Adam: encoder, heads and adversary.
    full_batches: bool = False  # A pass over arrays runs on into the next, so batches are alike.
