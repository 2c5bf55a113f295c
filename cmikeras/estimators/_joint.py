"""The joint model: learn the target and the nuisance together, and then take their link out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from cmikeras._core.types import ArrayLike
from cmikeras.estimators import _decision, _wrapping
from cmikeras.estimators._cure import CureClassifier, Fit
from cmikeras.estimators._linear import fit_linear
from cmikeras.evaluation._folds import Pair
from cmikeras.evaluation._labelling import MIN_COMPLETE_ROWS, POOLS, Labelling


class JointClassifier(CureClassifier):
    """Any classifier, with the link between its target and a nuisance removed.

    Copies of `estimator` learn the target and the nuisance on each of three folds. Their held-out
    outputs show how likely a row is in each group, which is a class with a level of the nuisance.
    Those likelihoods are weighed as if the two labels were independent.

    Args:
        estimator: Any classifier with `predict_proba`, a Pipeline too. It need not take weights.
            By default a linear model, with its penalty tuned.
        costs: What it costs to miss each class, as in `{"ill": 5, "well": 1}`. The decision then
            has the lowest expected cost. By default it is one rule on the probabilities for
            everybody, chosen for the worst group's accuracy.
        even_out: Whether each group gets a rule of its own. The inferred nuisance then moves
            decisions on purpose, which some fields forbid. The probabilities stay the same.
        cv: The folds that calibrate and tune: their number, a splitter, or pairs of indices.
        random_state: The seed of those folds.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.

    >>> from sklearn.linear_model import LogisticRegression
    >>> random = np.random.default_rng(0)
    >>> ill = random.integers(2, size=4000)
    >>> site = ill ^ (random.random(4000) < 0.1)  # Nine in ten of the ill are at site 1.
    >>> X = random.normal(2 * np.column_stack([ill, site]))
    >>> plain = LogisticRegression().fit(X, ill)
    >>> cure = JointClassifier(LogisticRegression()).fit(X, ill, nuisance=site)
    >>> unusual = ill != site
    >>> [round(each.score(X[unusual], ill[unusual]), 1) for each in (plain, cure)]
    [0.7, 0.8]
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        costs: Mapping | None = None,
        even_out: bool = False,
        cv: Any = 3,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.costs = costs
        self.even_out = even_out
        self.cv = cv
        self.random_state = random_state

    def _simplified(self, labelling: Labelling) -> Labelling:
        """A wrapped estimator learns one nuisance of few levels, which bounds its time."""
        found = labelling.simplified()
        levels = np.prod([found.groups.sizes[name] for name in found.nuisances])
        most = max(POOLS, found.groups.sizes[found.targets[0]])
        return found.pooled(most) if self.estimator is not None and levels > most else found

    def _fit_heads(self, x: ArrayLike, labelling: Labelling, folds: list[Pair]) -> Fit:
        if self.estimator is None:
            return fit_linear(x, labelling, folds, balance="joint")
        _wrapping.check_classifier(self.estimator)
        if labelling.nuisances and labelling.counts.sum() < MIN_COMPLETE_ROWS:
            raise ValueError(
                f"`nuisance` must be known in at least {MIN_COMPLETE_ROWS} rows that have a "
                f"target. Received: {labelling.counts.sum()}. Label about 100 of each group."
            )
        estimators, classes = dict.fromkeys(labelling.targets, self.estimator), dict(self._classes)
        for name in labelling.nuisances:
            estimators[name] = _wrapping.for_a_nuisance(self.estimator)
            classes[name] = np.arange(labelling.groups.sizes[name])
        labels = labelling.groups.labels
        return _wrapping.fit_copies(estimators, x, labels, classes, folds, refit=False)

    def _calibrated(self, fit: Fit, held: Labelling, trained: Labelling) -> _decision.Decision:
        is_wrapped = self.estimator is not None and bool(held.nuisances)
        if is_wrapped or _decision.can_calibrate_groups(held):
            return _decision.by_groups(fit.outputs, held, trained)
        return super()._calibrated(fit, held, trained)
