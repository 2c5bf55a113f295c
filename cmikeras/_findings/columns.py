"""A table's columns as candidates, whether or not they are features."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from cmikeras._data import limits
from cmikeras._data.columns import Column, describe, read_column
from cmikeras._data.sources import Sources
from cmikeras._data.tables import INDEX, Table
from cmikeras._data.task import Task
from cmikeras._findings.candidate import (
    Candidate,
    is_searched,
    of_codes,
    of_numbers,
    target_codes,
    target_levels,
)
from cmikeras.evaluation._stake import pair_counts

PREFIX = "grouped:"
_MIN_LEVEL_ROWS = 10
_MANY_RARE = 0.1  # Of the rows. Rare values that hold more are told apart by their classes.


def column_candidates(task: Task, sources: Sources, notes: list[str]) -> Iterator[Candidate]:
    """Every column that has no other role, such as the target, the split or the predictions."""
    opaque = {column.name for column in task.inputs.features if column.kind in ("text", "vector")}
    taken = {name for name, use in sources.uses.items() if "level of the index" not in use}
    taken |= {INDEX, "", *task.targets, *opaque}
    taken |= {name for name, use in task.uses.items() if use in ("target", "subject")}
    for table in sources.tables:
        for name in [name for name in table.names.values() if name not in taken]:
            taken.add(name)
            if name not in table.frame and table[name].is_unique:
                continue  # An index that only names the rows.
            try:
                yield column_candidate(task, table, name)
            except ValueError as error:
                notes.append(f"The column {name!r} was not scanned. {error}")


def column_candidate(task: Task, table: Table, name: str) -> Candidate:
    """Gaps form a level of their own, since a model can lean on them."""
    is_feature = task.inputs.is_typed and name in task.inputs.x
    values = task.inputs.x[name] if is_feature else _read(table, name)
    if values.dtype == object:
        raise ValueError("It holds lists of numbers, which have no levels.")
    is_date = values.dtype.kind == "M"
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes = values.cat.codes.to_numpy()
        is_many = len(values.cat.categories) > max(_MIN_LEVEL_ROWS, len(values) / 2)
        if is_many and np.bincount(codes + 1).max() < _MIN_LEVEL_ROWS:
            raise ValueError("Most rows differ in it. If it is free text, name it in `text`.")
        found = of_codes(name, "column", codes, table[name])
    else:
        targets = [] if is_date else [target_codes(task)]
        found = of_numbers(name, "column", as_numbers(values), table[name], *targets)
    plain_levels = len(found.levels)
    has_gaps = (found.codes < 0).any()
    if has_gaps:
        codes = np.where(found.codes < 0, plain_levels, found.codes)
        found = dataclasses.replace(found, codes=codes, levels=[*found.levels, "(missing)"])
    pooled = _pool_rare_levels(found, task)
    if len(pooled.levels) < 2 <= len(found.levels):
        raise ValueError("No two of its values have enough rows.")
    # `compare` would refuse such a column, or divide the rows in another way.
    if pooled is not found or is_date or (has_gaps and (is_feature or plain_levels < 2)):
        return dataclasses.replace(pooled, alias=PREFIX + name)
    return found


def _read(table: Table, name: str) -> pd.Series:
    """A column that no model needs may be untidy. Its cells are then levels."""
    column = describe(table, name)
    try:
        return read_column(table, column)[0]
    except ValueError:
        return read_column(table, Column(name, "category"))[0]


def as_numbers(values: pd.Series) -> np.ndarray:
    """Numbers as they are, and dates as days, with NaN for a gap."""
    if values.dtype.kind == "M":
        values = (values - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return values.to_numpy("float64", na_value=np.nan)


def _pool_rare_levels(found: Candidate, task: Task) -> Candidate:
    """A level must be large enough to expect rows of every class in it."""
    target, classes = target_codes(task), target_levels(task)
    rarest_share = np.bincount(target[target >= 0]).min() / np.sum(target >= 0)
    needed = max(_MIN_LEVEL_ROWS, min(2 / rarest_share, len(target) / 50))
    counts, room = np.bincount(found.codes), limits.MAX_CLASSES
    if counts.min() >= needed and len(counts) <= room:
        return found

    pools = len(classes) + 1 if len(classes) + 1 < room / 2 else 1
    largest = np.argsort(-counts, kind="stable")[: room - pools]
    kept = np.sort(largest[counts[largest] >= needed])
    places = np.full(len(counts), len(kept))
    levels = [*(found.levels[code] for code in kept), "(rare values)"]
    searched = pools > 1 and counts[kept].sum() < (1 - _MANY_RARE) * len(target)
    if searched:
        rows = is_searched(task)
        seen = pair_counts(target[rows], found.codes[rows])
        shares = seen / seen.sum(axis=1, keepdims=True).clip(1)
        places[: seen.shape[1]] += np.where(seen.any(axis=0), 1 + shares.argmax(axis=0), 0)
        levels += [f"(rare values that go with {each})" for each in classes]
    places[kept] = np.arange(len(kept))
    codes = places[found.codes]
    codes[np.bincount(codes)[codes] < _MIN_LEVEL_ROWS] = -1
    pooled = of_codes(found.name, "column", codes, pd.Series(np.array(levels, object)[codes]))
    return dataclasses.replace(pooled, searched=bool(searched), numbers=found.numbers)
