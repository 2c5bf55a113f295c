"""Columns of words or numbers turned into classes."""

import dataclasses
import math
import re
import warnings
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from cmikeras._core.attributes import Labels, check_labels
from cmikeras._core.delimited import is_number
from cmikeras._data import limits, measures
from cmikeras._data.cells import TRUTH, cell_text, class_key, fold, spellings
from cmikeras._data.tables import Table

_VERBATIM = "name the column in `verbatim` (--verbatim)."
_CHOOSE = "Name the label columns with `target` and `nuisance` (--target, --nuisance)."

ClassValue = str | int | float | bool


@dataclasses.dataclass(frozen=True)
class Encoded:
    """`labels` index into `classes` and `values`, with -1 for missing."""

    labels: Labels
    classes: dict[str, list[str]]
    values: dict[str, list[ClassValue]]  # Of the targets that are classes.
    numbers: dict[str, np.ndarray]  # Of the labels that were cut into ranges. NaN is missing.
    notes: list[str]


def encode_labels(
    columns: Mapping[str, Table],
    nuisances: Collection[str],
    verbatim: Collection[str],
    numeric: bool,
) -> Encoded:
    """Encode the named column of each table, or say why they cannot be compared on."""
    encoded = Encoded({}, {}, {}, {}, [])
    for name, table in columns.items():
        numbers = None
        if name not in nuisances:
            numbers = measures.read_target(table, name) if numeric else None
        elif name not in verbatim:
            numbers = measures.read_nuisance(table, name, encoded.notes)
        if numbers is None:
            codes, classes = _encode(table, name, name in verbatim, encoded.notes)
            _check_classes(codes, classes, table, name)
        else:
            codes, classes = measures.in_ranges(numbers, table[name])
            encoded.numbers[name] = numbers
        encoded.labels[name], encoded.classes[name] = codes, classes
        if name in nuisances and numbers is not None:
            why = " for the report" if numeric else ""
            encoded.notes.append(
                f"The nuisance {name!r} was cut into ranges{why}: {'; '.join(classes)}."
            )
        if name not in nuisances and numbers is None:
            encoded.values[name] = _own_values(table, name, classes)
    sizes = {name: len(classes) for name, classes in encoded.classes.items()}
    groups = math.prod(sizes.values())
    if groups > limits.MAX_GROUPS:
        raise ValueError(
            f"The class counts {sizes} make {groups:,} groups, and the limit is "
            f"{limits.MAX_GROUPS}. Merge classes or use fewer attributes."
        )
    return encoded


def known_classes(table: Table, name: str, classes: Sequence[ClassValue]) -> np.ndarray:
    """New rows' places among a model's classes: -1 for a gap, and past the end for another."""

    def key(text: str) -> str:
        return TRUTH.get(class_key(text), class_key(text))

    names = [cell_text(each) for each in classes]
    loose = {key(text): place for place, text in enumerate(names) if key(text)}
    loose = {"": -1, "-1": -1} | loose
    codes, texts = spellings(table[table.require(name, "The model")])
    places = [names.index(t) if t in names else loose.get(key(t), len(names)) for t in texts]
    found = np.array(places)[codes]
    unknown = found == len(names)
    if unknown.any():
        warnings.warn(
            f"{table.place(unknown.argmax())}: {texts[codes[unknown.argmax()]]!r} is no class of "
            f"{name!r}, which has {list(classes)}. {unknown.sum():,} such rows count as errors.",
            stacklevel=2,
        )
    return found


def _encode(
    table: Table, name: str, verbatim: bool, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    cells, texts = spellings(table[name])
    counts = dict(zip(texts, np.bincount(cells).tolist(), strict=True))
    keys = {text: text if verbatim else class_key(text) for text in texts}
    if not verbatim:
        keys = _merge_synonyms(keys)
        gaps = {text: counts[text] for text in texts if text and not keys[text]}
        if gaps:
            found = ", ".join(f"{text!r} in {count:,} rows" for text, count in gaps.items())
            notes.append(
                f"In {name!r}, {found} was read as a missing label. If it is a class, {_VERBATIM}"
            )
        if _minus_one_is_missing(set(keys.values()) - {""}, table, name, notes):
            keys = {text: "" if key == "-1" else key for text, key in keys.items()}
    spelled: dict[str, list[str]] = {}  # The commonest first.
    for text in sorted(filter(keys.get, texts), key=lambda text: -counts[text]):
        spelled.setdefault(keys[text], []).append(text)
    numeric = all(map(is_number, spelled))
    order = sorted(spelled, key=lambda key: (numeric and float(key.replace(",", ".")), key))
    position = {key: index for index, key in enumerate(order)}
    classes = [spelled[key][0] for key in order]
    merged = [each for each in spelled.values() if len(each) > 1]
    if merged:
        found = "; ".join(" and ".join(map(repr, each)) for each in merged)
        notes.append(
            f"In {name!r}, these were read as one class: {found}. To keep them apart, {_VERBATIM}"
        )
    letters: dict[str, str] = {}
    for text in () if numeric else classes:
        bare = re.sub(r"""[-\s_.,;:!'"]""", "", fold(text))
        twin = letters.setdefault(bare, text)
        if twin != text:
            notes.append(
                f"The classes {twin!r} and {text!r} of {name!r} differ only in case, spaces or "
                "punctuation, and were kept apart. If they are one class, spell them alike."
            )
    return np.array([position.get(keys[text], -1) for text in texts], "int32")[cells], classes


def _own_values(table: Table, name: str, classes: list[str]) -> list[ClassValue]:
    """The classes as the column holds them. A file's are typed where that loses nothing."""
    if table.separator is None:
        held = {cell_text(cell): cell for cell in table[name].drop_duplicates().array}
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
    merged = {text: TRUTH.get(key, key) for text, key in keys.items()}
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
            "missing label. Write NA for missing labels, or, if it is a class, " + _VERBATIM
        )
    notes.append(f"In {name!r}, -1 was read as a missing label.")
    return True


def _check_single(classes: list[str], column: str) -> None:
    alone = set(classes)
    for text in classes:
        parts = [part.strip() for part in re.split("[|;]", text)]
        if len(parts) > 1 and all(parts) and ("|" in text or alone.issuperset(parts)):
            raise ValueError(
                f"{column} holds several labels in a cell, as in {text!r}. Give each label a "
                "column of its own, with yes or no, as `Series.str.get_dummies` does."
            )


def _check_classes(codes: np.ndarray, classes: list[str], table: Table, name: str) -> None:
    counts = np.bincount(codes[codes >= 0], minlength=len(classes))
    column = f"Column {name!r} of {table.source}"
    if len(classes) < 2:
        raise ValueError(f"{column} must hold at least two classes. Received: {classes}. {_CHOOSE}")
    mostly_unique = len(classes) > max(10, counts.sum() / 2)
    if len(classes) > limits.MAX_CLASSES or counts.min() < limits.MIN_CLASS_ROWS:
        _check_single(classes, column)
    if mostly_unique or len(classes) > limits.MAX_CLASSES:
        described = f"{len(classes):,} different values in {counts.sum():,} rows"
        keys = [class_key(text) for text in classes]
        if all(map(is_number, keys)) and "." in "".join(keys):
            raise ValueError(
                f"{column} looks like a measurement: it has {described}. To predict numbers, "
                f"pass `numeric=True` (--numeric). As a `nuisance` it is cut for you. {_CHOOSE}"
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
            f"{table.place((codes == rare).argmax())}: the class {classes[rare]!r} of {name!r} has "
            f"{counts[rare]} of the {limits.MIN_CLASS_ROWS} rows that a class needs. Correct it if "
            f"it is a typing error, or merge or blank it. The classes are {classes}."
            + " If they are amounts, pass `numeric=True` (--numeric)."
            * all(map(is_number, classes))
        )
