"""Every method and seed, trained by one recipe. Finished runs are kept and reused."""

import dataclasses
import functools
import gc
import hashlib
import itertools
import math
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from tqdm import tqdm

from cmikeras import __version__, distribute
from cmikeras._core.attributes import Labels
from cmikeras._core.devices import whole_batch
from cmikeras._core.files import atomic_path
from cmikeras._core.methods import METHODS
from cmikeras._core.runs import Json, run_key, run_once
from cmikeras._inputs.encoders import Encoder
from cmikeras._inputs.splits import MEASURED_PARTS
from cmikeras._inputs.task import Task
from cmikeras._methods.classifier import Classifier
from cmikeras._methods.recipe import Recipe
from cmikeras._methods.run import fit_classifier

_CHECKS = 10  # How often a run is scored on the validation rows.
_PASSES, _MIN_STEPS = 20, 2000
_MAX_WARMUP = 2000
_BATCH_SIZE, _ROWS_PER_CLASS = 100, 5


@dataclasses.dataclass(frozen=True)
class Run:
    method: str
    seed: int
    guesses: dict[str, Labels]  # For "validation" and "test". Empty if training broke down.
    warnings: list[str]
    seconds: float
    model: Path


def make_recipe(
    task: Task,
    encoder: Encoder,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
) -> Recipe:
    """Fill in the defaults, and round to what the devices and the checks divide."""
    size = batch_size or max(_BATCH_SIZE, _ROWS_PER_CLASS * max(task.sizes.values()))
    size = whole_batch(size, distribute.default_strategy().num_replicas_in_sync)
    steps = steps or max(_MIN_STEPS, _PASSES * math.ceil(len(task.split["train"]) / size))
    steps += -steps % _CHECKS
    return Recipe(
        steps,
        size,
        _CHECKS,
        learning_rate or encoder.learning_rate,
        # However short the run, most of its checkpoints have the penalty at full strength.
        warmup_steps=min(steps // 10, _MAX_WARMUP),
        ramp_steps=min(steps // 4, Recipe.ramp_steps),
    )


def train_all(
    task: Task,
    encoder: Encoder,
    methods: Sequence[str],
    recipe: Recipe,
    seeds: int,
    directory: Path,
    *,
    progress: bool,
) -> list[Run]:
    """Train what `directory` does not hold yet."""
    shared = {
        "task": [task.digest, task.sizes],
        "encoder": encoder.key,
        "recipe": dataclasses.asdict(recipe),
        "software": [__version__, keras.__version__, keras.config.backend()],
        "precision": keras.config.dtype_policy().name,
        "replicas": distribute.default_strategy().num_replicas_in_sync,
    }
    runs: list[Run] = []
    total = seeds * len(methods) * recipe.steps
    with tqdm(total=total, unit="step", smoothing=0, disable=not progress or None) as bar:
        tick = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: bar.update(recipe.steps // recipe.checks)
        )
        for seed, name in itertools.product(range(seeds), methods):
            method = METHODS[name]
            bar.set_description(status := f"{method.title}, seed {seed + 1} of {seeds}")
            if progress and bar.disable:  # A log file gets a line a run, and no bar.
                print(status, flush=True)
            settings = {**shared, "method": dataclasses.asdict(method), "seed": seed}
            path = directory / f"{run_key(settings)}.keras"
            fit = functools.partial(fit_classifier, task, encoder, method, recipe, seed, tick)
            job = functools.partial(_record, task, fit, path)
            result = run_once(directory, settings, job, functools.partial(_is_whole, path))
            guesses = {
                part: {target: np.array(classes) for target, classes in found.items()}
                for part, found in result["guesses"].items()
            }
            runs.append(Run(name, seed, guesses, result["warnings"], result["seconds"], path))
            bar.update(len(runs) * recipe.steps - bar.n)
    return runs


def _record(task: Task, fit: Callable[[], Classifier], path: Path) -> Json:
    """Fit, save the model to `path`, and return what is kept beside it."""
    gc.collect()  # The previous model is full of cycles.
    start, guesses, digest = time.monotonic(), {}, None
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            classifier = fit()
    except FloatingPointError as error:
        advice = [str(error)]
    else:
        advice = [str(each.message) for each in caught if each.category is UserWarning]
        for part in MEASURED_PARTS:
            guesses[part] = classifier.guesses(task.rows(task.measured(part))[0])
        with atomic_path(path) as temporary:
            classifier.save(temporary)
            digest = _sha256(temporary)
    seconds = time.monotonic() - start
    return {"guesses": guesses, "warnings": advice, "seconds": seconds, "sha256": digest}


def _is_whole(path: Path, result: Json) -> bool:
    """A run that broke down left no model."""
    return not result["guesses"] or _sha256(path) == result["sha256"]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
