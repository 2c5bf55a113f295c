"""Labels that nothing can be learned from, and what became of each column."""

import itertools
from collections.abc import Mapping

import numpy as np

from cmikeras.evaluation._labelling import Labelling
from cmikeras.evaluation._stake import pair_counts

_COLUMNS = 12


def check_learnable(labelling: Labelling, parts: np.ndarray | None) -> None:
    """Of the training rows of the user's split, or else of all rows."""
    trained = labelling if parts is None else labelling.at(np.flatnonzero(parts == "train"))
    labels, classes = trained.groups.labels, trained.groups.classes
    for name in trained.targets if len(trained) else ():
        absent = sorted(set(range(len(classes[name]))) - set(labels[name].tolist()))
        if absent:
            raise ValueError(
                f"No training row has the class {classes[name][absent[0]]!r} of {name!r}, so it "
                "cannot be learned. Change the split, or blank that class."
            )
    for first, second in itertools.combinations(labels if len(trained) else (), 2):
        counts = pair_counts(labels[first], labels[second])
        counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
        one_to_one = counts.shape == (np.count_nonzero(counts),) * 2 == (len(classes[first]),) * 2
        # Among a few rows with both labels, that can happen by chance.
        if first in trained.targets and one_to_one and 2 * counts.sum() > len(trained):
            raise ValueError(
                f"{first!r} and {second!r} are perfectly correlated in the training rows: each "
                "class of one always comes with the same class of the other. No method can tell "
                "which part of the input belongs to which. Add rows where they differ, or drop one."
            )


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
