"""The kind of a feature column, and its cells read as that kind, in training and afterwards."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from cmikeras._core.delimited import is_number
from cmikeras._data import cells, limits
from cmikeras._data.cells import GAP_CODES, NO_VALUE, TRUTH, cell_text, class_key, fold, spellings
from cmikeras._data.dates import read_dates
from cmikeras._data.limits import MAX_TEXT_CHARACTERS
from cmikeras._data.tables import Column, Table, refuse

NUMERIC = ("number", "boolean")
_SAMPLE = 300
_GAPS = pa.array(["", "NA", "N/A", "?"])  # The commonest, which the quick way knows too.
_DURATION = re.compile(r"(-?\d+ days?,? )?[-+]?\d+:\d\d:\d\d(\.\d+)?|-?p\d+dt[\d.hms]+")
_NARROW = 1e-5  # float32 has only about a hundred steps in a spread of this share of the values.
_LARGEST = float(np.finfo("float32").max)


def describe(table: Table, name: str) -> Column:
    """The kind that a column's type says, or nearly all of a sample of its cells."""
    values = table[name]
    if types.is_bool_dtype(values):
        return Column(name, "boolean")
    if values.dtype.kind == "m":
        return Column(name, "number", unit="duration")
    if values.dtype.kind in "iufM":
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
    if distinct.size and sample.map(_DURATION.fullmatch).notna().mean() > 0.9:
        return Column(name, "number", unit="duration")
    if all(map(str.isdigit, distinct)) and _has_leading_zeros(values):
        return Column(name, "category")
    numeric = {text for text in distinct if is_numeric(text)}
    # Words among many numbers are errors. Among few, as in 0, 1, 2 and 3+, they are categories.
    if len(numeric) > 0.9 * len(distinct) or sample.isin(numeric).mean() > 0.98:
        return Column(name, "number", unit=unit)
    return Column(name, "category")


def read_column(table: Table, column: Column) -> tuple[pd.Series, Column]:
    """Training's cells in their type, with numbers as float64, and how they were read."""
    values, column = _read(table, column, None)
    if column.kind == "number":
        lowest = values[~values.isin(GAP_CODES)].min()
        code = next((each for each in GAP_CODES if not lowest < each / 2), None)
        column = dataclasses.replace(column, gap_code=code)
        values = pd.Series(_without_codes(values.to_numpy()[:, None], [column])[:, 0])
    has_gaps = (values == "").any() if column.kind == "text" else values.hasnans
    return values, dataclasses.replace(
        column, centre=_centre(values), encoding=table.encoding, optional=bool(has_gaps)
    )


def read_columns(
    table: Table, columns: Sequence[Column], vocabularies: Mapping[str, Collection[str]]
) -> pd.DataFrame:
    """New rows, read as the training rows were. Other rows never change how a cell is read."""
    table = _with_optional_keys(table, columns)
    numeric = [column for column in columns if column.kind in NUMERIC]
    numbers = _read_block(table, numeric)
    frame = pd.DataFrame(numbers.astype("float32"), columns=[c.name for c in numeric], copy=False)
    for at, column in enumerate(numeric):
        if column.centre:
            frame[column.name] = numbers[:, at]
    others = {
        column.name: _read(table, column, vocabularies.get(column.name, ()))[0]
        for column in columns
        if column.kind not in NUMERIC
    }
    return pd.concat([frame, pd.DataFrame(others, copy=False)], axis=1) if others else frame


def read_matrix(table: Table, columns: Sequence[Column]) -> np.ndarray:
    """New rows' numbers as float32, `(rows, columns)`. Without a `fill`, a gap is refused."""
    numbers = _read_block(table, columns)
    gaps = np.isnan(numbers)
    for at in np.flatnonzero(gaps.any(axis=0)).tolist():
        if columns[at].fill is None:
            name = table.require(columns[at].name, "The model")
            refuse(table, name, gaps[:, at], "be a finite number")
        numbers[gaps[:, at], at] = columns[at].fill
    return numbers.astype("float32")


def compact(values: pd.Series) -> pd.Series:
    """Numbers as float32, unless they must be centred first."""
    return values.astype("float32") if values.dtype.kind == "f" and not _centre(values) else values


def as_numbers(values: pd.Series) -> np.ndarray:
    """Dates count in days since 1970. A gap is NaN."""
    array = values.to_numpy()
    if array.dtype.kind == "M":
        return (array - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return array.astype("float64")


def _has_leading_zeros(values: pd.Series) -> bool:
    """As postcodes do, and amounts do not."""
    return bool(values.astype("string").str.match(r"\s*0\d").any())


def _centre(values: pd.Series) -> float:
    """The middle of values that lie too close together for float32, and otherwise 0."""
    if values.dtype.kind not in "fM":
        return 0.0
    numbers = as_numbers(values)
    numbers = numbers[~np.isnan(numbers)]
    distinct = np.unique(numbers[:: 1 + len(numbers) // _SAMPLE])
    if len(distinct) < 2:
        return 0.0
    low, middle, high = distinct[len(distinct) * np.array([1, 2, 3]) // 4]
    return float(middle) if high - low < _NARROW * abs(middle) else 0.0


def _with_optional_keys(table: Table, columns: Sequence[Column]) -> Table:
    absent = [column.name for column in columns if column.optional and not table.find(column.name)]
    if not (table.is_json and absent):
        return table
    return dataclasses.replace(table, frame=table.frame.reindex(columns=[*table.frame, *absent]))


def _read(
    table: Table, column: Column, vocabulary: Collection[str] | None
) -> tuple[pd.Series, Column]:
    """New rows have a `vocabulary`, if only an empty one."""
    name, new = table.require(column.name, "The model"), vocabulary is not None
    values = table[name]
    if column.kind in NUMERIC:
        numbers, column = _numbers(table, name, column, new=new)
        return pd.Series(numbers, copy=False), column
    if column.kind == "vector":
        return read_vectors(table, name, column.size), column
    if column.kind == "date":
        return read_dates(table, name, column, new=new)
    if column.kind == "text":
        texts = values
        if table.separator is None:
            texts = pd.Series([cells.cell_text(cell) for cell in values.tolist()])
        expected = f"have at most {MAX_TEXT_CHARACTERS:,} characters"
        refuse(table, name, (texts.str.len() > MAX_TEXT_CHARACTERS).to_numpy(bool), expected)
        return texts.reset_index(drop=True), column
    codes, texts = spellings(values)
    keys = texts if column.format == "verbatim" else _category_keys(texts, vocabulary)
    places, categories = pd.factorize(np.array([key or None for key in keys], object), sort=True)
    return pd.Series(pd.Categorical.from_codes(places[codes], categories, validate=False)), column


def _category_keys(texts: list[str], vocabulary: Collection[str] | None) -> list[str]:
    """Empty for a gap. In training, NA is a word beside blanks, or among codes such as EU."""
    words = [class_key(text) or fold(text) for text in texts]
    gaps = cells.MISSING | cells.GAP_TEXTS
    if vocabulary is None:
        lengths = {len(word) for word in words if word not in gaps}
        vocabulary = [word for word in cells.MAYBE_WORDS if "" in words or len(word) in lengths]
    known = set(vocabulary)

    def key(word: str) -> str:
        if word in known:
            return word
        if word.startswith("['"):  # A list of words, which NumPy writes without commas.
            return word.replace("' '", "', '")
        return "" if word in gaps else word

    return [key(word) for word in words]


def _read_block(table: Table, columns: Sequence[Column]) -> np.ndarray:
    """New rows' numbers, `(rows, columns)`. Those that a frame holds as numbers come at once."""
    names = [table.require(column.name, "The model") for column in columns]
    dtypes = enumerate(zip(table.frame.columns.tolist(), table.frame.dtypes.tolist(), strict=True))
    places = {name: at for at, (name, dtype) in dtypes if dtype.kind in "biuf"}
    is_plain = np.array(
        [
            name in places and name not in table.faults and column.unit not in ("%", "duration")
            for name, column in zip(names, columns, strict=True)
        ],
        bool,
    )
    numbers = np.empty((len(table.frame), len(columns)), order="F")
    block = table.frame.take([places[names[at]] for at in np.flatnonzero(is_plain)], axis=1)
    numbers[:, is_plain] = block.to_numpy(np.dtype(float), na_value=np.nan)
    numbers[:, ~is_plain] = np.inf
    # The others are read one by one, and so is a column with too large a cell, to name that.
    largest = np.fmax(np.fmax.reduce(numbers), -np.fmin.reduce(numbers))
    for at in np.flatnonzero(largest > _LARGEST).tolist():
        numbers[:, at] = _numbers(table, names[at], columns[at], new=True)[0]
    return _without_codes(numbers, columns)


def _without_codes(numbers: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    low = numbers <= np.array([column.gap_code or -np.inf for column in columns])
    return np.where(low & np.isin(numbers, GAP_CODES), np.nan, numbers) if low.any() else numbers


def _numbers(table: Table, name: str, column: Column, *, new: bool) -> tuple[np.ndarray, Column]:
    values = table[name]
    if column.unit == "duration" or values.dtype.kind == "m":
        return _durations(table, name, column.unit), column
    if values.dtype.kind in "biuf":
        numbers = values.to_numpy(np.dtype(float), na_value=np.nan)
    else:
        numbers, column = _written_numbers(table, name, column, new=new)
    refuse(table, name, np.abs(numbers) > _LARGEST, "be a finite number")
    return _percentages(table, name, column, numbers), column


def _durations(table: Table, name: str, unit: str) -> np.ndarray:
    """In seconds, unless training had a unit such as days. A bare number could be in any."""
    values = table[name]
    if values.dtype.kind != "m":
        codes, texts = spellings(values)
        texts = ["" if fold(text) in NO_VALUE else text for text in texts]
        spans = pd.Series([None if is_number(text) else text for text in texts])
        values = pd.to_timedelta(spans, errors="coerce").iloc[codes]
        wrong = values.isna().to_numpy() & np.array([bool(text) for text in texts])[codes]
        refuse(table, name, wrong, "be a duration, such as 1:30:00 or 2 days")
    one = pd.to_timedelta("1s" if unit in ("", "duration") else f"1 {unit}", errors="coerce")
    refuse(table, name, values.notna().to_numpy() & pd.isna(one), f"be a number of {unit}")
    return values.dt.total_seconds().to_numpy(np.dtype(float)) / one.total_seconds()


def _percentages(table: Table, name: str, column: Column, numbers: np.ndarray) -> np.ndarray:
    """25% is 25 in a column of percentages. Among a worksheet's plain numbers it is 0.25."""
    in_worksheet = table.separator == "" and not column.unit
    if not (in_worksheet or column.unit == "%"):
        return numbers
    codes, texts = spellings(table[name])
    signed = np.array(["%" in text for text in texts])[codes]
    if in_worksheet:
        return np.where(signed, numbers / 100, numbers)
    plain = ~signed & (np.abs(numbers) > 0)
    small = plain & (np.abs(numbers) <= 1)
    if 2 * small.sum() >= plain.sum():
        remedy = "It could be a fraction. Write 25% for a quarter, and 0.25% for a 400th."
        refuse(table, name, small, "show that it is a percentage", remedy)
    return numbers


def _written_numbers(
    table: Table, name: str, column: Column, *, new: bool
) -> tuple[np.ndarray, Column]:
    """The decimal mark is the one that the column shows, else the stored one, else the table's.

    A new cell such as 8.250 has one possible reading, whatever the other rows hold: by training's
    mark where that carries over to this file, and else as a decimal. They can only refuse it.
    """
    separator, stored = table.separator or "", column.format[:1]
    # A worksheet's numbers have points, whatever the training rows had.
    same_style = column.format[1:] == separator and table.separator != ""
    known = {stored} if stored and same_style else set()
    carried = known or ({"."} if new and separator in (",", "") and stored != "," else set())
    # Where nothing shows the mark, 1.250 is taken at its word, unless commas are to be expected.
    expects_commas = separator == ";" or (stored == "," and table.separator not in (",", ""))
    usual = set() if expects_commas else {"."}
    marks = carried or table.marks or usual
    if table.separator is not None and len(marks) == 1 and not column.unit:
        with contextlib.suppress(pa.ArrowInvalid):
            (mark,) = marks
            numbers = _plain_numbers(pa.array(table[name]), mark)
            return numbers, dataclasses.replace(column, format=mark + separator)

    values = table[name]
    if values.dtype == object:  # A float among words is no text, and leaves no doubt.
        values = values.map(lambda cell: f"{cell:.17e}" if isinstance(cell, float) else cell)
    codes, texts = spellings(values)
    unit = column.unit or ("%" if table.separator == "" else "")
    # 89+ is how a capped age is written.
    bare = [re.sub(r"(?<=\d)\+$", "", cells.bare_number(text, unit)) for text in texts]
    bare = [TRUTH.get(text, text) for text in bare] if column.kind == "boolean" else bare
    marks = cells.decimal_marks(pa.array(bare, pa.string())) or known
    if not marks and table.marks == {","} and separator != ";" and "." in "".join(bare):
        marks = {".", ","}  # Another column's comma is too little to make 1.250 a thousand.
    marks = marks or table.marks
    point, comma = (np.array([cells.number(text, mark) for text in bare], float) for mark in ".,")
    filled = np.array([bool(text) for text in bare])
    expected = "be yes or no" if column.kind == "boolean" else "be a finite number"
    refuse(table, name, (filled & np.isnan(point) & np.isnan(comma))[codes], expected)
    mark = "," if marks == {","} else "."
    numbers, unclear = comma if mark == "," else point, np.zeros(len(bare), bool)
    if len(marks) != 1:
        suspect = [bool(marks) or not usual or "," in text for text in bare]
        unclear = filled & (point != comma) & suspect
    if new:
        decimal = np.where(np.abs(point) < np.abs(comma), point, comma)
        possible = comma if carried == {","} else point if carried else decimal
        unclear |= ~np.isnan(point + comma) & (numbers != possible)
    cause = (
        "Use one decimal mark" if len(marks) > 1 else "Its mark could mark decimals or thousands"
    )
    remedy = f"{cause}: save the file with decimal points and no thousands marks."
    refuse(table, name, unclear[codes], "be an unambiguous number", remedy)
    refuse(table, name, (filled & np.isnan(numbers))[codes], f"have the decimal mark {mark!r}")
    style = mark + separator if len(marks) == 1 else ""
    return numbers[codes], dataclasses.replace(column, format=style)


def _plain_numbers(texts: pa.Array, mark: str) -> np.ndarray:
    """The quick way. It raises on anything but bare numbers and the commonest gaps."""
    if mark == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "!"), ",", ".")
    numbers = pc.if_else(pc.is_in(texts, _GAPS), "nan", texts).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


# Cells that are lists of numbers, such as embeddings. Once read, such a cell is the bytes of its
# float32 values, which pandas can hash and compare.


def vector_size(sample: list[object]) -> int:
    """The length that nearly all of these cells have as lists of numbers, or 0."""
    sizes = [len(_vector(cell)) for cell in sample]
    size = max(set(sizes), key=sizes.count, default=0)
    is_range = size < 3 and any(isinstance(cell, str) for cell in sample)  # Such as "[0, 10]".
    return size if sizes.count(size) > 0.9 * len(sizes) and not is_range else 0


def read_vectors(table: Table, name: str, size: int) -> pd.Series:
    limits.check_table(table.source, rows=len(table.frame), columns=size)
    cells = table[name].tolist()
    found: list[bytes | None] = [None] * len(cells)
    wrong = np.zeros(len(cells), bool)
    for row, cell in enumerate(cells):
        numbers = _vector(cell)
        if len(numbers) == size and np.isfinite(numbers).all():
            found[row] = numbers.tobytes()
        else:
            wrong[row] = fold(cell_text(cell)) not in {*NO_VALUE, "[]"}
    refuse(table, name, wrong, f"be a list of {size} finite numbers")
    return pd.Series(found, dtype=object)


def vector_matrix(cells: pd.Series, size: int) -> np.ndarray:
    """`(rows, size)`, with zeros for a gap."""
    joined = b"".join(cell or bytes(4 * size) for cell in cells)
    return np.frombuffer(joined, "float32").reshape(len(cells), size)


def _vector(cell: object) -> np.ndarray:
    """Empty for anything but a flat list of numbers, or such a list as text."""
    nothing = np.empty(0, "float32")
    is_text = isinstance(cell, str) and cell.startswith("[") and cell.endswith("]")
    if not (is_text or isinstance(cell, list | tuple | np.ndarray)):
        return nothing
    try:
        given = np.asarray(str(cell)[1:-1].replace(",", " ").split() if is_text else cell)
        with np.errstate(over="ignore"):
            numbers = given.astype("float32")
    except (ValueError, TypeError):
        return nothing
    holds_codes = not is_text and given.size and isinstance(given.flat[0], str)  # Such as "01".
    return numbers if numbers.ndim == 1 and not holds_codes else nothing
