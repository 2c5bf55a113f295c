"""The rows of each label combination."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cmikeras._core.attributes import Labels, check_labels
from cmikeras._core.groups import group_counts, group_labels, group_numbers, joint
from cmikeras._core.types import ArrayLike


@dataclass(frozen=True)
class Groups:
    labels: Labels
    shares: np.ndarray  # The target probability of each group.
    counts: np.ndarray  # How many rows each has.
    rows: np.ndarray  # The row numbers, one group after another.
    unlabelled: int  # Rows that lack a label, and so have no group.

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts


def find_groups(
    labels: Mapping[str, ArrayLike], correlation: float, rows: int | None = None
) -> Groups:
    """Group the rows, and check that every group that `correlation` needs has some."""
    labels = check_labels(labels, rows=rows)
    sizes = {name: max(int(column.max(initial=0)) + 1, 2) for name, column in labels.items()}
    shares, counts = joint(list(sizes.values()), correlation).ravel(), group_counts(labels, sizes)
    empty = np.flatnonzero((counts == 0) & (shares > 0))
    if len(empty):
        first = {name: int(column[empty[0]]) for name, column in group_labels(sizes).items()}
        raise ValueError(
            f"Correlation {correlation} needs rows of the label combination {first}. Received: "
            f"none, and {len(empty)} empty combinations in all. Add such rows, or merge classes."
        )
    order = np.argsort(group_numbers(labels, sizes), kind="stable")
    unlabelled = len(order) - int(counts.sum())  # Their number, -1, sorts first.
    return Groups(labels, shares, counts, order[unlabelled:], unlabelled)
