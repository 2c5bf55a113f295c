"""Group weights: rows are weighted so that the nuisance says nothing of the target."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import BaseEstimator

from cmikeras._core.types import ArrayLike
from cmikeras.estimators import _wrapping
from cmikeras.estimators._cure import CureClassifier, CureRegressor, Fit, balancing, trained_rows
from cmikeras.estimators._linear import fit_linear
from cmikeras.evaluation._folds import Pair
from cmikeras.evaluation._labelling import Labelling


class ReweightedClassifier(CureClassifier):
    """A classifier that is trained with every group weighted alike, then calibrated and tuned.

    Args:
        estimator: Any classifier with `predict_proba` whose `fit` takes `sample_weight`. In a
            Pipeline the last step gets the weights. By default a linear model.
        costs: As in `JointClassifier`.
        cv: As in `JointClassifier`.
        random_state: As in `JointClassifier`.

    >>> import numpy as np
    >>> from sklearn.linear_model import LogisticRegression
    >>> random = np.random.default_rng(0)
    >>> ill = random.integers(2, size=4000)
    >>> site = ill ^ (random.random(4000) < 0.1)
    >>> X, unusual = random.normal(2 * np.column_stack([ill, site])), ill != site
    >>> cure = ReweightedClassifier(LogisticRegression()).fit(X, ill, nuisance=site)
    >>> round(cure.score(X[unusual], ill[unusual]), 1)
    0.8
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        costs: Mapping | None = None,
        cv: Any = 3,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.costs = costs
        self.cv = cv
        self.random_state = random_state

    def _fit_heads(self, x: ArrayLike, labelling: Labelling, folds: list[Pair]) -> Fit:
        if self.estimator is None:
            return fit_linear(x, labelling, folds, balance="weights")
        _wrapping.check_classifier(self.estimator)
        estimators, labels = (
            dict.fromkeys(labelling.targets, self.estimator),
            labelling.groups.labels,
        )
        weights = balancing(labelling)
        return _wrapping.fit_copies(estimators, x, labels, self._classes, folds, weights=weights)


class ReweightedRegressor(CureRegressor):
    """A regressor that is trained with the target's quartiles made independent of the nuisance.

    Args:
        estimator: Any regressor whose `fit` takes `sample_weight`. In a Pipeline the last step
            gets the weights. By default a linear model.
        cv: The folds that tune the linear model's penalty, as in `JointClassifier`.
        random_state: Their seed.

    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> random = np.random.default_rng(0)
    >>> town = random.integers(2, size=4000)
    >>> price = random.normal(town)
    >>> X = np.column_stack([random.normal(price), town])
    >>> models = Ridge().fit(X, price), ReweightedRegressor(Ridge()).fit(X, price, nuisance=town)
    >>> [float(np.ptp(each.predict([[0, 0], [0, 1]])).round(1)) for each in models]
    [0.5, 0.1]
    """

    def __init__(
        self, estimator: BaseEstimator | None = None, *, cv: Any = 3, random_state: int | None = 0
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.random_state = random_state

    def _fit_heads(self, x: ArrayLike, labelling: Labelling, folds: list[Pair]) -> Fit:
        if self.estimator is None:
            return fit_linear(x, labelling, folds, balance="weights")
        targets = labelling.only(labelling.targets).numbers
        rows, weights = trained_rows(folds), balancing(labelling)
        return _wrapping.fit_whole(self.estimator, x, targets, rows, weights)
