"""What is to be learned: inputs, targets, groups and the split."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import group_counts, group_labels, group_numbers, is_complete, select
from cmikeras._core.runs import fingerprint, run_key
from cmikeras._core.types import ArrayLike
from cmikeras._data.columns import Column
from cmikeras._data.labels import ClassValue
from cmikeras._data.limits import MIN_GROUP_ROWS
from cmikeras._data.rows import Subset
from cmikeras._data.splits import MEASURED_PARTS, Split
from cmikeras.evaluation._errors import Mixes


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a model sees, and what is needed to read new rows in the same way."""

    x: ArrayLike  # A DataFrame for a typed table, until the preprocessor makes it a matrix.
    digest: str
    features: list[Column] = dataclasses.field(default_factory=list)  # Of a table.
    is_image: bool = False
    paths: list[str] = dataclasses.field(default_factory=list)  # Each row's image file.
    pixel_max: float | None = None  # White, in images of more than 8 bits.

    @property
    def columns(self) -> list[str] | None:
        return [column.name for column in self.features] or None

    @property
    def is_typed(self) -> bool:
        return isinstance(self.x, pd.DataFrame)


@dataclasses.dataclass(frozen=True)
class Target:
    values: np.ndarray  # Places in `classes`, with -1 for missing; or numbers, with NaN.
    classes: list[ClassValue] | None  # As the user's labels hold them. None for numbers.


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


@dataclasses.dataclass(frozen=True)
class Task:
    inputs: Inputs
    targets: dict[str, Target]
    groups: Groups  # What methods balance, and are chosen by.
    split: Split
    source: str
    notes: list[str]
    subjects: np.ndarray | None = None  # A number for each row.
    uses: dict[str, str] = dataclasses.field(default_factory=dict)  # What became of each column.
    scoring_groups: Groups | None = None  # What the report scores, if that differs from `groups`.
    # The labels that are numbers. `groups` holds their ranges.
    numbers: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    verbatim: frozenset[str] = frozenset()  # The columns that are taken as written.

    @property
    def is_numeric(self) -> bool:
        return all(target.classes is None for target in self.targets.values())

    @property
    def nuisances(self) -> list[str]:
        return [name for name in self.groups.labels if name not in self.targets]

    @functools.cached_property
    def digest(self) -> str:
        """Changes with anything that a training run depends on."""
        arrays = [target.values for target in self.targets.values()]
        arrays += [*self.groups.labels.values(), *self.numbers.values(), *self.split.values()]
        if self.subjects is not None:
            arrays.append(self.subjects)
        inputs = [self.inputs.digest, self.inputs.is_image]
        return run_key({"x": inputs, "y": [fingerprint(*arrays), len(self.targets)]})

    @functools.cached_property
    def has_groups(self) -> bool:
        """Whether enough rows hold every label to tell groups apart where methods are measured."""
        return shows_groups(self.groups, self.split)

    @functools.cached_property
    def mixes(self) -> dict[str, Mixes]:
        """For numeric targets. `errors` fills it as it needs them."""
        return {}

    def as_scored(self) -> "Task":
        return dataclasses.replace(self, groups=self.scoring_groups or self.groups)

    def with_inputs(self, **changes: ArrayLike) -> "Task":
        return dataclasses.replace(self, inputs=dataclasses.replace(self.inputs, **changes))

    def rows(self, index: np.ndarray) -> tuple[Subset, Labels]:
        return Subset(self.inputs.x, index), self.groups.at(index)

    def measured(self, part: str) -> np.ndarray:
        """The rows of the validation or test set that scores are computed on."""
        index = self.split[part]
        return index[self.groups.numbers[index] >= 0] if self.has_groups else index


def shows_groups(groups: Groups, split: Split) -> bool:
    complete = is_complete(groups.labels)
    return all(
        complete[split[part]].all() or np.sum(groups.counts(split[part]) >= MIN_GROUP_ROWS) >= 2
        for part in MEASURED_PARTS
    )
