"""The tables of a comparison on numbers, from each row's outputs alone."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cmikeras._compare.choosing import CLEARLY
from cmikeras._compare.leaning import follows_nuisances
from cmikeras._compare.runs import Run, advice, by_method
from cmikeras._core.groups import group_numbers
from cmikeras._core.methods import BASELINE
from cmikeras._core.types import Config
from cmikeras._data.errors import error_scores, scored_rows, target_scores
from cmikeras._data.scoring import is_linked
from cmikeras._data.task import Groups, Task
from cmikeras.evaluation._errors import MIN_SUPPORT, MIXES, ErrorScores, fences
from cmikeras.evaluation._intervals import Estimate

_NEGLIGIBLE = 1.005  # A ratio of two errors.


@dataclasses.dataclass(frozen=True)
class NumberVerdict:
    task: Task
    table: pd.DataFrame  # Indexed by method.
    curves: pd.DataFrame
    groups: pd.DataFrame
    runs: dict[str, Run]
    chosen: Run
    test: dict[str, ErrorScores]
    tied: list[str]  # With the chosen method, on the validation rows.
    leans: bool | None
    beats_guessing: bool
    notes: list[str]

    @property
    def shifts(self) -> bool:
        """Whether there is a correlation that could shift."""
        return self.task.has_groups and len(self.task.groups.labels) > 1

    @property
    def has_winner(self) -> bool:
        name = self.chosen.method
        if not self.beats_guessing or name == BASELINE or BASELINE not in self.test:
            return False
        ours, base = self.test[name], self.test[BASELINE]
        is_lower = _NEGLIGIBLE * ours.worst().value < base.worst().value
        has_cause = self.leans or ours.is_ahead(base, CLEARLY)
        return is_lower and has_cause and BASELINE not in self.tied

    def for_card(self) -> Config:
        """Each target's test errors under each mix, which `monitor` shows."""
        outputs, found = self.chosen.at(self.task, "test"), {}
        for name in self.task.targets:
            scores = target_scores(self.task, "test", outputs, name, robust=False)
            found[name] = {mix: scores.at(mix) for mix in list(MIXES)[: 3 if self.shifts else 1]}
        return found


def reach_number_verdict(task: Task, runs: Sequence[Run], best: str) -> NumberVerdict:
    task = task.as_scored()
    finished = {name: each[0] for name, each in by_method(runs).items()}
    validation, test = (
        {
            name: error_scores(task, part, run.at(task, part), robust=part == "validation")
            for name, run in finished.items()
        }
        for part in ("validation", "test")
    )
    rivals = [name for name, run in finished.items() if run.model and name != best]
    tied = [name for name in rivals if not validation[best].is_ahead(validation[name], CLEARLY)]
    standing = {name: "" if run.model else "reference" for name, run in finished.items()}
    standing |= dict.fromkeys(tied, "tied") | {best: "saved"}
    shifts = task.has_groups and len(task.groups.labels) > 1
    records, points = dict[str, Config](), []
    for name, run in finished.items():
        estimates = {"validation_worst_error": validation[name].worst()}
        for mix, position in MIXES.items():
            known = shifts or position == 1
            estimates[f"error_{mix}"] = test[name].at(mix) if known else Estimate.unknown()
            if shifts:
                points.append((name, position, *test[name].at(mix)))
        records[name] = {"verdict": standing[name]}
        for column, estimate in estimates.items():
            records[name] |= estimate.as_columns(column)
        records[name] |= {"seeds": run.seeds, "seconds_a_run": round(run.seconds, 1)}
    verdict = NumberVerdict(
        task,
        pd.DataFrame.from_dict(records, orient="index").rename_axis("method"),
        pd.DataFrame(points, columns=["method", "correlation", "error", "low", "high"]),
        _groups(task, finished),
        finished,
        finished[best],
        test,
        tied,
        _leans(task, finished, test),
        _beats_guessing(task, finished[best]),
        advice(runs) + _notes(task, test[best], shifts),
    )
    if verdict.has_winner:
        verdict.table.loc[best, "verdict"] = "recommended"
    return verdict


def nuisance_groups(task: Task, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's combination of nuisances, and their names."""
    if not (task.nuisances and task.has_groups):
        return np.zeros(len(rows), int), ["all rows"]
    labels = {name: task.groups.labels[name][rows] for name in task.nuisances}
    groups = Groups(labels, {name: task.groups.classes[name] for name in labels})
    return group_numbers(labels, groups.sizes), groups.names


def _groups(task: Task, runs: dict[str, Run]) -> pd.DataFrame:
    records = []
    for target, wanted in task.targets.items():
        places = scored_rows(task, "test", target)
        rows = task.measured("test")[places]
        group, names = nuisance_groups(task, rows)
        for method, run in runs.items():
            errors = run.at(task, "test")[target][places, 0] - wanted.values[rows]
            for number, own in pd.Series(errors).groupby(group):
                error = np.sqrt(np.mean(own**2))
                records.append((method, target, names[number], len(own), error, own.mean()))
    return pd.DataFrame(records, columns=["method", "target", "group", "rows", "error", "bias"])


def _leans(task: Task, runs: dict[str, Run], test: dict[str, ErrorScores]) -> bool | None:
    if not (task.nuisances and task.has_groups and BASELINE in test):
        return None
    base = test[BASELINE]
    matters = base.at("uncorrelated").value > _NEGLIGIBLE * base.at("as_trained").value
    return is_linked(task) and matters and follows_nuisances(task, runs[BASELINE])


def _beats_guessing(task: Task, run: Run) -> bool:
    """Whether its worst error is clearly below that of always giving the training rows' mean."""
    outputs, means = run.at(task, "test"), {}
    for name, target in task.targets.items():
        known = target.values[task.split["train"]]
        known = known[~np.isnan(known)]
        means[name] = np.full_like(outputs[name], known.clip(*fences(known)).mean())
    ours, guess = (error_scores(task, "test", each, robust=True) for each in (outputs, means))
    return ours.is_ahead(guess, CLEARLY)


def _notes(task: Task, scores: ErrorScores, shifts: bool) -> list[str]:
    notes = []
    if shifts and scores.support < MIN_SUPPORT:
        notes.append(
            f"Too few rows support the reversed figure: it rests on about {scores.support:.0f} "
            "test rows' worth, so it is largely extrapolated. Add rows that go against the link."
        )
    if len(task.targets) > 1:
        notes.append("The errors pool the targets, so those with large units weigh most.")
    for name, target in task.targets.items():
        known = target.values[~np.isnan(target.values)]
        low, high = fences(known)
        far = np.count_nonzero((known < low) | (known > high))
        if far:
            notes.append(
                f"{far:,} values of {name!r} lie far outside {low:.4g} to {high:.4g}. They were "
                "pulled in for training, and played no part in choosing. Test errors count them."
            )
    return notes
