"""Columns of words or numbers turned into classes."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from cmikeras._core.attributes import Labels, check_labels
from cmikeras._inputs import limits
from cmikeras._inputs.features import has_decimal_commas
from cmikeras._inputs.tables import Table, fold, is_number

_MISSING = frozenset({"", "na", "n/a", "n.a.", "nan", "null", "<na>", "#n/a", "?", "-"})
_TRUTH = {"no": "0", "n": "0", "false": "0", "yes": "1", "y": "1", "true": "1"}
_CHOOSE = "Name the label columns with `target` and `nuisance` (--target, --nuisance)."
_RANGES, _MOST_UNCUT = 4, 10  # A nuisance with more different numbers is cut into so many ranges.

ClassValue = str | int | float | bool


@dataclasses.dataclass(frozen=True)
class Encoded:
    """`labels` index into `classes` and `values`, with -1 for missing."""

    labels: Labels
    classes: dict[str, list[str]]
    values: dict[str, list[ClassValue]]
    notes: list[str]


def encode_labels(columns: Mapping[str, Table], nuisances: Collection[str]) -> Encoded:
    """Encode the named column of each table, or say why they cannot be compared on."""
    encoded = Encoded({}, {}, {}, [])
    for name, table in columns.items():
        codes, classes = _encode(table, name, name in nuisances, encoded.notes)
        encoded.labels[name], encoded.classes[name] = codes, classes
        if name not in nuisances:
            encoded.values[name] = _own_values(table, name, classes)
    sizes = {name: len(classes) for name, classes in encoded.classes.items()}
    if (groups := math.prod(sizes.values())) > limits.MAX_GROUPS:
        raise ValueError(
            f"The class counts {sizes} make {groups:,} groups, and the limit is "
            f"{limits.MAX_GROUPS}. Merge classes or use fewer attributes."
        )
    return encoded


def as_text(column: pd.Series) -> pd.Series:
    """What the cells of an array would look like in a file."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    texts = np.array([_cell_text(value) for value in distinct], object)
    return pd.Series(texts[codes], column.index, object)


def _cell_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return "" if pd.isna(value) else str(value).strip()


def class_key(text: str) -> str:
    """Equal for all spellings of a class, and empty for a missing label."""
    key = fold(text)
    if not is_number(key):
        return "" if key in _MISSING else key
    key = key.replace(",", ".")
    # Only whole numbers are merged: as codes, 1.1 and 1.10 can differ.
    return str(int(float(key))) if abs(float(key)) < 2**53 and float(key).is_integer() else key


def _encode(
    table: Table, name: str, may_cut: bool, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    cells = as_text(table.frame[name])
    spellings = Counter(cells.tolist())
    keys = _merge_synonyms({text: class_key(text) for text in spellings})
    if _minus_one_is_missing(set(keys.values()) - {""}, table, name, notes):
        keys = {text: "" if key == "-1" else key for text, key in keys.items()}
    shown: dict[str, str] = {}
    for text, _ in spellings.most_common():
        if keys[text]:
            shown.setdefault(keys[text], text)
    numeric = all(map(is_number, shown))
    order = sorted(shown, key=float) if numeric else sorted(shown)
    position = {key: index for index, key in enumerate(order)}
    codes = cells.map({text: position.get(key, -1) for text, key in keys.items()})
    classes = [shown[key] for key in order]
    if may_cut and numeric and len(classes) > _MOST_UNCUT:
        if table.separator:  # Refuses marks that could stand for thousands.
            has_decimal_commas(table, cells[codes >= 0].to_frame())
        codes, classes = _cut(codes, classes)
        notes.append(f"The nuisance {name!r} was cut into ranges: {'; '.join(classes)}.")
    _check_classes(codes, classes, numeric, table, name)
    return codes.to_numpy("int32"), classes


def _cut(codes: pd.Series, numbers: list[str]) -> tuple[pd.Series, list[str]]:
    """Merge the sorted `numbers` into ranges of about equally many rows."""
    quantiles = np.quantile(codes[codes >= 0], np.arange(1, _RANGES) / _RANGES, method="lower")
    last = len(numbers) - 1
    tops = sorted({min(int(top), last - 1) for top in quantiles} | {last})
    names = [
        numbers[top] if below + 1 == top else f"{numbers[below + 1]} to {numbers[top]}"
        for below, top in zip([-1, *tops], tops, strict=False)
    ]
    return codes.where(codes < 0, np.searchsorted(tops, codes)), names


def _own_values(table: Table, name: str, classes: list[str]) -> list[ClassValue]:
    """The classes as the column holds them. A file's are typed where that loses nothing."""
    if table.separator is None:
        cells = table.frame[name].drop_duplicates()
        held = dict(zip(as_text(cells), cells.tolist(), strict=True))
        values = [np.asarray(held[text]).item() for text in classes]
        if len({type(value) for value in values}) == 1 and isinstance(values[0], ClassValue):
            return values
    elif {fold(text) for text in classes} == {"true", "false"}:
        return [fold(text) == "true" for text in classes]
    elif all(re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", text) for text in classes):
        numbers: list[ClassValue] = [*map(float if "." in "".join(classes) else int, classes)]
        if len(set(numbers)) == len(classes):
            return numbers
    return [*classes]


def _merge_synonyms(keys: dict[str, str]) -> dict[str, str]:
    """Read yes, true and 1 as one class, and "none" as missing, where no other word occurs."""
    merged = {text: _TRUTH.get(key, key) for text, key in keys.items()}
    rest = set(merged.values()) - {"", "none"}
    if rest in ({"0", "1"}, {"-1", "1"}):
        return {text: "" if key == "none" else key for text, key in merged.items()}
    return keys


def _minus_one_is_missing(found: set[str], table: Table, name: str, notes: list[str]) -> bool:
    if "-1" not in found or not all(key.isdigit() for key in found - {"-1"}):
        return False
    if table.separator is None:  # Arrays follow the library's rule, and get its error for -1/+1.
        check_labels({name: [int(key) for key in found]})
        return True
    if found == {"-1", "1"}:
        return False
    if found <= {"-1", "0", "1"}:
        raise ValueError(
            f"Column {name!r} of {table.source} holds -1 beside 0, so -1 could be a class or a "
            "missing label. Write NA for missing labels, or name the classes with words."
        )
    notes.append(f"In {name!r}, -1 was read as a missing label.")
    return True


def _check_classes(
    codes: pd.Series, classes: list[str], numeric: bool, table: Table, name: str
) -> None:
    counts = np.bincount(codes[codes >= 0].to_numpy("int64"), minlength=len(classes))
    column = f"Column {name!r} of {table.source}"
    if len(classes) < 2:
        raise ValueError(f"{column} must hold at least two classes. Received: {classes}. {_CHOOSE}")
    mostly_unique = len(classes) > max(10, counts.sum() / 2)
    if mostly_unique or len(classes) > limits.MAX_CLASSES:
        described = f"{len(classes):,} different values in {counts.sum():,} rows"
        if numeric and any("." in class_key(text) for text in classes):
            raise ValueError(
                f"{column} looks like a measurement: it has {described}. Groups need classes, so "
                "cut it into a few ranges (a `nuisance` is cut for you), or train a "
                f"`SubspaceModel` with a 'continuous' attribute. If it is no label: {_CHOOSE}"
            )
        if mostly_unique:
            raise ValueError(
                f"{column} looks like an identifier: it has {described}, so there are no classes "
                f"to learn. {_CHOOSE}"
            )
        raise ValueError(
            f"{column} has {described}, and the limit is {limits.MAX_CLASSES} classes. "
            "Merge the rare ones."
        )
    if counts.min() < limits.MIN_CLASS_ROWS:
        rare = int(counts.argmin())
        raise ValueError(
            f"{table.place((codes == rare).idxmax())}: the class {classes[rare]!r} of {name!r} has "
            f"{counts[rare]} of the {limits.MIN_CLASS_ROWS} rows that a class needs. Correct it if "
            f"it is a typing error, or merge or blank it. The classes are {classes}."
        )
