"""A resumable grid of runs."""

import contextlib
import gc
import inspect
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import loky
import pandas as pd
from tqdm import tqdm

from cmikeras._core.checks import check_integer
from cmikeras._core.devices import grow_gpu_memory
from cmikeras._core.runs import code_digest, run_once
from cmikeras._core.types import Config, FilePath

Grid = Mapping[str, Sequence[object]] | Sequence[Mapping[str, object]]


def sweep(
    run: Callable[..., object],
    grid: Grid,
    *,
    fixed: Mapping[str, object] | None = None,
    directory: FilePath | None = None,
    version: str | int = 0,
    runs_per_process: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Call `run(**settings)` for each point of a grid, and return the results as one table.

    Args:
        run: Returns a dict of results, or a list of such dicts for several rows.
        grid: Lists of values, of which every combination is run, or a list of settings.
        fixed: Further arguments of every run. Arrays are allowed, and count by their content.
        directory: Keeps each finished run, so that a killed sweep loses only the one in progress.
            A run is reused only if its arguments, `version` and its code are the same: that of
            `run`, and the functions, classes, values and versions of libraries that it names.
        version: Change it when something else that matters changes, such as a file that is read.
        runs_per_process: If given, runs go to a child process that is replaced after this many.
            TensorFlow never frees a model's XLA programs, so this keeps a long sweep's memory flat.
        progress: Whether to show a progress bar.

    Returns:
        A row for each result, with its settings beside it.

    Raises:
        TypeError: Before the first run, if `run` does not take the settings.

    >>> sweep(lambda a, b: {"sum": a + b}, {"a": [1, 2], "b": [10]}, progress=False)
       a   b  sum
    0  1  10   11
    1  2  10   12
    """
    points, folder = _points(grid), None if directory is None else Path(directory)
    function = run.func if isinstance(run, partial) else run
    name = getattr(function, "__qualname__", type(function).__qualname__)
    identities = []
    for point in points:  # Bad settings fail before the first run.
        bound = inspect.signature(run).bind(**point, **(fixed or {}))
        bound.apply_defaults()
        before = list(run.args) if isinstance(run, partial) else []
        arguments = dict(sorted(bound.kwargs.items())) | dict(bound.arguments)
        identities.append({"(run)": [name, version, before], **arguments})
    rows, code = [], None if folder is None else code_digest(run)
    quiet = {} if progress else {"disable": True}
    with contextlib.closing(_Runner(run, runs_per_process)) as runner:
        for index in tqdm(range(len(points)), unit="run", leave=False, **quiet):
            job = partial(runner, {**points[index], **(fixed or {})})
            found = run_once(folder, identities[index], job, code=code)
            rows += [{**points[index], **row} for row in found]
    return pd.DataFrame(rows)


class _Runner:
    """Calls `run` here, or in a child process that is replaced after some runs."""

    def __init__(self, run: Callable[..., object], runs_per_process: int | None) -> None:
        self._run, self._done = run, 0
        self._limit = runs_per_process and check_integer("runs_per_process", runs_per_process)
        self._child: loky.ProcessPoolExecutor | None = None

    def __call__(self, settings: Config) -> list[Config]:
        if not self._limit:
            return _run(self._run, settings)
        if self._child is None or self._done % self._limit == 0:
            self.close()
            self._child = loky.ProcessPoolExecutor(max_workers=1, initializer=grow_gpu_memory)
        self._done += 1
        return self._child.submit(_run, self._run, settings).result()

    def close(self) -> None:
        if self._child is not None:
            self._child.shutdown(kill_workers=True)


def _points(grid: Grid) -> list[Config]:
    if not isinstance(grid, Mapping):
        points = [dict(point) for point in grid]
    else:
        for name, values in grid.items():
            if isinstance(values, str) or not hasattr(values, "__len__"):
                raise TypeError(f"`grid['{name}']` must be a list of values. Received: {values!r}.")
        points = [dict(zip(grid, p, strict=True)) for p in itertools.product(*grid.values())]
    if not points:
        raise ValueError(f"`grid` must hold at least one run. Received: {grid}.")
    return points


def _run(run: Callable[..., object], settings: Config) -> list[Config]:
    start = time.monotonic()
    result = run(**settings)
    if time.monotonic() - start > 1:  # Collecting is slow, and a short run made no model.
        gc.collect()  # A model's traced functions refer to it in a cycle.
    rows = [result] if isinstance(result, Mapping) else result
    if not isinstance(rows, list) or not all(isinstance(row, Mapping) for row in rows):
        raise TypeError(f"`run` must return a dict or a list of dicts. Received: {result!r}.")
    return [dict(row) for row in rows]
