"""The rows of each label combination."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cmikeras._core.attributes import Labels, check_labels
from cmikeras._core.joint import joint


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


def find_groups(labels: Any, correlation: float, rows: int | None = None) -> Groups:
    """Group the rows, and check that every group that `correlation` needs has some."""
    labels = check_labels(labels, rows=rows)
    sizes = [max(int(column.max(initial=0)) + 1, 2) for column in labels.values()]
    shares = joint(sizes, correlation).ravel()
    table = np.stack(list(labels.values()))
    complete = np.flatnonzero((table >= 0).all(axis=0))
    group = np.ravel_multi_index(tuple(table[:, complete]), sizes)
    counts = np.bincount(group, minlength=len(shares))
    if len(empty := np.flatnonzero((counts == 0) & (shares > 0))):
        first = dict(zip(labels, map(int, np.unravel_index(empty[0], sizes)), strict=True))
        raise ValueError(
            f"Correlation {correlation} needs rows of the label combination {first}. Received: "
            f"none, and {len(empty)} empty combinations in all. Add such rows, or merge classes."
        )
    order = complete[np.argsort(group, kind="stable")]
    return Groups(labels, shares, counts, order, table.shape[1] - len(complete))
