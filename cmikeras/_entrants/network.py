"""A `SubspaceModel` on the contest's encoder, at its best checkpoint."""

import functools
from collections.abc import Callable, Hashable

import numpy as np

from cmikeras._core.types import Outputs
from cmikeras._data.scoring import score
from cmikeras._data.task import Task
from cmikeras._entrants.checkpoint import Checkpoint, ticker
from cmikeras._entrants.entrant import Entrant, too_few_to_balance
from cmikeras._entrants.solved import Solved
from cmikeras._entrants.training import train
from cmikeras._serving.classifier import Classifier, apply
from cmikeras.models import SubspaceModel

_SUBSPACE = 5
_MOSTLY = 0.9  # With a lower share of complete rows, the others outweigh a rare group.


class Network(Entrant):
    saves = True

    @property
    def balances(self) -> bool:
        return self.method.balance is not None

    @property
    def lane(self) -> Hashable:
        return self.method.penalty, self.method.balance  # They share a compiled model.

    @property
    def _needs_groups(self) -> bool:
        """Whether it balances only the rows that have every label."""
        return self.method.balance not in (None, "joint")

    def quickest(self, task: Task) -> Entrant:
        needs_link = self.balances or self.method.penalty
        if self.setup.solves and not (needs_link and too_few_to_balance(task)):
            return self._solved(task)
        return self

    def _solved(self, task: Task) -> Entrant:
        return Solved(self.method, self.setup)

    def applies(self, task: Task) -> bool:
        if task.nuisances:  # CMI covers the first, and the joint model the second.
            return self.method.penalty != "mi" and self.method.balance != "logits"
        # With one label, the joint model is logit adjustment.
        return len(task.groups.labels) > 1 or self.method.balance != "joint"

    def obstacle(self, task: Task) -> str | None:
        if self.method.penalty and len(task.groups.labels) < 2:
            return "a penalty needs a nuisance to keep apart from the target"
        return too_few_to_balance(task) if self._needs_groups else None

    def misfit(self, task: Task) -> str | None:
        share = np.mean(task.groups.numbers[task.split["train"]] >= 0)
        if self._needs_groups and share < _MOSTLY:
            return f"they balance only the {share:.1%} of the training rows that have every label"
        plain_joint = self.method.balance == "joint" and not self.method.penalty
        if plain_joint and not (share or task.has_groups):
            return "no row shows how the labels go together"
        return None

    def fit(self, task: Task, seed: int) -> Classifier:
        x = task.rows(task.measured("validation"))[0]
        model = self._train(task, task.split["train"], seed, lambda m: apply(m._quick_call(), x))
        return Classifier.of(model).with_probes(task)

    def _train(
        self, task: Task, rows: np.ndarray, seed: int, validate: Callable[[SubspaceModel], Outputs]
    ) -> SubspaceModel:
        """`validate` gives a checkpoint's outputs for the validation rows."""
        encoder, recipe, method = self.setup.encoder, self.setup.recipe, self.method
        names = task.groups.labels if method.penalty or method.balance else task.targets
        sizes = {name: task.groups.sizes[name] for name in names}
        usable = np.any([task.groups.labels[name] >= 0 for name in names], axis=0)
        x, labels = task.rows(rows[usable[rows]])

        def standing(model: SubspaceModel) -> float:
            return float(score(task, "validation", [validate(model)]).standing()[0])

        latent = len(sizes) * max(_SUBSPACE, *sizes.values())
        callbacks = [ticker(self.setup)]
        # The classes' accuracies alone would favour the checkpoint that leans most.
        if task.has_groups:
            callbacks.append(Checkpoint(standing))
        return train(
            method,
            functools.partial(encoder.build, latent, seed=seed),
            sizes,
            x,
            {name: labels[name] for name in names},
            architecture=(encoder.key, task.digest),
            recipe=recipe,
            seed=seed,
            callbacks=callbacks,
            placement=self.setup.placement,
        )
