"""`compare(discover=True)`: methods train on inferred groups, and are never scored on them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cmikeras._compare.runs import Run
from cmikeras._compare.verdict import Verdict
from cmikeras._compare.wording import recommendation
from cmikeras._core.methods import BALANCED, BASELINE, METHODS
from cmikeras._data.diagnosis import NO_NUISANCE
from cmikeras._data.limits import MIN_GROUP_ROWS
from cmikeras._data.scoring import score
from cmikeras._data.task import Groups, Task
from cmikeras._encoders.preparation import Preparation
from cmikeras._findings.discovery import Discovery, discover
from cmikeras._findings.examples import Example, Gallery
from cmikeras._findings.vectors import embeddings, views

_PICTURES, _TEXTS = 9, 2
_SHOWN_GROUPS = 12
_QUESTION = "Is there a shortcut that has no label?"


@dataclasses.dataclass(frozen=True)
class Inferred:
    """The groups of a discovery, whether or not they were trained on."""

    discovery: Discovery
    groups: Groups  # The target, and the inferred group.
    examples: dict[int, list[Example]]  # Of training rows, by the group's number.
    accuracies: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # On test rows.

    @property
    def is_used(self) -> bool:
        return self.discovery.doubt is None

    def methods(self, wanted: Sequence[str] | None) -> Sequence[str] | None:
        """The user chose theirs for groups, and there may be none."""
        return wanted if self.is_used else [BASELINE, BALANCED]

    def scored(self, task: Task, runs: list[Run]) -> "Inferred":
        """With each method's accuracy in these groups."""
        task = dataclasses.replace(task, groups=self.groups)
        scores = {
            run.method: score(task, "test", [run.at(task, "test")]) for run in runs if run.outputs
        }
        accuracies = {name: each.by_group()[0] for name, each in scores.items()}
        return dataclasses.replace(self, accuracies=accuracies)


def check_discover(discover: object, task: Task) -> None:
    if not isinstance(discover, bool | np.bool_):
        raise TypeError(f"`discover` must be True or False. Received: {discover!r}.")
    if discover and (task.is_numeric or len(task.targets) != 1):
        raise ValueError(
            "`discover` (--discover) needs one `target` of classes. Received: "
            f"{'numbers in ' * task.is_numeric}{list(task.targets)}. Otherwise use `scan`, and "
            "name what it finds as the `nuisance`."
        )


def infer_groups(task: Task, raw: Task, preparation: Preparation) -> tuple[Task, Inferred]:
    """`raw` is the task before the `preparation`. The user's nuisances then serve only to score."""
    known = next(iter(raw.targets.values())).values.copy()
    known[raw.split["test"]] = -1
    discovery = discover(target=known, **views(raw, embeddings(task, preparation)))
    found, (target,) = discovery.candidate, task.targets
    classes = Groups({target: task.groups.labels[target]}, {target: task.groups.classes[target]})
    groups = Groups(
        classes.labels | {found.name: found.codes}, classes.classes | {found.name: found.levels}
    )
    inferred = Inferred(discovery, groups, _examples(raw, groups))
    if task.nuisances:
        names = " and ".join(map(repr, task.nuisances))
        notes = [*task.notes, f"The labels of {names} served only to score. No method saw them."]
    else:
        notes = [note for note in task.notes if note != NO_NUISANCE]
    if not inferred.is_used:
        notes.append(f"The inferred groups were not used. {discovery.doubt}")
    trained = groups if inferred.is_used else classes
    task = dataclasses.replace(
        task, groups=trained, scoring_groups=task.groups, notes=notes, numbers={}
    )
    return task, inferred


def inferred_recommendation(verdict: Verdict, inferred: Inferred) -> str:
    """Without true groups, the usual questions have no answer."""
    finding = f"{_QUESTION} {_finding(verdict, inferred)}"
    if verdict.task.nuisances:
        return f"{finding}\n\n{recommendation(verdict)}"
    name, table = verdict.chosen.method, verdict.table
    title, row = METHODS[name].title, table.loc[name]
    cost = (
        f"{title} was saved. With the classes mixed as in training, it gets "
        f"{row.accuracy_as_trained:.1%} of the test rows right"
    )
    if BASELINE in table.index and name != BASELINE:
        cost += f", against {table.accuracy_as_trained[BASELINE]:.1%} for an ordinary model (Base)"
    if not verdict.beats_guessing:
        advice = "Do not rely on the saved model: it is not clearly better than guessing."
    elif inferred.is_used:
        advice = (
            "Look at the groups in the report. If what divides them is no true cause, use the "
            "saved model. To learn its true worst group, label a few hundred rows and name that "
            "column as the `nuisance`."
        )
    else:
        advice = "Use the saved model, and run `scan` to see what else it may lean on."
    lines = [
        finding,
        f"Which method does best, and at what cost? {cost}. The true worst group is unknown.",
        f"What should you do? {advice}",
    ]
    return "\n\n".join(lines)


def _finding(verdict: Verdict, inferred: Inferred) -> str:
    if not inferred.is_used:
        return f"None was found, so only the classes were balanced. {inferred.discovery.doubt}"
    text = "Probably. The methods were trained on inferred groups, and chosen by them."
    lowest = {
        name: np.nanmin(inferred.accuracies[name])
        for name in (BASELINE, verdict.chosen.method)
        if np.isfinite(inferred.accuracies.get(name, np.nan)).any()
    }
    figures = [f"{METHODS[name].title} gets {low:.1%} right" for name, low in lowest.items()]
    if figures:
        text += f" In the hardest of those, which is no true worst group, {' and '.join(figures)}."
    return text


def _examples(raw: Task, groups: Groups) -> dict[int, list[Example]]:
    """For the largest groups, and above all for the small ones that balancing rests on."""
    gallery = Gallery(raw.inputs)
    rows = np.random.default_rng(0).permutation(raw.split["train"])
    counts = groups.counts(rows)
    by_size = [int(at) for at in np.argsort(counts, kind="stable") if counts[at] >= MIN_GROUP_ROWS]
    shown = {*by_size[: _SHOWN_GROUPS * 2 // 3], *by_size[-_SHOWN_GROUPS // 3 :]}
    each = _PICTURES if gallery.has_pictures else _TEXTS
    return {
        number: [gallery.example(int(row)) for row in rows[groups.numbers[rows] == number][:each]]
        for number in sorted(shown)
    }
