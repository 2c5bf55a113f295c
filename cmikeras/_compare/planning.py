"""Which rows train and which are scored, so that no score is inflated."""

import dataclasses
import numbers
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cmikeras._core.checks import check_integer
from cmikeras._data import copies
from cmikeras._data.task import Task
from cmikeras.evaluation import _folds, _leaks
from cmikeras.evaluation._folds import Fold, Pair
from cmikeras.evaluation._labelling import MIN_GROUP_ROWS, Labelling

FOLDS, _TUNING_FOLDS = 5, 3
_REPEATS, _MAX_REPEATED_ROWS = 3, 10_000
_HUNDREDS = 200  # Rows of every group. With so many, more folds or repeats add little.
_MAX_SITE_FOLDS = 20


class Sites(NamedTuple):
    column: str
    codes: np.ndarray
    names: list[str]


@dataclasses.dataclass(frozen=True)
class Plan:
    labelling: Labelling
    folds: list[Fold]
    summary: str  # How the rows were scored, for the report.
    notes: tuple[str, ...] = ()
    blocks: np.ndarray | None = None  # Sites or periods, which a cure's own folds keep whole too.
    is_users: bool = False  # Then the model is fitted on the training rows alone.
    seed: int = 0

    @property
    def is_one_split(self) -> bool:
        return bool(len(self.folds[0].validation))

    def rows(self, part: str) -> np.ndarray:
        return np.unique(np.concatenate([getattr(fold, part) for fold in self.folds]))

    def tuning(self, fold: Fold, *, is_slow: bool) -> list[Pair]:
        """A cure's own folds, as places among the fold's training and then validation rows."""
        trained, count = self.labelling.at(fold.train), FOLDS if is_slow else _TUNING_FOLDS
        found = []
        if len(fold.validation):
            places = np.arange(len(fold.train) + len(fold.validation))
            found = [(places[: len(fold.train)], places[len(fold.train) :])]
            if is_slow or _smallest_group(self.labelling.at(fold.validation)) >= _HUNDREDS:
                return found
        if self.blocks is not None and len(np.unique(self.blocks[fold.train])) >= count:
            return found + _folds.by_site(self.blocks[fold.train], count)
        return found + _folds.stratified(trained, count, self.seed + fold.repeat)

    def everything(self) -> Fold:
        """For the model that is saved."""
        labels = self.labelling.groups.labels.values()
        return Fold(
            np.flatnonzero(np.any([each >= 0 for each in labels], axis=0)), np.empty(0, int)
        )


def make_plan(
    task: Task,
    *,
    cv: Any,
    seed: int,
    sites: Sites | None,
    times: pd.Series | None,
    is_slow: bool,
    keep_copies: bool,
) -> Plan:
    """The user's own split, new sites, later times or random folds, whichever applies first."""
    labelling, count = task.labelling, _fold_count(cv)
    plan = Plan(labelling, [], "", seed=seed)
    rows = plan.everything().train
    if task.parts is not None:
        fold = _folds.one_split(labelling, task.parts, seed)
        notes = tuple(
            f"The split has no {part} rows, so {len(getattr(fold, part)):,} training rows served."
            for part in ("validation", "test")
            if part not in task.parts
        )
        plan = dataclasses.replace(plan, summary="Your split was followed", is_users=True)
        plan = dataclasses.replace(plan, folds=[fold], notes=notes)
    elif sites is not None:
        pairs = _folds.by_site(sites.codes[rows], count or _MAX_SITE_FOLDS)
        summary = f"Every row was scored by a model that never saw its “{sites.column}”"
        plan = _with_pairs(plan, rows, pairs, summary, sites.codes)
    elif times is not None:
        rows = rows[times.notna().to_numpy()[rows]]
        pairs = _folds.forward(times.to_numpy()[rows], count or (2 if is_slow else FOLDS))
        summary = f"Models trained on the past, by {times.name}, and scored what followed"
        plan = _with_pairs(plan, rows, pairs, summary, _folds.periods(times.to_numpy(), 30))
    elif cv is not None and count is None:
        first = labelling.groups.labels[labelling.targets[0]][rows]
        groups = None if labelling.subjects is None else labelling.subjects[rows]
        y = labelling.numbers[labelling.targets[0]][rows] if labelling.is_numeric else first
        plan = _with_pairs(
            plan, rows, list(cv.split(rows[:, None], y, groups)), "Your folds were used"
        )
    else:
        return _at_random(plan, rows, count, is_slow)
    return plan if keep_copies else _without_copies(plan, task)


def _fold_count(cv: Any) -> int | None:
    if cv is None or (hasattr(cv, "split") and not isinstance(cv, str)):
        return None
    if not isinstance(cv, numbers.Integral):
        raise TypeError(f"`cv` must be a number of folds, or a splitter. Received: {cv!r:.200}.")
    return check_integer("cv", cv, minimum=2)


def _at_random(plan: Plan, rows: np.ndarray, count: int | None, is_slow: bool) -> Plan:
    labelling, smallest = plan.labelling, _smallest_group(plan.labelling)
    if count is None and (is_slow or smallest >= FOLDS * _HUNDREDS):
        fold = _folds.one_split(labelling, None, plan.seed)
        return dataclasses.replace(
            plan, folds=[fold], summary="The rows were split once, at random"
        )
    is_rough = smallest < _HUNDREDS and len(rows) <= _MAX_REPEATED_ROWS and not labelling.is_numeric
    repeats = _REPEATS if is_rough and count is None else 1
    folds = [
        Fold(rows[train], rows[test], repeat=repeat)
        for repeat in range(repeats)
        for train, test in _folds.stratified(
            labelling.at(rows), count or FOLDS, _REPEATS * plan.seed + repeat
        )
    ]
    summary = f"Every row was scored by cross-validation in {len(folds) // repeats} folds"
    summary += f", {repeats} times over" * (repeats > 1)
    return dataclasses.replace(plan, folds=folds, summary=summary)


def _smallest_group(labelling: Labelling) -> int:
    counts = labelling.simplified().counts
    return int(counts[counts >= MIN_GROUP_ROWS].min(initial=len(labelling)))


def _with_pairs(
    plan: Plan, rows: np.ndarray, pairs: list[Pair], summary: str, blocks: np.ndarray | None = None
) -> Plan:
    """A row that is held out again starts a new repeat. Training needs two classes or more."""
    folds, seen, repeat = [], np.zeros(len(rows), bool), 0
    first = plan.labelling.groups.labels[plan.labelling.targets[0]]
    for train, test in pairs:
        if seen[test].any():
            seen[:], repeat = False, repeat + 1
        seen[test] = True
        if len(test) and len(set(first[rows[train]]) - {-1}) > 1:
            folds.append(Fold(rows[train], rows[test], repeat=repeat))
    if not folds:
        raise ValueError(f"{summary}, but no fold then has test rows and two classes to train on.")
    return dataclasses.replace(plan, folds=folds, summary=summary, blocks=blocks)


def _without_copies(plan: Plan, task: Task) -> Plan:
    """A held-out row is not scored if training has a copy of it, or its subject."""
    folds, left_out = [], set[int]()
    for fold in plan.folds:
        held = np.concatenate([fold.validation, fold.test])
        leaked = copies.leaked_rows(task.copies, fold.train, held, task.inputs)
        if task.subjects is not None and not plan.is_users:
            leaked |= np.isin(task.subjects[held], task.subjects[fold.train])
        left_out.update(held[leaked])
        kept = {
            part: np.setdiff1d(getattr(fold, part), held[leaked]) for part in ("validation", "test")
        }
        if any(len(getattr(fold, part)) and not len(rows) for part, rows in kept.items()):
            raise ValueError(
                "Held-out rows must differ from the training rows. Received: a part of the split "
                "whose rows all copy training rows, or share their `subject`. Change the split, "
                "or pass `keep_copies=True` (--keep-copies)."
            )
        folds.append(fold._replace(test=kept["test"], validation=kept["validation"]))
    note = (
        f"{len(left_out):,} held-out rows were not scored, as they copy training rows or share "
        "their subject. To score them, pass `keep_copies=True` (--keep-copies)."
    )
    return dataclasses.replace(plan, folds=folds, notes=plan.notes + (note,) * bool(left_out))


def find_time(task: Task) -> pd.Series | None:
    """The dates along which the labels run, or else the rows' order if they run along that."""
    labelling, inputs = task.labelling, task.inputs
    if labelling.subjects is not None and task.copies is None:
        return None
    for name in [column.name for column in inputs.features if column.kind == "date"]:
        if _leaks.runs_in_time(inputs.x[name].to_numpy(), labelling):
            return inputs.x[name].rename(f"“{name}”")
    order = np.arange(len(labelling))
    if inputs.is_image or not _leaks.runs_in_time(order, labelling):
        return None
    columns = [*(labelling.groups.labels | labelling.numbers).values()]
    columns += [
        inputs.x[each.name].cat.codes for each in inputs.features if each.kind == "category"
    ]
    if any(_leaks.is_sorted_by(np.asarray(each)) for each in columns):
        return None
    return pd.Series(order, name="the order of the rows")
