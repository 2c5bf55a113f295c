"""A method on a linear encoder, where its objective is convex: solved, and not trained by steps.

A penalty becomes a constraint. A label's logits may not covary with the other labels, within each
of its own classes for CMI, and over all rows for MI.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import Sizes
from cmikeras._core.types import Outputs
from cmikeras._data.scoring import training_mix, validation_loss
from cmikeras._data.task import Task
from cmikeras._encoders.linear import Design, Linear
from cmikeras._entrants import losses
from cmikeras._entrants.entrant import Entrant
from cmikeras._entrants.lanes import waiting
from cmikeras._entrants.solver import Barred, Loss, solve
from cmikeras._serving.classifier import Classifier

_PENALTIES = 10.0 ** -np.arange(1.5, 7.6, 0.5)  # On the mean loss, for rows of about length 1.
_STRONGEST = 100.0  # On the summed loss. With many rows, the path starts further down.
_PATIENCE = 2
# With fewer validation rows in a group, and a design of no more values, fits are cross-validated.
_ENOUGH_ROWS, _CHEAP, _FOLDS = 300, 3_000_000, 5


@dataclasses.dataclass(frozen=True)
class Solved(Entrant):
    only: np.ndarray | None = None  # The rows that count, with every group alike, as for DFR.

    saves, seeded = True, False

    @property
    def balances(self) -> bool:
        return self.method.balance is not None or self.only is not None

    def fit(self, task: Task, seed: int) -> Classifier:
        linear, sizes = self.setup.encoder.linear, task.groups.sizes
        assert linear is not None
        labels = task.groups.at(task.split["train"])
        fitted, penalty = best_on_path(
            task,
            linear,
            self._loss(task, labels),
            sizes,
            list(self._barred(linear.design, labels, sizes)),
            lambda outputs: validation_loss(task, outputs, even=self.balances),
        )
        few = task.groups.counts(task.split["validation"]).min() < _ENOUGH_ROWS
        if task.has_groups and few and linear.design.size <= _CHEAP:
            return dataclasses.replace(fitted, folds=self._cross_fit(task, linear.design, penalty))
        return fitted

    def _cross_fit(self, task: Task, design: Design, penalty: float) -> Outputs:
        """Each training row's outputs, from a fit that left it out."""
        rows, sizes = task.split["train"], task.groups.sizes
        units = rows if task.subjects is None else task.subjects[rows]
        folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % _FOLDS
        found = np.empty((len(rows), sum(sizes.values())), "float32")
        for fold in range(_FOLDS):
            out = folds == fold
            labels = {name: np.where(out, -1, each) for name, each in task.groups.at(rows).items()}
            barred = list(self._barred(design, labels, sizes))
            with waiting():
                path = solve(
                    design, self._loss(task, labels), found.shape[1], np.array([penalty]), barred
                )
                kernel, bias = next(path)
            found[out] = (design.times(kernel) + bias)[out]
        return {name: found[:, place] for name, place in losses.places(sizes).items()}

    def _loss(self, task: Task, labels: Labels) -> Loss:
        sizes, rows = task.groups.sizes, len(task.split["train"])
        if self.only is not None:
            chosen = np.isin(task.split["train"], self.only)
            labels = {name: np.where(chosen, column, -1) for name, column in labels.items()}
            return losses.weighted(labels, sizes, chosen * losses.group_weights(labels, sizes))
        match self.method.balance:
            case "weights":
                return losses.weighted(labels, sizes, losses.group_weights(labels, sizes))
            case "logits":
                offsets = losses.adjustments(labels, sizes, _prior(task))
                return losses.weighted(labels, sizes, np.ones(rows), offsets)
            case "dro":
                return losses.worst_group(labels, sizes)
            case "joint":
                return losses.joint(labels, sizes, _prior(task))
        return losses.weighted(labels, sizes, np.ones(rows))

    def _barred(self, design: Design, labels: Labels, sizes: Sizes) -> Iterator[Barred]:
        for name, place in losses.places(sizes).items() if self.method.penalty else ():
            residuals = []
            for other in [each for each in sizes if each != name]:
                both = (labels[name] >= 0) & (labels[other] >= 0)
                within = labels[name] * both if self.method.penalty == "cmi" else 0 * both
                marks = np.eye(sizes[other])[labels[other]] * both[:, None]
                sums = np.zeros((sizes[name], sizes[other]))
                np.add.at(sums, within, marks)
                means = sums / sums.sum(axis=1, keepdims=True).clip(1)
                residuals.append((marks - means[within]) * both[:, None])
            yield Barred(place, design.transposed_times(np.hstack(residuals)))


def _prior(task: Task) -> np.ndarray:
    return training_mix(task) + 0.5 / len(task.split["train"])  # No group is impossible.


def best_on_path(
    task: Task,
    linear: Linear,
    loss: Loss,
    sizes: Sizes,
    barred: Sequence[Barred],
    judge: Callable[[Outputs], float],
    **options: float,
) -> tuple[Classifier, float]:
    """Weaken the ridge penalty while `judge` of the measured validation rows' outputs falls."""
    design, places = linear.design, losses.places(sizes)
    penalties = _PENALTIES[_PENALTIES * len(design.dense) <= _STRONGEST]
    measured = np.isin(task.split["validation"], task.measured("validation"))
    path = solve(design, loss, sum(sizes.values()), penalties, barred, **options)
    lowest, worse = math.inf, 0
    for penalty in penalties:
        with waiting():
            kernel, bias = design.unturned(*next(path))
        found = linear.validate(kernel, bias)[measured]
        value = judge({name: found[:, place] for name, place in places.items()})
        worse += 1
        if value < lowest:
            lowest, worse, best = value, 0, (kernel, bias, penalty)
        if worse == _PATIENCE:
            break
    if lowest == math.inf:
        raise FloatingPointError("The solver found no finite solution. Check the inputs' scale.")
    kernel, bias, penalty = best
    picks = np.eye(len(bias), dtype="float32")
    heads = {name: [picks[:, at], bias[at].astype("float32")] for name, at in places.items()}
    return Classifier(linear.trunk(kernel), heads), penalty
