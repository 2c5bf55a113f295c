"""What all cures share. A cure fits a head for each label, and says how those are to be read."""

import copy
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from cmikeras._core.checks import check_integer, check_seed
from cmikeras._core.types import ArrayLike, Outputs
from cmikeras._core.weights import group_weights
from cmikeras.estimators import _decision
from cmikeras.estimators._labels import read_costs, read_labels
from cmikeras.evaluation._folds import Pair, stratified
from cmikeras.evaluation._labelling import Labelling


class Heads(Protocol):
    def outputs(self, x: ArrayLike) -> Outputs:
        """`(rows, classes)` logits, or `(rows, 1)` numbers, for each label that it knows."""


class Fit(NamedTuple):
    """The heads, and their outputs for rows that they did not learn."""

    heads: Heads
    rows: np.ndarray
    outputs: Outputs


def trained_rows(folds: list[Pair]) -> np.ndarray:
    """A row that only ever is held out, such as a validation row of the user's, trains nothing."""
    return np.unique(np.concatenate([train for train, _ in folds]))


def balancing(labelling: Labelling) -> np.ndarray:
    """Group weights for the first target. A row that lacks it has the mean weight, 1."""
    first, *others = labelling.groups.labels.values()
    known, weights = first >= 0, np.ones(len(first))
    columns = np.column_stack(others or [0 * first])[known]
    weights[known] = group_weights(first[known], columns, keep_frequencies=labelling.is_numeric)
    return weights


class Cure(BaseEstimator):
    __metadata_request__fit = {"nuisance": True}  # noqa: RUF012

    estimator: BaseEstimator | None = None
    cv: Any = 3
    random_state: int | None = 0

    def fit(self, X: ArrayLike, y: ArrayLike, *, nuisance: ArrayLike = None) -> Self:
        """Learn to predict `y` without leaning on its link to `nuisance`.

        Args:
            X: The features, without the nuisance. They reach a wrapped estimator as they came.
            y: Each row's class or number. A DataFrame may hold several targets, with gaps.
            nuisance: One column or several, of classes or numbers, with gaps. Without it there
                is no link to remove. New rows need not hold it.

        Returns:
            The fitted estimator.

        Raises:
            ValueError: If the lengths differ, or `y` does not vary.
        """
        self._fit(X, y, nuisance)
        return self

    def _fit(self, X: ArrayLike, y: ArrayLike, nuisance: ArrayLike) -> tuple[Labelling, Fit]:
        """The estimator keeps no row, so what is known of the held-out ones is returned."""
        raise NotImplementedError

    def _fit_heads(self, x: ArrayLike, labelling: Labelling, folds: list[Pair]) -> Fit:
        raise NotImplementedError

    def _features(self, X: ArrayLike, *, reset: bool) -> ArrayLike:
        """A wrapped estimator checks them itself, and a DataFrame may hold words and gaps."""
        if self.estimator is None and not isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, accept_sparse="csr", dtype="numeric")
        if reset or self.estimator is None:
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _folds(self, x: ArrayLike, labelling: Labelling) -> list[Pair]:
        check_consistent_length(x, labelling.groups.numbers)
        if isinstance(self.cv, numbers.Integral):
            count = check_integer("cv", self.cv, minimum=2)
            return stratified(labelling, count, check_seed(self.random_state))
        first = labelling.groups.labels[labelling.targets[0]]
        pairs = self.cv.split(x, first) if hasattr(self.cv, "split") else self.cv
        return [(np.asarray(train), np.asarray(held)) for train, held in pairs]

    def _outputs(self, X: ArrayLike) -> Outputs:
        check_is_fitted(self, "heads_")
        return self.heads_.outputs(self._features(X, reset=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if self.estimator is not None:
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags


class CureClassifier(ClassifierMixin, Cure):
    costs: Mapping | None = None
    even_out: bool = False

    def _calibrated(self, fit: Fit, held: Labelling, trained: Labelling) -> _decision.Decision:
        """By default the target's own head is taken to be free of the link."""
        return _decision.by_targets(fit.outputs, held, trained, unlinked=True)

    def _simplified(self, labelling: Labelling) -> Labelling:
        """The labels that the heads learn."""
        return labelling.simplified()

    def _fit(self, X: ArrayLike, y: ArrayLike, nuisance: ArrayLike) -> tuple[Labelling, Fit]:
        x = self._features(X, reset=True)
        labelling, self._classes = read_labels(y, nuisance, numeric=False)
        costs = None if self.costs is None else read_costs(self.costs, self._classes)
        if costs is not None and self.even_out:
            raise ValueError("`costs` and `even_out` each set the decision. Keep one of them.")
        labelling = self._simplified(labelling)
        folds = self._folds(x, labelling)
        fit = self._fit_heads(x, labelling, folds)
        held = labelling.at(fit.rows)
        decision = self._calibrated(fit, held, labelling.at(trained_rows(folds)))
        if costs is None:
            decision = _decision.for_worst_group(
                decision, fit.outputs, held, even_out=self.even_out
            )
        else:
            decision = _decision.for_costs(decision, costs)
        self.heads_, self.decision_ = fit.heads, decision
        self.classes_ = _one_or_all(self._classes)
        return labelling, fit

    def predict_proba(self, X: ArrayLike) -> ArrayLike:
        """Calibrated probabilities, `(rows, classes)`. For several targets, a list of those."""
        outputs = self._outputs(X)
        found = self.decision_.log_probabilities(outputs)
        chances = {name: np.exp(each, dtype=float) for name, each in found.items()}
        return _one_or_all({name: p / p.sum(axis=1, keepdims=True) for name, p in chances.items()})

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The decisions, which need not be the likeliest classes. For several targets, a frame."""
        outputs = self._outputs(X)
        votes = self.decision_.votes(outputs)
        return _column_or_frame(
            {name: self._classes[name][each.argmax(axis=1)] for name, each in votes.items()}
        )

    def _untuned(self) -> Self:
        """The same fit, deciding for the likeliest class."""
        twin = copy.copy(self)
        twin.decision_ = self.decision_.untuned()
        return twin


class CureRegressor(RegressorMixin, Cure):
    def _fit(self, X: ArrayLike, y: ArrayLike, nuisance: ArrayLike) -> tuple[Labelling, Fit]:
        x = self._features(X, reset=True)
        labelling = read_labels(y, nuisance, numeric=True)[0].simplified()
        fit = self._fit_heads(x, labelling, self._folds(x, labelling))
        self.heads_, self._targets = fit.heads, labelling.targets
        return labelling, fit

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The numbers, in the target's units. For several targets, a frame."""
        outputs = self._outputs(X)
        return _column_or_frame({name: outputs[name][:, 0].astype(float) for name in self._targets})


def _one_or_all(by_target: Outputs) -> ArrayLike:
    first, *others = by_target.values()
    return [first, *others] if others else first


def _column_or_frame(by_target: Outputs) -> ArrayLike:
    return pd.DataFrame(by_target) if len(by_target) > 1 else _one_or_all(by_target)
