"""Something that a model might lean on, as a few levels that divide the rows."""

import dataclasses
from typing import Literal

import numpy as np
import pandas as pd

from cmikeras._core.levels import are_amounts
from cmikeras._data.cells import cell_text
from cmikeras._data.measures import in_ranges
from cmikeras._data.task import Task

# The most telling first. "terms" is a set of words that the user gave.
Kind = Literal["terms", "column", "property", "length", "term", "clusters"]

_SEARCHED_SHARE = 0.4


@dataclasses.dataclass(frozen=True)
class Candidate:
    name: str
    kind: Kind
    codes: np.ndarray  # Each row's place in `levels`, or -1.
    levels: list[str]
    numbers: np.ndarray | None = None  # What was cut into ranges.
    searched: bool = (
        False  # The labels of the `is_searched` rows shaped it, so those cannot judge it.
    )
    alias: str | None = None  # What `compare` takes as a nuisance, if not `name`.

    @property
    def nuisance(self) -> str:
        return self.alias or self.name


def of_numbers(
    name: str, kind: Kind, numbers: np.ndarray, cells: pd.Series | None = None, *targets: np.ndarray
) -> Candidate:
    """Four ranges of amounts, or a level for each code. `cells` spell the numbers."""
    cells = pd.Series(numbers) if cells is None else cells
    if are_amounts(numbers, *targets):
        return Candidate(name, kind, *in_ranges(numbers, cells), numbers=numbers)
    return of_codes(name, kind, pd.factorize(numbers, sort=True)[0], cells)


def of_codes(name: str, kind: Kind, codes: np.ndarray, cells: pd.Series) -> Candidate:
    """A level for each code that occurs, spelled as its first row is."""
    found, first, places = np.unique(codes, return_index=True, return_inverse=True)
    levels = [cell_text(cell) for cell in cells.iloc[first[found >= 0]].tolist()]
    return Candidate(name, kind, (places - (found[0] < 0)).astype("int32"), levels)


def target_codes(task: Task) -> np.ndarray:
    """Each row's class of the first target, or its range if that is a number. -1 is missing."""
    return task.groups.labels[next(iter(task.targets))]


def target_levels(task: Task) -> list[str]:
    return task.groups.classes[next(iter(task.targets))]


def is_searched(task: Task) -> np.ndarray:
    """The rows on which candidates are sought, a subject at a time. The others confirm them."""
    target = target_codes(task)
    subjects = np.arange(len(target)) if task.subjects is None else task.subjects
    lots = np.random.default_rng(1).permutation(subjects.max() + 1)[subjects]
    return (lots < _SEARCHED_SHARE * (subjects.max() + 1)) & (target >= 0)
