"""`y`, `nuisance` and `costs` as users pass them to an estimator."""

import math
import numbers
from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.utils import assert_all_finite
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from cmikeras._core.groups import Groups, quartiles
from cmikeras._core.levels import encode_nuisance
from cmikeras._core.types import ArrayLike
from cmikeras.evaluation._folds import periods
from cmikeras.evaluation._labelling import Labelling

_RANGES = 16


def read_labels(
    y: ArrayLike, nuisance: ArrayLike, *, numeric: bool
) -> tuple[Labelling, dict[str, np.ndarray]]:
    """The labels, and each target's classes as `y` holds them."""
    labels, names, amounts, classes = {}, {}, {}, {}
    for name, column in _targets(y, numeric).items():
        if numeric:
            amounts[name] = column.to_numpy(float, na_value=np.nan)
            labels[name] = quartiles(amounts[name])
            names[name] = _ranges(labels[name])
            continue
        labels[name], found = pd.factorize(column, sort=True)
        classes[name], names[name] = np.asarray(found), list(map(str, found))
        if len(found) < 2:
            raise ValueError(f"`y` must hold two classes or more. Received: {len(found)} class.")
    targets, rows = list(labels), len(column)
    for name, column in _nuisances(nuisance, rows).items():
        name = f"nuisance {name}" if name in labels else name
        codes, levels = encode_nuisance(column, *(labels[each] for each in targets))
        if codes.max() < 1:  # It does not vary, and so has no link.
            continue
        if levels is None:
            amounts[name] = np.where(codes < 0, np.nan, column.to_numpy(float, na_value=np.nan))
        if levels is None and not numeric:  # Quartiles would leave a part of the link.
            codes = np.full(rows, -1)
            known = ~np.isnan(amounts[name])
            codes[known] = periods(amounts[name][known], _RANGES)
        labels[name] = codes
        names[name] = _ranges(codes) if levels is None else list(map(str, levels))
    return Labelling(Groups(labels, names), targets, amounts), classes


def _targets(y: ArrayLike, numeric: bool) -> dict[str, pd.Series]:
    """Only a DataFrame may hold several targets, or gaps."""
    if y is None:
        raise ValueError("A cure requires y to be passed, but the target y is None.")
    if isinstance(y, pd.DataFrame):
        columns = {str(name): column for name, column in y.items()}
    else:
        values = column_or_1d(y, warn=True)
        values = values.astype(float) if numeric else values
        assert_all_finite(values, input_name="y")
        columns = {"y": pd.Series(values)}
    for column in () if numeric else columns.values():
        if column.dtype != "category":
            check_classification_targets(column.dropna())
    return columns


def _nuisances(nuisance: ArrayLike, rows: int) -> dict[str, pd.Series]:
    if nuisance is None:
        return {}
    if isinstance(nuisance, str):
        raise TypeError(
            f"`nuisance` must hold a value for each row. Received: the name {nuisance!r}. Pass "
            "that column, and leave it out of `X`."
        )
    if isinstance(nuisance, Mapping):
        nuisance = {name: pd.Series(each).reset_index(drop=True) for name, each in nuisance.items()}
    frame = pd.DataFrame(nuisance).infer_objects()
    if len(frame) != rows:
        raise ValueError(
            f"`nuisance` must have a row for each of the {rows:,} in `y`. Received: the shape "
            f"{frame.shape}."
        )
    return {str(name): column for name, column in frame.items()}


def _ranges(codes: np.ndarray) -> list[str]:
    """Named by their order alone, since a range's ends are single rows' values."""
    return [f"range {at + 1} of {codes.max() + 1}" for at in range(codes.max() + 1)]


def read_costs(costs: Mapping, classes: Mapping[str, ArrayLike]) -> np.ndarray:
    """What it costs to miss each class of the one target, in their order."""
    if not isinstance(costs, Mapping):
        raise TypeError(f"`costs` must map each class to a number. Received: {costs!r}.")
    found, *others = (np.asarray(each).tolist() for each in classes.values())
    if others:
        raise ValueError(f"`costs` needs one target. Received: {list(classes)}.")
    given = {key if key in found else str(key).casefold(): cost for key, cost in costs.items()}
    values = [given.get(each, given.get(str(each).casefold())) for each in found]
    are_positive = all(
        isinstance(each, numbers.Real) and 0 < float(each) < math.inf for each in values
    )
    if len(costs) != len(found) or not are_positive:
        raise ValueError(
            f"`costs` must give a positive number for each of the classes {found[:50]}. "
            f"Received: {dict(costs)}."
        )
    return np.array(values, float)
