"""One training run on occluded digit pairs."""

import functools
import time
from collections.abc import Sequence

import keras
import numpy as np
import pandas as pd

from cmikeras import datasets, models
from cmikeras._core.attributes import Labels
from cmikeras._core.methods import METHODS
from cmikeras._core.runs import fingerprint
from cmikeras._core.types import Batches, Config
from cmikeras._encoders.mlp import mlp
from cmikeras.estimators._programs import Recipe
from cmikeras.estimators._training import train
from cmikeras.experiments._measures import accuracies, curve_point
from cmikeras.experiments._profile import Profile
from cmikeras.experiments._sweep import sweep

CHECKS = 10  # Points of a learning curve.
EVALUATION_ROWS = {"validation": 4000, "test": 20_000}
TEST_CORRELATIONS = (-0.9, -0.6, -0.3, 0.0, 0.3, 0.6, 0.9)
_SETS = {"as in training": 1, "uncorrelated": 0, "anticorrelated": -1}


def sweep_pairs(points: list[Config], profile: Profile, name: str, *, steps: int) -> pd.DataFrame:
    data = fingerprint(*datasets.load_mnist("train", source=profile.mnist))
    fixed = {"source": profile.mnist, "steps": steps}
    return sweep(train_on_pairs, points, fixed=fixed, directory=profile.runs(name), version=data)


def describe(
    table: pd.DataFrame,
    profile: Profile,
    steps: int,
    rates: str = "default optimizers, cosine decay",
) -> pd.DataFrame:
    table = table.reset_index(drop=True)
    size = "50,000 / 10,000 / 10,000" if profile.mnist else "3,500 / 500 / 1,000"
    table.attrs = {
        "data": f"the 3s and 8s of MNIST split {size}; uncorrelated held-out pairs, reweighted",
        "settings": f"MLP 50-50-10 on centred pixels, batch 100, {steps} steps, {rates}",
    }
    return table


@functools.lru_cache(maxsize=2)
def held_out(source: str | None, split: str, noise: float) -> tuple[np.ndarray, Labels]:
    """Uncorrelated pairs, which can be reweighted to any correlation."""
    pairs = datasets.digit_pairs(*datasets.load_mnist(split, source=source), 0, noise=noise, seed=1)
    return datasets.take(pairs, EVALUATION_ROWS[split] // (1 if source else 2))


def pair_model(
    method: str,
    pairs: Batches,
    recipe: Recipe,
    seed: int,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> models.SubspaceModel:
    """The paper's MLP, trained."""
    encoder = functools.partial(mlp, (32, 64, 1), scale=1.0, offset=-0.5, seed=seed)
    sizes = {"left": 2, "right": 2}
    return train(
        METHODS[method],
        encoder,
        sizes,
        pairs,
        architecture="digit mlp",
        recipe=recipe,
        seed=seed,
        callbacks=callbacks,
    )


def train_on_pairs(
    method: str,
    correlation: float,
    noise: float,
    seed: int,
    *,
    source: str | None,
    steps: int,
    curves: bool = False,
    rates: list[float] | None = None,
) -> list[Config]:
    """Train `pair_model`. Returns test accuracies, then validation rows with a `step`."""
    start = time.process_time()
    pairs = datasets.digit_pairs(
        *datasets.load_mnist("train", source=source), correlation, noise=noise, seed=seed
    )
    recipe = Recipe(steps, checks=CHECKS if curves else 1, constant_rates=rates)
    rows: list[Config] = []

    def validate(epoch: int, logs: Config) -> None:
        x, labels = held_out(source, "validation", noise)
        logits = checks.model.predict(x, batch_size=1000)
        for split, sign in _SETS.items():
            point = curve_point(labels, logits, sign * correlation)
            loss = (point.pop("left_loss") + point.pop("right_loss")) / 2
            step = (epoch + 1) * steps // recipe.checks
            rows.append({"split": split, "step": step, "loss": loss, **point})

    checks = keras.callbacks.LambdaCallback(on_epoch_end=validate)
    model = pair_model(method, pairs, recipe, seed, [checks])
    x, labels = held_out(source, "test", noise)
    tests = accuracies(labels, model.predict(x, batch_size=1000), TEST_CORRELATIONS)
    seconds = round(time.process_time() - start, 1)  # Of all threads together.
    return [{**row, "seconds": seconds} for row in tests] + rows
