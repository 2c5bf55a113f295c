"""What is to be learned: inputs, labels with their roles, and the split."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import group_counts, is_complete, select
from cmikeras._core.runs import fingerprint, run_key
from cmikeras._core.types import ArrayLike
from cmikeras._inputs.columns import Column
from cmikeras._inputs.labels import ClassValue
from cmikeras._inputs.limits import MIN_GROUP_ROWS
from cmikeras._inputs.rows import Subset
from cmikeras._inputs.splits import MEASURED_PARTS, Split


@dataclasses.dataclass(frozen=True)
class Task:
    x: ArrayLike
    x_digest: str
    labels: Labels
    classes: dict[str, list[str]]  # As they are shown.
    values: dict[str, list[ClassValue]]  # As the user's labels hold them.
    targets: list[str]  # The other labels are nuisances.
    split: Split
    source: str
    notes: list[str]
    subjects: np.ndarray | None = None  # A number for each row.
    is_image: bool = False
    columns: list[str] | None = None  # The names of a table's features.
    frame: pd.DataFrame | None = None  # Those features with their types, given a `target`.
    features: list[Column] = dataclasses.field(default_factory=list)  # The kinds of `frame`.
    uses: dict[str, str] = dataclasses.field(default_factory=dict)  # What became of each column.
    paths: list[str] = dataclasses.field(default_factory=list)  # Each row's image file.
    pixel_max: float | None = None  # White, in images of more than 8 bits.

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(classes) for name, classes in self.classes.items()}

    @property
    def nuisances(self) -> list[str]:
        return [name for name in self.labels if name not in self.targets]

    @functools.cached_property
    def digest(self) -> str:
        """Changes with anything that a training run depends on."""
        arrays = [*self.labels.values(), *self.split.values()]
        arrays += [] if self.subjects is None else [self.subjects]
        roles = [name in self.targets for name in self.labels]
        return run_key({"x": [self.x_digest, self.is_image], "y": [fingerprint(*arrays), roles]})

    @functools.cached_property
    def has_groups(self) -> bool:
        """Whether enough rows hold every label to tell groups apart where methods are measured."""
        parts = [select(self.labels, self.split[part]) for part in MEASURED_PARTS]
        return all(
            is_complete(labels).all()
            or np.sum(group_counts(labels, self.sizes) >= MIN_GROUP_ROWS) >= 2
            for labels in parts
        )

    def rows(self, index: np.ndarray) -> tuple[Subset, Labels]:
        return Subset(self.x, index), select(self.labels, index)

    def measured(self, part: str) -> np.ndarray:
        """The rows of the validation or test set that scores are computed on."""
        index = self.split[part]
        return index[is_complete(self.labels)[index]] if self.has_groups else index
