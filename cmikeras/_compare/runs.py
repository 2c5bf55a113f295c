"""What the verdict knows of a fit."""

import dataclasses
from pathlib import Path

import numpy as np

from cmikeras._core.groups import select
from cmikeras._core.types import Outputs
from cmikeras._data.task import Task


@dataclasses.dataclass(frozen=True)
class Run:
    method: str
    seed: int
    outputs: dict[str, Outputs]  # For the rows of "validation" and "test". Empty if it broke down.
    warnings: list[str]
    seconds: float
    model: Path | None  # None for an entrant that is shown for reference.
    balances: bool = False

    def at(self, task: Task, part: str) -> Outputs:
        """The outputs for the rows `task.measured(part)`."""
        places = np.searchsorted(task.split[part], task.measured(part))
        return select(self.outputs[part], places)
