"""`compare(discover=True)`: methods train on inferred groups, and are never scored on them."""

import dataclasses

import numpy as np
import pandas as pd

from cmikeras._compare.verdict import Verdict
from cmikeras._core.groups import Groups
from cmikeras._data.task import Task
from cmikeras._findings.discovery import Discovery, discover
from cmikeras._findings.examples import Example, Gallery
from cmikeras._findings.vectors import views
from cmikeras.evaluation._folds import Fold
from cmikeras.evaluation._labelling import MIN_GROUP_ROWS, Labelling
from cmikeras.evaluation._measures import group_scores

_PICTURES, _TEXTS = 9, 2
_SHOWN_GROUPS = 12
_QUESTION = "Is there a shortcut that has no label?"


@dataclasses.dataclass(frozen=True)
class Inferred:
    """The groups of a discovery, whether or not they were trained on."""

    discovery: Discovery
    labelling: Labelling  # The target, and the inferred group.
    examples: dict[int, list[Example]]  # Of training rows, by the group's number.

    @property
    def is_used(self) -> bool:
        return self.discovery.doubt is None

    @property
    def trained_on(self) -> Labelling:
        return self.labelling if self.is_used else self.labelling.only(self.labelling.targets)

    def notes(self, task: Task) -> list[str]:
        names = " and ".join(map(repr, task.nuisances))
        notes = [f"The labels of {names} served only to score. No method saw them."] * bool(names)
        return notes + [f"The inferred groups were not used. {self.discovery.doubt}"] * (
            not self.is_used
        )

    def accuracies(self, verdict: Verdict) -> dict[str, np.ndarray]:
        """Each method's, on the test rows of these groups."""
        rows = self.labelling.at(verdict.test)
        return {
            name: group_scores(rows, each.at(verdict.test).decisions).by_group()[0]
            for name, each in verdict.predictions.items()
        }


def check_discover(discover: object, task: Task, *splitters: object) -> None:
    if not isinstance(discover, bool | np.bool_):
        raise TypeError(f"`discover` must be True or False. Received: {discover!r}.")
    if discover and any(splitters):
        raise ValueError(
            "`discover` (--discover) infers its groups on one split, so it cannot be combined with "
            "`cv`, `holdout` or `time`. Give a `split` instead."
        )
    if discover and (task.is_numeric or len(task.targets) != 1):
        raise ValueError(
            "`discover` (--discover) needs one `target` of classes. Received: "
            f"{'numbers in ' * task.is_numeric}{list(task.targets)}. Otherwise use `scan`, and "
            "name what it finds as the `nuisance`."
        )


def infer_groups(task: Task, embeddings: np.ndarray | None, fold: Fold) -> Inferred:
    """The user's nuisances then serve only to score."""
    known = next(iter(task.targets.values())).values.copy()
    known[fold.test] = -1
    discovery = discover(target=known, **views(task, embeddings))
    found, classes = discovery.candidate, task.labelling.only(list(task.targets)).groups
    groups = Groups(
        classes.labels | {found.name: found.codes}, classes.classes | {found.name: found.levels}
    )
    labelling = Labelling(groups, list(task.targets), subjects=task.subjects)
    return Inferred(discovery, labelling, _examples(task, groups, fold.train))


def inferred_recommendation(
    verdict: Verdict, inferred: Inferred, table: pd.DataFrame, usual: str
) -> str:
    """Without true groups, the `usual` questions have no answer."""
    finding = f"{_QUESTION} {_finding(verdict, inferred)}"
    if verdict.labelling.nuisances:
        return f"{finding}\n\n{usual}"
    name, base = verdict.chosen, verdict.baseline
    title, row = verdict.methods[name].title, table.loc[name]
    cost = (
        f"{title} was saved. With the classes mixed as in training, it gets "
        f"{row.accuracy_as_trained:.1%} of the test rows right"
    )
    if base not in (None, name):
        cost += f", against {table.accuracy_as_trained[base]:.1%} for an ordinary model (Base)"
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
    figures = [
        f"{verdict.methods[name].title} gets {np.nanmin(each):.1%} right"
        for name, each in inferred.accuracies(verdict).items()
        if name in (verdict.baseline, verdict.chosen) and np.isfinite(each).any()
    ]
    if figures:
        text += f" In the hardest of those, which is no true worst group, {' and '.join(figures)}."
    return text


def _examples(raw: Task, groups: Groups, train: np.ndarray) -> dict[int, list[Example]]:
    """For the largest groups, and above all for the small ones that balancing rests on."""
    gallery = Gallery(raw.inputs)
    rows = np.random.default_rng(0).permutation(train)
    counts = groups.counts(rows)
    by_size = [int(at) for at in np.argsort(counts, kind="stable") if counts[at] >= MIN_GROUP_ROWS]
    shown = {*by_size[: _SHOWN_GROUPS * 2 // 3], *by_size[-_SHOWN_GROUPS // 3 :]}
    each = _PICTURES if gallery.has_pictures else _TEXTS
    return {
        number: [gallery.example(int(row)) for row in rows[groups.numbers[rows] == number][:each]]
        for number in sorted(shown)
    }
