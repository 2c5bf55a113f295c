"""Numbers from .npy and .npz files and from the columns of a table. Nothing is unpickled."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cmikeras._inputs.tables import Table, fold, is_number

ARRAY_SUFFIXES = (".npy", ".npz")
_INPUT_KEYS = ("x", "features", "embeddings", "images")
_ROW_NAMES = ("id", "index", "row", "unnamed: 0")
# Both can be a number with thousands marks, or one with three decimals.
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ".,"}


def read_arrays(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The inputs, and the 1-D arrays stored with them."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded, {}
        with loaded:
            arrays = {name: np.asarray(values) for name, values in loaded.items()}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is damaged, or holds Python objects, which are never unpickled. Save plain "
            "arrays with `numpy.save` or `numpy.savez`, and words with `.astype(str)`."
        ) from error
    named = [name for name in arrays if fold(name) in _INPUT_KEYS]
    inputs = named or [name for name, array in arrays.items() if array.ndim > 1]
    if len(inputs) != 1:
        shapes = {name: array.shape for name, array in arrays.items()}
        raise ValueError(f"{path} must hold its inputs under the name 'x'. Received: {shapes}.")
    return arrays.pop(inputs[0]), {name: a for name, a in arrays.items() if a.ndim == 1}


def feature_columns(table: Table, taken: Sequence[str], notes: list[str]) -> list[str]:
    """Every column that is not `taken`, not a row number and not wholly text."""
    columns: list[str] = []
    skipped: list[str] = []
    for name in table.frame.columns.drop(list(taken)):
        numeric = any(_looks_numeric(cell) for cell in table.frame[name])
        (columns if numeric and fold(name) not in _ROW_NAMES else skipped).append(name)
    if skipped:
        notes.append(f"Not used as features, being text, empty or row numbers: {skipped}.")
    if not columns:
        raise ValueError(
            f"{table.source} has no column of numbers besides {list(taken)}. If it labels images "
            "or arrays, give those as the data, and this file as `labels` (--labels)."
        )
    return columns


def read_features(table: Table, columns: Sequence[str]) -> np.ndarray:
    """The columns as float32, `(rows, columns)`."""
    cells = table.frame[list(columns)]
    comma = table.separator is not None and has_decimal_commas(table, cells)
    values = np.empty(cells.shape, "float32")
    for index, name in enumerate(columns):
        column = cells[name]
        if table.separator:
            column = column.str.replace("\u2212", "-")
            column = column.str.replace(",", ".") if comma else column
        with np.errstate(over="ignore"):
            values[:, index] = pd.to_numeric(column, errors="coerce").astype("float64")
        if not (finite := np.isfinite(values[:, index])).all():
            line = cells.index[finite.argmin()]
            raise ValueError(
                f"{table.place(line)}: the feature {name!r} must be a finite number, without units "
                f"or thousands marks. Received: {cells.at[line, name]!r}. Correct it, or leave the "
                "column out with `ignore` (--ignore)."
            )
    return values


def _looks_numeric(cell: object) -> bool:
    if isinstance(cell, str):  # Loosely, so that "1 234,5" is reported and not skipped.
        return is_number(re.sub(r"[\s,.%$€£()]", "", fold(cell)))
    return isinstance(cell, int | float | np.number | np.bool_) and not pd.isna(cell)


def has_decimal_commas(table: Table, cells: pd.DataFrame) -> bool:
    """Whether the comma is the file's decimal mark. Refuses to guess."""
    first: dict[str, tuple[int, str]] = {}
    certain: set[str] = set()
    for line, row in zip(cells.index, cells.to_numpy(), strict=True):
        for mark in set(".,").intersection("".join(row)) - certain:
            for cell in (cell for cell in row if mark in cell and is_number(cell)):
                first.setdefault(mark, (line, cell))
                if not _GROUPED[mark].fullmatch(cell):
                    certain.add(mark)
    if len(first) == 2:
        raise ValueError(
            f"{table.place(first[','][0])} has {first[','][1]!r} and line {first['.'][0]} has "
            f"{first['.'][1]!r}. Use one decimal mark, and no thousands marks."
        )
    doubtful = ".," if table.separator == ";" else ","
    if unclear := [mark for mark in doubtful if mark in first and mark not in certain]:
        line, cell = first[unclear[0]]
        raise ValueError(
            f"{table.place(line)}: in {cell!r} the {unclear[0]!r} could mark decimals or "
            "thousands. Save the file with commas between values, decimal points and no "
            "thousands marks."
        )
    return "," in first
