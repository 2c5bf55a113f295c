"""The methods for numeric targets: solved on a linear encoder, and else trained by steps."""

import dataclasses
import functools
from collections.abc import Hashable

import numpy as np

from cmikeras._core.attributes import CONTINUOUS, is_labelled
from cmikeras._core.groups import group_numbers, select
from cmikeras._core.methods import BASELINE, METHODS, Method
from cmikeras._core.types import Outputs
from cmikeras._data.errors import others, plain_error, worst_error
from cmikeras._data.task import Task
from cmikeras._encoders.choice import standardised
from cmikeras._encoders.linear import Linear
from cmikeras._entrants.checkpoint import Checkpoint, ticker
from cmikeras._entrants.entrant import Entrant, too_few_to_balance
from cmikeras._entrants.solved import best_on_path
from cmikeras._entrants.solver import Barred
from cmikeras._entrants.training import train
from cmikeras._serving.classifier import Classifier, apply
from cmikeras.evaluation._errors import Scale
from cmikeras.evaluation._stake import independence_weights
from cmikeras.models import SubspaceModel

_SUBSPACE = 5


class Regression(Entrant):
    saves = True

    @property
    def seeded(self) -> bool:  # type: ignore[override]
        return self._linear is None

    @property
    def lane(self) -> Hashable:
        return self.method.training if self._linear else self.method.penalty

    @property
    def _linear(self) -> Linear | None:
        return self.setup.encoder.linear if self.setup.encoder.is_linear else None

    @property
    def _is_ordinary(self) -> bool:
        return self.method.training == METHODS[BASELINE].training

    def obstacle(self, task: Task) -> str | None:
        if self._is_ordinary:
            return None
        if len(task.groups.labels) < 2:
            return "they need a nuisance to keep apart from the target"
        return too_few_to_balance(task) or (
            None if task.has_groups else "too few rows have every label"
        )

    def fit(self, task: Task, seed: int) -> Classifier:
        rows = task.split["train"]
        if self._linear:
            return self._solve(task, self._linear, rows)
        if self.method.balance:  # Rows are repeated by their weights.
            shares = np.cumsum(balancing(task, rows))
            rows = rows[
                np.searchsorted(shares, np.linspace(0, shares[-1], 4 * len(rows) + 1)[:-1], "right")
            ]
        return self._train(task, rows, seed, Method("", "", "", self.method.penalty))

    def _judge(self, task: Task, standard: Outputs, *, flat: bool = False) -> float:
        """Of outputs for the validation rows, in the standard units that models learn.

        A constrained head's error is `flat` over the mixes, and the steadiest is that as trained.
        """
        scales = _scales(task)
        outputs = {name: scales[name].in_units(standard[name]) for name in task.targets}
        return (plain_error if flat or self._is_ordinary else worst_error)(task, outputs)

    def _directions(self, task: Task, name: str, rows: np.ndarray) -> np.ndarray | None:
        """What a solved head's outputs must be uncorrelated with, for each of `rows`."""
        return residuals(task, name, rows, nonlinear=True) if self.method.penalty else None

    def _solve(self, task: Task, linear: Linear, rows: np.ndarray) -> Classifier:
        scales = _scales(task)
        wanted = np.array(
            [scales[name].standard(each.values[rows]) for name, each in task.targets.items()]
        )
        weights = ~np.isnan(wanted) * (balancing(task, rows) if self.method.balance else 1.0)
        weights, wanted = weights / weights.sum(axis=1, keepdims=True), np.nan_to_num(wanted)

        def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
            errors = outputs - wanted
            return np.sum(weights * errors**2) / 2, weights * errors

        barred = []
        for place, name in enumerate(task.targets):
            found = self._directions(task, name, rows)
            if found is not None:
                barred.append(
                    Barred(slice(place, place + 1), linear.design.transposed_times(found))
                )
        sizes, judge = (
            dict.fromkeys(task.targets, 1),
            functools.partial(self._judge, task, flat=bool(barred)),
        )
        return _in_units(
            task, best_on_path(task, linear, loss, sizes, barred, judge, curvature=1.0)[0]
        )

    def _train(self, task: Task, rows: np.ndarray, seed: int, method: Method) -> Classifier:
        encoder, scales = self.setup.encoder, _scales(task)
        names = list(task.groups.labels if method.penalty else task.targets)
        attributes = {
            name: CONTINUOUS if name in scales else task.groups.sizes[name] for name in names
        }
        labels = task.groups.labels | {
            name: scales[name].standard(task.numbers[name]) for name in scales
        }
        rows = rows[np.any([is_labelled(labels[name][rows]) for name in names], axis=0)]
        held_out = task.rows(task.measured("validation"))[0]

        def merit(model: SubspaceModel) -> float:
            outputs = apply(model._quick_call(), held_out)
            return -self._judge(task, {name: each.reshape(-1, 1) for name, each in outputs.items()})

        width = max(_SUBSPACE, *(kind for kind in attributes.values() if isinstance(kind, int)), 1)
        model = train(
            method,
            functools.partial(encoder.build, len(names) * width, seed=seed),
            attributes,
            task.rows(rows)[0],
            {name: labels[name][rows] for name in names},
            architecture=(encoder.key, task.digest),
            recipe=self.setup.recipe,
            seed=seed,
            callbacks=[ticker(self.setup), Checkpoint(merit)],
            placement=self.setup.placement,
        )
        return _in_units(task, Classifier.of(model))


class Constrained(Regression):
    """A linear head whose output is uncorrelated with the nuisances, given the target."""

    def _directions(self, task: Task, name: str, rows: np.ndarray) -> np.ndarray:
        return residuals(task, name, rows, nonlinear=False)

    def fit(self, task: Task, seed: int) -> Classifier:
        rows = task.split["train"]
        if self._linear:
            return self._solve(task, self._linear, rows)
        base = METHODS[BASELINE]
        trunk = Regression(base, self.setup)._train(task, rows, seed, base).trunk
        features = (apply(trunk, task.rows(each)[0]) for each in (rows, task.split["validation"]))
        linear = standardised(*features)[2]
        if linear is None:
            raise FloatingPointError("The encoder's last layer is too wide to solve a head on.")
        return self._solve(task, linear, rows).behind(trunk)


def balancing(task: Task, rows: np.ndarray) -> np.ndarray:
    """Weights under which the first target's ranges are independent of the other labels."""
    labels = task.groups.at(rows)
    first = labels.pop(next(iter(task.targets)))
    sizes = {name: task.groups.sizes[name] for name in labels}
    return independence_weights(first, group_numbers(labels, sizes) if sizes else 0 * first)


def residuals(task: Task, name: str, rows: np.ndarray, *, nonlinear: bool) -> np.ndarray:
    """What a smooth curve of the target leaves of the other labels, and 0 where one is missing.

    If `nonlinear`, also of their products with the target, and of the numbers' squares.
    """
    scales, target, found = _scales(task), task.targets[name].values[rows], []
    for other, values in select(others(task, name), rows).items():
        both = is_labelled(values) & ~np.isnan(target)
        curves = scales[name].curves(target[both])
        if other in scales:
            columns = scales[other].standard(values[both])[:, None]
        else:
            columns = np.eye(task.groups.sizes[other])[values[both]]
        columns = columns - curves @ np.linalg.lstsq(curves, columns)[0]
        if nonlinear:
            squares = columns[:, : int(other in scales)] ** 2
            columns = np.hstack([columns, columns * curves[:, [2]], squares])
            columns = columns - curves @ np.linalg.lstsq(curves, columns)[0]
        found.append(np.zeros((len(rows), columns.shape[1])))
        found[-1][both] = columns
    return np.hstack(found)


def _scales(task: Task) -> dict[str, Scale]:
    trained = select(task.numbers, task.split["train"])
    return {name: Scale(values[~np.isnan(values)]) for name, values in trained.items()}


def _in_units(task: Task, fitted: Classifier) -> Classifier:
    scales = _scales(task)
    heads = {name: scales[name].head_in_units(*fitted.heads[name]) for name in task.targets}
    return dataclasses.replace(fitted, heads=heads)
