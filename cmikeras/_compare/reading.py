"""What `compare` reads beside the task: the sites, the times, and the rows as they came."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cmikeras._compare.planning import Sites, find_time
from cmikeras._core.runs import run_key
from cmikeras._core.types import ArrayLike, Config
from cmikeras._data.cells import class_key, spellings
from cmikeras._data.columns import as_numbers, describe, read_column
from cmikeras._data.limits import MAX_CLASSES
from cmikeras._data.loading import load_task
from cmikeras._data.sources import Sources
from cmikeras._data.tables import Table
from cmikeras._data.task import Task
from cmikeras._features.masking import TermSets, masked_columns
from cmikeras._findings.nuisances import split_nuisances, with_findings
from cmikeras._findings.terms import text_columns
from cmikeras._serving.user_model import typed_cells


@dataclasses.dataclass(frozen=True)
class Reading:
    task: Task
    findings: Sequence[str] = ()  # Of `scan`, named as nuisances.
    sites: Sites | None = None
    times: pd.Series | None = None  # Its name says what they are.
    raw: ArrayLike = None


def read(
    sources: Sources, roles: Config, *, split: Any, holdout: Any, time: Any, cv: Any, is_raw: bool
) -> Reading:
    """`roles` are the arguments of `load_task`."""
    sites, times, is_named = None, None, holdout is not None or bool(time)
    if is_named or cv is not None:
        _check_one_way(split, holdout, time, cv)
        sources = dataclasses.replace(sources, parts=None)
    for name, table in sources.find("holdout", holdout).items():
        sources.uses[name], sites = "holdout", _read_sites(table, name)
    for name, table in sources.find("time", time or None).items():
        sources.uses[name], times = "time", _read_times(table, name)
    if roles["subject"] is None and (is_named or hasattr(cv, "split")):
        roles = roles | {"subject": False}
    nuisance, findings = split_nuisances(roles["nuisance"], sources)
    task = load_task(sources, **{**roles, "nuisance": nuisance})
    task = with_findings(task, findings, sources)
    if sites and sites.column in task.targets:
        raise ValueError(f"`holdout` must not be a target. Received: {sites.column!r}.")
    if time is None and not (is_named or hasattr(cv, "split")) and task.parts is None:
        times = find_time(task)
        note = (
            f"The labels run in time, by {getattr(times, 'name', '')}, so random folds would "
            "flatter every method. For those all the same, pass `time=False` (--no-time)."
        )
        task = dataclasses.replace(task, notes=task.notes + [note] * (times is not None))
    return Reading(task, findings, sites, times, _as_they_came(sources, task) if is_raw else None)


def with_masked_terms(reading: Reading, sets: TermSets) -> Reading:
    """Masked once, before anything is fitted to the texts or embeds them."""
    if not sets:
        return reading
    task, names = reading.task, text_columns(reading.task)
    x = masked_columns(task.inputs.x, names, sets)
    count = (x[names] != task.inputs.x[names]).any(axis=1).sum()
    note = (
        f"The words of {list(sets)} are interchangeable: every method, and the model, reads each "
        f"as its set's name. {count:,} of {len(x):,} rows hold one."
    )
    task = task.with_inputs(
        x=x, digest=run_key({"x": task.inputs.digest, "terms": [*sets.items()]})
    )
    raw = None if reading.raw is None else masked_columns(reading.raw, names, sets)
    task = dataclasses.replace(task, notes=[*task.notes, note])
    return dataclasses.replace(reading, task=task, raw=raw)


def _check_one_way(split: Any, holdout: Any, time: Any, cv: Any) -> None:
    """A column that merely is called "split" gives way to an argument."""
    ways = {"holdout": holdout, "time": time, "cv": hasattr(cv, "split")}
    ways = {name: value for name, value in ways.items() if value}
    if len(ways) > 1 or split is not None:
        given = [*ways] or ["cv"]
        raise ValueError(
            "`split`, `holdout`, `time` and a splitter as `cv` each set the folds. Received: "
            f"{['split'] * (split is not None) + given}. Keep one."
        )
    for name in ways.keys() - {"cv"}:
        if not isinstance(ways[name], str):
            raise TypeError(f"`{name}` must name one column. Received: {ways[name]!r:.100}.")


def _read_sites(table: Table, name: str) -> Sites:
    places, texts = spellings(table[name])
    keys = np.array([class_key(text) or text.strip() or None for text in texts], object)
    codes, found = pd.factorize(keys[places])
    if (codes < 0).any() or not 2 <= len(found) <= MAX_CLASSES:
        raise ValueError(
            f"`holdout` (--holdout) must name each row's site, of 2 to {MAX_CLASSES:,}. Received: "
            f"{len(found):,} in {name!r}, and {np.sum(codes < 0):,} rows without one."
        )
    firsts = np.unique(codes, return_index=True)[1]
    return Sites(name, codes, [texts[at] for at in places[firsts]])


def _read_times(table: Table, name: str) -> pd.Series:
    column = describe(table, name)
    if column.kind not in ("date", "number"):
        raise ValueError(
            f"`time` (--time) must name a column of dates or numbers. Received: {name!r}, which "
            f"holds values such as {table[name].iloc[0]!r:.60}."
        )
    return pd.Series(as_numbers(read_column(table, column)[0]), name=f"“{name}”")


def _as_they_came(sources: Sources, task: Task) -> ArrayLike:
    """For the user's estimator, which may pick columns that we would leave out."""
    if not sources.is_table or sources.own is None:
        return task.inputs.x
    own, uses = sources.own, task.uses
    names = [name for name in own.frame.columns if name not in sources.uses]
    names = [name for name in names if uses.get(name, "feature").startswith(("feature", "left"))]
    return pd.DataFrame({name: typed_cells(own, name).array for name in names})
