"""A task's rows and groups, as the scorer takes them."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import special, stats

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import group_counts, select
from cmikeras._core.types import Outputs
from cmikeras._data.limits import MIN_COMPLETE_ROWS, MIN_GROUP_ROWS
from cmikeras._data.task import Task
from cmikeras.evaluation._mixes import rake
from cmikeras.evaluation._scorer import GroupScores, hits
from cmikeras.evaluation._stake import pair_counts

_LINK_LEVEL = 0.01


def scored_groups(task: Task) -> list[str]:
    """The groups' names. Without groups, each class of each target stands for one."""
    if task.has_groups:
        return task.groups.names
    return [f"{name}: {each}" for name in task.targets for each in task.groups.classes[name]]


def guesses(outputs: Outputs) -> Labels:
    return {name: each.argmax(axis=1) for name, each in outputs.items()}


def score(task: Task, part: str, outputs: Sequence[Outputs]) -> GroupScores:
    """Score each seed's outputs for the targets of the rows `task.measured(part)`."""
    rows = task.measured(part)
    labels = select(task.groups.labels, rows)
    guessed = [guesses({name: each[name] for name in task.targets}) for each in outputs]
    group, right = task.groups.numbers[rows], hits(labels, guessed)
    if not task.has_groups:  # A row counts once for each target that it has.
        table = np.stack([labels[name] for name in task.targets])
        starts = np.cumsum([0, *(task.groups.sizes[name] for name in task.targets)])[:-1, None]
        group, rows = np.where(table < 0, -1, table + starts).ravel(), np.tile(rows, len(table))
        right = right.reshape(len(outputs), 1, -1)
    subjects = None if task.subjects is None else task.subjects[rows]
    groups = len(scored_groups(task))
    return GroupScores(group, right, groups, subjects=subjects, min_rows=MIN_GROUP_ROWS)


def validation_weights(task: Task, *, even: bool) -> np.ndarray:
    """For the measured validation rows: to an even mix of the groups, or to the training mix."""
    group = task.groups.numbers[task.measured("validation")]
    if not task.has_groups:
        return np.ones(len(group))
    shares = 1.0 if even else training_mix(task).ravel()[group]
    return shares / np.maximum(np.bincount(group)[group], MIN_GROUP_ROWS)


def validation_loss(task: Task, outputs: Outputs, *, even: bool) -> float:
    """The targets' cross-entropy, which is steadier than a worst group's accuracy."""
    rows, weights, total = task.measured("validation"), validation_weights(task, even=even), 0.0
    for name, target in task.targets.items():
        classes = target.values[rows]
        chances = special.log_softmax(outputs[name].T.copy(), axis=0)
        total -= (weights * (classes >= 0)) @ chances[classes, np.arange(len(rows))]
    return float(total / weights.sum())


def is_linked(task: Task) -> bool:
    """Whether some two labels go together beyond chance, in the rows that show the training mix."""
    rows = task.split["train"] if shows_training_mix(task) else np.arange(len(task.inputs.x))
    pairs = list(itertools.combinations(select(task.groups.labels, rows).items(), 2))
    for (name, first), (_, second) in pairs:
        counts = pair_counts(first, second)
        counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
        if name not in task.targets or min(counts.shape) < 2:
            continue
        if stats.chi2_contingency(counts).pvalue < _LINK_LEVEL / len(pairs):
            return True
    return False


def shows_training_mix(task: Task) -> bool:
    """Whether the training rows themselves show how their labels occur together."""
    train = task.split["train"]
    complete = group_counts(select(task.groups.labels, train), task.groups.sizes).sum()
    return bool(complete >= min(MIN_COMPLETE_ROWS, len(train)))


def training_mix(task: Task) -> np.ndarray:
    """The groups' shares in training, with an axis for each attribute.

    Rows with every label give the association, and all training rows the classes' frequencies.
    """
    training = select(task.groups.labels, task.split["train"])
    counts = group_counts(
        training if shows_training_mix(task) else task.groups.labels, task.groups.sizes
    )
    classes = [group_counts(training, {name: size}) for name, size in task.groups.sizes.items()]
    return rake(
        counts.reshape(*task.groups.sizes.values()), [each / each.sum() for each in classes]
    )
