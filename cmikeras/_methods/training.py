"""The one way to train a run, for `compare` and for the papers' experiments."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import keras

from cmikeras import distribute
from cmikeras._core.attributes import Labels, check_labels
from cmikeras._core.devices import whole_batch
from cmikeras._core.methods import Method
from cmikeras._core.types import Batches, Config, Inputs
from cmikeras._methods.lanes import waiting
from cmikeras._methods.programs import loaded_program
from cmikeras._methods.recipe import Recipe
from cmikeras.models import SubspaceModel
from cmikeras.models._training.feeds import FullBatches
from cmikeras.models._training.stacks import fit_in_stacks, takes_stacks
from cmikeras.penalties._information import BY_NAME


def train(
    method: Method,
    make_encoder: Callable[[], keras.Model],
    attributes: Mapping[str, int | str],
    x: Inputs | Batches,
    labels: Labels | None = None,
    *,
    architecture: Hashable,
    recipe: Recipe,
    seed: int,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> SubspaceModel:
    """Fit a model on every device of the default strategy.

    `architecture` names what `make_encoder` builds, apart from its weights. Runs of one shape share
    one compiled model, so the result lasts until the next such run, and cannot be saved whole.
    """
    strategy = distribute.default_strategy()
    with strategy.scope():
        ramp: Config = {"warmup_steps": recipe.warmup_steps, "ramp_steps": recipe.ramp_steps}
        start = SubspaceModel(
            make_encoder(),
            attributes,
            penalty=BY_NAME[method.penalty](**ramp) if method.penalty else None,
            penalty_weight=recipe.penalty_weight * method.penalty_scale,
            balance=method.balance,
            seed=seed,
        )
        model = loaded_program(start, recipe, (architecture, strategy))
    size = recipe.batch_size and whole_batch(recipe.batch_size, strategy.num_replicas_in_sync)
    steps = recipe.steps // recipe.checks
    options: Config = {"epochs": recipe.checks, "callbacks": list(callbacks)}
    if not (size and recipe.full_batches):
        model.fit(x, labels, batch_size=size, steps_per_epoch=steps, verbose=0, **options)
        return model
    labels = check_labels(labels, model.attributes, partial=True)
    feed = FullBatches(x, labels, size, seed=seed, steps=steps)
    if takes_stacks(model):
        fit_in_stacks(model, feed, waiting=waiting, **options)
    else:
        model.fit(feed, verbose=0, **options)
    return model
