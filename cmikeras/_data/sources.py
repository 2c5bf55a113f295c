"""The user's files and arrays, opened and lined up so that a row is one thing in all of them."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from cmikeras._core.checks import Names, as_names
from cmikeras._core.files import existing_path
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data import rows, tables
from cmikeras._data.cells import class_key, fold, spellings
from cmikeras._data.image_names import find_images, list_images
from cmikeras._data.matching import check_rows, match_rows
from cmikeras._data.rows import Subset
from cmikeras._data.sheets import Expected
from cmikeras._data.table_files import TABLE_SUFFIXES, is_parquet_folder, read_table
from cmikeras._data.tables import Table

_SPLIT_COLUMNS = ("split", "partition", "subset")
_LABEL = "label"
_FOLDER_NAMES = {"train": "train(ing)?", "validation": "val(id|idation)?|dev", "test": "test(ing)?"}

LabelSource: TypeAlias = Mapping[str, ArrayLike] | pd.DataFrame | FilePath | None

PARTS = ("train", "validation", "test")
_PART_SPELLINGS = {
    **dict.fromkeys(("train", "training", "0"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "validate", "dev", "1"), "validation"),
    **dict.fromkeys(("test", "testing", "2"), "test"),
}


@dataclasses.dataclass(frozen=True)
class Sources:
    """The inputs are an `array`, image `paths`, or else the columns of `own`."""

    name: str  # Of the data, in messages.
    tables: list[Table]  # That of the labels comes first.
    own: Table | None  # The columns that came with the inputs.
    array: ArrayLike
    paths: list[str]
    parts: np.ndarray | None  # Each row's part of the split, if the user gave one.
    notes: list[str]
    uses: dict[str, str]  # Of the columns that serve to line rows up, or are ignored.
    kept: np.ndarray  # Which of the user's rows have their image and their match.
    array_labels: frozenset[str]  # The labels that came in a dict or an .npz file.

    @property
    def is_table(self) -> bool:
        return self.array is None and not self.paths

    def find(self, argument: str, value: Names) -> dict[str, Table]:
        return _find(self.tables, argument, value)


def open_sources(
    data: ArrayLike | FilePath,
    labels: LabelSource,
    split: ArrayLike | FilePath | None,
    ignore: Names,
    encoding: str | None = None,
) -> Sources:
    inputs, own = open_inputs(data, encoding=encoding)
    source = str(data) if isinstance(data, str | os.PathLike) else "`data`"
    table = _label_table(labels, own, inputs, source, encoding)
    if not (isinstance(inputs, Path) or own) and inputs.shape:
        check_rows(table, inputs.shape[0], source)
    holders = [table] if own is None or own is table else [table, own]
    split_table = _split_table(split, holders[-1], encoding)
    holders += filter(None, [split_table])
    notes = [note for holder in holders for note in holder.notes]
    uses = dict.fromkeys([*_levels(data), *_levels(labels)], "left out: a level of the index")
    uses |= dict.fromkeys(_ignored(holders, ignore), "left out: named in `ignore`")
    as_arrays = isinstance(labels, Mapping) or (labels is None and inputs is not None and own)
    array_labels = frozenset(table.frame.columns if as_arrays else ())

    main = int(own is not None and table is not own)
    given = np.arange(len(holders[main].frame))
    rows, paths = given, list[str]()
    if isinstance(inputs, Path):
        rows, paths = _rows_with_images(inputs, table, uses, notes)
    holders, kept = match_rows(holders, main, rows, uses, notes)
    if paths:
        inputs, paths = None, [paths[at] for at in np.searchsorted(rows, kept)]
    elif inputs is not None and len(kept) < len(rows):
        inputs = Subset(inputs, kept)
    parts = _given_split(split, holders, uses, split_table is not None)
    own, is_kept = own and holders[main], np.isin(given, kept)
    return Sources(source, holders, own, inputs, paths, parts, notes, uses, is_kept, array_labels)


def _levels(frame: object) -> list[str]:
    """The named levels of a DataFrame's MultiIndex. They can take a role, and are no features."""
    if not isinstance(frame, pd.DataFrame) or frame.index.nlevels == 1:
        return []
    return [name for name in frame.index.names if isinstance(name, str) and name not in frame]


def _from_frame(frame: ArrayLike, source: str) -> Table:
    levels = {name: frame.index.get_level_values(name) for name in _levels(frame)}
    return tables.from_frame(frame.assign(**levels) if levels else frame, source)


def _ignored(holders: Sequence[Table], ignore: Names) -> list[str]:
    """A name also stands for the columns that were nested in it, such as "m" for "m.a"."""
    columns = [name for table in holders for name in table.frame.columns]
    found: list[str] = []
    for name in as_names("ignore", ignore) or ():
        is_column = any(table.find(name) for table in holders)
        nested = [each for each in columns if fold(each).startswith(fold(name) + ".")]
        found += nested if nested and not is_column else _find(holders, "ignore", name)
    return found


def _rows_with_images(
    folder: Path, table: Table, uses: dict[str, str], notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    column, files = find_images(folder, table, uses, notes)
    uses |= dict.fromkeys(tables.image_columns(table), "left out: other file names")
    uses[column] = "image files"
    rows = np.array(list(files.values()))
    absent = np.setdiff1d(np.arange(len(table.frame)), rows)
    if absent.size:
        notes.append(
            f"{len(absent):,} of the {len(table.frame):,} rows of {table.source} were left out, "
            f"since their images are not in {folder}: {table[column].iloc[absent[:3]].tolist()}"
            f"{' and more' * (len(absent) > 3)}."
        )
    return rows, list(files)


def open_inputs(
    data: ArrayLike | FilePath, expected: Expected | None = None, encoding: str | None = None
) -> tuple[ArrayLike, Table | None]:
    """An array, a folder, or None for inputs that lie in a table; and the columns that came too."""
    _check_encoding(encoding)
    if tables.is_frame(data):
        return None, _from_frame(data, "`data`")
    if not isinstance(data, str | os.PathLike):
        lazy = isinstance(getattr(data, "dtype", None), np.dtype)
        if not (lazy or isinstance(data, list | tuple) or hasattr(data, "__array__")):
            raise TypeError(
                "`data` must be an array, a DataFrame, or the path of a file or an image folder. "
                f"Received: {type(data).__name__}."
            )
        return data if lazy else np.asarray(data), None
    path = existing_path(data, "`data`")
    if path.is_dir() and not is_parquet_folder(path):
        return path, None
    if path.suffix.lower() in rows.ARRAY_SUFFIXES:
        x, columns = rows.read_arrays(path)
        return x, tables.from_columns(columns, str(path)) if columns else None
    table = _read_table(path, "`data`", ".npy, .npz, ", encoding, expected)
    if table.frame.empty:
        raise ValueError(f"`data` must hold rows. Received: {path}, an empty table.")
    return None, table


def _check_encoding(encoding: str | None) -> None:
    try:
        "".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError) as error:
        raise ValueError(
            "`encoding` (--encoding) must name a text encoding, such as 'cp1251' or 'shift_jis'. "
            f"Received: {encoding!r}."
        ) from error


def _read_table(
    path: Path,
    argument: str,
    others: str,
    encoding: str | None,
    expected: Expected | None = None,
) -> Table:
    if path.suffix.lower() not in TABLE_SUFFIXES and not is_parquet_folder(path):
        raise ValueError(
            f"A file given as {argument} must end in {others}{', '.join(TABLE_SUFFIXES)}. "
            f"Received: {path.name}. Save other tables as CSV; pickles are never opened."
        )
    return read_table(path, expected, encoding)


def _label_table(
    labels: LabelSource, own: Table | None, inputs: object, source: str, encoding: str | None
) -> Table:
    if isinstance(labels, str | os.PathLike):
        return _read_table(existing_path(labels, "`labels`"), "`labels`", "", encoding)
    if tables.is_frame(labels):
        return _from_frame(labels, "`labels`")
    if isinstance(labels, Mapping):
        return tables.from_columns(labels, "`labels`")
    if labels is not None:
        raise TypeError(
            "`labels` must be a dict from attribute name to a 1-D array, a DataFrame, or the path "
            f"of a table. Received: {type(labels).__name__}."
        )
    if own is not None:
        return own
    if isinstance(inputs, Path):
        found = [path for path in inputs.iterdir() if path.suffix.lower() in (".csv", ".tsv")]
        if len(found) == 1:
            return read_table(found[0], encoding=encoding)
        return _read_class_folders(inputs)
    raise ValueError(f"It is unclear where the labels of {source} are. Give `labels` (--labels).")


def _read_class_folders(folder: Path) -> Table:
    """Of oak/1.png or train/oak/1.png: `file`, `label`, and perhaps `split` and `subfolder`."""
    files = list_images(folder)
    places = [name.split("/")[:-1] for name in files]
    shared = len(os.path.commonprefix(places))  # noqa: RUF071
    levels = pd.DataFrame([dict(enumerate(place[shared:])) for place in places])
    columns, holds = {"file": pd.Series(files, dtype=object)}, "folder for a class"
    for level in levels.columns[:2]:
        parts = levels[level].map({name: _part(name) for name in levels[level].dropna().unique()})
        if "train" in set(parts) and parts.nunique() > 1:
            columns["split"], holds = parts, "folders for a part of the split and a class"
            levels = levels.drop(columns=level)
            break
    columns |= dict(zip((_LABEL, "subfolder"), (levels[each] for each in levels), strict=False))
    frame = pd.DataFrame(columns)
    placed = frame.filter(["split", _LABEL]).notna().all(axis=1)
    if _LABEL not in frame or frame[_LABEL][placed].nunique() < 2:
        raise ValueError(
            f"It is unclear where the labels of {folder} are. Give `labels` (--labels), or put the "
            "images of each class in a folder of their own."
        )
    notes = [f"The classes of {_LABEL!r} are the names of the folders in {folder}."]
    if not placed.all():
        astray = frame.file[~placed]
        notes.append(
            f"Images outside the {holds} were left out: {len(astray):,}, as {astray.iloc[0]}."
        )
    table = tables.from_columns(frame[placed].reset_index(drop=True), f"the folders of {folder}")
    return dataclasses.replace(table, notes=tuple(notes), target=_LABEL)


def _part(name: str) -> str | None:
    """Of names such as "Training" and "seg_test"."""
    words = re.findall("[a-z]+", name.lower())
    found = [
        part for part, form in _FOLDER_NAMES.items() if any(re.fullmatch(form, w) for w in words)
    ]
    return found[0] if len(found) == 1 else None


def _split_table(
    split: ArrayLike | FilePath | None, table: Table, encoding: str | None
) -> Table | None:
    """The split, unless it is a column of the other tables."""
    if isinstance(split, str | os.PathLike):
        is_file = Path(split).suffix.lower() in TABLE_SUFFIXES or not isinstance(split, str)
        if not is_file or table.find(str(split)):
            return None
        return _read_table(existing_path(split, "`split`"), "`split`", "", encoding)
    return None if split is None else tables.from_columns({"split": split}, "`split`")


def _given_split(
    split: ArrayLike | FilePath | None, holders: Sequence[Table], uses: dict[str, str], apart: bool
) -> np.ndarray | None:
    """Each row's part. If the split came `apart`, its table is the last."""
    # Beside a table of labels, a feature may have such a name and mean something else.
    found = {}
    for table in reversed(holders):
        name = table.find(*_SPLIT_COLUMNS)
        if not name or name in uses:
            continue
        if table is holders[0] or is_split(table, name):
            found[name] = table
    if split is not None and not apart:
        found = _find(holders, "split", str(split))
    uses |= dict.fromkeys(found, "left out: another split")
    if apart:
        found = {holders[-1].find(*_SPLIT_COLUMNS) or holders[-1].frame.columns[-1]: holders[-1]}
    if not found:
        return None
    name, table = found.popitem()
    uses[name] = "split"
    return read_split(table, name)


def _find(holders: Sequence[Table], argument: str, value: Names) -> dict[str, Table]:
    """The columns that an argument names, as their tables spell them, and those tables."""
    found, names = {}, as_names(argument, value) or []
    for name in names:
        holder = next((table for table in holders if table.find(name)), holders[0])
        found[holder.require(name, f"`{argument}` (--{argument})")] = holder
    if len(found) < len(names):
        raise ValueError(f"`{argument}` must name each column once. Received: {names}.")
    return found


# The user's own split, and the subjects whose rows belong together


def is_split(table: Table, column: str) -> bool:
    return all(class_key(text) in _PART_SPELLINGS for text in spellings(table[column])[1])


def read_split(table: Table, column: str) -> np.ndarray:
    """Each row's part, from the user's column."""
    codes, texts = spellings(table[column])
    keys = [class_key(text) for text in texts]
    wrong = np.array([key not in _PART_SPELLINGS for key in keys])[codes]
    if wrong.any():
        raise ValueError(
            f"{table.place(wrong.argmax())}: column {column!r} must say train, validation or "
            f"test. Received: {texts[codes[wrong.argmax()]]!r}."
        )
    if set(keys) == {"0", "1"}:
        raise ValueError(
            f"Column {column!r} of {table.source} holds only 0 and 1, so it is unclear which rows "
            "train. Write train, validation or test."
        )
    return np.array([_PART_SPELLINGS[key] for key in keys], object)[codes]


def read_subjects(table: Table, column: str, given: np.ndarray | None) -> np.ndarray:
    """A number for each row's subject. A row without one is a subject of its own."""
    codes, texts = spellings(table[column])
    subjects, names = pd.factorize(np.array([class_key(text) or None for text in texts], object))
    subjects = subjects[codes]
    subjects = np.where(subjects < 0, len(names) + np.arange(len(subjects)), subjects)
    if given is not None:
        first = pd.Series(given).groupby(subjects).transform("first").to_numpy()
        astray = np.flatnonzero(given != first)
        if astray.size:
            row = astray[0]
            raise ValueError(
                f"`subject` (--subject) must keep its rows in one part of the split. Received: "
                f"{texts[codes[row]]!r} in both {first[row]} and {given[row]} "
                f"({table.place(row)}). Correct the split, or remove it."
            )
    return subjects
