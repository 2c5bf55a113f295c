"""The one way to train a run, for `compare` and for the papers' experiments."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import keras

from cmikeras import distribute
from cmikeras._core.attributes import Labels
from cmikeras._core.devices import whole_batch
from cmikeras._core.methods import Method
from cmikeras._core.types import Batches, Config, Inputs
from cmikeras.models import SubspaceModel
from cmikeras.penalties._information import BY_NAME


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings of a run. The learning rates fall to zero on a cosine."""

    steps: int
    batch_size: int | None = None  # A dataset has its own.
    checks: int = 1  # Into how many epochs the steps are divided, for the callbacks.
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    penalty_weight: float = 5.0
    warmup_steps: int | None = None
    ramp_steps: int = 500
    constant_rates: Sequence[float] | None = None  # Plain Adam: encoder, heads and adversary.


def train(
    method: Method,
    make_encoder: Callable[[], keras.Model],
    attributes: Mapping[str, int | str],
    x: Inputs | Batches,
    labels: Labels | None = None,
    *,
    recipe: Recipe,
    seed: int,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> SubspaceModel:
    """Build, compile and fit a model on every device of the default strategy."""
    strategy, size = distribute.default_strategy(), recipe.batch_size
    with strategy.scope():
        ramp: Config = {"warmup_steps": recipe.warmup_steps, "ramp_steps": recipe.ramp_steps}
        model = SubspaceModel(
            make_encoder(),
            attributes,
            penalty=BY_NAME[method.penalty](**ramp) if method.penalty else None,
            penalty_weight=recipe.penalty_weight,
            balance=method.balance,
            seed=seed,
        )
        if recipe.constant_rates:
            encoder, head, adversary = map(keras.optimizers.Adam, recipe.constant_rates)
            model.compile(encoder, head_optimizer=head, adversary_optimizer=adversary)
        else:
            model.compile(
                learning_rate=recipe.learning_rate,
                decay_steps=recipe.steps,
                weight_decay=recipe.weight_decay,
            )
    model.fit(
        x,
        labels,
        batch_size=size and whole_batch(size, strategy.num_replicas_in_sync),
        epochs=recipe.checks,
        steps_per_epoch=recipe.steps // recipe.checks,
        callbacks=list(callbacks),
        verbose=0,
    )
    return model
