"""Every method and seed, trained by one recipe. Finished runs are kept and reused."""

import dataclasses
import functools
import hashlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import loky
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from cmikeras import __version__, distribute
from cmikeras._core.attributes import Labels
from cmikeras._core.devices import whole_batch
from cmikeras._core.files import atomic_path
from cmikeras._core.methods import METHODS
from cmikeras._core.runs import Json, run_key, run_once
from cmikeras._inputs.encoders import Encoder
from cmikeras._inputs.task import Task
from cmikeras._methods.classifier import Classifier
from cmikeras._methods.lanes import recorded_advice, side_by_side
from cmikeras._methods.recipe import Recipe
from cmikeras._methods.run import fit_classifier
from cmikeras.models._training.stacks import takes_stacks

_CHECKS = 10  # How often a run is scored on the validation rows.
_PASSES, _MIN_STEPS = 20, 2000
_MAX_WARMUP = 2000
_BATCH_SIZE, _ROWS_PER_CLASS = 100, 5
_SMALL_NETWORK = 1_000_000  # Weights.
_ONE_CONTEST = threading.Lock()  # Contests in several threads would share their compiled models.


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
        encoder.weight_decay,
        # However short the run, most of its checkpoints have the penalty at full strength.
        warmup_steps=min(steps // 10, _MAX_WARMUP),
        ramp_steps=min(steps // 4, Recipe.ramp_steps),
        full_batches=True,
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
    runs: dict[tuple[int, str], Run] = {}
    total = seeds * len(methods) * recipe.steps
    bar = tqdm(total=total, unit="step", smoothing=0, disable=not progress or None)

    def train_one(name: str, seed: int) -> None:
        method, shown = METHODS[name], []
        bar.set_description(status := f"{method.title}, seed {seed + 1} of {seeds}")
        if progress and bar.disable:  # A log file gets a line a run, and no bar.
            print(status, flush=True)

        def show(*_: object) -> None:
            shown.append(recipe.steps // recipe.checks)
            bar.update(shown[-1])

        settings = {**shared, "method": dataclasses.asdict(method), "seed": seed}
        path = directory / f"{run_key(settings)}.keras"
        tick = keras.callbacks.LambdaCallback(on_epoch_end=show)
        fit = functools.partial(fit_classifier, task, encoder, method, recipe, seed, tick)
        job = functools.partial(_record, task, fit, path)
        result = run_once(directory, settings, job, functools.partial(_is_whole, path))
        guesses = {
            part: {target: np.array(classes) for target, classes in found.items()}
            for part, found in result["guesses"].items()
        }
        runs[seed, name] = Run(name, seed, guesses, result["warnings"], result["seconds"], path)
        bar.update(recipe.steps - sum(shown))

    def train_lane(names: list[str]) -> None:
        for name, seed in itertools.product(names, range(seeds)):
            train_one(name, seed)

    # NumPy's products here are small, and its idle threads spin on the cores that training needs.
    with _ONE_CONTEST, bar, threadpool_limits(1, "blas"):
        lanes = [functools.partial(train_lane, names) for names in _lanes(methods)]
        side_by_side(lanes, _threads(encoder) if len(lanes) > 1 else 1)
    return [runs[key] for key in itertools.product(range(seeds), methods)]


def _lanes(methods: Sequence[str]) -> list[list[str]]:
    """The methods that share a compiled model, and so must take turns. The slowest come first."""
    lanes: dict[tuple[str | None, str | None], list[str]] = {}
    for name in sorted(methods, key=lambda name: METHODS[name].penalty is None):
        lanes.setdefault((METHODS[name].penalty, METHODS[name].balance), []).append(name)
    return list(lanes.values())


def _threads(encoder: Encoder) -> int:
    """A small network cannot keep two cores busy, so its runs go side by side."""
    network = encoder.build(2, seed=0)
    small = takes_stacks(network) and network.count_params() <= _SMALL_NETWORK
    alone = distribute.default_strategy().num_replicas_in_sync == 1
    return loky.cpu_count() if small and alone else 1


def _record(task: Task, fit: Callable[[], Classifier], path: Path) -> Json:
    """Fit, save the model to `path`, and return what is kept beside it."""
    start, guesses, digest = time.monotonic(), {}, None
    try:
        with recorded_advice() as advice:
            classifier = fit()
    except FloatingPointError as error:
        advice = [str(error)]
    else:
        guesses = classifier.guessed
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
