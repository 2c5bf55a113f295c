"""The methods of a comparison, each as an estimator and the form in which it takes the rows."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from cmikeras import estimators
from cmikeras._core.checks import check_choice
from cmikeras._core.methods import BALANCED, BASELINE, METHODS, Method
from cmikeras._core.types import Config
from cmikeras._encoders.choice import Encoder
from cmikeras.estimators._wrapping import check_classifier, weight_argument
from cmikeras.evaluation._labelling import MIN_COMPLETE_ROWS, Labelling

# The methods that can wrap the user's `estimator`. One that is not in `METHODS` needs only this.
FOR_CLASSES: dict[str, type[BaseEstimator]] = {
    BALANCED: estimators.ThresholdClassifier,
    "joint": estimators.JointClassifier,
    "weights": estimators.ReweightedClassifier,
}
FOR_NUMBERS: dict[str, type[BaseEstimator]] = {
    "constraint": estimators.ConstrainedRegressor,
    "weights": estimators.ReweightedRegressor,
}
TREES = "trees"
_KERAS_NUMBERS = (BASELINE, "cmi", "weights", "constraint", TREES)
_MAX_CATEGORY = 254  # scikit-learn takes no more. They are numbered from the commonest.
COLOURS = ("#117733", "#44AA99", "#999933", "#882255", "#88CCEE")

Wanted: TypeAlias = str | Sequence[str | tuple[str, BaseEstimator]] | None


@dataclasses.dataclass(frozen=True)
class Candidate:
    method: Method
    make: Callable[[Encoder], BaseEstimator]
    # The rows as they came, as the encoder takes them, or as the features of a linear model.
    takes: Literal["raw", "encoded", "design"]
    key: object  # Candidates with the same one share their fits.
    is_tuned: bool = True
    is_reference: bool = False  # It is shown, and never chosen.


def as_pairs(methods: Wanted) -> dict[str, BaseEstimator | None] | None:
    """The user's own estimator for each name, or None for a method that is built in."""
    if methods is None:
        return None
    found: dict[str, BaseEstimator | None] = {}
    for each in [methods] if isinstance(methods, str) else methods:
        is_pair = isinstance(each, tuple | list) and len(each) == 2 and isinstance(each[0], str)
        if isinstance(each, str):
            check_choice("methods", each, {**METHODS, **FOR_CLASSES, **FOR_NUMBERS})
            found[each] = None
        elif not (is_pair and hasattr(each[1], "fit") and hasattr(each[1], "predict")):
            raise TypeError(
                f"`methods` must hold names and (name, estimator) pairs. Received: {each!r:.200}."
            )
        elif each[0] in METHODS or each[0] in found:
            raise ValueError(
                f"`methods` must give your estimator a new name. Received: {each[0]!r}."
            )
        else:
            found[each[0]] = each[1]
    return found or None


def choose_methods(
    wanted: Mapping[str, BaseEstimator | None] | None,
    labelling: Labelling,
    estimator: BaseEstimator | None,
    decision: Config,
    training: Config,
) -> dict[str, Candidate]:
    """`decision` and `training` hold options, for the cures that have them."""
    if estimator is not None:
        _check_estimator(estimator, labelling)
    found = {}
    for at, (name, own) in enumerate((wanted or _defaults(labelling, estimator)).items()):
        if own is not None:
            _check_estimator(own, labelling, argument=f"methods[{name!r}]")
            method = Method(name, "your own", COLOURS[at % len(COLOURS)])
            takes = "design" if estimator is None else "raw"
            found[name] = Candidate(method, functools.partial(_copy, own, {}), takes, own)  # type: ignore[arg-type]
            continue
        reason = _why_not(name, labelling, estimator)
        if reason:
            raise ValueError(f"`methods` asks for {name!r}, {reason}. Leave it out.")
        found[name] = _built_in(name, labelling.is_numeric, estimator, decision, training)
    if all(each.is_reference for each in found.values()):
        raise ValueError(
            f"`methods` must hold one whose model can be saved. Received: {list(found)}, which "
            "is shown for reference only. Add 'base' or 'joint'."
        )
    return found


def _defaults(labelling: Labelling, estimator: BaseEstimator | None) -> dict[str, None]:
    """Only what can change the advice."""
    names = [BASELINE] if labelling.is_numeric else [BASELINE, BALANCED]
    cure = "constraint" if labelling.is_numeric else "joint"
    if len(labelling.groups.labels) > 1 and not _why_not(cure, labelling, estimator):
        names.append(cure)
    return dict.fromkeys(names)


def _why_not(name: str, labelling: Labelling, estimator: BaseEstimator | None) -> str | None:
    wrappers = FOR_NUMBERS if labelling.is_numeric else FOR_CLASSES
    method = METHODS.get(name, Method(name))
    if labelling.is_numeric and name not in (*_KERAS_NUMBERS, *wrappers):
        return "which needs classes"
    if not labelling.is_numeric and name in FOR_NUMBERS.keys() - wrappers.keys():
        return "which needs a `numeric` target"
    if estimator is not None and name not in (BASELINE, *wrappers):
        return f"which cannot wrap your `estimator`, as {list(wrappers)} can"
    if method.penalty and len(labelling.groups.labels) < 2:
        return "but a penalty needs a nuisance to keep apart from the target"
    learns_link = estimator is None and method.balance in (None, "joint") and name != TREES
    complete = labelling.counts.sum()
    if name not in (BASELINE, BALANCED) and complete < MIN_COMPLETE_ROWS:  # noqa: SIM102
        if labelling.is_numeric or not learns_link:
            return f"but it needs {MIN_COMPLETE_ROWS} rows with every label, not {complete}"
    return None


def _built_in(
    name: str, is_numeric: bool, estimator: BaseEstimator | None, decision: Config, training: Config
) -> Candidate:
    method, wrappers = METHODS.get(name, Method(name)), FOR_NUMBERS if is_numeric else FOR_CLASSES
    if name == TREES:
        make = functools.partial(_trees, wrappers["weights"](), decision)
        return Candidate(method, make, "encoded", [name, decision], is_reference=True)
    if estimator is not None or name not in METHODS:
        cure = estimator if name == BASELINE else wrappers[name](estimator)
        if name == "weights":
            weight_argument(estimator)
        make = functools.partial(_copy, cure, {} if name == BASELINE else decision)
        return Candidate(method, make, "design" if estimator is None else "raw", [cure, decision])
    options = {"penalty": method.penalty, "balance": method.balance, **training}
    if not is_numeric:  # Only the methods that balance know the groups.
        options |= decision | {"even_out": decision["even_out"] and bool(method.balance)}
    kind = estimators.SubspaceRegressor if is_numeric else estimators.SubspaceClassifier
    is_tuned = is_numeric or name != BASELINE
    return Candidate(method, functools.partial(kind, **options), "encoded", options, is_tuned)


def _copy(estimator: BaseEstimator, options: Config, _: Encoder | None) -> BaseEstimator:
    known = {name: each for name, each in options.items() if name in estimator.get_params(False)}
    return clone(estimator).set_params(**known) if known else clone(estimator, safe=False)


def _trees(cure: BaseEstimator, options: Config, encoder: Encoder) -> BaseEstimator:
    kind = HistGradientBoostingRegressor if is_regressor(cure) else HistGradientBoostingClassifier
    trees = kind(max_leaf_nodes=8, categorical_features=list(encoder.categories) or None)
    cells = FunctionTransformer(for_trees, kw_args={"categories": encoder.categories})
    pipeline = make_pipeline(cells, trees.set_params(early_stopping=False))
    return _copy(cure, options | {"estimator": pipeline}, None)


def for_trees(x: np.ndarray, categories: Sequence[int]) -> np.ndarray:
    matrix = np.array(x, "float32").reshape(len(x), -1)
    matrix[:, list(categories)] = matrix[:, list(categories)].clip(max=_MAX_CATEGORY)
    return matrix


def _check_estimator(own: BaseEstimator, labelling: Labelling, argument: str = "estimator") -> None:
    if isinstance(own, type) or not hasattr(own, "fit"):
        raise TypeError(f"`{argument}` must be a scikit-learn estimator. Received: {own!r:.200}.")
    if len(labelling.targets) > 1:
        raise ValueError(f"`{argument}` needs one `target`. Received: {labelling.targets}.")
    is_wrong = is_classifier if labelling.is_numeric else is_regressor
    if isinstance(own, BaseEstimator) and is_wrong(own):
        wanted, holds = (
            ("regressor", "numbers") if labelling.is_numeric else ("classifier", "classes")
        )
        raise TypeError(
            f"`{argument}` must be a {wanted}, as {labelling.targets[0]!r} was read as {holds}. "
            f"Received: {type(own).__name__}. If that reading is wrong, set `numeric`."
        )
    if argument == "estimator" and not labelling.is_numeric:
        check_classifier(own)
