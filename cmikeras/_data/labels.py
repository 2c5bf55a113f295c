"""Columns of words or numbers turned into classes, so that no class is lost and no gap is one."""

import dataclasses
import itertools
import math
import re
import warnings
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from cmikeras._core import levels
from cmikeras._core.attributes import Labels
from cmikeras._core.delimited import is_number
from cmikeras._core.groups import quartiles
from cmikeras._data import limits, measures
from cmikeras._data.cells import NO_VALUE, TRUTH, cell_text, class_key, fold, spellings
from cmikeras._data.tables import Table
from cmikeras.evaluation._labelling import Labelling
from cmikeras.evaluation._stake import pair_counts

_VERBATIM = "name the column in `verbatim` (--verbatim)."
_CHOOSE = "Name the label columns with `target` and `nuisance` (--target, --nuisance)."

ClassValue = str | int | float | bool


@dataclasses.dataclass(frozen=True)
class Encoded:
    """`labels` index into `classes`, with -1 for missing."""

    labels: Labels
    classes: dict[str, list[str]]
    numbers: dict[str, np.ndarray]  # Of the labels that were cut into ranges. NaN is missing.
    notes: list[str]


def encode_labels(
    targets: Mapping[str, Table],
    nuisances: Mapping[str, Table],
    *,
    verbatim: Collection[str],
    arrays: Collection[str],
    numeric: bool | None,
    witnesses: measures.Witnesses,
) -> Encoded:
    """Encode the named column of each table. `arrays` names those where -1 means unlabelled."""
    columns, encoded = {**targets, **nuisances}, Encoded({}, {}, {}, [])
    numbers, gaps = {}, {}
    for name, table in columns.items():
        if numeric and name in targets:
            numbers[name] = measures.read_numbers(table, name)
        elif name in verbatim or table.target:  # The names of folders are classes.
            gaps[name] = _blanks(table, name)
        elif (found := measures.numbers_in(table, name)) is not None:
            numbers[name] = found
        if name not in gaps:
            gaps[name] = _gaps(table, name, numbers.get(name), name in targets)
    numeric = measures.are_numeric(
        {name: numbers.get(name) for name in targets}, numeric, witnesses
    )
    coded = {name: each for name, each in numbers.items() if not (numeric and name in targets)}
    for name in _marked_by_minus_one(columns, targets, coded, gaps, arrays):
        gaps[name] = gaps[name] | (numbers[name] == -1)
        numbers[name] = np.where(gaps[name], np.nan, numbers[name])

    for name, table in columns.items():
        if name in targets:
            is_amount = numeric
        else:
            outcomes = (encoded.labels[each] for each in targets)
            is_amount = name in numbers and levels.are_amounts(numbers[name], *outcomes)
        if is_amount:
            _check_varies(numbers[name], name)
            encoded.numbers[name] = numbers[name]
            codes, classes = measures.in_ranges(numbers[name], table[name])
        else:
            codes, classes = _encode(table, name, gaps[name], name in verbatim, encoded.notes)
        encoded.labels[name], encoded.classes[name] = codes, classes
        encoded.notes.extend(_reading(name, classes, name in targets, is_amount, numeric))
    return encoded


def check_sizes(encoded: Encoded, columns: Mapping[str, Table], targets: Collection[str]) -> None:
    """Refuse labels that cannot be compared on."""
    for name, table in columns.items():
        if name not in encoded.numbers:
            _check_classes(encoded.labels[name], encoded.classes[name], table, name, targets)
    sizes = {name: len(classes) for name, classes in encoded.classes.items()}
    check_group_count({name: sizes[name] for name in targets}, limits.MAX_CLASSES)
    check_group_count(sizes)


def check_learnable(labelling: Labelling, parts: np.ndarray | None) -> None:
    """Of the training rows of the user's split, or else of all rows."""
    trained = labelling if parts is None else labelling.at(np.flatnonzero(parts == "train"))
    labels, classes = trained.groups.labels, trained.groups.classes
    for name in trained.targets if len(trained) else ():
        absent = sorted(set(range(len(classes[name]))) - set(labels[name].tolist()))
        if absent:
            raise ValueError(
                f"No training row has the class {classes[name][absent[0]]!r} of {name!r}, so it "
                "cannot be learned. Change the split, or blank that class."
            )
    for first, second in itertools.combinations(labels if len(trained) else (), 2):
        counts = pair_counts(labels[first], labels[second])
        counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
        one_to_one = counts.shape == (np.count_nonzero(counts),) * 2 == (len(classes[first]),) * 2
        # Among a few rows with both labels, that can happen by chance.
        if first in trained.targets and one_to_one and 2 * counts.sum() > len(trained):
            raise ValueError(
                f"{first!r} and {second!r} are perfectly correlated in the training rows: each "
                "class of one always comes with the same class of the other. No method can tell "
                "which part of the input belongs to which. Add rows where they differ, or drop one."
            )


def check_group_count(sizes: Mapping[str, int], limit: int = limits.MAX_GROUPS) -> None:
    groups = math.prod(sizes.values())
    if groups > limit:
        raise ValueError(
            f"The class counts {sizes} make {groups:,} groups, and the limit is "
            f"{limit:,}. Merge classes or name fewer labels."
        )


def known_classes(table: Table, name: str, classes: Sequence[ClassValue]) -> np.ndarray:
    """New rows' places among a model's classes: -1 for a gap, and past the end for another."""

    def key(text: str) -> str:
        return TRUTH.get(class_key(text), class_key(text))

    names = [cell_text(each) for each in classes]
    loose = {key(text): place for place, text in enumerate(names) if key(text)}
    loose = dict.fromkeys([*NO_VALUE, "-1"], -1) | loose
    codes, texts = spellings(table[table.require(name, "The model")])
    places = [names.index(t) if t in names else loose.get(key(t), len(names)) for t in texts]
    found = np.array(places)[codes]
    unknown = found == len(names)
    if unknown.any() and (numbers := measures.numbers_in(table, name)) is not None:
        found[unknown & np.isnan(numbers)] = -1
        unknown = found == len(names)
    if unknown.any():
        warnings.warn(
            f"{table.place(unknown.argmax())}: {texts[codes[unknown.argmax()]]!r} is no class of "
            f"{name!r}, which has {list(classes)}. {unknown.sum():,} such rows count as errors.",
            stacklevel=2,
        )
    return found


def _blanks(table: Table, name: str) -> np.ndarray:
    cells, texts = spellings(table[name])
    return np.array([not text for text in texts])[cells]


def _gaps(table: Table, name: str, numbers: np.ndarray | None, is_target: bool) -> np.ndarray:
    """The rows without a value. A spelling of a gap that could well be a class is refused."""
    if numbers is not None and pd.Series(numbers).nunique() > levels.FEW_VALUES:
        return np.isnan(numbers)
    cells, texts = spellings(table[name])
    keys = pd.Series([fold(text) for text in texts])
    counts = pd.Series(np.bincount(cells)).groupby(keys).sum()
    words = counts[~counts.index.isin(NO_VALUE)]
    values = {TRUTH.get(word, class_key(word)) for word in words.index}
    are_values = len(values) > 1 and all(map(is_number, values))
    marks = set(counts.index) & NO_VALUE
    if not (are_values and values & {"0", "-1"}):  # Beside 1 and 2, "none" may stand for 0.
        marks -= {"none"}
    if "+" in values:
        marks -= {"-", "--"}
    for mark in sorted(marks & {"na", "-", "null"}) if values and not are_values else ():
        is_alike = any(len(word) == len(mark) == 2 for word in words.index if word != "no")
        is_common = is_target and levels.is_class_sized(counts[mark], words.to_numpy())
        if is_alike or is_common:
            if table[name].dtype != "category":
                raise _doubt(table, name, texts[keys.tolist().index(mark)], counts[mark])
            marks.remove(mark)
    gaps = keys.isin(marks).to_numpy()[cells]
    if numbers is not None:
        gaps |= np.isnan(numbers) & keys.map(is_number).to_numpy(bool)[cells]  # Such as -9999.
    return gaps


def _marked_by_minus_one(
    columns: Mapping[str, Table],
    targets: Collection[str],
    numbers: Mapping[str, np.ndarray],
    gaps: Mapping[str, np.ndarray],
    arrays: Collection[str],
) -> list[str]:
    """The labels in which -1 is a gap.

    By custom it is one, except among a table's -1, 0 and 1. The rows must bear the custom out.
    """
    doubtful = [name for name, each in numbers.items() if levels.may_mark_gaps(each)]
    if not doubtful:
        return []
    rough = {}
    for name, table in columns.items():
        codes = pd.factorize(table[name])[0]
        if (
            codes.max() >= levels.FEW_VALUES
            and (found := measures.numbers_in(table, name)) is not None
        ):
            codes = quartiles(found)
        unsure = numbers[name] == -1 if name in doubtful else False
        rough[name] = np.where(gaps[name] | unsure, -1, codes)
    marked = []
    for name in doubtful:
        # Few labels are scarce in several columns, or in the nuisance; hardly in the target alone.
        is_alone = name in targets and len(doubtful) == 1
        others = [] if is_alone else [rough[each] for each in columns if each != name]
        is_class = name not in arrays and np.nanmax(numbers[name]) == 1
        if is_class != levels.minus_one_is_level(numbers[name], *others):
            raise _doubt(columns[name], name, "-1", np.sum(numbers[name] == -1))
        if not is_class:
            marked.append(name)
    return marked


def _doubt(table: Table, name: str, text: str, count: int) -> ValueError:
    return ValueError(
        f"Column {name!r} of {table.source} holds {text!r} in {count:,} rows, which could be a "
        "class or a missing label. Leave missing labels blank, or NaN. If it is a class, make the "
        f"column a pandas category, or {_VERBATIM}"
    )


def _check_varies(numbers: np.ndarray, name: str) -> None:
    if pd.Series(numbers).nunique() < 2:
        raise ValueError(
            f"The target {name!r} must vary, or there is nothing to learn. Received: the constant "
            f"{pd.Series(numbers).max():g}."
        )


def _reading(
    name: str, classes: list[str], is_target: bool, is_amount: bool, numeric: bool
) -> list[str]:
    """How a label's numbers were taken."""
    if is_amount and not is_target:
        why = " for the report" if numeric else ""
        return [f"The nuisance {name!r} was cut into ranges{why}: {'; '.join(classes)}."]
    if is_target and not is_amount and len(classes) > 2 and all(map(is_number, classes)):
        return [f"The numbers in {name!r} are classes here. `numeric=True` predicts an amount."]
    return []


def _encode(
    table: Table, name: str, gaps: np.ndarray, verbatim: bool, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    cells, texts = spellings(table[name])
    counts = dict(zip(texts, np.bincount(cells).tolist(), strict=True))
    absent = [texts[at] for at in np.unique(cells[gaps])]
    keys = {text: text if verbatim else class_key(text) or fold(text) for text in texts}
    keys |= dict.fromkeys(absent, "")
    if not verbatim:
        keys = _merge_synonyms(keys)
    if any(absent):
        found = ", ".join(f"{text!r} in {counts[text]:,} rows" for text in absent if text)
        notes.append(f"In {name!r}, {found} was read as a missing label.")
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


def own_values(table: Table, name: str, classes: list[str]) -> list[ClassValue]:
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
    """Read yes, true and 1 as one class, where no other word occurs."""
    merged = {text: TRUTH.get(key, key) for text, key in keys.items()}
    return merged if set(merged.values()) - {""} in ({"0", "1"}, {"-1", "1"}) else keys


def _check_single(classes: list[str], column: str) -> None:
    alone = set(classes)
    for text in classes:
        parts = [part.strip() for part in re.split("[|;]", text)]
        if len(parts) > 1 and all(parts) and ("|" in text or alone.issuperset(parts)):
            raise ValueError(
                f"{column} holds several labels in a cell, as in {text!r}. Give each label a "
                "column of its own, with yes or no, as `Series.str.get_dummies` does."
            )


def _check_classes(
    codes: np.ndarray, classes: list[str], table: Table, name: str, targets: Collection[str]
) -> None:
    """A nuisance may have rare levels, which are pooled or left out of the groups."""
    counts = np.bincount(codes[codes >= 0], minlength=len(classes))
    column = f"Column {name!r} of {table.source}"
    if len(classes) < 2:
        raise ValueError(f"{column} must hold at least two classes. Received: {classes}. {_CHOOSE}")
    mostly_unique = len(classes) > max(10, counts.sum() / 2)
    if len(classes) > limits.MAX_CLASSES or counts.min() < limits.MIN_CLASS_ROWS:
        _check_single(classes, column)
    if mostly_unique or len(classes) > limits.MAX_CLASSES:
        described = f"{len(classes):,} different values in {counts.sum():,} rows"
        if mostly_unique:
            raise ValueError(
                f"{column} looks like an identifier: it has {described}, so there are no classes "
                f"to learn. {_CHOOSE}"
            )
        raise ValueError(
            f"{column} has {described}, and the limit is {limits.MAX_CLASSES:,} classes. "
            "Merge the rare ones."
        )
    if counts.min() < limits.MIN_CLASS_ROWS and name in targets:
        rare = int(counts.argmin())
        raise ValueError(
            f"{table.place((codes == rare).argmax())}: the class {classes[rare]!r} of {name!r} has "
            f"{counts[rare]} of the {limits.MIN_CLASS_ROWS} rows that a class needs. Correct it if "
            f"it is a typing error, or merge or blank it. The classes are {classes[:50]}."
            + " If they are amounts, pass `numeric=True` (--numeric)."
            * all(map(is_number, classes))
        )
