"""Accuracy after the prior has been estimated again from 500 unlabelled rows."""

import itertools
import warnings
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from cmikeras import datasets, evaluation, layers
from cmikeras._compare.digits import NOISE
from cmikeras._core.attributes import Labels
from cmikeras._core.calibration import Logits
from cmikeras._core.groups import group_numbers, joint, select
from cmikeras._core.types import Config
from cmikeras.estimators._programs import Recipe
from cmikeras.evaluation._mixes import Shift
from cmikeras.experiments._catalogue import Profile
from cmikeras.experiments._digits import (
    CORRELATION,
    digits_version,
    held_out,
    one_label_pairs,
    pair_model,
)
from cmikeras.experiments._methods import CELEBA_STEPS, Setting, celeba_task, rows_by_part, trained
from cmikeras.experiments._sweep import sweep

_ROWS, _DRAWS = 500, 20
_STEPS, _QUICK_STEPS = {"all": 12_000, "one a row": 3000}, 1000
_BATCH_SIZE, _LEARNING_RATE = 400, 3e-3  # With all labels. Chosen on validation pairs.
_SEEDS = {
    "all": {"base": 3, "uncorrelated": 3, "joint": 3},
    "one a row": {"base": 3, "cmi": 3, "joint": 3, "cmi+joint": 20},
}


def run_adapting(profile: Profile) -> dict[str, pd.DataFrame]:
    """The quick profile runs the digit pairs alone, briefly and with one seed."""
    profile._require_celeba()
    steps = _STEPS if profile.full else dict.fromkeys(_STEPS, _QUICK_STEPS)
    points = [
        {"labels": labels, "method": method, "seed": seed, "steps": steps[labels]}
        for labels, methods in _SEEDS.items()
        for method, seeds in methods.items()
        for seed in range(seeds if profile.full else 1)
    ]
    parts = {
        "digit pairs": sweep(
            _on_pairs,
            points,
            fixed={"source": profile.mnist},
            directory=profile.runs("adapting"),
            version=digits_version(profile),
            progress=profile.full,
        )
    }
    directory = profile.runs("methods")
    if profile.celeba and directory:
        parts["CelebA 32x32"] = _on_faces(profile.celeba, directory)
    table = pd.concat(parts, names=["data", None]).reset_index("data").reset_index(drop=True)
    table.attrs = {
        "data": f"{profile} Pairs at correlation {CORRELATION} and noise {NOISE}; uncorrelated "
        "is Base at 0. CelebA: the runs of the experiment `methods`, at 0.8",
        "settings": f"pairs: all labels: batch {_BATCH_SIZE}, rate "
        f"{_LEARNING_RATE}; one a row: batch 200, rate 0.001. Calibrated on fully labelled "
        f"validation rows; adapted on {_ROWS} test rows without labels; means of {_DRAWS} draws; "
        "test rows reweighted",
    }
    return {"adapting": table}


def _on_pairs(labels: str, method: str, seed: int, source: str | None, steps: int) -> list[Config]:
    digits = datasets.load_mnist("train", source=source)
    if labels == "all":
        at = 0.0 if method == "uncorrelated" else CORRELATION
        pairs = datasets.digit_pairs(*digits, at, noise=NOISE, batch_size=_BATCH_SIZE, seed=seed)
        recipe = Recipe(steps, learning_rate=_LEARNING_RATE)
    else:
        pairs, recipe = one_label_pairs(digits, seed), Recipe(steps)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*cannot identify the prior")
        model = pair_model(method.replace("uncorrelated", "base"), pairs, recipe, seed)
    validation, test = (
        (model.predict(x, batch_size=1000), truth)
        for x, truth in (held_out(source, part, NOISE) for part in ("validation", "test"))
    )
    return _adapted(validation, test, CORRELATION)


def _on_faces(root: str, directory: Path) -> pd.DataFrame:
    task, rows = celeba_task(root, 32), []
    setting = Setting("CelebA 32x32", "all", task, 0.8, CELEBA_STEPS)
    labels = [task.groups.at(rows) for rows in rows_by_part(task)[1:]]
    for seed, method in itertools.product(range(3), ["base", "joint", "cmi+joint"]):
        validation, test = zip(trained(setting, method, seed, directory), labels, strict=True)
        about = {"labels": "all", "method": method, "seed": seed, "steps": CELEBA_STEPS}
        rows += [about | row for row in _adapted(validation, test, 0.8)]
    return pd.DataFrame(rows)


def _adapted(
    validation: tuple[Logits, Labels], test: tuple[Logits, Labels], trained: float
) -> list[Config]:
    """A row for each test correlation: as the model is, under the training prior, and adapted."""
    (logits, labels), random = test, np.random.default_rng(0)
    sizes = dict.fromkeys(labels, 2)
    layer, group = layers.JointPrior(sizes), group_numbers(labels, sizes)
    layer.calibrate(*validation)

    def accuracy(outputs: Logits, at: float) -> float:
        found = keras.tree.map_structure(keras.ops.convert_to_numpy, outputs)
        return evaluation.shift_report(labels, found).accuracy_at(at)

    rows = []
    for at in (trained, 0.0, -trained):
        layer.prior = joint([2, 2], trained)
        row = {"accuracy": accuracy(logits, at), "training_prior": accuracy(layer(logits), at)}
        chances, draws = (joint([2, 2], at).ravel() / np.bincount(group))[group], []
        for _ in range(_DRAWS):
            layer.adapt(select(logits, random.choice(len(group), _ROWS, p=chances)))
            found = Shift(layer.prior).trained
            draws.append([accuracy(layer(logits), at), found, abs(found - at)])
        means = zip(("adapted", "estimate", "estimate_error"), np.mean(draws, axis=0), strict=True)
        rows.append({"test_correlation": at, **row, **dict(means)})
    return rows
