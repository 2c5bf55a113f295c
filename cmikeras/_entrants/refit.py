"""DFR: Base, with heads that are fitted again on balanced rows that it never saw."""

import numpy as np

from cmikeras._data.splits import hold_out, with_their_subjects
from cmikeras._data.task import Task
from cmikeras._entrants.entrant import Entrant, too_few_to_balance
from cmikeras._entrants.network import Network
from cmikeras._entrants.solved import Solved
from cmikeras._serving.classifier import Classifier
from cmikeras.models import SubspaceModel

_REFIT_SHARE = 0.2


class Refit(Network):
    @property
    def balances(self) -> bool:
        return True

    def obstacle(self, task: Task) -> str | None:
        reason = too_few_to_balance(task)
        if reason:
            return reason
        rows = refit_rows(task, 0)
        labels = task.groups.at(rows[task.groups.numbers[rows] >= 0])
        if any(len(np.unique(labels[name])) < task.groups.sizes[name] for name in task.targets):
            return "too few training rows have every label to refit every class"
        return None

    def _solved(self, task: Task) -> Entrant:
        return Solved(self.method, self.setup, only=refit_rows(task, 0))

    def fit(self, task: Task, seed: int) -> Classifier:
        held_out, x = refit_rows(task, seed), task.rows(task.measured("validation"))[0]

        def refitted(model: SubspaceModel) -> Classifier:
            return Classifier.of(model).refitted(*task.rows(held_out))

        rest = np.setdiff1d(task.split["train"], held_out)
        model = self._train(task, rest, seed, lambda model: refitted(model).outputs(x))
        return refitted(model).with_probes(task)


def refit_rows(task: Task, seed: int) -> np.ndarray:
    """The training rows that are kept for the heads. Validation rows would flatter the score."""
    train = task.split["train"]
    complete = train[task.groups.numbers[train] >= 0]
    # The encoder needs no nuisance label, so where complete rows are few, all go to the heads.
    share = min(_REFIT_SHARE * len(train) / max(len(complete), 1), 1.0)
    (rows,) = hold_out(task.groups.labels, complete, share, 1, task.subjects, seed=seed)
    return with_their_subjects(rows, train, task.subjects)
