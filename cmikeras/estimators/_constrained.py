"""The conditional constraint: an output uncorrelated with the nuisance, given the target."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from cmikeras._core.groups import Groups, quartiles
from cmikeras._core.types import ArrayLike, Outputs
from cmikeras.estimators import _wrapping
from cmikeras.estimators._cure import CureRegressor, Fit, Heads
from cmikeras.estimators._linear import fit_linear
from cmikeras.evaluation._folds import Pair, stratified
from cmikeras.evaluation._labelling import Labelling


class ConstrainedRegressor(CureRegressor):
    """A regressor whose output, at one true value of the target, does not follow the nuisance.

    Copies of `estimator` learn the target, and what the nuisance alone suggests of it, on each of
    three folds. A linear head on their held-out outputs then meets the constraint.

    Args:
        estimator: Any regressor, a Pipeline too. It need not take weights. By default the head
            sits on the features themselves, and is constrained for each level of the nuisance.
        cv: As in `JointClassifier`.
        random_state: As in `JointClassifier`.

    >>> from sklearn.linear_model import Ridge
    >>> random = np.random.default_rng(0)
    >>> town = random.integers(2, size=4000)
    >>> price = random.normal(town)
    >>> X = np.column_stack([random.normal(price), town])
    >>> models = Ridge().fit(X, price), ConstrainedRegressor(Ridge()).fit(X, price, nuisance=town)
    >>> [float(np.ptp(each.predict([[0, 0], [0, 1]])).round(1)) for each in models]
    [0.5, 0.0]
    """

    def __init__(
        self, estimator: BaseEstimator | None = None, *, cv: Any = 3, random_state: int | None = 0
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.random_state = random_state

    def _fit_heads(self, x: ArrayLike, labelling: Labelling, folds: list[Pair]) -> Fit:
        if self.estimator is None:
            return fit_linear(x, labelling, folds, penalty="constraint")
        hinted = _with_hints(labelling)
        estimators = dict.fromkeys(hinted.nuisances, _wrapping.for_a_nuisance(self.estimator))
        estimators |= dict.fromkeys(hinted.targets, self.estimator)
        if not hinted.nuisances:
            return _wrapping.fit_copies(estimators, x, hinted.numbers, {}, folds)
        below = _wrapping.fit_copies(estimators, x, hinted.numbers, {}, folds, refit=False)
        held = hinted.at(below.rows)
        features = np.hstack(list(below.outputs.values()))
        top = fit_linear(features, held, stratified(held, 3, 0), penalty="constraint")
        return top._replace(heads=_Stacked(below.heads, top.heads))


@dataclasses.dataclass(frozen=True)
class _Stacked:
    below: Heads
    top: Heads

    def outputs(self, x: ArrayLike) -> Outputs:
        return self.top.outputs(np.hstack(list(self.below.outputs(x).values())))


def _with_hints(labelling: Labelling) -> Labelling:
    """Each nuisance as a number: a level becomes the first target's mean at that level."""
    numbers, labels = dict(labelling.numbers), labelling.groups.labels
    target = pd.Series(numbers[labelling.targets[0]])
    for name in set(labelling.nuisances) - set(numbers):
        means = target.groupby(labels[name]).transform("mean")
        numbers[name] = means.where(labels[name] >= 0).to_numpy()
    ranges = {name: quartiles(numbers[name]) for name in labels}
    classes = {name: list(map(str, range(each.max() + 1))) for name, each in ranges.items()}
    return Labelling(Groups(ranges, classes), labelling.targets, numbers)
