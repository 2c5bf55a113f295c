"""What the contest asks of a way to fit."""

import abc
import dataclasses
from collections.abc import Hashable
from pathlib import Path
from typing import Protocol

from cmikeras._core.methods import Method
from cmikeras._core.types import ArrayLike, Outputs
from cmikeras._data.limits import MIN_COMPLETE_ROWS
from cmikeras._data.task import Task
from cmikeras._entrants.setup import Setup


class Fitted(Protocol):
    """What a fit leaves. It owns its weights, so no later fit changes it.

    It may also have `folds`: outputs for the training rows, from fits that left each of them out.
    """

    def outputs(self, x: ArrayLike) -> Outputs:
        """Every target's logits or number, and the logits of any nuisance that it can tell."""


class Saveable(Fitted, Protocol):
    def save(self, path: Path) -> None:
        """Write what `Classifier.load` reads."""


@dataclasses.dataclass(frozen=True)
class Entrant(abc.ABC):
    """A subclass needs only `fit`. It overrides the rest to say what it needs and gives."""

    method: Method
    setup: Setup

    saves = False  # Whether its fits are `Saveable`. If not, it is shown for reference.
    seeded = True  # Whether seeds differ. If not, it is fitted once.

    @abc.abstractmethod
    def fit(self, task: Task, seed: int) -> Fitted:
        """Learn from the training rows. The validation rows may choose among alternatives."""

    @property
    def balances(self) -> bool:
        """Whether it takes all groups to be equally likely."""
        return False

    @property
    def lane(self) -> Hashable:
        """Entrants of one lane share something, and so never fit at the same time."""
        return self.method.training

    def quickest(self, task: Task) -> "Entrant":
        """Itself, or another that reaches the same aim sooner on this task."""
        return self

    def applies(self, task: Task) -> bool:
        """Whether it is a default for this kind of task. If not, it is left out without a note."""
        return True

    def obstacle(self, task: Task) -> str | None:
        """Why it cannot run."""
        return None

    def misfit(self, task: Task) -> str | None:
        """Why these labels make it no default, though it could run."""
        return None


def too_few_to_balance(task: Task) -> str | None:
    rows = task.groups.counts(task.split["train"]).sum()
    if rows < MIN_COMPLETE_ROWS:
        return f"balancing needs {MIN_COMPLETE_ROWS} training rows with every label, not {rows}"
    return None
