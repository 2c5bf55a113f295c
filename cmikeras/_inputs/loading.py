"""Whatever the user brings, checked and assembled into one task."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from cmikeras._core.files import existing_path
from cmikeras._core.roles import Names, as_names, check_roles
from cmikeras._core.runs import fingerprint
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._inputs import features, images, splits, tables
from cmikeras._inputs.columns import Column, describe, read_columns
from cmikeras._inputs.diagnosis import diagnose
from cmikeras._inputs.labels import encode_labels
from cmikeras._inputs.limits import MAX_ATTRIBUTES
from cmikeras._inputs.rows import check_inputs
from cmikeras._inputs.tables import Table
from cmikeras._inputs.task import Task

_SPLIT_COLUMNS = ("split", "partition", "subset")

LabelSource: TypeAlias = Mapping[str, ArrayLike] | pd.DataFrame | FilePath | None


def load_task(
    data: ArrayLike | FilePath,
    labels: LabelSource = None,
    *,
    target: Names = None,
    nuisance: Names = None,
    attributes: Names = None,
    subject: str | None = None,
    split: ArrayLike | str | None = None,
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
    table = _label_table(labels, own, inputs, source)
    if not isinstance(inputs, Path):
        _check_rows(table, own.frame if inputs is None and own else inputs, source)
    holders = [table] if own is None else [table, own]
    ignored = _find(holders[::-1], "ignore", ignore)
    file_column = images.file_column(table) if isinstance(inputs, Path) else None
    given, split_column = _given_split(split, table)
    subject_column = _find(holders, "subject", subject)
    reserved = [*filter(None, (file_column, split_column)), *ignored, *subject_column]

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
        targets = {name: table for name in table.frame.columns if name not in reserved}
    columns = targets | nuisances
    if not (2 if target is None else 1) <= len(columns) <= MAX_ATTRIBUTES:
        raise ValueError(
            f"A comparison takes 2 to {MAX_ATTRIBUTES} attributes, or one as `target` (--target). "
            f"Received: {len(columns)} from {table.source}, {list(columns)[:50]}."
        )
    if len(subject_column) > 1 or subject_column.keys() & columns.keys():
        raise ValueError(f"`subject` must be one column, and no label. Received: {subject!r}.")
    encoded = encode_labels(columns, nuisances)
    subjects = None
    for name, holder in subject_column.items():
        subjects = splits.read_subjects(holder, name, given)
    notes: list[str] = []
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
        is_image=bool(file_column),
    )
    notes += encoded.notes + diagnose(task)

    x, used = inputs, None
    if file_column:
        paths = images.locate_images(inputs, table, file_column)
        x = images.read_images(paths, image_shape, progress=progress)
        task = dataclasses.replace(task, paths=paths)
    elif inputs is None and own is not None:
        taken = [column for name in [*columns, *reserved] if (column := own.find(name))]
        if target is not None:
            prose = _find([own], "text", text)
            used = list(own.frame.columns.drop(taken))
            kinds = [Column(n, "text") if n in prose else describe(own, n) for n in used]
            frame = read_columns(own, kinds)
            x = frame.select_dtypes("number").fillna(0).to_numpy("float32")
            digest = fingerprint(pd.util.hash_pandas_object(frame).to_numpy())
            return dataclasses.replace(
                task, x=x, x_digest=digest, columns=used, frame=frame, features=kinds
            )
        used = features.feature_columns(own, taken, notes)
        x = features.read_features(own, used)
    return dataclasses.replace(task, x=x, x_digest=check_inputs(x, source), columns=used)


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
            f"Received: {path.name}. Export spreadsheets as CSV; pickles are never opened."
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
            f"of a CSV file. Received: {type(labels).__name__}."
        )
    if own is not None:
        return own
    if isinstance(inputs, Path):
        found = [path for path in inputs.iterdir() if path.suffix.lower() in (".csv", ".tsv")]
        if len(found) == 1:
            return tables.read_table(found[0])
    raise ValueError(f"It is unclear where the labels of {source} are. Give `labels` (--labels).")


def _check_rows(table: Table, x: ArrayLike, source: str) -> None:
    if x.shape and x.shape[0] != len(table.frame):
        raise ValueError(
            f"{table.source} must have a row for each of the {x.shape[0]:,} rows of {source}. "
            f"Received: {len(table.frame):,}. Empty lines are skipped: write NA where a row has "
            "no labels."
        )


def _given_split(
    split: ArrayLike | str | None, table: Table
) -> tuple[np.ndarray | None, str | None]:
    if split is None or isinstance(split, str):
        column = table.require(split, "`split` (--split)") if split else table.find(*_SPLIT_COLUMNS)
        return (splits.read_split(table, column) if column else None), column
    given = splits.read_split(tables.from_columns({"split": split}, "`split`"), "split")
    if len(given) != len(table.frame):
        raise ValueError(
            f"`split` must have one entry for each of the {len(table.frame):,} rows. "
            f"Received: {len(given):,}."
        )
    return given, table.find(*_SPLIT_COLUMNS)


def _find(holders: Sequence[Table], argument: str, value: Names) -> dict[str, Table]:
    """The columns that an argument names, as their tables spell them, and those tables."""
    found, names = {}, as_names(argument, value) or []
    for name in names:
        holder = next((table for table in holders if table.find(name)), holders[0])
        found[holder.require(name, f"`{argument}` (--{argument})")] = holder
    if len(found) < len(names) and argument != "ignore":
        raise ValueError(f"`{argument}` must name each column once. Received: {names}.")
    return found
