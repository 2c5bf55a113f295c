"""The kind of a feature column, and its cells read as that kind, in training and afterwards."""

import contextlib
import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from cmikeras._data import cells
from cmikeras._data.cells import NO_VALUE, TRUTH, class_key, fold, spellings
from cmikeras._data.dates import read_dates, two_digit_year
from cmikeras._data.limits import MAX_TEXT_CHARACTERS
from cmikeras._data.tables import Table, refuse
from cmikeras._data.vectors import read_vectors, vector_size

_SAMPLE = 300
_GAPS = pa.array(["", "NA", "N/A", "?"])  # The commonest, which the quick way knows too.


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "boolean", "category", "date", "text", "vector"]
    # What settles a doubtful cell: the decimal mark and the separator that it came with,
    # "day first" or "month first", or "verbatim".
    format: str = ""
    unit: str = ""  # What stands beside every number.
    fill: float | None = None  # What a gap becomes in a matrix.
    # A date's time zone in training: its name, "none" or "several". Earlier models do not say.
    zone: str | None = None
    size: int = 0  # How many numbers a vector has.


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
    sample = values.iloc[np.sort(rows)].tolist()
    size = vector_size(sample)
    if size:
        return Column(name, "vector", size=size)
    sample = [fold(cells.cell_text(cell)) for cell in sample]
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
        refuse(table, name, np.abs(numbers) > np.finfo("float32").max, "be a finite number")
        return pd.Series(_percentages(table, name, column, numbers), copy=False), column
    if column.kind == "vector":
        return read_vectors(table, name, column.size), column
    if column.kind == "date":
        found, order, zone = read_dates(table, name, column.format, column.zone)
        doubt = column.zone and found.max() > pd.Timestamp.now()
        year = two_digit_year(table, name, found) if doubt else ""
        if year:
            warnings.warn(f"{name!r} in {table.source} has {year}.", stacklevel=2)
        return found, dataclasses.replace(column, format=order, zone=zone)
    if column.kind == "text":
        texts = (
            values if table.separator is not None else values.astype(object).map(cells.cell_text)
        )
        expected = f"have at most {MAX_TEXT_CHARACTERS:,} characters"
        refuse(table, name, (texts.str.len() > MAX_TEXT_CHARACTERS).to_numpy(bool), expected)
        return texts.reset_index(drop=True), column
    codes, texts = spellings(values)
    keys = texts if column.format == "verbatim" else map(class_key, texts)
    places, categories = pd.factorize(np.array([key or None for key in keys], object), sort=True)
    return pd.Series(pd.Categorical.from_codes(places[codes], categories, validate=False)), column


def read_columns(table: Table, columns: Sequence[Column]) -> dict[str, pd.Series]:
    """New rows, read as the training rows were."""
    return {column.name: compact(read_column(table, column)[0]) for column in columns}


def read_matrix(table: Table, columns: Sequence[Column | str]) -> np.ndarray:
    """The numbers as float32, `(rows, columns)`. A column given by name can have no gaps."""
    matrix = np.empty((len(table.frame), len(columns)), "float32")
    for index, given in enumerate(columns):
        column = Column(given, "number") if isinstance(given, str) else given
        values = read_column(table, column)[0]
        if column.fill is None:
            name = table.require(column.name, "The model")
            refuse(table, name, values.isna().to_numpy(), "be a finite number")
        matrix[:, index] = values.fillna(column.fill or 0)
    return matrix


def compact(values: pd.Series) -> pd.Series:
    return values.astype("float32") if values.dtype.kind == "f" else values


def _percentages(table: Table, name: str, column: Column, numbers: np.ndarray) -> np.ndarray:
    """25% is 25 in a column of percentages. Among a worksheet's plain numbers it is 0.25."""
    values, in_worksheet = table[name], table.separator == "" and not column.unit
    if not (in_worksheet or column.unit == "%"):
        return numbers
    signed = values.astype("string").str.contains("%").to_numpy(bool, na_value=False)
    if in_worksheet:
        return np.where(signed, numbers / 100, numbers)
    plain = np.abs(numbers[~signed & ~np.isnan(numbers)])
    if (plain % 1).any() and plain.max() <= 1:
        warnings.warn(
            f"{name!r} held percentages in training, so {plain.max():g} in {table.source} was read "
            f"as {plain.max():g}%. If these are fractions, multiply them by 100.",
            stacklevel=2,
        )
    return numbers


def _numbers(table: Table, name: str, column: Column) -> tuple[np.ndarray, Column]:
    """The decimal mark is the one that the column shows, else the stored one, else the table's."""
    separator, stored = table.separator or "", set(column.format[:1])
    # A worksheet's numbers have points, whatever the file of the training rows had.
    known = stored if separator or column.format[1:] == separator else set()
    usual = set() if separator == ";" else {"."}
    marks = known or table.marks or usual
    if table.separator is not None and len(marks) == 1 and not column.unit and marks >= stored:
        with contextlib.suppress(pa.ArrowInvalid):
            (mark,) = marks
            numbers = _plain_numbers(pa.array(table[name]), mark)
            return numbers, dataclasses.replace(column, format=mark + separator)
    codes, texts = spellings(table[name])
    unit = column.unit or ("%" if table.separator == "" else "")
    bare = [cells.bare_number(text, unit) for text in texts]
    bare = [TRUTH.get(text, text) for text in bare] if column.kind == "boolean" else bare
    marks = cells.decimal_marks(pa.array(bare, pa.string())) or known
    if not marks and table.marks == {","} and separator != ";" and "." in "".join(bare):
        marks = {".", ","}  # Another column's comma is too little to make 1.250 a thousand.
    marks = marks or table.marks
    point, comma = (np.array([cells.number(text, mark) for text in bare], float) for mark in ".,")
    filled = np.array([bool(text) for text in bare])
    expected = "be yes or no" if column.kind == "boolean" else "be a finite number"
    refuse(table, name, (filled & np.isnan(point) & np.isnan(comma))[codes], expected)
    doubtful = filled & (point != comma)
    if len(marks) != 1:
        # Without a sign, 1.250 is taken at its word, except between semicolons.
        unclear = doubtful & [bool(marks) or not usual or "," in text for text in bare]
        cause = "Use one decimal mark" if marks else "Its mark could mark decimals or thousands"
        remedy = f"{cause}: save the file with decimal points and no thousands marks."
        refuse(table, name, unclear[codes], "be an unambiguous number", remedy)
    mark = "," if marks == {","} else "."
    numbers = comma if mark == "," else point
    refuse(table, name, (filled & np.isnan(numbers))[codes], f"have the decimal mark {mark!r}")
    two_ways = (doubtful & ~np.isnan(point + comma))[codes]
    other_style = stored != {mark} or column.format[1:] != separator
    if stored and other_style and two_ways.any():
        row = two_ways.argmax()
        warnings.warn(
            f"{table.place(row)}: {texts[codes[row]]!r} in {name!r} was read as "
            f"{numbers[codes[row]]:g}. Check that: the training file was written another way, "
            f"with the decimal mark {column.format[0]!r}.",
            stacklevel=2,
        )
    return numbers[codes], dataclasses.replace(
        column, format=mark + separator if len(marks) == 1 else ""
    )


def _plain_numbers(texts: pa.Array, mark: str) -> np.ndarray:
    """The quick way. It raises on anything but bare numbers and the commonest gaps."""
    if mark == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "!"), ",", ".")
    numbers = pc.if_else(pc.is_in(texts, _GAPS), "nan", texts).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)
