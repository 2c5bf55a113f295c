"""Labels and predictions as users have them, turned into class numbers."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cmikeras._core.attributes import CONTINUOUS, Attributes, check_labels, check_names
from cmikeras._core.groups import quartiles
from cmikeras._core.levels import minus_one_is_level
from cmikeras._core.types import ArrayLike

Declared = int | str | None  # What `attributes` says of a label, if anything.


def as_columns(labels: Mapping[str, ArrayLike], given: Attributes) -> dict[str, pd.Series]:
    is_table = isinstance(labels, pd.DataFrame)  # In a model's arrays, -1 is always missing.
    labels = dict(labels.items()) if is_table else labels
    check_names(labels, given or None, "labels")
    columns: dict[str, pd.Series] = {}
    for name in given or labels:
        rows = len(next(iter(columns.values()))) if columns else None
        columns[name] = as_column(labels[name], f"`labels['{name}']`", rows)
    for name in columns if is_table and not given else ():
        _check_minus_one(name, columns)
    return columns


def _check_minus_one(name: str, columns: Mapping[str, pd.Series]) -> None:
    """-1 is missing, unless the other labels follow it as they would a class."""
    if set(columns[name].dropna().unique()) != {-1, 0, 1}:
        return
    others = [
        quartiles(each.to_numpy())
        if is_amount(each, None)
        else pd.factorize(each.mask(each == -1))[0]
        for other, each in columns.items()
        if other != name
    ]
    if minus_one_is_level(columns[name].to_numpy(float), *others):
        raise ValueError(
            f"`labels['{name}']` holds -1, 0 and 1, so -1 could be a class or a missing label. "
            "Write NaN for missing labels. If it is a class, add 1 to the labels and predictions."
        )


def as_column(values: ArrayLike, where: str, rows: int | None) -> pd.Series:
    array = np.asarray(values)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise ValueError(
            f"{where} must be 1-D, one label a row and not one-hot. Received: shape {array.shape}."
        )
    if rows not in (None, len(array)):
        raise ValueError(
            f"{where} must have the same length as the other inputs, {rows} rows. "
            f"Received: {len(array)} rows."
        )
    column = pd.Series(array.ravel())
    if column.dtype == object:
        column = column.mask(column.isna(), np.nan).infer_objects()
    return column.astype(int) if column.dtype == bool else column


def is_amount(column: pd.Series, declared: Declared) -> bool:
    if declared:
        return declared == CONTINUOUS
    return column.dtype.kind == "f" and bool((column.dropna() % 1 != 0).any())


def as_numbers(column: pd.Series, where: str) -> np.ndarray:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float)
    wrong = np.isinf(numbers) | (np.isnan(numbers) & column.notna().to_numpy())
    if wrong.any():
        raise ValueError(f"{where} must hold finite numbers. Received: {column[wrong].iloc[0]!r}.")
    return numbers


def as_ranges(name: str, column: pd.Series) -> tuple[np.ndarray, list]:
    numbers = as_numbers(column, f"`labels['{name}']`")
    codes = quartiles(numbers)
    members = (numbers[codes == code] for code in range(codes.max() + 1))
    return codes, [f"{each.min():.4g} to {each.max():.4g}" for each in members]


def as_classes(name: str, column: pd.Series, declared: Declared) -> tuple[np.ndarray, list]:
    """The values that occur, or all up to a declared count."""
    if column.dtype.kind not in "iuf":
        codes, classes = pd.factorize(column, sort=True)
        return codes, classes.tolist()
    count = declared if isinstance(declared, int) else None
    codes = check_labels({name: column.fillna(-1)}, {name: count} if count else None)[name]
    classes = np.arange(count) if count else np.unique(codes[codes >= 0])
    return np.where(codes < 0, -1, np.searchsorted(classes, codes)), classes.tolist()


def with_guesses(
    name: str, column: pd.Series, output: np.ndarray, declared: Declared
) -> tuple[np.ndarray, np.ndarray, list]:
    """A target's class numbers, the guessed ones, and the classes."""
    where = f"`predictions['{name}']`"
    codes, classes = as_classes(name, column, declared)
    are_codes, is_text = column.dtype.kind in "iuf", output.dtype.kind in "OSU"
    if pd.isna(output).any() or (are_codes if is_text else not np.isfinite(output).all()):
        raise ValueError(f"{where} must be finite numbers, or the labels' own classes.")
    shown = classes
    if output.ndim == 2 and output.shape[1] > 1:
        width = output.shape[1]
        if are_codes and not declared and max(classes, default=0) < width:
            shown = list(range(width))
        if width != len(shown) and not declared:
            raise ValueError(
                f"{where} must have a column for each of the classes {classes}. Received: {width}."
            )
        guesses = as_column(output.argmax(axis=1), where, len(column)).to_numpy()
        check_labels({name: guesses}, {name: len(shown)}, argument="predictions")
    else:
        found = as_column(output, where, len(column))
        if are_codes and not declared and set(classes) <= {0, 1}:
            shown = [0, 1]
        guesses, shown = _one_value(name, found, shown, are_codes, declared)
    return np.append(pd.Index(shown).get_indexer(classes), -1)[codes], guesses, shown


def _one_value(
    name: str, found: pd.Series, classes: list, are_codes: bool, declared: Declared
) -> tuple[np.ndarray, list]:
    """A class, or for two classes a probability or a logit."""
    if (
        found.dtype.kind == "f"
        and len(classes) == 2
        and not ((found >= 0) & (found % 1 == 0)).all()
    ):
        return (found > (0.5 if found.between(0, 1).all() else 0)).to_numpy(int), classes
    if are_codes:
        count = {name: declared} if isinstance(declared, int) else None
        found = pd.Series(check_labels({name: found}, count, argument="predictions")[name])
        if (found < 0).any():
            raise ValueError("`predictions` must be classes from 0 up, or logits. Received: -1.")
        if 0 not in classes and found.min() == 0 and found.max() == len(classes) - 1:
            raise ValueError(
                f"`predictions['{name}']` count from 0, but the labels are {classes}. Give both in "
                "one coding, or the class counts as `attributes`."
            )
        classes = sorted({*classes, *found.unique().tolist()})
    guesses = pd.Index(classes).get_indexer(found)
    if (guesses < 0).any():
        raise ValueError(
            f"`predictions['{name}']` must be among the classes {classes}, or scores for them. "
            f"Received: {found[guesses < 0].iloc[0]!r}."
        )
    return guesses, classes
