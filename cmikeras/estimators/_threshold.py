"""The baseline: an ordinary model, with only its decision tuned."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import BaseEstimator

from cmikeras._core.types import ArrayLike
from cmikeras.estimators import _decision, _wrapping
from cmikeras.estimators._cure import CureClassifier, Fit
from cmikeras.estimators._linear import fit_linear
from cmikeras.evaluation._folds import Pair
from cmikeras.evaluation._labelling import Labelling


class ThresholdClassifier(CureClassifier):
    """Any classifier as it is, with one threshold for everybody that serves the worst group.

    It leans as much as `estimator` does. Yet where a class is rare, it often gains nearly as much
    as a cure, and so `compare` keeps it as a baseline.

    Args:
        estimator: Any classifier with `predict_proba`. By default a linear model.
        costs: As in `JointClassifier`.
        cv: As in `JointClassifier`.
        random_state: As in `JointClassifier`.

    >>> import numpy as np
    >>> random = np.random.default_rng(0)
    >>> ill = random.random(4000) < 0.1
    >>> X = random.normal(2 * ill)[:, None]
    >>> tuned = ThresholdClassifier().fit(X, ill)
    >>> round(tuned.score(X[ill], ill[ill]), 1), float(tuned.predict_proba(X)[:, 1].mean().round(1))
    (0.8, 0.1)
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
            return fit_linear(x, labelling.only(labelling.targets), folds)
        _wrapping.check_classifier(self.estimator)
        estimators = dict.fromkeys(labelling.targets, self.estimator)
        return _wrapping.fit_copies(estimators, x, labelling.groups.labels, self._classes, folds)

    def _calibrated(self, fit: Fit, held: Labelling, trained: Labelling) -> _decision.Decision:
        return _decision.by_targets(fit.outputs, held, trained, unlinked=False)
