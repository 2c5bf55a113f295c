"""The rows of several tables, matched by an id column or an index, and otherwise by position."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from cmikeras._core.delimited import is_number
from cmikeras._data.cells import class_key, spellings
from cmikeras._data.feature_columns import ID_NAME, ROW_NAMES
from cmikeras._data.tables import INDEX, Table, image_columns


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
            by, lost = "their index" if ours == INDEX else repr(ours), np.sum(places[at] < 0)
            notes.append(
                f"The rows of {first.source} and {table.source} were matched by {by}."
                + (f" {lost:,} of the first have no match, and were left out." if lost else "")
            )
        if moved or ID_NAME.fullmatch(ours) or ours in uses:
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
    for ours, theirs, is_id in _shared(first, second):
        if first[ours].array.equals(second[theirs].array):
            if first[ours].is_unique:
                return ours, theirs, np.arange(len(first.frame))
            continue
        left, right = _keys(first[ours]), _keys(second[theirs])
        if not right.is_unique or "" in right:
            if is_id and not left.equals(right):
                doubt = doubt or (ours, f"{second.source} repeats or lacks some")
            continue
        positions = right.get_indexer(left)
        whole, same_length = (positions >= 0).all(), len(left) == len(right)
        # With as many rows but other ids, one table may just have been numbered afresh.
        if (whole and (is_id or left.is_unique)) or (
            is_id and not same_length and positions.max() >= 0
        ):
            return ours, theirs, positions
        if is_id:
            doubt = doubt or (ours, f"{second.source} lacks {left[positions.argmin()]!r}")
    if doubt and "ignore" not in uses.get(doubt[0], ""):
        raise ValueError(
            f"{first.source} and {second.source} must hold the same ids in {doubt[0]!r}, but "
            f"{doubt[1]}. Correct them, or name {doubt[0]!r} in `ignore` (--ignore) to match the "
            "rows by position."
        )
    return None


def _shared(first: Table, second: Table) -> Iterator[tuple[str, str, bool]]:
    """Pairs of columns, the most telling first, and whether they can be nothing but ids."""
    both = [(first.names[key], second.names[key]) for key in first.names if key in second.names]
    both = [(a, b) for a, b in both if a not in first.faults and b not in second.faults]
    numbering = [(a, b) for a, b in both if a.lower() in (*ROW_NAMES[1:], INDEX)]
    both = [pair for pair in both if pair not in numbering]
    yield from ((a, b, True) for a, b in both if ID_NAME.fullmatch(a))
    files = image_columns(second)
    if files:
        yield from ((a, a if a in files else files[0], True) for a in image_columns(first))
    yield from ((a, b, False) for a, b in both if not ID_NAME.fullmatch(a))
    for ours, theirs in numbering:  # One that counts from 0 may just be pandas' default.
        counted = [_counts_from_zero(first[ours]), _counts_from_zero(second[theirs])]
        if not all(counted):
            yield ours, theirs, not any(counted)


def _counts_from_zero(column: pd.Series) -> bool:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy("float64", na_value=np.nan)
    return np.array_equal(numbers, np.arange(len(column)))


def _keys(column: pd.Series) -> pd.Index:
    codes, texts = spellings(column)
    return pd.Index([class_key(text) if is_number(text) else text for text in texts])[codes]
