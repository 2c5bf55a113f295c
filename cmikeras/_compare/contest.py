"""Every entrant and seed, fitted side by side. Finished runs are kept and reused."""

import dataclasses
import functools
import hashlib
import threading
import time
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import cast

import keras
import loky
import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from cmikeras import __version__
from cmikeras._compare.runs import FOLDS, Run, scored_part
from cmikeras._core.files import atomic_path
from cmikeras._core.methods import BASELINE, METHODS
from cmikeras._core.runs import Json, run_key, run_once
from cmikeras._core.types import Config, Outputs
from cmikeras._data.splits import MEASURED_PARTS, PARTS
from cmikeras._data.task import Task
from cmikeras._entrants.entrant import Entrant, Saveable
from cmikeras._entrants.lanes import recorded_advice, side_by_side

_ONE_CONTEST = threading.Lock()  # Contests in several threads would share their compiled models.
_BAR = "{l_bar}{bar}| {elapsed}<{remaining}"


def fit_all(
    task: Task,
    entrants: Mapping[str, Entrant],
    seeds: range,
    directory: Path,
    *,
    progress: bool,
    total: int | None = None,
) -> list[Run]:
    """Fit what `directory` does not hold yet. `total` is the count of seeds, if more follow."""
    wanted = [
        (name, seed) for seed in seeds for name in entrants if entrants[name].seeded or seed == 0
    ]
    if not wanted:
        return []
    runs: dict[tuple[str, int], Run] = {}
    bar = tqdm(total=len(wanted), smoothing=0, bar_format=_BAR, disable=not progress or None)

    def fit_one(name: str, seed: int) -> None:
        entrant, shown = entrants[name], []
        status = entrant.method.title
        if entrant.seeded:
            status += f", seed {seed + 1} of {total or seeds.stop}"
        bar.set_description(status)
        if progress and bar.disable:  # A log file gets a line a run, and no bar.
            print(status, flush=True)

        def tick(share: float) -> None:
            shown.append(share)
            bar.update(share * 0.999)  # Rounding must not carry the bar past its end.

        ticking = dataclasses.replace(entrant, setup=dataclasses.replace(entrant.setup, tick=tick))
        runs[name, seed] = _run(task, name, ticking, seed, directory)
        tick(1 - sum(shown))

    def fit_lane(jobs: list[tuple[str, int]]) -> None:
        for job in jobs:
            fit_one(*job)

    lanes: dict[Hashable, list[tuple[str, int]]] = {}
    for name, seed in sorted(wanted, key=lambda job: entrants[job[0]].method.penalty is None):
        lanes.setdefault((entrants[name].lane, entrants[name].seeded), []).append(
            (name, seed)
        )  # The slowest come first.
    # A small network cannot keep two cores busy, so its runs go side by side.
    small = all(entrant.setup.placement.on_cpu for entrant in entrants.values())
    threads = loky.cpu_count() if small else 1
    # NumPy's products here are small, and its idle threads spin on the cores that training needs.
    with _ONE_CONTEST, bar, threadpool_limits(1, "blas"):
        side_by_side([functools.partial(fit_lane, jobs) for jobs in lanes.values()], threads)
    return [runs[job] for job in wanted]


def _run(task: Task, name: str, entrant: Entrant, seed: int, directory: Path) -> Run:
    settings: Config = {
        "task": [task.digest, task.groups.sizes],
        "encoder": entrant.setup.encoder.key,
        "recipe": dataclasses.asdict(entrant.setup.recipe),
        "software": [__version__, keras.__version__, keras.config.backend()],
        "precision": keras.config.dtype_policy().name,
        "replicas": entrant.setup.placement.replicas,
        "method": [*entrant.method.training, type(entrant).__name__],
        "seed": seed,
    }
    stem = directory / run_key(settings)
    job = functools.partial(_record, task, entrant, seed, stem)
    result = run_once(directory, settings, job, functools.partial(_is_whole, stem))
    outputs = _read_outputs(stem, result["labels"]) if result["files"] else {}
    model = stem.with_suffix(".keras") if entrant.saves else None
    return Run(name, seed, outputs, result["warnings"], result["seconds"], model, entrant.balances)


def _record(task: Task, entrant: Entrant, seed: int, stem: Path) -> Json:
    """Fit, write the outputs and the model beside `stem`, and return what is kept of them."""
    start = time.monotonic()
    try:
        with recorded_advice() as advice:
            fitted = entrant.fit(task, seed)
    except FloatingPointError as error:
        return {"files": {}, "warnings": [str(error)], "seconds": time.monotonic() - start}
    is_base = entrant.method.training == METHODS[BASELINE].training
    parts = PARTS if is_base else MEASURED_PARTS
    outputs = {part: fitted.outputs(task.rows(scored_part(task, part))[0]) for part in parts}
    outputs[FOLDS] = getattr(fitted, "folds", None) or {}
    arrays: Config = {
        f"{part}_{index}": np.asarray(each, "float32")
        for part, found in outputs.items()
        for index, each in enumerate(found.values())
    }
    files = {}
    with atomic_path(stem.with_suffix(".npz")) as temporary:
        np.savez(temporary, **arrays)
        files[".npz"] = _sha256(temporary)
    if entrant.saves:
        with atomic_path(stem.with_suffix(".keras")) as temporary:
            cast(Saveable, fitted).save(temporary)
            files[".keras"] = _sha256(temporary)
    seconds = time.monotonic() - start
    return {"files": files, "labels": list(outputs["test"]), "warnings": advice, "seconds": seconds}


def _read_outputs(stem: Path, labels: list[str]) -> dict[str, Outputs]:
    with np.load(stem.with_suffix(".npz")) as arrays:
        return {
            part: {name: arrays[f"{part}_{index}"] for index, name in enumerate(labels)}
            for part in (*PARTS, FOLDS)
            if f"{part}_0" in arrays
        }


def _is_whole(stem: Path, result: Json) -> bool:
    return all(_sha256(stem.with_suffix(end)) == sha for end, sha in result["files"].items())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
