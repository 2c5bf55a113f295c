"""The tables of a comparison on classes, from each row's outputs alone."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cmikeras._compare.choosing import standings
from cmikeras._compare.leaning import Leaning, auc_as_trained, find_leaning
from cmikeras._compare.runs import Run, advice, by_method
from cmikeras._core.methods import BASELINE
from cmikeras._data.scoring import score, scored_groups, shows_training_mix, training_mix
from cmikeras._data.splits import MEASURED_PARTS
from cmikeras._data.task import Task
from cmikeras.evaluation._intervals import Estimate
from cmikeras.evaluation._mixes import Shift
from cmikeras.evaluation._paired import is_ahead
from cmikeras.evaluation._scorer import GroupScores

_MIXES = {"accuracy_as_trained": 1, "accuracy_uncorrelated": 0, "accuracy_reversed": -1}


@dataclasses.dataclass(frozen=True)
class Lead:
    """One method against another, on the test rows."""

    worst_group: float
    is_clear: bool  # Whether the worst groups differ by more than chance.
    as_trained: Estimate

    @property
    def is_ahead(self) -> bool:
        return self.is_clear and self.worst_group > 0


@dataclasses.dataclass(frozen=True)
class Verdict:
    task: Task
    table: pd.DataFrame  # Indexed by method.
    curves: pd.DataFrame
    groups: pd.DataFrame
    shift: Shift | None
    chosen: Run
    leaning: Leaning | None
    leads: dict[str, Lead]  # Of the chosen method over each of the others.
    tied: list[str]  # With it, on the validation rows.
    beats_guessing: bool  # Clearly so, in an even mix of the groups.
    unknown: dict[str, int]  # How many groups have too few rows, in "validation" and "test".
    notes: list[str]

    @property
    def unit(self) -> str:
        return "class" if self.shift is None else "group"

    @property
    def lead(self) -> Lead | None:
        return self.leads.get(BASELINE)

    @property
    def rivals(self) -> list[str]:
        """The other methods that could have been saved."""
        return [name for name in self.leads if self.table.verdict[name] != "reference"]

    @property
    def is_usable(self) -> bool:
        chance = 1 / math.prod(self.task.groups.sizes[name] for name in self.task.targets)
        return self.beats_guessing and not self.table.test_worst_group[self.chosen.method] <= chance

    @property
    def has_winner(self) -> bool:
        """Beating Base is a result, even if other robust methods do as well."""
        if not (self.is_usable and self.rivals) or self.unknown["validation"]:
            return False
        if self.lead:
            return BASELINE not in self.tied and self.lead.worst_group > 0
        return not self.tied


def reach_verdict(task: Task, runs: Sequence[Run], best: str | None = None) -> Verdict:
    """Score the runs on the task's groups for scoring. `best` is by default the highest method."""
    best = best or standings(task, runs).highest
    task, finished, notes = task.as_scored(), by_method(runs), advice(runs)
    validation, test = (
        {
            name: score(task, part, [run.at(task, part) for run in finished[name]])
            for name in finished
        }
        for part in MEASURED_PARTS
    )
    chosen = finished[best][int(validation[best].standing().argmax())]

    mix = training_mix(task) if task.has_groups else None
    shift = Shift(mix) if mix is not None and mix.ndim > 1 else None
    mixes = {} if mix is None else {"accuracy_as_trained": mix.ravel()}
    if shift is not None:
        mixes = {column: shift.shares(sign * shift.trained) for column, sign in _MIXES.items()}
        notes += _shift_notes(task, shift)

    others = [name for name in finished if name != best]
    tied = [name for name in others if finished[name][0].model and task.has_groups]
    tied = [name for name in tied if not is_ahead(validation[best], validation[name])]
    standing = {name: "" if finished[name][0].model else "reference" for name in others}
    standing |= dict.fromkeys(tied if validation[best].known.any() else (), "tied") | {
        best: "saved"
    }
    names, records = scored_groups(task), {}
    for name, scores in test.items():
        by_group = scores.by_group()[0]
        records[name] = {
            "verdict": standing[name],
            **validation[name].worst().as_columns("validation_worst_group"),
            **scores.worst().as_columns("test_worst_group"),
            "worst_group": names[np.nanargmin(by_group)] if scores.known.any() else "unknown",
        }
        for column in _MIXES:
            estimate = scores.in_mix(mixes[column]) if column in mixes else Estimate.unknown()
            records[name] |= estimate.as_columns(column)
        seconds = np.mean([run.seconds for run in finished[name]])
        seeds = sum(run.seeds for run in finished[name])
        records[name] |= {"seeds": seeds, "seconds_a_run": round(seconds, 1)}
        records[name]["auc"] = np.mean([auc_as_trained(task, run) for run in finished[name]])
    verdict = Verdict(
        task,
        pd.DataFrame.from_dict(records, orient="index").rename_axis("method"),
        _curves(test, shift),
        _with_error_rates(task, _groups(test, names)),
        shift,
        chosen,
        find_leaning(task, finished[BASELINE][0]) if BASELINE in finished else None,
        {name: _lead(test[best], test[name], mix) for name in others if mix is not None},
        tied,
        _beats_guessing(task, test[best]),
        {"validation": sum(~validation[best].known), "test": sum(~test[best].known)},
        notes,
    )
    if verdict.has_winner:
        verdict.table.loc[best, "verdict"] = "recommended"
    return verdict


def _lead(ours: GroupScores, theirs: GroupScores, mix: np.ndarray) -> Lead:
    return Lead(
        ours.worst().value - theirs.worst().value,
        is_ahead(ours, theirs) or is_ahead(theirs, ours),
        ours.in_mix(mix.ravel(), minus=theirs),
    )


def _beats_guessing(task: Task, scores: GroupScores) -> bool:
    """With the groups alike, so that neither a rare class nor a shortcut counts."""
    counted = scores.known if scores.known.any() else scores.count > 0
    shares = counted / counted.sum()
    if len(task.targets) == 1:  # Where groups are unknown, the classes must still weigh alike.
        by_class = counted.reshape(task.groups.sizes[next(iter(task.targets))], -1)
        shares = (by_class / by_class.sum(axis=1, keepdims=True).clip(1) / len(by_class)).ravel()
    chance = np.mean([1 / task.groups.sizes[name] for name in task.targets])
    return bool(scores.in_mix(shares).low > chance)


def _with_error_rates(task: Task, groups: pd.DataFrame) -> pd.DataFrame:
    """For one target of two classes. The second is the positive one, and its groups come last."""
    first, *others = task.targets
    if others or task.groups.sizes[first] != 2:
        return groups
    place = groups.groupby("method").cumcount()
    is_positive = place > place.max() / 2
    return groups.assign(
        false_positive_rate=1 - groups.accuracy.mask(is_positive),
        false_negative_rate=1 - groups.accuracy.where(is_positive),
    )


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
