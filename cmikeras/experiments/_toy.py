"""The linear toy tasks: Figures 5b and 10 and Table 5 of Funke et al., and Table 1 learned."""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import pandas as pd
from scipy import linalg, stats

from cmikeras import datasets, evaluation
from cmikeras._core.attributes import CONTINUOUS
from cmikeras._core.methods import METHODS
from cmikeras._core.types import Config
from cmikeras._encoders.networks import mlp
from cmikeras.estimators._programs import Recipe
from cmikeras.estimators._training import train
from cmikeras.experiments._catalogue import OBJECTIVES, Profile
from cmikeras.experiments._sweep import sweep

STEPS = 3000
BATCH_SIZE = 128
GAUSSIAN_WEIGHT = 20.0  # Table 1 treats the penalty as a hard constraint.
# At correlation 0.95 a batch of 128 holds six rows that break it, and the loss looks settled
# before the subspaces are.
SCORES_BATCH, SCORES_WARMUP = 2048, 800
# MI follows its authors: it starts from the identity, and is all but a hard constraint. From a
# random start or with a lower weight, it stops far from independence.
MI_BATCH = 2000
MI_RECIPE = Recipe(
    STEPS, learning_rate=3e-4, penalty_weight=100, warmup_steps=0, pack=50, head_steps=3
)
TEST_ROWS = 50_000
SETTINGS = (
    f"linear encoder, {STEPS} steps, cosine decay; MI from the identity, with batch {MI_BATCH}, "
    "packs of 50, weight 100, 3 further steps of the heads and rate 0.0003; the others from a "
    "random start"
)
_OWN_SETTINGS = {
    "toy_gaussian": f"batch {BATCH_SIZE}; but all at weight {GAUSSIAN_WEIGHT:g}, "
    "and MI without packs or further steps, at the usual rate; seed 0",
    "toy_scores": f"batch {SCORES_BATCH} and a warm-up of {SCORES_WARMUP} steps",
}


def _mixing(attributes: int, mixed: bool) -> np.ndarray:
    """The identity, or a fixed matrix that rotates and stretches."""
    if not mixed:
        return np.eye(attributes)
    left, right = stats.ortho_group.rvs(attributes, size=2, random_state=attributes)
    return left @ np.diag(np.linspace(0.7, 1.4, attributes)) @ right


def _train(
    method: str,
    correlation: float,
    penalty_weight: float = 5.0,
    warmup_steps: int | None = None,
    batch_size: int = BATCH_SIZE,
    seed: int = 0,
    **task: Any,
) -> keras.Model:
    count, kind = task["attributes"], CONTINUOUS if task.get("continuous") else 2
    recipe = Recipe(STEPS, penalty_weight=penalty_weight, warmup_steps=warmup_steps)
    if method == "mi":  # Under the authors' recipe, the codes of numbers shrink to nothing.
        recipe, batch_size = recipe if kind == CONTINUOUS else MI_RECIPE, MI_BATCH

    def encoder() -> keras.Model:
        model = mlp((count,), count, hidden=(), seed=seed)
        if method == "mi":
            model.set_weights([np.eye(count), np.zeros(count)])
        return model

    return train(
        METHODS[method],
        encoder,
        {f"s{index + 1}": kind for index in range(count)},
        datasets.toy_task(correlation, batch_size=batch_size, seed=100 * seed, **task),
        architecture="linear",
        recipe=recipe,
        seed=seed,
    )


def _draw(correlation: float, rows: int, seed: int, **task: Any) -> tuple[np.ndarray, np.ndarray]:
    batches = datasets.toy_task(correlation, batch_size=rows, seed=seed, **task)
    x, labels = datasets.take(batches, rows)
    return x, np.stack(list(labels.values()), axis=1)


def _predict(model: keras.Model, x: np.ndarray) -> np.ndarray:
    return np.stack(list(model.predict(x, batch_size=TEST_ROWS).values()), axis=1)


def classify(
    method: str, attributes: int, correlation: float, noise_variance: float, mixed: bool
) -> list[dict[str, float]]:
    """Accuracy at several test correlations, beside the true inverse's on the same points."""
    mixing = _mixing(attributes, mixed)
    task: Config = {
        "attributes": attributes,
        "noise_variance": noise_variance,
        "mixing": mixing,
    }
    model = _train(method, correlation, **task)
    rows = []
    for at in (-correlation, 0.0, correlation)[attributes > 2 :]:
        x, classes = _draw(at, TEST_ROWS, 1, **task)
        accuracy = np.mean(_predict(model, x).argmax(axis=2) == classes)
        ideal = np.mean((x @ np.linalg.inv(mixing).T > 0) == classes)
        rows.append({"test_correlation": at, "accuracy": accuracy, "true_inverse": ideal})
    return rows


def regress(method: str, penalty_weight: float = GAUSSIAN_WEIGHT) -> list[dict[str, float]]:
    """Table 1's task, learned with continuous attributes."""
    task: Config = {"attributes": 2, "noise_variance": 0.1, "continuous": True}
    model = _train(method, 0.8, penalty_weight, **task)
    rows = []
    for at in (-0.8, 0.0, 0.8):
        x, values = _draw(at, TEST_ROWS, 1, **task)
        explained = 1 - np.mean((_predict(model, x) - values) ** 2) / values.var()
        rows.append({"test_correlation": at, "variance_explained": explained})
    return rows


def score(method: str, seed: int) -> dict[str, float]:
    """Table 5: train on ten correlated noisy attributes, and score on clean independent ones.

    "true_inverse" and "whitening" are the closed forms of CMI and of MI among Gaussians.
    """
    kernel, task = np.eye(10), {"attributes": 10, "noise_variance": 1.668}
    if method == "whitening":
        kernel = linalg.inv(linalg.sqrtm(0.95 + (0.05 + 1.668) * np.eye(10)))
    elif method != "true_inverse":
        options: Config = {"warmup_steps": SCORES_WARMUP, "batch_size": SCORES_BATCH, **task}
        kernel = _train(method, 0.95, seed=seed, **options).encoder.get_weights()[0]
    arrays = []
    for part in (1, 2):
        x, classes = _draw(0.0, 1000, part, attributes=10, noise_variance=0.1)
        arrays += [x @ kernel, classes]
    return evaluation.disentanglement_scores(*arrays, seed=0)


def run_toy(profile: Profile) -> dict[str, pd.DataFrame]:
    keys = ("method", "attributes", "correlation", "noise_variance", "mixed")
    mixed = [("cmi", count, 0.8, 1.0, True) for count in (2, 4, 10)]
    sweeps: dict[str, tuple[Callable[..., object], Config | list[Config]]] = {}
    if profile.full:
        mixed += [("base", count, 0.8, 1.0, True) for count in (2, 4, 10)]
        tasks = itertools.product(((2, 0.8), (2, 0.95), (4, 0.8), (10, 0.8)), (0.25, 1.0, 4.0))
        grid = [(m, *task, noise, False) for task, noise in tasks for m in OBJECTIVES]
        sweeps["toy_grid"] = classify, [dict(zip(keys, point, strict=True)) for point in grid]
        seeded = [*itertools.product(OBJECTIVES, range(3)), ("whitening", 0), ("true_inverse", 0)]
        sweeps["toy_scores"] = score, [{"method": name, "seed": seed} for name, seed in seeded]
    sweeps["toy_mixed"] = classify, [dict(zip(keys, point, strict=True)) for point in mixed]
    sweeps["toy_gaussian"] = regress, {"method": OBJECTIVES if profile.full else ["cmi"]}
    tables = {}
    for title, (function, points) in reversed(sweeps.items()):
        tables[title] = sweep(function, points, directory=profile.runs("toy"), version=SETTINGS)
        rows = "1,000 + 1,000" if function is score else f"{TEST_ROWS:,}"
        data = f"generated afresh for each batch; {rows} test points"
        own = _OWN_SETTINGS.get(title, f"batch {BATCH_SIZE}; seed 0")
        tables[title].attrs = {"data": data, "settings": f"{SETTINGS}, with {own}"}
    return tables
