"""Boosted trees with group weights: what one would use on a table instead."""

import dataclasses

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.class_weight import compute_sample_weight

from cmikeras._core.types import ArrayLike, Outputs
from cmikeras._data.errors import worst_error
from cmikeras._data.rows import whole
from cmikeras._data.scoring import score
from cmikeras._data.task import Task
from cmikeras._entrants.entrant import Entrant, too_few_to_balance
from cmikeras._entrants.regression import balancing
from cmikeras.evaluation._errors import fences

_LEAVES = (4, 31)  # The validation rows choose.
_MAX_CELLS = 5_000_000  # Of the training rows. More are thinned, to bound time and memory.
_MAX_CATEGORY = 254  # scikit-learn takes no more. They are numbered from the commonest.


@dataclasses.dataclass(frozen=True)
class Forest:
    models: dict[str, BaseEstimator]
    categorical: np.ndarray

    def outputs(self, x: ArrayLike) -> Outputs:
        matrix = as_matrix(x, self.categorical)
        return {name: _output(model, matrix) for name, model in self.models.items()}


def _output(model: BaseEstimator, matrix: np.ndarray) -> np.ndarray:
    if is_regressor(model):
        return model.predict(matrix)[:, None]
    return np.log(model.predict_proba(matrix).clip(1e-30))


class Trees(Entrant):
    seeded = False

    def applies(self, task: Task) -> bool:
        kinds = {column.kind for column in task.inputs.features}
        return bool(kinds) and "text" not in kinds

    def obstacle(self, task: Task) -> str | None:
        if not self.applies(task):
            return "the trees take a table without text"
        reason = too_few_to_balance(task)
        labels = task.groups.at(_rows(task))
        if any(len(np.unique(labels[name])) < task.groups.sizes[name] for name in task.targets):
            return reason or "some class has no training row with every label"
        return reason

    def fit(self, task: Task, seed: int) -> Forest:
        rows = _rows(task)
        categorical = np.isin(np.arange(task.inputs.x.shape[1]), self.setup.encoder.categories)
        x, labels = task.rows(rows)
        matrix = as_matrix(x, categorical)
        kind = HistGradientBoostingClassifier
        weights = compute_sample_weight("balanced", task.groups.numbers[rows])
        if task.is_numeric:
            kind, weights = HistGradientBoostingRegressor, balancing(task, rows)
            numbers = {name: target.values[rows] for name, target in task.targets.items()}
            labels = {name: each.clip(*fences(each)) for name, each in numbers.items()}

        def grow(name: str, leaves: int) -> BaseEstimator:
            trees = kind(
                max_leaf_nodes=leaves,
                categorical_features=categorical,
                early_stopping=False,
                random_state=seed,
            )
            return trees.fit(matrix, labels[name], sample_weight=weights)

        def standing(forest: Forest) -> float:
            outputs = forest.outputs(task.rows(task.measured("validation"))[0])
            if task.is_numeric:
                return -worst_error(task, outputs)
            return score(task, "validation", [outputs]).standing()[0]

        forests = [
            Forest({name: grow(name, leaves) for name in task.targets}, categorical)
            for leaves in _LEAVES
        ]
        return max(forests, key=standing)


def as_matrix(x: ArrayLike, categorical: np.ndarray) -> np.ndarray:
    matrix = whole(x).astype("float32", copy=False)
    matrix[:, categorical] = matrix[:, categorical].clip(max=_MAX_CATEGORY)
    return matrix


def _rows(task: Task) -> np.ndarray:
    """Training rows with every label."""
    train = task.split["train"]
    rows = train[task.groups.numbers[train] >= 0]
    most = _MAX_CELLS // task.inputs.x.shape[1]
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])
