"""Whatever the user brings, checked and assembled into one labelled, split data set."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cmikeras._compare import features, images, splits, tables
from cmikeras._compare.groups import diagnose
from cmikeras._compare.labels import encode_labels
from cmikeras._compare.rows import Subset, check_inputs
from cmikeras._compare.tables import Table
from cmikeras._core.attributes import Labels
from cmikeras._core.runs import fingerprint

_ATTRIBUTES = "`attributes` (--attributes)"
_SPLIT_COLUMNS = ("split", "partition", "subset")


@dataclasses.dataclass(frozen=True)
class Data:
    """Inputs, labels and split, with what the report and the saved model say about them."""

    x: Any
    labels: Labels
    classes: dict[str, list[str]]
    split: splits.Split
    source: str
    digest: str
    notes: list[str]
    is_image: bool = False
    columns: list[str] | None = None

    @property
    def attributes(self) -> dict[str, int]:
        return {name: len(classes) for name, classes in self.classes.items()}

    @property
    def has_groups(self) -> bool:
        """Whether label combinations can be told apart where methods are measured."""
        whole = splits.complete(self.labels)
        return all(whole[self.split[part]].any() for part in splits.PARTS[1:])

    def rows(self, index: np.ndarray) -> tuple[Subset, Labels]:
        return Subset(self.x, index), splits.select(self.labels, index)

    def measured(self, part: str) -> tuple[Subset, Labels]:
        """The rows of the validation or test set that scores are computed on."""
        index = self.split[part]
        return self.rows(index[splits.complete(self.labels)[index]] if self.has_groups else index)


def load_data(
    data: Any,
    labels: Any = None,
    *,
    attributes: Sequence[str] | None = None,
    split: Any = None,
    ignore: Sequence[str] = (),
    image_shape: tuple[int, ...] = (64, 64, 3),
    progress: bool = False,
) -> Data:
    """Check the labels first, since that is quick, and then read the inputs."""
    inputs, own = open_inputs(data)
    source = str(data) if isinstance(data, str | os.PathLike) else "`data`"
    table = _label_table(labels, own, inputs, source)
    notes: list[str] = []
    file_column = images.file_column(table) if isinstance(inputs, Path) else None
    given, split_column = _given_split(split, table)
    holders = [table] if own is None else [table, own]
    ignored = [_require_in(holders, name) for name in ignore]
    reserved = [name for name in (file_column, split_column) if name] + ignored
    if attributes is not None:
        names = [table.require(name, _ATTRIBUTES) for name in attributes]
    elif inputs is None and table is own:
        raise ValueError(
            f"Say which columns of {source} are labels with {_ATTRIBUTES}. "
            f"It has {list(table.frame.columns)[:50]}."
        )
    else:
        names = [name for name in table.frame.columns if name not in reserved]
    if len(set(names)) < len(names):
        raise ValueError(f"{_ATTRIBUTES} must name each column once. Received: {attributes}.")
    encoded = encode_labels(table, names)
    parts = splits.make_split(encoded.labels, given, notes)
    notes += encoded.notes + diagnose(encoded.labels, encoded.classes, parts)

    x, columns = inputs, None
    if file_column:
        paths = images.locate_images(inputs, table, file_column)
        x = images.read_images(paths, image_shape, progress=progress)
    elif inputs is None and own is not None:
        taken = [column for name in names + reserved if (column := own.find(name))]
        columns = features.feature_columns(own, taken, notes)
        x = features.read_features(own, columns)
    digest = check_inputs(x, source)
    if len(x) != len(table.frame):
        raise ValueError(
            f"{table.source} must have a row for each of the {len(x):,} rows of {source}. "
            f"Received: {len(table.frame):,}. Empty lines are skipped: write NA where a row has "
            "no labels."
        )
    digest += fingerprint(*encoded.labels.values(), *parts.values())
    shown = Path(source).resolve().name if isinstance(data, str | os.PathLike) else "your data"
    return Data(
        x, encoded.labels, encoded.classes, parts, shown, digest, notes, bool(file_column), columns
    )


def open_inputs(data: Any) -> tuple[Any, Table | None]:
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


def existing_path(value: str | os.PathLike, argument: str) -> Path:
    if not (path := Path(value).expanduser()).exists():
        raise FileNotFoundError(f"{argument} is {str(value)!r}, which does not exist.")
    return path


def _read_table(path: Path, argument: str, others: str) -> Table:
    if path.suffix.lower() not in tables.TABLE_SUFFIXES:
        raise ValueError(
            f"A file given as {argument} must end in {others}{', '.join(tables.TABLE_SUFFIXES)}. "
            f"Received: {path.name}. Export spreadsheets as CSV; pickles are never opened."
        )
    return tables.read_table(path)


def _label_table(labels: Any, own: Table | None, inputs: Any, source: str) -> Table:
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


def _given_split(split: Any, table: Table) -> tuple[np.ndarray | None, str | None]:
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


def _require_in(holders: list[Table], name: str) -> str:
    holder = next((table for table in holders if table.find(name)), holders[-1])
    return holder.require(name, "`ignore` (--ignore)")
