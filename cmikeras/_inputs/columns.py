"""The kind of a feature column, and its cells read as that kind, in training and afterwards."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from cmikeras._inputs import cells
from cmikeras._inputs.cells import NO_VALUE, TRUTH, class_key, fold, spellings
from cmikeras._inputs.limits import MAX_TEXT_CHARACTERS
from cmikeras._inputs.tables import Table

_SAMPLE = 300
_GAPS = pa.array(["", "NA", "N/A", "?"])  # The commonest, which the quick way knows too.
_REMEDY = "Correct it, or name the column in `ignore` or `verbatim` (--ignore, --verbatim)."


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "boolean", "category", "date", "text"]
    # What settles a doubtful cell: the decimal mark and the separator that it came with,
    # "day first" or "month first", or "verbatim".
    format: str = ""
    unit: str = ""  # What stands beside every number.
    fill: float | None = None  # What a gap becomes in a matrix.


def describe(table: Table, name: str) -> Column:
    """The kind that a column's type says, or nearly all of a sample of its cells."""
    values = table[name]
    if types.is_bool_dtype(values):
        return Column(name, "boolean")
    if values.dtype.kind in "iufmM":
        return Column(name, "date" if values.dtype.kind == "M" else "number")
    if isinstance(values.dtype, pd.CategoricalDtype):
        return Column(name, "category")
    filled = np.flatnonzero(values.notna() if values.dtype == object else values.fillna("") != "")
    rows = np.random.default_rng(0).choice(filled, min(_SAMPLE, len(filled)), replace=False)
    sample = [fold(cells.cell_text(cell)) for cell in values.iloc[np.sort(rows)].tolist()]
    sample = pd.Series([text for text in sample if text not in NO_VALUE], dtype=object)
    distinct = sample.unique()
    if TRUTH.keys() & set(distinct) and set(map(class_key, distinct)) <= {*TRUTH, "0", "1"}:
        return Column(name, "boolean")
    beside = {re.search(rf"[{cells.SYMBOLS}]|(?<=\d )[^\W\d]\S*$|$", text) for text in distinct}
    units = {found[0] for found in beside if found}
    unit = units.pop() if len(units) == 1 else ""

    def is_numeric(text: str) -> bool:
        bare = cells.bare_number(re.sub(f"[{cells.SYMBOLS}]", "", text), unit)
        return any(cells.number(bare, mark) is not None for mark in ".,")

    if distinct.size and sample.map(cells.DATE.fullmatch).notna().mean() > 0.9:
        return Column(name, "date")
    numeric = {text for text in distinct if is_numeric(text)}
    # Words among many numbers are errors. Among few, as in 0, 1, 2 and 3+, they are categories.
    if len(numeric) > 0.9 * len(distinct) or sample.isin(numeric).mean() > 0.98:
        return Column(name, "number", unit=unit)
    return Column(name, "category")


def read_column(table: Table, column: Column) -> tuple[pd.Series, Column]:
    """The cells in their type, with numbers as float64, and the column with the format they had."""
    name = table.require(column.name, "The model")
    values = table[name]
    if column.kind in ("number", "boolean"):
        if values.dtype.kind in "biufm":
            values = values.dt.total_seconds() if values.dtype.kind == "m" else values
            numbers = values.to_numpy("float64", na_value=np.nan)
        else:
            numbers, column = _numbers(table, name, column)
        _refuse(table, name, np.abs(numbers) > np.finfo("float32").max, "be a finite number")
        return pd.Series(numbers, copy=False), column
    if column.kind == "date":
        dates, column = (
            (values, column) if values.dtype.kind == "M" else _dates(table, name, column)
        )
        dates = pd.to_datetime(dates, utc=True).dt.tz_localize(None).astype("datetime64[s]")
        return dates.reset_index(drop=True), column
    if column.kind == "text":
        texts = (
            values if table.separator is not None else values.astype(object).map(cells.cell_text)
        )
        expected = f"have at most {MAX_TEXT_CHARACTERS:,} characters"
        _refuse(table, name, (texts.str.len() > MAX_TEXT_CHARACTERS).to_numpy(bool), expected)
        return texts.reset_index(drop=True), column
    codes, texts = spellings(values)
    keys = texts if column.format == "verbatim" else map(class_key, texts)
    return pd.Series(pd.Categorical([key or None for key in keys]).take(codes)), column


def read_columns(table: Table, columns: Sequence[Column]) -> pd.DataFrame:
    """New rows, read as the training rows were."""
    return pd.DataFrame({c.name: compact(read_column(table, c)[0]) for c in columns}, copy=False)


def read_matrix(table: Table, columns: Sequence[Column | str]) -> np.ndarray:
    """The numbers as float32, `(rows, columns)`. A column given by name can have no gaps."""
    matrix = np.empty((len(table.frame), len(columns)), "float32")
    for index, given in enumerate(columns):
        column = Column(given, "number") if isinstance(given, str) else given
        values = read_column(table, column)[0]
        if column.fill is None:
            name = table.require(column.name, "The model")
            _refuse(table, name, values.isna().to_numpy(), "be a finite number")
        matrix[:, index] = values.fillna(column.fill or 0)
    return matrix


def compact(values: pd.Series) -> pd.Series:
    return values.astype("float32") if values.dtype.kind == "f" else values


def _numbers(table: Table, name: str, column: Column) -> tuple[np.ndarray, Column]:
    separator = table.separator or ""
    known = {column.format[0]} if column.format and column.format[1:] == separator else set()
    usual = known or (set() if separator == ";" else {"."})
    if table.separator is not None and len(marks := table.marks or usual) == 1 and not column.unit:
        (mark,), plain = marks, pa.array(table[name])
        if mark == ",":
            plain = pc.replace_substring(pc.replace_substring(plain, ".", "!"), ",", ".")
        with contextlib.suppress(pa.ArrowInvalid):  # The quick way, for plain numbers.
            numbers = pc.if_else(pc.is_in(plain, _GAPS), "nan", plain).cast(pa.float64())
            return numbers.to_numpy(zero_copy_only=False), dataclasses.replace(
                column, format=mark + separator
            )
    codes, texts = spellings(table[name])
    bare = [cells.bare_number(text, column.unit) for text in texts]
    bare = [TRUTH.get(text, text) for text in bare] if column.kind == "boolean" else bare
    marks = cells.decimal_marks(pa.array(bare, pa.string()))
    if not marks and table.marks == {","} and separator != ";" and "." in "".join(bare):
        marks = {".", ","}  # Another column's comma is too little to make 1.250 a thousand.
    marks = marks or table.marks or known
    point, comma = (np.array([cells.number(text, mark) for text in bare], float) for mark in ".,")
    filled = np.array([bool(text) for text in bare])
    expected = "be yes or no" if column.kind == "boolean" else "be a finite number"
    _refuse(table, name, (filled & np.isnan(point) & np.isnan(comma))[codes], expected)
    if len(marks) != 1:
        # Without a sign, 1.250 is taken at its word, except between semicolons.
        doubtful = filled & (point != comma)
        if not marks and usual:
            doubtful &= np.array(["," in text for text in bare])
        cause = "Use one decimal mark" if marks else "Its mark could mark decimals or thousands"
        remedy = f"{cause}: save the file with decimal points and no thousands marks."
        _refuse(table, name, doubtful[codes], "be an unambiguous number", remedy)
    mark = "," if marks == {","} else "."
    numbers = comma if mark == "," else point
    _refuse(table, name, (filled & np.isnan(numbers))[codes], f"have the decimal mark {mark!r}")
    return numbers[codes], dataclasses.replace(
        column, format=mark + separator if len(marks) == 1 else ""
    )


def _dates(table: Table, name: str, column: Column) -> tuple[pd.Series, Column]:
    codes, texts = spellings(table[name])
    texts = ["" if fold(text) in NO_VALUE else text for text in texts]
    found = [cells.DAY_OR_MONTH.match(text) for text in texts]
    first, second = (np.array([int(each[at]) if each else 0 for each in found]) for at in (1, 2))
    order = (
        "day first" if first.max() > 12 else "month first" if second.max() > 12 else column.format
    )
    remedy = "Write dates as 2025-01-31, or leave the column out with `ignore` (--ignore)."
    if not order:
        _refuse(table, name, (first != second)[codes], "show whether day or month is first", remedy)
    month, day = (2, 1) if order == "day first" else (1, 2)
    # pandas would swap an impossible month with the day, one cell at a time.
    possible = (second if order == "day first" else first) <= 12
    american = [
        f"{each[month]}/{each[day]}/{each[3]}{text[each.end() :]}" if each else text
        for text, each in zip(texts, found, strict=True)
    ]
    dated = possible & np.array([cells.DATE.fullmatch(fold(text)) is not None for text in texts])
    dates = pd.to_datetime(
        pd.Series(american).where(dated), format="mixed", errors="coerce", utc=True
    )
    wrong = dates.isna().to_numpy() & np.array([bool(text) for text in texts])
    _refuse(table, name, wrong[codes], f"be a date, {order}" if order else "be a date", remedy)
    return dates.iloc[codes], dataclasses.replace(column, format=order)


def _refuse(
    table: Table, name: str, wrong: np.ndarray, expected: str, remedy: str = _REMEDY
) -> None:
    if wrong.any():
        cell = cells.cell_text(table[name].iloc[wrong.argmax()])
        raise ValueError(
            f"{table.place(wrong.argmax())}: the feature {name!r} must {expected}. "
            f"Received: {cell!r:.100}. {remedy}"
        )
