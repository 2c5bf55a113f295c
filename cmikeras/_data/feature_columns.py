"""Which columns of a table are features, and which of those look too good."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd

from cmikeras._core.attributes import Labels
from cmikeras._data.cells import SYMBOLS, fold
from cmikeras._data.columns import Column, compact, describe, read_column
from cmikeras._data.dates import two_digit_year
from cmikeras._data.limits import MAX_CATEGORIES
from cmikeras._data.tables import Table

ROW_NAMES = ("id", "index", "row", "unnamed: 0")
ID_NAME = re.compile(r"(?i:(^|.*[\W_])(id|uuid))|.*[a-z](Id|ID)")
_DATE_NAME = re.compile("date|day|time|birth|born", re.IGNORECASE)
_SERIALS = (7_000, 55_000)  # About 1920 to 2050.
_TELLING_ROWS = 20  # Fewer can count up, or all differ, by chance.
_FIRST_LOOK = 2000


def choose_features(
    table: Table,
    text: Collection[str],
    verbatim: Collection[str],
    uses: dict[str, str],
    *,
    numbers_only: bool,
) -> Iterator[tuple[Column, pd.Series]]:
    """The columns that have no use yet and can be features. `uses` is told the fate of each."""
    for name in [name for name in table.frame.columns if name not in uses]:
        if name in text:
            column = Column(name, "text")
        elif name in verbatim:
            column = Column(name, "category", "verbatim")
        elif fold(name) in ROW_NAMES:
            uses[name] = "left out: named as row numbers"
            continue
        else:
            column = describe(table, name)
        if numbers_only:
            column = _as_number(table, column)
        if numbers_only and column.kind not in ("number", "boolean"):
            uses[name] = (
                "left out: no numbers; with `target=` (--target), words and dates are features too"
            )
            continue
        values, column = read_column(table, column)
        reason = _unfit(table, column, values)
        if reason:
            uses[name] = f"left out: {reason}"
            continue
        details = _details(table, column, values)
        if values.hasnans:
            details.append("gaps filled with the median" if numbers_only else "with gaps")
        uses[name] = f"feature: {', '.join(filter(None, details))}"
        yield column, compact(values)


def _details(table: Table, column: Column, values: pd.Series) -> list[str]:
    """How a feature was read."""
    if column.kind == "date":
        return ["date", column.format, two_digit_year(table, column.name, values)]
    if column.kind == "vector":
        return [f"vector of {column.size} numbers"]
    named_as_date = column.kind == "number" and _DATE_NAME.search(column.name)
    if named_as_date and values.dropna().between(*_SERIALS).all():
        return ["number", "perhaps a spreadsheet's serial dates: if so, format them as dates"]
    return [column.kind, column.unit]


def _as_number(table: Table, column: Column) -> Column:
    """A matrix holds what is a number in Python: no durations, no words beside digits, no "yes"."""
    values = table[column.name]
    held = values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values
    if table.separator is None and pd.api.types.infer_dtype(held) == "boolean":
        return Column(column.name, "boolean")
    if held.dtype.kind in "iuf":
        return Column(column.name, "number")
    plain = column.kind == "number" and column.unit in SYMBOLS and held.dtype.kind != "m"
    return column if plain else Column(column.name, "category")


def _unfit(table: Table, column: Column, values: pd.Series) -> str | None:
    count = values.count()
    if not count:
        return "empty"
    if column.kind == "category":
        different = len(values.cat.categories)
        if different == 1 and count == len(values):
            return "the same in every row"
        if different > max(_TELLING_ROWS, count / 2) and not column.format:
            return "most rows differ; free text belongs in `text`"
        if different > MAX_CATEGORIES:
            raise ValueError(
                f"Column {column.name!r} of {table.source} has {different:,} categories, and the "
                f"limit is {MAX_CATEGORIES:,}. Merge the rare ones, or name it in `text` or "
                "`ignore` (--text, --ignore)."
            )
    if column.kind == "number" and count == len(values) >= _TELLING_ROWS and not (values % 1).any():
        steps = np.diff(np.sort(values))
        counts_up = steps.mean() <= 2 or steps.min() == steps.max()
        if steps.all() and (counts_up or ID_NAME.fullmatch(column.name)):
            return "a counter"
    return None


def fill_gaps(
    frame: pd.DataFrame, columns: Sequence[Column], train: np.ndarray
) -> tuple[np.ndarray, list[Column]]:
    """The matrix with the training rows' medians in its gaps, and the columns that recall them."""
    matrix, filled = np.empty((len(frame), len(columns)), "float32"), []
    for index, column in enumerate(columns):
        values = frame.pop(column.name)
        median = float(np.nan_to_num(values.iloc[train].median()))
        matrix[:, index] = values.fillna(median)
        filled.append(dataclasses.replace(column, fill=median))
    return matrix, filled


def suspicions(column: Column, values: pd.Series, labels: Labels) -> Iterator[str]:
    """Why a feature may do better here than on new rows."""
    remedy = "leave it out with `ignore` (--ignore)."
    if column.kind in ("text", "vector") or len(values) < _TELLING_ROWS:
        return
    keys = values.cat.codes.to_numpy() if column.kind == "category" else values.to_numpy()
    if column.kind == "number" and (np.diff(keys) > 0).all() and not (keys % 1).any():
        yield f"{column.name!r} rises with every row. If it only numbers them, {remedy}"
    some = slice(None, None, 1 + len(keys) // _FIRST_LOOK)
    for name, classes in labels.items():
        if all(_decides(keys[rows], classes[rows], column.kind) for rows in (some, slice(None))):
            yield (
                f"The feature {column.name!r} predicts {name!r} perfectly. If it was made from "
                f"that label, or new rows will lack it, {remedy}"
            )


def _decides(keys: np.ndarray, classes: np.ndarray, kind: str) -> bool:
    """Whether each value has one class, and the values are few or each class is one range."""
    keys, classes = keys[classes >= 0], classes[classes >= 0]
    distinct, codes = np.unique(keys, return_inverse=True)
    class_of = np.empty(len(distinct), classes.dtype)
    class_of[codes] = classes
    in_ranges = kind != "category" and np.count_nonzero(np.diff(class_of)) < len(set(class_of))
    few = 5 * len(distinct) <= len(keys)
    return bool((class_of[codes] == classes).all() and (in_ranges or few))
