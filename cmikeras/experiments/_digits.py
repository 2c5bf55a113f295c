"""One training run on occluded digit pairs."""

import functools
import time
import warnings
from typing import Any

import keras
import numpy as np
import pandas as pd

from cmikeras import datasets, distribute, evaluation, models
from cmikeras._core.attributes import Labels
from cmikeras._core.runs import fingerprint
from cmikeras._inputs.mlp import mlp
from cmikeras.experiments._measures import accuracies, cross_entropy
from cmikeras.experiments._profile import Profile
from cmikeras.experiments._sweep import sweep

CHECKS = 10  # Points of a learning curve.
EVALUATION_ROWS = {"validation": 4000, "test": 20_000}
TEST_CORRELATIONS = (-0.9, -0.6, -0.3, 0.0, 0.3, 0.6, 0.9)
_SETS = {"as in training": 1, "uncorrelated": 0, "anticorrelated": -1}


def sweep_pairs(
    points: list[dict[str, Any]], profile: Profile, name: str, *, steps: int
) -> pd.DataFrame:
    data = fingerprint(*datasets.load_mnist("train", source=profile.mnist))
    fixed = {"source": profile.mnist, "steps": steps}
    return sweep(
        train_on_pairs,
        points,
        fixed=fixed,
        directory=profile.runs(name),
        version=data,
        runs_per_process=15 if profile.full else None,
    )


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
    method: str, seed: int, steps: int, rates: list[float] | None = None
) -> models.SubspaceModel:
    """The paper's MLP. `rates` asks for plain Adam for the encoder, the heads and the adversary."""
    with distribute.default_strategy().scope():
        model = models.SubspaceModel(
            mlp((32, 64, 1), scale=1.0, offset=-0.5, seed=seed),
            {"left": 2, "right": 2},
            penalty=None if method == "base" else method,
            seed=seed,
        )
        if rates:
            encoder, head, adversary = map(keras.optimizers.Adam, rates)
            model.compile(encoder, head_optimizer=head, adversary_optimizer=adversary)
        else:
            model.compile(decay_steps=steps)
    return model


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
) -> list[dict[str, Any]]:
    """Train `pair_model`. Returns test accuracies, then validation rows with a `step`."""
    start = time.process_time()
    pairs = datasets.digit_pairs(
        *datasets.load_mnist("train", source=source), correlation, noise=noise, seed=seed
    )
    model = pair_model(method, seed, steps, rates)
    x, labels = held_out(source, "validation", noise)
    rows, checks = [], CHECKS if curves else 1
    for check in range(1, checks + 1):
        with warnings.catch_warnings():
            if check < checks:  # Early on, the penalty may still be warming up.
                warnings.filterwarnings("ignore", "The penalty is still")
            model.fit(pairs, steps_per_epoch=steps // checks, verbose=0)
        logits = model.predict(x, batch_size=1000)
        report = evaluation.shift_report(labels, logits)
        for split, sign in _SETS.items():
            at = sign * correlation
            rows.append(
                {
                    "split": split,
                    "step": check * steps // checks,
                    "loss": cross_entropy(labels, logits, at),
                    "left_accuracy": report.accuracy_at(at, attribute="left"),
                    "right_accuracy": report.accuracy_at(at, attribute="right"),
                }
            )
    x, labels = held_out(source, "test", noise)
    tests = accuracies(labels, model.predict(x, batch_size=1000), TEST_CORRELATIONS)
    seconds = round(time.process_time() - start, 1)  # Of all threads together.
    return [{**row, "seconds": seconds} for row in tests] + rows
