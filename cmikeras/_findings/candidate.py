"""Something that a model might lean on, as a few levels that divide the rows."""

import dataclasses
from typing import Literal

import numpy as np
import pandas as pd

from cmikeras._data.cells import cell_text
from cmikeras._data.measures import in_ranges
from cmikeras._data.task import Task

Kind = Literal["column", "property", "length", "term", "clusters"]  # The most telling first.

MOST_UNCUT = 10  # More different numbers are cut into ranges.
_SEARCHED_SHARE = 0.6  # Of the training rows.


@dataclasses.dataclass(frozen=True)
class Candidate:
    name: str
    kind: Kind
    codes: np.ndarray  # Each row's place in `levels`, or -1.
    levels: list[str]
    numbers: np.ndarray | None = None  # What was cut into ranges.
    searched: bool = False  # The labels of the `search_rows` shaped it, so those cannot judge it.
    alias: str | None = None  # What `compare` takes as a nuisance, if not `name`.

    @property
    def nuisance(self) -> str:
        return self.alias or self.name


def of_numbers(
    name: str, kind: Kind, numbers: np.ndarray, cells: pd.Series | None = None
) -> Candidate:
    """A level for each of a few numbers, and else four ranges. `cells` spell the numbers."""
    cells = pd.Series(numbers) if cells is None else cells
    if pd.Series(numbers).nunique() > MOST_UNCUT:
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


def draw_lots(task: Task, seed: int) -> np.ndarray:
    """An even spread of numbers from 0 to 1, one a row. The rows of a subject share theirs."""
    subjects = np.arange(len(target_codes(task))) if task.subjects is None else task.subjects
    count = subjects.max() + 1
    return np.random.default_rng(seed).permutation(count)[subjects] / count


def search_rows(task: Task) -> np.ndarray:
    """The training rows on which candidates are sought. The other rows confirm them."""
    train = task.split["train"]
    chosen = (draw_lots(task, seed=1) < _SEARCHED_SHARE) & (target_codes(task) >= 0)
    return train[chosen[train]]
