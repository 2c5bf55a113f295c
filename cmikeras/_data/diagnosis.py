"""How the labels occur together, and what that means for the comparison."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.stats.contingency import association, crosstab

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import select
from cmikeras._data.limits import MIN_GROUP_ROWS
from cmikeras._data.splits import MEASURED_PARTS, Split
from cmikeras._data.task import Groups, Target, shows_groups

Classes = Mapping[str, Sequence[str]]

NO_NUISANCE = (
    "No nuisance was named, so the groups are the classes. Whether the model leans on anything "
    "else was not measured: find that with `scan`, or name it with `nuisance` (--nuisance)."
)
_SMALL_GROUP = 30
_FEW_SUBJECTS = 20
_NAMED = 5
_COLUMNS = 12


def count_table(groups: Groups, split: Split) -> pd.DataFrame:
    """Rows with every label, by group and part."""
    counts = {part: groups.counts(rows) for part, rows in split.items()}
    return pd.DataFrame(counts, pd.Index(groups.names, name="group"))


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


def diagnose(
    groups: Groups, targets: Mapping[str, Target], split: Split, subjects: np.ndarray | None
) -> list[str]:
    """Refuse labels that nothing can be learned from, and explain those that limit the result."""
    labels, classes = groups.labels, groups.classes
    training = select(labels, split["train"])
    for name, column in training.items():
        absent = sorted(set(range(len(classes[name]))) - set(column.tolist()))
        if absent:
            raise ValueError(
                f"No training row has the class {classes[name][absent[0]]!r} of {name!r}, so it "
                "cannot be learned. Change the split, or blank that class."
            )
    for part in MEASURED_PARTS:
        if all((labels[name][split[part]] < 0).all() for name in targets):
            raise ValueError(f"No {part} row has a label for {list(targets)}. Change the split.")
    for first, second in itertools.combinations(labels, 2):
        counts = _pair_counts(training[first], training[second])
        one_to_one = np.count_nonzero(counts) == len(classes[first]) == len(classes[second])
        # Among a few rows with both labels, that can happen by chance.
        telling = 2 * counts.sum() > len(split["train"])
        if first in targets and one_to_one and min(counts.shape) == len(classes[first]) and telling:
            raise ValueError(
                f"{first!r} and {second!r} are perfectly correlated in the training rows: each "
                "class of one always comes with the same class of the other. No method can tell "
                "which part of the input belongs to which. Add rows where they differ, or drop one."
            )
    numeric = all(target.classes is None for target in targets.values())
    notes = [] if numeric else _group_notes(groups, split)
    if len(labels) == 1 and not numeric:
        notes.append(NO_NUISANCE)
    if subjects is not None:
        fewest = min(len(np.unique(subjects[split[part]])) for part in MEASURED_PARTS)
        if fewest < _FEW_SUBJECTS:
            notes.append(
                f"The validation or test rows come from only {fewest} subjects, so the intervals "
                "may be too narrow for new ones."
            )
    return notes


def use_notes(uses: Mapping[str, str]) -> list[str]:
    """What became of the columns that the call does not name."""
    by_use: dict[str, list[str]] = {}
    for name, use in uses.items():
        by_use.setdefault(use, []).append(repr(name))
    notes = []
    for role, opening in (("feature: ", "Features"), ("left out: ", "Columns left out")):
        parts = [
            f"{', '.join(names[:_COLUMNS])}"
            + (f" and {len(names) - _COLUMNS:,} more" if len(names) > _COLUMNS else "")
            + f" ({use.removeprefix(role)})"
            for use, names in by_use.items()
            if use.startswith(role)
        ]
        notes += [f"{opening}: {'; '.join(parts)}."] if parts else []
    return notes


def _group_notes(groups: Groups, split: Split) -> list[str]:
    if not shows_groups(groups, split):
        return [
            "Too few rows hold every label to form groups, so each class is scored alone. That "
            "cannot show what happens when the correlation shifts."
        ]
    counts = count_table(groups, split)
    fewest = counts[list(MEASURED_PARTS)].min(axis=1)
    findings = {
        "Empty groups have no training rows. Balancing cannot make up for that, and a model can "
        "get them right only by generalising": (counts["train"] == 0) & counts["train"].any(),
        f"These groups have under {MIN_GROUP_ROWS} validation or test rows, so their accuracy "
        "there is unknown, and the true worst group may be among them": fewest < MIN_GROUP_ROWS,
        f"These groups have under {_SMALL_GROUP} validation or test rows, so the worst-group "
        "figures, and the choice that rests on them, are rough": fewest.between(
            MIN_GROUP_ROWS, _SMALL_GROUP - 1
        ),
    }
    notes = []
    for text, affected in findings.items():
        names = list(counts.index[affected])
        if names:
            more = f"; and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
            notes.append(f"{text}: {'; '.join(f'({name})' for name in names[:_NAMED])}{more}.")
    return notes


def _pair_counts(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    both = (first >= 0) & (second >= 0)
    return crosstab(first[both], second[both]).count
