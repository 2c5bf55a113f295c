"""The tables of a comparison, and the one rule that picks a model."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cmikeras._compare.runs import Run
from cmikeras._core.methods import BASELINE, METHODS
from cmikeras._data.scoring import score, scored_groups, shows_training_mix, training_mix
from cmikeras._data.splits import MEASURED_PARTS
from cmikeras._data.task import Task
from cmikeras.evaluation._intervals import Estimate
from cmikeras.evaluation._mixes import Shift
from cmikeras.evaluation._paired import is_ahead
from cmikeras.evaluation._scorer import GroupScores

_UNKNOWN = Estimate(math.nan, math.nan, math.nan)
_MIXES = {"accuracy_as_trained": 1, "accuracy_uncorrelated": 0, "accuracy_reversed": -1}


@dataclasses.dataclass(frozen=True)
class Lead:
    """The chosen method against Base, on the test rows."""

    worst_group: float
    is_clear: bool  # Whether the worst groups differ by more than chance.
    as_trained: Estimate


@dataclasses.dataclass(frozen=True)
class Verdict:
    task: Task
    table: pd.DataFrame  # Indexed by method.
    curves: pd.DataFrame
    groups: pd.DataFrame
    shift: Shift | None
    chosen: Run
    chosen_scores: GroupScores  # Of that one seed, on the test rows.
    lead: Lead | None
    unknown: dict[str, int]  # How many groups have too few rows, in "validation" and "test".
    notes: list[str]

    @property
    def unit(self) -> str:
        return "class" if self.shift is None else "group"


def reach_verdict(task: Task, runs: Sequence[Run]) -> Verdict:
    """Choose the method, then the seed, with the best worst group on the validation rows."""
    notes = [f"{METHODS[run.method].title}: {text}" for run in runs for text in run.warnings]
    finished: dict[str, list[Run]] = {}
    for run in runs:
        if run.outputs:
            finished.setdefault(run.method, []).append(run)
    saveable = [name for name in finished if finished[name][0].model]
    if not saveable:
        raise FloatingPointError(f"Every run broke down. {notes[0]}")
    validation, test = (
        {
            name: score(task, part, [run.at(task, part) for run in finished[name]])
            for name in finished
        }
        for part in MEASURED_PARTS
    )
    best = max(saveable, key=lambda name: validation[name].standing().mean())
    chosen = finished[best][int(validation[best].standing().argmax())]

    mix = training_mix(task) if task.has_groups else None
    shift = Shift(mix) if mix is not None and mix.ndim > 1 else None
    mixes = {} if mix is None else {"accuracy_as_trained": mix.ravel()}
    if shift is not None:
        mixes = {column: shift.shares(sign * shift.trained) for column, sign in _MIXES.items()}
        notes += _shift_notes(task, shift)

    names, records = scored_groups(task), {}
    for name, scores in test.items():
        standing = "saved" if name == best else ""
        if task.has_groups and validation[best].known.any():
            behind = is_ahead(validation[best], validation[name])
            standing = "recommended" if name == best else "" if behind else "tied"
        if name not in saveable:
            standing = "reference"
        by_group = scores.by_group()[0]
        records[name] = {
            "verdict": standing,
            **_columns("validation_worst_group", validation[name].worst()),
            **_columns("test_worst_group", scores.worst()),
            "worst_group": names[np.nanargmin(by_group)] if scores.known.any() else "unknown",
        }
        for column in _MIXES:
            estimate = scores.in_mix(mixes[column]) if column in mixes else _UNKNOWN
            records[name] |= _columns(column, estimate)
        seconds = np.mean([run.seconds for run in finished[name]])
        records[name] |= {"seeds": len(finished[name]), "seconds_a_run": round(seconds, 1)}
    lead = None
    if mix is not None and best != BASELINE and BASELINE in test:
        ours, base = test[best], test[BASELINE]
        lead = Lead(
            ours.worst().value - base.worst().value,
            is_ahead(ours, base) or is_ahead(base, ours),
            ours.in_mix(mix.ravel(), minus=base),
        )
    return Verdict(
        task,
        pd.DataFrame.from_dict(records, orient="index").rename_axis("method"),
        _curves(test, shift),
        _groups(test, names),
        shift,
        chosen,
        score(task, "test", [chosen.at(task, "test")]),
        lead,
        {"validation": sum(~validation[best].known), "test": sum(~test[best].known)},
        list(dict.fromkeys(notes)),
    )


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _groups(test: dict[str, GroupScores], names: list[str]) -> pd.DataFrame:
    records = [
        (method, *row)
        for method, scores in test.items()
        for row in zip(names, scores.count, *scores.by_group(), strict=True)
    ]
    return pd.DataFrame(records, columns=["method", "group", "rows", "accuracy", "low", "high"])


def _curves(test: dict[str, GroupScores], shift: Shift | None) -> pd.DataFrame:
    points = (
        [(at, shift.shares(at), shift.keeps_marginals(at)) for at in shift.positions]
        if shift
        else []
    )
    records = [
        (method, at, *scores.in_mix(shares), keeps)
        for method, scores in test.items()
        for at, shares, keeps in points
    ]
    columns = ["method", "correlation", "accuracy", "low", "high", "keeps_marginals"]
    return pd.DataFrame(records, columns=columns)


def _shift_notes(task: Task, shift: Shift) -> list[str]:
    notes = []
    if not shows_training_mix(task):
        notes.append(
            "Too few training rows hold every label to show how the labels go together. “As "
            "trained” takes that from the validation and test rows, and is wrong if they differ."
        )
    if not shift.keeps_marginals(-shift.trained):
        notes.append(
            f"Classes as uneven as yours cannot have the correlation {-shift.trained:.2f}, so for "
            "“reversed” they were evened out as far as needed."
        )
    return notes
