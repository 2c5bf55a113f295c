"""A task's rows and groups, as the scorer takes them."""

from collections.abc import Sequence

import numpy as np

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import group_counts, group_numbers, select
from cmikeras._inputs.diagnosis import group_names
from cmikeras._inputs.limits import MIN_COMPLETE_ROWS, MIN_GROUP_ROWS
from cmikeras._inputs.task import Task
from cmikeras.evaluation._mixes import rake
from cmikeras.evaluation._scorer import GroupScores, hits


def scored_groups(task: Task) -> list[str]:
    """The groups' names. Without groups, each class of each target stands for one."""
    if task.has_groups:
        return group_names(task.classes)
    return [group for name in task.targets for group in group_names({name: task.classes[name]})]


def score(task: Task, part: str, guesses: Sequence[Labels]) -> GroupScores:
    """Score each seed's guesses for the targets of the rows `task.measured(part)`."""
    rows = task.measured(part)
    labels = select(task.labels, rows)
    group, right = group_numbers(labels, task.sizes), hits(labels, guesses)
    if not task.has_groups:  # A row counts once for each target that it has.
        table = np.stack([labels[name] for name in task.targets])
        starts = np.cumsum([0, *(task.sizes[name] for name in task.targets)])[:-1, None]
        group, rows = np.where(table < 0, -1, table + starts).ravel(), np.tile(rows, len(table))
        right = right.reshape(len(guesses), 1, -1)
    subjects = None if task.subjects is None else task.subjects[rows]
    groups = len(scored_groups(task))
    return GroupScores(group, right, groups, subjects=subjects, min_rows=MIN_GROUP_ROWS)


def shows_training_mix(task: Task) -> bool:
    """Whether the training rows themselves show how their labels occur together."""
    train = task.split["train"]
    complete = group_counts(select(task.labels, train), task.sizes).sum()
    return bool(complete >= min(MIN_COMPLETE_ROWS, len(train)))


def training_mix(task: Task) -> np.ndarray:
    """The groups' shares in training, with an axis for each attribute.

    Rows with every label give the association, and all training rows the classes' frequencies.
    """
    training = select(task.labels, task.split["train"])
    counts = group_counts(training if shows_training_mix(task) else task.labels, task.sizes)
    classes = [group_counts(training, {name: size}) for name, size in task.sizes.items()]
    return rake(counts.reshape(*task.sizes.values()), [each / each.sum() for each in classes])
