"""Copies of the user's estimator as heads."""

import dataclasses
import inspect

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, indexable

from cmikeras._core.types import ArrayLike, Outputs
from cmikeras.estimators._cure import Fit, trained_rows
from cmikeras.evaluation._folds import Pair

_SUREST = 1e-4  # A forest's 0 and 1 would have no logit.
# Settings that speak of the user's own target, and so do not suit a model of the nuisance.
_OF_THE_TARGET = ("class_weight", "monotonic_cst", "monotone_constraints")


@dataclasses.dataclass(frozen=True)
class Wrapped:
    """A label's output is the mean of its models'. Numbers have no `classes`."""

    models: dict[str, list[BaseEstimator]]
    classes: dict[str, np.ndarray]

    def outputs(self, x: ArrayLike) -> Outputs:
        return {
            name: np.mean([_output(each, x, self.classes.get(name)) for each in models], axis=0)
            for name, models in self.models.items()
        }


def _output(model: BaseEstimator, x: ArrayLike, classes: np.ndarray | None) -> np.ndarray:
    if classes is None:
        return np.reshape(model.predict(x), (-1, 1))
    found = model.predict_proba(x)
    chances = np.zeros((len(found), len(classes)))  # Its rows may have lacked a class.
    chances[:, pd.Index(classes).get_indexer(model.classes_)] = found
    return np.log(chances + _SUREST)


def fit_copies(
    estimators: dict[str, BaseEstimator],
    x: ArrayLike,
    labels: Outputs,
    classes: dict[str, np.ndarray],
    folds: list[Pair],
    *,
    weights: np.ndarray | None = None,
    refit: bool = True,
) -> Fit:
    """For each label, a copy on each fold. Those are the heads, or if `refit`, one on all rows.

    A label holds places in its `classes`, with -1 for a gap, or else numbers.
    """
    (x,), models, outputs, everything = indexable(x), {}, {}, trained_rows(folds)
    for name, estimator in estimators.items():
        known = labels[name] >= 0 if name in classes else ~np.isnan(labels[name])
        y = classes[name][labels[name]] if name in classes else labels[name]
        parts = [train for train, _ in folds]
        if refit and len(parts[0]) < len(everything):
            parts.append(everything)
        copies = [_fitted(estimator, x, y, rows[known[rows]], weights) for rows in parts]
        outputs[name] = np.vstack(
            [
                _output(copy, _safe_indexing(x, held), classes.get(name))
                for copy, (_, held) in zip(copies, folds, strict=False)
            ]
        )
        models[name] = [copies[np.argmax(list(map(len, parts)))]] if refit else copies
    return Fit(Wrapped(models, classes), np.concatenate([held for _, held in folds]), outputs)


def fit_whole(
    estimator: BaseEstimator, x: ArrayLike, labels: Outputs, rows: np.ndarray, weights: np.ndarray
) -> Fit:
    """One copy for each of these numbers, which leave nothing to tune."""
    (x,) = indexable(x)
    models = {
        name: [_fitted(estimator, x, y, rows[~np.isnan(y[rows])], weights)]
        for name, y in labels.items()
    }
    return Fit(Wrapped(models, {}), rows[:0], {})


def _fitted(
    estimator: BaseEstimator, x: ArrayLike, y: np.ndarray, rows: np.ndarray, weights: ArrayLike
) -> BaseEstimator:
    options = {}
    if weights is not None:
        options[weight_argument(estimator)] = weights[rows] / weights[rows].mean()
    with sklearn.config_context(enable_metadata_routing=False):
        return clone(estimator).fit(_safe_indexing(x, rows), y[rows], **options)


def weight_argument(estimator: BaseEstimator) -> str:
    """The keyword under which its `fit` takes weights. A Pipeline's go to its last step."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{weight_argument(last)}"
    signature = inspect.getfullargspec(inspect.unwrap(estimator.fit))
    if "sample_weight" in signature.args + signature.kwonlyargs:
        return "sample_weight"
    inner = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    if signature.varkw:  # A search, for one, hands them on.
        return "sample_weight" if inner is None else weight_argument(inner)
    raise TypeError(
        f"`estimator` must take `sample_weight` in `fit`. Received: {type(estimator).__name__}. "
        "`JointClassifier` and `ConstrainedRegressor` need no weights."
    )


def for_a_nuisance(estimator: BaseEstimator) -> BaseEstimator:
    settings = [name for name in estimator.get_params() if name.endswith(_OF_THE_TARGET)]
    return clone(estimator).set_params(**dict.fromkeys(settings))


def check_classifier(estimator: BaseEstimator) -> None:
    if not hasattr(estimator, "predict_proba"):
        raise TypeError(
            f"`estimator` must be a classifier with `predict_proba`. Received: {estimator!r:.200}. "
            "`sklearn.calibration.CalibratedClassifierCV` adds that to any classifier."
        )
