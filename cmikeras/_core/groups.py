"""A group is one combination of classes. They are numbered as `itertools.product` lists them."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from cmikeras._core.attributes import Labels
from cmikeras._core.checks import check_number
from cmikeras._core.types import ArrayLike, Tensor

Sizes = Mapping[str, int]  # Each attribute's class count. Its order sets the numbering.

MAX_JOINT_GROUPS = 2**20


@dataclasses.dataclass(frozen=True)
class Groups:
    """Class labels. Each combination of their classes is a group."""

    labels: Labels
    classes: dict[str, list[str]]  # As they are shown.

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(classes) for name, classes in self.classes.items()}

    @property
    def names(self) -> list[str]:
        """In the order of the groups' numbers."""
        parts = [
            [f"{name}: {self.classes[name][code]}" for code in codes]
            for name, codes in group_labels(self.sizes).items()
        ]
        return [", ".join(each) for each in zip(*parts, strict=True)]

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """Each row's group, or -1 if it lacks a label."""
        return group_numbers(self.labels, self.sizes)

    def at(self, rows: np.ndarray) -> Labels:
        return select(self.labels, rows)

    def counts(self, rows: np.ndarray) -> np.ndarray:
        return group_counts(self.at(rows), self.sizes)


def group_numbers(labels: Mapping[str, Tensor], sizes: Sizes) -> Tensor:
    """Each row's group, or -1 if it lacks a label. For integer arrays or tensors that broadcast.

    >>> group_numbers({"a": np.array([0, 1, 1]), "b": np.array([2, 0, -1])}, {"a": 2, "b": 3})
    array([ 2,  3, -1])
    """
    number, complete = 0, 1
    for name, size in sizes.items():
        number = number * size + labels[name]
        # Operators alone serve NumPy and every backend: the quotient is -1 if missing, else 0.
        complete = complete * (1 + labels[name] // size)
    return (number + 1) * complete - 1


def group_labels(sizes: Sizes) -> Labels:
    """The classes of every group, in the order of their numbers."""
    return dict(zip(sizes, np.indices(list(sizes.values())).reshape(len(sizes), -1), strict=True))


def group_counts(labels: Labels, sizes: Sizes) -> np.ndarray:
    """How many rows each group has."""
    numbers = group_numbers(labels, sizes)
    return np.bincount(numbers[numbers >= 0], minlength=math.prod(sizes.values()))


def is_complete(labels: Labels) -> np.ndarray:
    """Which rows have every label."""
    return np.all([column >= 0 for column in labels.values()], axis=0)


def select(labels: Labels, rows: np.ndarray) -> Labels:
    return {name: column[rows] for name, column in labels.items()}


def quartiles(numbers: np.ndarray) -> np.ndarray:
    """Up to four ranges of about equally many rows. NaN becomes -1."""
    known = numbers[~np.isnan(numbers)]
    if not len(known):
        return np.full(len(numbers), -1)
    edges = np.unique(np.quantile(known, [0.25, 0.5, 0.75], method="lower"))
    edges = np.unique(edges.clip(max=known[known < known.max()].max(initial=-np.inf)))
    return np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers))


def joint(sizes: Sequence[int], correlation: float) -> np.ndarray:
    """The probability of each label combination, as an array of shape `sizes`.

    With probability `|correlation|` one uniform number sets every attribute, and otherwise they
    are independent. A negative value reverses the second of two attributes. When the class counts
    are equal, `correlation` is the Pearson correlation of every pair.
    """
    correlation = check_number("correlation", correlation, low=-1, high=1)
    if len(sizes) < 2 or np.prod(sizes, dtype=float) > MAX_JOINT_GROUPS:
        raise ValueError(
            f"A correlation needs two or more attributes, with at most {MAX_JOINT_GROUPS} label "
            f"combinations. Received: class counts {list(sizes)}."
        )
    if correlation < 0 and len(sizes) > 2:
        raise ValueError(
            f"`correlation` must be between 0 and 1 for {len(sizes)} attributes, as they cannot "
            f"all oppose each other. Received: {correlation}."
        )
    edges = np.unique(np.concatenate([np.arange(size + 1) / size for size in sizes]))
    middles = (edges[:-1] + edges[1:]) / 2
    tied = np.zeros(sizes)
    np.add.at(tied, tuple((middles * size).astype(int) for size in sizes), np.diff(edges))
    if correlation < 0:
        tied = tied[:, ::-1]
    return abs(correlation) * tied + (1 - abs(correlation)) / tied.size


def rows_of(x: ArrayLike, rows: np.ndarray) -> ArrayLike:
    """`x[rows]`. An HDF5 array gives its rows only in increasing order, and each once."""
    if not type(x).__module__.startswith("h5py"):
        return x[rows]
    increasing, places = np.unique(rows, return_inverse=True)
    return x[increasing][places]
