"""The one way to train a run, for `compare` and for the papers' experiments."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import keras

from cmikeras import distribute
from cmikeras._core.attributes import Labels, check_labels
from cmikeras._core.devices import whole_batch
from cmikeras._core.methods import Method
from cmikeras._core.types import Batches, Config, Inputs
from cmikeras._encoders.choice import Encoder
from cmikeras.estimators._programs import Recipe, loaded_program
from cmikeras.models import SubspaceModel
from cmikeras.models._training.feeds import FullBatches
from cmikeras.models._training.stacks import fit_in_stacks, takes_stacks
from cmikeras.penalties._information import BY_NAME

SMALL_NETWORK = 1_000_000  # Weights.


@dataclasses.dataclass(frozen=True)
class Placement:
    strategy: Any = dataclasses.field(default_factory=lambda: distribute.default_strategy())
    on_cpu: bool = False  # Its steps then loop inside XLA, and one core is all that a run can use.
    is_small: bool = False  # Then several seeds can be served as one model.

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    @contextlib.contextmanager
    def device(self) -> Iterator[None]:
        with keras.device("cpu:0") if self.on_cpu else contextlib.nullcontext():
            yield


def place(encoder: Encoder) -> Placement:
    """A small network is slower on several devices, and often on one GPU.

    A scope that the caller has opened, and several workers, are always honoured.
    """
    distribute.default_strategy()  # Several workers must meet before any other operation.
    with keras.device("cpu:0"):
        network = encoder.build(2, seed=0)
    default = Placement(is_small=network.count_params() <= SMALL_NETWORK)
    if keras.config.backend() != "tensorflow" or not default.is_small:
        return default
    import tensorflow as tf

    several_workers = isinstance(default.strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if tf.distribute.has_strategy() or several_workers:
        return default
    return Placement(tf.distribute.get_strategy(), takes_stacks(network), is_small=True)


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
    placement: Placement | None = None,
) -> SubspaceModel:
    """Fit a model, by default on every device of the default strategy.

    `architecture` names what `make_encoder` builds, apart from its weights. Runs of one shape take
    turns in one compiled model, which is what `callbacks` see. The result is a copy, uncompiled.
    """
    placement = placement or Placement()

    def build() -> SubspaceModel:
        ramp: Config = {"warmup_steps": recipe.warmup_steps, "ramp_steps": recipe.ramp_steps}
        return SubspaceModel(
            make_encoder(),
            attributes,
            penalty=BY_NAME[method.penalty](pack=recipe.pack, **ramp) if method.penalty else None,
            penalty_weight=recipe.penalty_weight * method.penalty_scale,
            balance=method.balance,
            head_steps=recipe.head_steps,
            seed=seed,
        )

    with placement.device():
        with placement.strategy.scope():
            model = build()
            program = loaded_program(model, build, recipe, (architecture, placement))
        size = recipe.batch_size and whole_batch(recipe.batch_size, placement.replicas)
        _fit(program.model, x, labels, size, recipe, seed, list(callbacks))
        program.copy_to(model)
    return model


def _fit(
    model: SubspaceModel,
    x: Inputs | Batches,
    labels: Labels | None,
    size: int | None,
    recipe: Recipe,
    seed: int,
    callbacks: list[keras.callbacks.Callback],
) -> None:
    steps = recipe.steps // recipe.checks
    options: Config = {"epochs": recipe.checks, "callbacks": callbacks}
    if not (size and recipe.full_batches):
        model.fit(x, labels, batch_size=size, steps_per_epoch=steps, verbose=0, **options)
        return
    labels = check_labels(labels, model.attributes, partial=True)
    feed = FullBatches(x, labels, size, seed=seed, steps=steps)
    if takes_stacks(model):
        fit_in_stacks(model, feed, **options)
    else:
        model.fit(feed, verbose=0, **options)
