"""What the verdict knows of a fit."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cmikeras._core.groups import select
from cmikeras._core.methods import METHODS
from cmikeras._core.types import Outputs
from cmikeras._data.task import Task

FOLDS = "folds"  # Beside the parts of the split: cross-validated outputs for all training rows.
_TRAINING_ROWS = 5000


@dataclasses.dataclass(frozen=True)
class Run:
    method: str
    seed: int
    outputs: dict[str, Outputs]  # For the rows of each `scored_part`. Empty if it broke down.
    warnings: list[str]
    seconds: float
    model: Path | None  # None for an entrant that is shown for reference.
    balances: bool = False
    seeds: int = 1  # How many were trained for it.

    def at(self, task: Task, part: str) -> Outputs:
        """The outputs for the rows `task.measured(part)`."""
        places = np.searchsorted(task.split[part], task.measured(part))
        return select(self.outputs[part], places)


def scored_part(task: Task, part: str) -> np.ndarray:
    """The rows that a run gives outputs for. Only Base gives any for training rows."""
    rows = task.split[part]
    return rows[:: -(-len(rows) // _TRAINING_ROWS)] if part == "train" else rows


def by_method(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Without those that broke down."""
    finished: dict[str, list[Run]] = {}
    for run in runs:
        if run.outputs:
            finished.setdefault(run.method, []).append(run)
    return finished


def advice(runs: Sequence[Run]) -> list[str]:
    said = (f"{METHODS[run.method].title}: {text}" for run in runs for text in run.warnings)
    return list(dict.fromkeys(said))
