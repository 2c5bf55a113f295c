"""Every method and seed, trained on one budget. Finished runs are kept and reused."""

import dataclasses
import functools
import gc
import math
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from cmikeras import __version__, callbacks, distribute
from cmikeras._compare.data import Data
from cmikeras._compare.encoders import Encoder
from cmikeras._compare.methods import METHODS, Method, refit_rows
from cmikeras._core.attributes import Labels
from cmikeras._core.files import atomic_path
from cmikeras._core.runs import run_key, run_once
from cmikeras._inputs.convnet import without_augmentation
from cmikeras.models import SubspaceModel

_CHECKS = 10  # How often a run is scored on the validation rows.
_PASSES, _MIN_STEPS = 20, 2000
_MAX_WARMUP = 2000
_BATCH_SIZE, _ROWS_PER_CLASS = 100, 5


@dataclasses.dataclass(frozen=True)
class Budget:
    """What every method gets."""

    seeds: int
    steps: int
    batch_size: int
    learning_rate: float


@dataclasses.dataclass(frozen=True)
class Run:
    method: str
    seed: int
    predictions: dict[str, Labels]  # For "validation" and "test". Empty if training broke down.
    warnings: list[str]
    seconds: float
    model: Path


def make_budget(
    data: Data,
    encoder: Encoder,
    seeds: int,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
) -> Budget:
    """Fill in the defaults, and round to what the devices and the checks divide."""
    size = batch_size or max(_BATCH_SIZE, _ROWS_PER_CLASS * max(data.attributes.values()))
    size += -size % distribute.default_strategy().num_replicas_in_sync
    steps = steps or max(_MIN_STEPS, _PASSES * math.ceil(len(data.split["train"]) / size))
    return Budget(seeds, steps + -steps % _CHECKS, size, learning_rate or encoder.learning_rate)


def train_all(
    data: Data,
    encoder: Encoder,
    methods: Sequence[str],
    budget: Budget,
    directory: Path,
    *,
    progress: bool,
) -> list[Run]:
    """Train what `directory` does not hold yet."""
    shared = {
        "data": data.digest,
        "attributes": data.attributes,
        "encoder": encoder.key,
        "budget": [budget.steps, budget.batch_size, budget.learning_rate],
        "software": [__version__, keras.config.backend(), keras.config.dtype_policy().name],
    }
    runs: list[Run] = []
    total = budget.seeds * len(methods) * budget.steps
    with tqdm(total=total, unit="step", smoothing=0, disable=not progress or None) as bar:
        tick = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: bar.update(budget.steps // _CHECKS)
        )
        for seed in range(budget.seeds):
            for name in methods:
                status = f"{METHODS[name].title}, seed {seed + 1} of {budget.seeds}"
                bar.set_description(status)
                if progress and bar.disable:  # A log file gets a line a run, and no bar.
                    print(status, flush=True)
                settings = {**shared, "method": name, "seed": seed}
                path = directory / f"{run_key(settings)}.keras"
                if not path.exists():
                    path.with_suffix(".json").unlink(missing_ok=True)
                job = functools.partial(
                    _run, data, encoder, METHODS[name], budget, seed, path, tick
                )
                result = run_once(directory, settings, job)
                predictions = {
                    part: {attribute: np.array(classes) for attribute, classes in found.items()}
                    for part, found in result["predictions"].items()
                }
                runs.append(
                    Run(name, seed, predictions, result["warnings"], result["seconds"], path)
                )
                bar.update(len(runs) * budget.steps - bar.n)
    return runs


def _run(
    data: Data,
    encoder: Encoder,
    method: Method,
    budget: Budget,
    seed: int,
    path: Path,
    tick: keras.callbacks.Callback,
) -> dict[str, Any]:
    gc.collect()  # The previous model is full of cycles.
    start = time.monotonic()
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            model = _fit(data, encoder, method, budget, seed, tick)
    except FloatingPointError as error:
        return {"predictions": {}, "warnings": [str(error)], "seconds": time.monotonic() - start}
    predictions = {}
    for part in ("validation", "test"):
        logits = model.predict(data.measured(part)[0])
        predictions[part] = {name: values.argmax(axis=1) for name, values in logits.items()}
    with atomic_path(path) as temporary:
        _for_inference(model).save(temporary)
    advice = [str(each.message) for each in caught if each.category is UserWarning]
    return {"predictions": predictions, "warnings": advice, "seconds": time.monotonic() - start}


def _fit(
    data: Data,
    encoder: Encoder,
    method: Method,
    budget: Budget,
    seed: int,
    tick: keras.callbacks.Callback,
) -> SubspaceModel:
    held_out = refit_rows(data, seed) if method.refit else np.array([], "int64")
    watchers = [tick]
    if data.has_groups and not method.refit:  # DFR's heads, which decide its score, come later.
        watchers.append(callbacks.WorstGroupCheckpoint(*data.measured("validation")))
    warmup = min(budget.steps // 10, _MAX_WARMUP)  # The default one can outlast a short run.
    with distribute.default_strategy().scope():
        model = SubspaceModel(
            encoder.build(seed),
            data.attributes,
            penalty=method.penalty(warmup_steps=warmup) if method.penalty else None,
            balance=method.balance,
            seed=seed,
        )
        model.compile(learning_rate=budget.learning_rate, decay_steps=budget.steps)
    model.fit(
        *data.rows(np.setdiff1d(data.split["train"], held_out)),
        batch_size=budget.batch_size,
        epochs=_CHECKS,
        steps_per_epoch=budget.steps // _CHECKS,
        callbacks=watchers,
        verbose=0,
    )
    if method.refit:
        model.refit_heads(*data.rows(held_out))
    return model


def _for_inference(model: SubspaceModel) -> keras.Model:
    plain = SubspaceModel(
        without_augmentation(model.encoder), model.attributes, penalty=None, seed=0
    )
    for head, trained in zip(plain.heads, model.heads, strict=True):
        head.set_weights(trained.get_weights())
    return plain.inference_model()
