"""The rows of several tables, matched by their ids, and by position only if they hold none."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from cmikeras._core.delimited import is_number
from cmikeras._data.cells import DATE, class_key, fold, spellings
from cmikeras._data.feature_columns import ID_NAME, ROW_NAMES
from cmikeras._data.tables import INDEX, Table, image_columns

_HEAD = 200

Pairs = list[tuple[str, str]]


def match_rows(
    tables: Sequence[Table], main: int, rows: np.ndarray, uses: dict[str, str], notes: list[str]
) -> tuple[list[Table], np.ndarray]:
    """The tables in the order of the main one, and those of its `rows` that all of them hold."""
    first, places = tables[main], [rows] * len(tables)
    for at, table in enumerate(tables):
        found = None if at == main else _match(first, table, uses)
        if found is None:
            check_rows(table, len(first.frame), first.source)
            continue
        ours, theirs, positions = found
        moved = not np.array_equal(positions, np.arange(len(table.frame)))
        if moved:
            places[at] = positions[rows]
            names = ("their index" if name == INDEX else repr(name) for name in (ours, theirs))
            by, lost = " and ".join(dict.fromkeys(names)), np.sum(places[at] < 0)
            notes.append(
                f"The rows of {first.source} and {table.source} were matched by {by}."
                + (f" {lost:,} of the first have no match, and were left out." if lost else "")
            )
        if moved or ID_NAME.fullmatch(ours) or ours in uses or fold(ours) != fold(theirs):
            uses |= dict.fromkeys({ours, theirs} - {INDEX, *uses}, "matches the rows")
    held = np.all([place >= 0 for place in places], axis=0)
    return [table.take(at[held]) for table, at in zip(tables, places, strict=True)], rows[held]


def check_rows(table: Table, count: int, source: str) -> None:
    if count != len(table.frame):
        raise ValueError(
            f"{table.source} must have a row for each of the {count:,} rows of {source}, or share "
            f"an id column with it. Received: {len(table.frame):,}. Empty lines are skipped: "
            "write NA where a row has no labels."
        )


def _match(
    first: Table, second: Table, uses: Mapping[str, str]
) -> tuple[str, str, np.ndarray] | None:
    """The columns that identify rows, and where each row of `first` is in `second`, or -1."""
    doubt = None
    for ours, theirs, is_id in _shared(first, second, uses):
        if first[ours].array.equals(second[theirs].array):
            if first[ours].is_unique:
                return ours, theirs, np.arange(len(first.frame))
            continue
        left, right = _keys(first[ours]), _keys(second[theirs])
        # What no row asks for may repeat, such as the word that stands for an absent id.
        wanted = np.flatnonzero(right.isin(left))
        if not right[wanted].is_unique or "" in right[wanted]:
            if is_id and not left.equals(right):
                doubt = doubt or (ours, theirs, f"{second.source} repeats or lacks some")
            continue
        positions = np.append(wanted, -1)[right[wanted].get_indexer(left)]
        whole, same_length = (positions >= 0).all(), len(left) == len(right)
        # With as many rows but other ids, one table may just have been numbered afresh.
        if (whole and (is_id or (left.is_unique and right.is_unique))) or (
            is_id and not same_length and positions.max() >= 0
        ):
            return ours, theirs, positions
        if is_id:
            doubt = doubt or (ours, theirs, f"{second.source} lacks {left[positions.argmin()]!r}")
    if doubt and not any("ignore" in uses.get(name, "") for name in doubt[:2]):
        names = " and ".join(dict.fromkeys(map(repr, doubt[:2])))
        raise ValueError(
            f"{first.source} and {second.source} must hold the same ids in {names}, but "
            f"{doubt[2]}. Correct them, or name {doubt[0]!r} in `ignore` (--ignore) to match the "
            "rows by position."
        )
    return None


def _shared(
    first: Table, second: Table, uses: Mapping[str, str]
) -> Iterator[tuple[str, str, bool]]:
    """Pairs of columns, the most telling first, and whether they can be nothing but ids."""
    both = [(first.names[key], second.names[key]) for key in first.names if key in second.names]
    both = [(a, b) for a, b in both if a not in first.faults and b not in second.faults]
    numbering = [(a, b) for a, b in both if a.lower() in (*ROW_NAMES, INDEX)]
    both = [pair for pair in both if pair not in numbering]
    yield from ((a, b, True) for a, b in both if ID_NAME.fullmatch(a))
    files = image_columns(second)
    if files:
        yield from ((a, a if a in files else files[0], True) for a in image_columns(first))
    yield from ((a, b, False) for a, b in both if not ID_NAME.fullmatch(a))
    alike, unlike = _by_values(first, second, uses)
    yield from ((a, b, True) for a, b in alike)
    for ours, theirs in numbering:  # One that counts from 0 may just be pandas' default.
        counted = [_counts_from_zero(first[ours]), _counts_from_zero(second[theirs])]
        if not all(counted):
            yield ours, theirs, not any(counted)
    yield from ((a, b, True) for a, b in unlike)


def _by_values(first: Table, second: Table, uses: Mapping[str, str]) -> tuple[Pairs, Pairs]:
    """Columns of ids, whatever their names: the pairs that share most ids, and the others."""
    theirs = _id_columns(second, uses)
    ours = _id_columns(first, uses) if theirs else {}
    alike, unlike = {}, []
    for (a, left), (b, right) in itertools.product(ours.items(), theirs.items()):
        named = [_is_surely_id(a, left), _is_surely_id(b, right)]
        shared = left.isin(right).sum() / min(len(left), len(right))
        if shared > 0.5 and (all(named) or not _is_counter(left)):
            alike[a, b] = shared
        elif all(named):
            unlike.append((a, b))
        elif shared == 1 and any(named) and not left.equals(right):
            raise ValueError(
                f"{a!r} in {first.source} and {b!r} in {second.source} hold the same numbers in "
                "another order, so they could be ids. If they are, give them one name. To match "
                "the rows by position, name one of them in `ignore` (--ignore)."
            )
    return sorted(alike, key=lambda pair: -alike[pair]), unlike


def _id_columns(table: Table, uses: Mapping[str, str]) -> dict[str, pd.Index]:
    """The columns in which most rows have their own word or whole number, and those values."""
    found = {}
    for name in table.usable:
        is_row_count = name.lower() in (*ROW_NAMES, INDEX) and _counts_from_zero(table[name])
        if is_row_count or "ignore" in uses.get(name, "") or table[name].dtype.kind in "mM":
            continue
        head = _keys(table[name].head(_HEAD)).unique()
        are_plain = all(
            key.isdigit() or re.fullmatch(r"\S*[^\W\de]\S*", key) for key in head if key
        )
        if are_plain and len(head) > max(10, min(_HEAD, len(table.frame)) / 2):
            keys = _keys(table[name]).unique()
            if len(keys) > 0.8 * len(table.frame):
                found[name] = keys
    return found


def _is_surely_id(name: str, keys: pd.Index) -> bool:
    are_words = not any(is_number(key) or DATE.fullmatch(fold(key)) for key in keys[:_HEAD])
    return bool(ID_NAME.fullmatch(name)) or are_words


def _is_counter(keys: pd.Index) -> bool:
    """Small numbers can be shared by chance, as by a rank and a count."""
    return bool(pd.to_numeric(keys, errors="coerce").min() < len(keys))


def _counts_from_zero(column: pd.Series) -> bool:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy("float64", na_value=np.nan)
    return np.array_equal(numbers, np.arange(len(column)))


def _keys(column: pd.Series) -> pd.Index:
    codes, texts = spellings(column)
    return pd.Index([class_key(text) if is_number(text) else text for text in texts])[codes]
