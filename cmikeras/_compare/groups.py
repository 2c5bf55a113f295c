"""How the labels occur together, and what that means for the comparison."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.stats.contingency import association, crosstab

from cmikeras._compare.splits import PARTS, Split, complete, select
from cmikeras._core.attributes import Labels

Classes = Mapping[str, Sequence[str]]

_SMALL_GROUP = 30
_NAMED = 5


def group_names(classes: Classes) -> list[str]:
    """A name for every label combination, in the order of `group_index`."""
    choices = [[f"{name}: {value}" for value in values] for name, values in classes.items()]
    return [", ".join(combination) for combination in itertools.product(*choices)]


def group_index(labels: Labels, classes: Classes) -> np.ndarray:
    """The group of each row that has every label."""
    columns = select(labels, complete(labels)).values()
    return np.ravel_multi_index(tuple(columns), [len(values) for values in classes.values()])


def group_counts(labels: Labels, classes: Classes, split: Split) -> pd.DataFrame:
    """Rows with every label, by group and part."""
    names = group_names(classes)
    counts = {
        part: np.bincount(group_index(select(labels, split[part]), classes), minlength=len(names))
        for part in PARTS
    }
    return pd.DataFrame(counts, pd.Index(names, name="group"))


def correlations(labels: Labels, classes: Classes) -> pd.DataFrame:
    """Each pair's dependence, over the rows that have both labels. NaN where it is undefined."""
    records = []
    for first, second in itertools.combinations(labels, 2):
        counts = _pair_counts(labels[first], labels[second])
        binary = len(classes[first]) == len(classes[second]) == 2
        value = association(counts) if min(counts.shape) > 1 else np.nan
        if binary and counts.shape == (2, 2):
            value *= np.sign(np.linalg.det(counts))
        measure = "Pearson" if binary else "Cramér's V"
        records.append((first, second, int(counts.sum()), measure, value))
    return pd.DataFrame(records, columns=["first", "second", "rows", "measure", "correlation"])


def diagnose(labels: Labels, classes: Classes, split: Split) -> list[str]:
    """Refuse labels that nothing can be learned from, and explain those that limit the result."""
    training = select(labels, split["train"])
    for name, column in training.items():
        if absent := sorted(set(range(len(classes[name]))) - set(column.tolist())):
            raise ValueError(
                f"No training row has the class {classes[name][absent[0]]!r} of {name!r}, so it "
                "cannot be learned. Change the split, or blank that class."
            )
    for first, second in itertools.combinations(labels, 2):
        counts = _pair_counts(training[first], training[second])
        one_to_one = np.count_nonzero(counts) == len(classes[first]) == len(classes[second])
        # Among a few rows with both labels, that can happen by chance.
        telling = 2 * counts.sum() > len(split["train"])
        if one_to_one and min(counts.shape) == len(classes[first]) and telling:
            raise ValueError(
                f"{first!r} and {second!r} are perfectly correlated in the training rows: each "
                "class of one always comes with the same class of the other. No method can tell "
                "which part of the input belongs to which. Add rows where they differ, or drop one."
            )
    return _group_notes(group_counts(labels, classes, split))


def _group_notes(counts: pd.DataFrame) -> list[str]:
    fewest = counts[["validation", "test"]].min(axis=1)
    if not (counts["validation"].any() and counts["test"].any()):
        return [
            "Too few rows hold every label to form groups, so each class is scored alone. That "
            "cannot show what happens when the correlation shifts."
        ]
    findings = {
        "Empty groups have no training rows. Balancing cannot make up for that, and a model can "
        "get them right only by generalising": (counts["train"] == 0) & counts["train"].any(),
        "These groups lack validation or test rows, so they are left out of that set's scores, and "
        "the true worst group may be among them": fewest == 0,
        f"These groups have under {_SMALL_GROUP} validation or test rows, so the worst-group "
        "figures, and the choice that rests on them, are rough": fewest.between(
            1, _SMALL_GROUP - 1
        ),
    }
    notes = []
    for text, affected in findings.items():
        if names := list(counts.index[affected]):
            more = f"; and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
            notes.append(f"{text}: {'; '.join(f'({name})' for name in names[:_NAMED])}{more}.")
    return notes


def _pair_counts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    both = (first >= 0) & (second >= 0)
    return crosstab(first[both], second[both]).count
