"""What is to be learned: inputs, targets and groups."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from cmikeras._core.groups import Groups
from cmikeras._core.runs import run_key
from cmikeras._core.types import ArrayLike
from cmikeras._data.columns import Column
from cmikeras._data.labels import ClassValue
from cmikeras.evaluation._labelling import Labelling


@dataclasses.dataclass(frozen=True)
class Inputs:
    """What a model sees, and what is needed to read new rows in the same way."""

    x: ArrayLike  # A DataFrame for a typed table, until the preprocessor makes it a matrix.
    digest: str
    features: list[Column] = dataclasses.field(default_factory=list)  # Of a table.
    is_image: bool = False
    paths: list[str] = dataclasses.field(default_factory=list)  # Each row's image file.
    pixel_max: float | None = None  # White, in images of more than 8 bits.
    beside: "Inputs | None" = None  # Columns that are features too, beside images or an array.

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
class Task:
    inputs: Inputs
    targets: dict[str, Target]
    groups: Groups
    parts: np.ndarray | None  # Each row's part of the split, if the user gave one.
    source: str
    notes: list[str]
    subjects: np.ndarray | None = None  # A number for each row. Copies share one too.
    uses: dict[str, str] = dataclasses.field(default_factory=dict)  # What became of each column.
    # The labels that are numbers. `groups` holds their ranges.
    numbers: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    verbatim: frozenset[str] = frozenset()  # The columns that are taken as written.
    copies: np.ndarray | None = None  # A number for each row, which its copies share.

    @property
    def is_numeric(self) -> bool:
        return all(target.classes is None for target in self.targets.values())

    @property
    def nuisances(self) -> list[str]:
        return self.labelling.nuisances

    @property
    def classes(self) -> dict[str, list[ClassValue]]:
        """Each target's. They are empty for a number."""
        return {name: target.classes or [] for name, target in self.targets.items()}

    @functools.cached_property
    def labelling(self) -> Labelling:
        return Labelling(self.groups, list(self.targets), self.numbers, self.subjects)

    @property
    def digest(self) -> str:
        """It changes with anything that a training run depends on."""
        parts = None if self.parts is None else self.parts.astype(str)
        return run_key({"x": self.inputs.digest, "y": self.labelling.digest, "parts": parts})

    def with_inputs(self, **changes: ArrayLike) -> "Task":
        return dataclasses.replace(self, inputs=dataclasses.replace(self.inputs, **changes))
