"""A task's numeric targets, as the scorer of errors takes them."""

import numpy as np

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import select
from cmikeras._core.types import Outputs
from cmikeras._data.scoring import shows_training_mix
from cmikeras._data.task import Task
from cmikeras.evaluation._errors import ErrorScores, Mixes, fences


def others(task: Task, name: str) -> Labels:
    """What a target must not lean on, other targets too, as numbers where they are numbers."""
    labels = task.groups.labels | task.numbers if task.has_groups else {}
    return {other: values for other, values in labels.items() if other != name}


def scored_rows(task: Task, part: str, name: str) -> np.ndarray:
    """Places among `task.measured(part)`."""
    return np.flatnonzero(~np.isnan(task.targets[name].values[task.measured(part)]))


def target_scores(
    task: Task, part: str, outputs: Outputs, name: str, *, robust: bool, intervals: bool = True
) -> ErrorScores:
    """If `robust`, rows with a far outlier are left out, so that they decide no choice."""
    places, values = scored_rows(task, part, name), task.targets[name].values
    if robust:
        low, high = fences(values[~np.isnan(values)])
        truth = values[task.measured(part)[places]]
        places = places[(low <= truth) & (truth <= high)]
    rows = task.measured(part)[places]
    truth = values[rows]
    subjects = None if task.subjects is None else task.subjects[rows]
    errors = outputs[name][places, 0] - truth
    nuisances = select(others(task, name), rows)
    return _mixes(task, name).score(truth, nuisances, errors, subjects, intervals=intervals)


def error_scores(
    task: Task, part: str, outputs: Outputs, *, robust: bool = False, intervals: bool = True
) -> ErrorScores:
    """Of all targets together."""
    options = {"robust": robust, "intervals": intervals}
    parts = [target_scores(task, part, outputs, name, **options) for name in task.targets]
    return ErrorScores.pooled(parts)


def worst_error(task: Task, outputs: Outputs) -> float:
    """On the validation rows, over the mixes. It is what every choice but Base's rests on."""
    return error_scores(task, "validation", outputs, robust=True, intervals=False).worst().value


def plain_error(task: Task, outputs: Outputs) -> float:
    scores = error_scores(task, "validation", outputs, robust=True, intervals=False)
    return scores.at("as_trained").value


def _mixes(task: Task, name: str) -> Mixes:
    if name not in task.mixes:
        values = task.targets[name].values
        usable = task.groups.numbers >= 0 if task.has_groups else ~np.isnan(values)
        rows = np.flatnonzero(usable)
        if shows_training_mix(task) or not task.has_groups:
            rows = np.intersect1d(rows, task.split["train"])
        task.mixes[name] = Mixes(values[rows], select(others(task, name), rows))
    return task.mixes[name]
