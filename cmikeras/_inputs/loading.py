"""Whatever the user brings, checked and assembled into one task."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from cmikeras._core.files import existing_path
from cmikeras._core.roles import Names, as_names, check_roles
from cmikeras._core.runs import fingerprint, run_key
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._inputs import features, images, splits, tables
from cmikeras._inputs.cells import fold
from cmikeras._inputs.diagnosis import diagnose, use_notes
from cmikeras._inputs.labels import encode_labels
from cmikeras._inputs.limits import MAX_ATTRIBUTES
from cmikeras._inputs.matching import check_rows, match_rows
from cmikeras._inputs.rows import Subset, check_inputs
from cmikeras._inputs.tables import Table
from cmikeras._inputs.task import Task

_SPLIT_COLUMNS = ("split", "partition", "subset")
_HASHED_ROWS = 10_000

LabelSource: TypeAlias = Mapping[str, ArrayLike] | pd.DataFrame | FilePath | None


def load_task(
    data: ArrayLike | FilePath,
    labels: LabelSource = None,
    *,
    target: Names = None,
    nuisance: Names = None,
    attributes: Names = None,
    subject: str | None = None,
    split: ArrayLike | FilePath | None = None,
    ignore: Names = None,
    text: Names = None,
    verbatim: Names = None,
    image_shape: tuple[int, ...] = (64, 64, 3),
    progress: bool = False,
) -> Task:
    """Check the labels first, since that is quick, and then read the inputs."""
    if attributes is not None and (target is not None or nuisance is not None):
        raise ValueError(
            "`attributes` (--attributes) makes every label a target, so it cannot be combined with "
            "`target` or `nuisance`. Received: both. Keep one form."
        )
    inputs, own = open_inputs(data)
    source = str(data) if isinstance(data, str | os.PathLike) else "`data`"
    if text is not None and (target is None or inputs is not None):
        raise ValueError(
            f"`text` (--text) needs a table as `data`, and a `target` (--target). Received: "
            f"{source} and the target {target!r}."
        )
    table = _label_table(labels, own, inputs, source)
    if not (isinstance(inputs, Path) or own) and inputs.shape:
        check_rows(table, inputs.shape[0], source)
    holders = [table] if own is None or own is table else [table, own]
    split_table = _split_table(split, holders[-1])
    holders += filter(None, [split_table])
    notes = [note for holder in holders for note in holder.notes]
    uses = dict.fromkeys(_find(holders, "ignore", ignore), "left out: named in `ignore`")

    # From here on, the same row of every table and of the inputs is the same thing.
    main = int(own is not None and table is not own)
    rows, paths = np.arange(len(holders[main].frame)), list[str]()
    if isinstance(inputs, Path):
        rows, paths = _rows_with_images(inputs, table, uses, notes)
    holders, kept = match_rows(holders, main, rows, uses, notes)
    paths = [paths[at] for at in np.searchsorted(rows, kept)] if paths else []
    if inputs is not None and not paths and len(kept) < len(rows):
        inputs = Subset(inputs, kept)
    table, own = holders[0], own and holders[main]
    given = _given_split(split, holders, uses, split_table is not None)
    subject_column = _find(holders, "subject", subject)
    uses |= dict.fromkeys(subject_column, "subject")

    nuisances = _find(holders, "nuisance", nuisance)
    if target is not None or nuisance is not None:
        targets = _find(holders, "target", target)
        check_roles(list(targets), list(nuisances))
    elif attributes is not None:
        targets = _find(holders, "attributes", attributes)
    elif inputs is None and table is own:
        raise ValueError(
            f"Say which columns of {source} are labels, with `target` and `nuisance` (--target, "
            f"--nuisance). It has {list(table.frame.columns)[:50]}."
        )
    else:
        targets = {name: table for name in table.frame.columns if name not in uses}
    columns = targets | nuisances
    if not (2 if target is None else 1) <= len(columns) <= MAX_ATTRIBUTES:
        raise ValueError(
            f"A comparison takes 2 to {MAX_ATTRIBUTES} attributes, or one as `target` (--target). "
            f"Received: {len(columns)} from {table.source}, {list(columns)[:50]}."
        )
    if len(subject_column) > 1 or subject_column.keys() & columns.keys():
        raise ValueError(f"`subject` must be one column, and no label. Received: {subject!r}.")
    as_written = _find(holders, "verbatim", verbatim)
    encoded = encode_labels(columns, nuisances, as_written)
    uses |= dict.fromkeys(targets, "target") | dict.fromkeys(nuisances, "nuisance")
    subjects = None
    for name, holder in subject_column.items():
        subjects = splits.read_subjects(holder, name, given)
    task = Task(
        x=inputs,
        x_digest="",
        labels=encoded.labels,
        classes=encoded.classes,
        values=encoded.values,
        targets=list(targets),
        split=splits.make_split(encoded.labels, given, subjects, notes),
        source=Path(source).resolve().name if isinstance(data, str | os.PathLike) else "your data",
        notes=notes,
        subjects=subjects,
        is_image=bool(paths),
        uses=uses,
    )
    notes += encoded.notes + diagnose(task)

    if own and inputs is None:
        folded = {fold(name): use for name, use in uses.items()}  # As either table spells them.
        uses |= {own.names[name]: use for name, use in folded.items() if name in own.names}
        prose = _find([own], "text", text)
        if taken := [name for name in prose if name in uses]:
            raise ValueError(
                f"`text` must name features. Received: {taken[0]!r} ({uses[taken[0]]})."
            )
        task = _with_features(task, own, prose, as_written, numbers_only=target is None)
    else:
        if paths:
            white = images.white_level(paths)
            notes += [f"Pixels of more than 8 bits were read as 0 to {white:g}."] if white else []
            x = images.read_images(paths, image_shape, progress=progress, pixel_max=white)
            task = dataclasses.replace(task, x=x, paths=paths, pixel_max=white)
        task = dataclasses.replace(task, x_digest=check_inputs(task.x, source))
    spare = [name for holder in holders for name in holder.frame.columns if name not in uses]
    uses |= dict.fromkeys(spare, "left out: neither a feature nor a named label")
    notes += use_notes(uses)
    return task


def _with_features(
    task: Task,
    table: Table,
    text: Collection[str],
    verbatim: Collection[str],
    *,
    numbers_only: bool,
) -> Task:
    columns, frame, taken = [], {}, list(task.uses)
    for column, values in features.choose_features(
        table, text, verbatim, task.uses, numbers_only=numbers_only
    ):
        task.notes.extend(features.suspicions(column, values, task.labels))
        columns.append(column)
        frame[column.name] = values
    if not columns:
        raise ValueError(
            f"{table.source} has no column of {'numbers' if numbers_only else 'features'} besides "
            f"{taken}. {' '.join(use_notes(task.uses))} If it labels images or arrays, give those "
            "as the data, and this file as `labels` (--labels)."
        )
    task = dataclasses.replace(task, columns=list(frame))
    if numbers_only:
        x, columns = features.fill_gaps(frame, columns, task.split["train"])
        return dataclasses.replace(
            task, x=x, x_digest=check_inputs(x, table.source), features=columns
        )
    typed = pd.DataFrame(frame, copy=False)
    hashes = [fingerprint(_row_hashes(values)) for values in frame.values()]
    digest = run_key({"cells": hashes, "columns": [[c.name, c.kind] for c in columns]})
    return dataclasses.replace(task, x=typed, x_digest=digest, frame=typed, features=columns)


def _row_hashes(values: pd.Series) -> np.ndarray:
    """In parts, since pandas makes a Python string of every cell that it hashes."""
    parts = (values.iloc[at : at + _HASHED_ROWS] for at in range(0, len(values), _HASHED_ROWS))
    return np.concatenate([pd.util.hash_pandas_object(part, index=False) for part in parts])


def _rows_with_images(
    folder: Path, table: Table, uses: dict[str, str], notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    column, files = images.find_images(folder, table, uses)
    uses |= dict.fromkeys(tables.image_columns(table), "left out: other file names")
    uses[column] = "image files"
    rows = np.array(list(files.values()))
    if (absent := np.setdiff1d(np.arange(len(table.frame)), rows)).size:
        notes.append(
            f"{len(absent):,} of the {len(table.frame):,} rows of {table.source} were left out, "
            f"since their images are not in {folder}: {table[column].iloc[absent[:3]].tolist()}"
            f"{' and more' * (len(absent) > 3)}."
        )
    return rows, list(files)


def open_inputs(data: ArrayLike | FilePath) -> tuple[ArrayLike, Table | None]:
    """An array, a folder, or None for inputs that lie in a table; and the columns that came too."""
    if isinstance(data, pd.DataFrame):
        return None, tables.from_columns(data, "`data`")
    if not isinstance(data, str | os.PathLike):
        lazy = isinstance(getattr(data, "dtype", None), np.dtype)
        if not (lazy or isinstance(data, list | tuple) or hasattr(data, "__array__")):
            raise TypeError(
                "`data` must be an array, a DataFrame, or the path of a file or an image folder. "
                f"Received: {type(data).__name__}."
            )
        return data if lazy else np.asarray(data), None
    path = existing_path(data, "`data`")
    if path.is_dir():
        return path, None
    if path.suffix.lower() in features.ARRAY_SUFFIXES:
        x, columns = features.read_arrays(path)
        columns = {name: column for name, column in columns.items() if len(column) == len(x)}
        return x, tables.from_columns(columns, str(path)) if columns else None
    return None, _read_table(path, "`data`", ".npy, .npz, ")


def _read_table(path: Path, argument: str, others: str) -> Table:
    if path.suffix.lower() not in tables.TABLE_SUFFIXES:
        raise ValueError(
            f"A file given as {argument} must end in {others}{', '.join(tables.TABLE_SUFFIXES)}. "
            f"Received: {path.name}. Save other tables as CSV; pickles are never opened."
        )
    return tables.read_table(path)


def _label_table(labels: LabelSource, own: Table | None, inputs: object, source: str) -> Table:
    if isinstance(labels, str | os.PathLike):
        return _read_table(existing_path(labels, "`labels`"), "`labels`", "")
    if isinstance(labels, Mapping | pd.DataFrame):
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
            return tables.read_table(found[0])
    raise ValueError(f"It is unclear where the labels of {source} are. Give `labels` (--labels).")


def _split_table(split: ArrayLike | FilePath | None, table: Table) -> Table | None:
    """The split, unless it is a column of the other tables."""
    if isinstance(split, str | os.PathLike):
        is_file = Path(split).suffix.lower() in tables.TABLE_SUFFIXES or not isinstance(split, str)
        if not is_file or table.find(str(split)):
            return None
        return _read_table(existing_path(split, "`split`"), "`split`", "")
    return None if split is None else tables.from_columns({"split": split}, "`split`")


def _given_split(
    split: ArrayLike | FilePath | None, holders: Sequence[Table], uses: dict[str, str], apart: bool
) -> np.ndarray | None:
    """Each row's part. If the split came `apart`, its table is the last."""
    # Beside a table of labels, a feature may have such a name and mean something else.
    found = {
        name: table
        for table in reversed(holders)
        if (name := table.find(*_SPLIT_COLUMNS)) and name not in uses
        if table is holders[0] or splits.is_split(table, name)
    }
    if split is not None and not apart:
        found = _find(holders, "split", str(split))
    uses |= dict.fromkeys(found, "left out: another split")
    if apart:
        found = {holders[-1].find(*_SPLIT_COLUMNS) or holders[-1].frame.columns[-1]: holders[-1]}
    if not found:
        return None
    name, table = found.popitem()
    uses[name] = "split"
    return splits.read_split(table, name)


def _find(holders: Sequence[Table], argument: str, value: Names) -> dict[str, Table]:
    """The columns that an argument names, as their tables spell them, and those tables."""
    found, names = {}, as_names(argument, value) or []
    for name in names:
        holder = next((table for table in holders if table.find(name)), holders[0])
        found[holder.require(name, f"`{argument}` (--{argument})")] = holder
    if len(found) < len(names) and argument != "ignore":
        raise ValueError(f"`{argument}` must name each column once. Received: {names}.")
    return found
