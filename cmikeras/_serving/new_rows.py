"""New data, read by the columns, types and formats that the model stored."""

import dataclasses
import itertools
import os
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cmikeras._core.delimited import IMAGE_SUFFIXES
from cmikeras._core.files import existing_path
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data import tables
from cmikeras._data.cells import fold
from cmikeras._data.columns import NUMERIC, Column, read_columns, read_matrix
from cmikeras._data.image_names import list_images, locate_images
from cmikeras._data.images import ImageRows
from cmikeras._data.rows import check_inputs
from cmikeras._data.sheets import Expected
from cmikeras._data.sources import open_inputs
from cmikeras._data.table_files import TABLE_SUFFIXES, is_parquet_folder
from cmikeras._encoders.joined import Joined
from cmikeras._encoders.preparation import Preparation
from cmikeras._features.feature import Feature
from cmikeras._features.profiles import shortfalls
from cmikeras._serving.model_file import Card

# pandas swaps the process's warning filters for a moment in many calls. Two threads that did so at
# once would leave each other's filters behind.
_ONE_TABLE = threading.RLock()


@dataclasses.dataclass(frozen=True)
class NewRows:
    raw: ArrayLike  # Typed columns for a model with a preprocessor, and else an array.
    origin: pd.Series  # Each row's file, line or position.
    table: tables.Table | None = None  # The columns that came with the rows, labels among them.
    index: pd.Index | None = None  # Of the DataFrame or the Series that they came in.
    images: ArrayLike = None  # Beside the columns, for a model that takes both.

    def prepared(self, card: Card) -> ArrayLike:
        """What the trained network takes. Rows unlike those of training get a warning."""
        steps, x, oddities = card.preparation, self.raw, []
        if steps.preprocessor:
            with _ONE_TABLE:
                features = _worth_checking(x, steps.preprocessor.features, steps)
                cells = {feature.column.name: x[feature.column.name] for feature in features}
                oddities = steps.ranges.oddities_of_table(cells) if steps.ranges else []
                for text in shortfalls(cells, features, steps.profiles):
                    warnings.warn(f"{text}. The model cannot use such cells.", stacklevel=3)
                x = steps.preprocessor.transform(x, progress=True)
        else:
            check_inputs(x, "`data`")
        x, columns = (x, None) if self.images is None else (self.images, x)
        if list(x.shape[1:]) != card.input_shape:
            raise ValueError(
                f"The model takes rows of shape {tuple(card.input_shape)}. "
                f"Received: {tuple(x.shape[1:])}."
            )
        if steps.ranges and not steps.preprocessor and self.origin.name != "file":
            oddities = steps.ranges.oddities_of_array(x)
        if oddities:
            warnings.warn(
                f"The new rows lie far outside the training range: {'; '.join(oddities)}. Check "
                "their units and the order of the columns. Predictions for such rows are guesses.",
                stacklevel=3,
            )
        x = steps.frozen.embed_array(x, progress=True) if steps.frozen else x
        return x if columns is None else Joined(x, columns)


def read_new_rows(
    data: ArrayLike | FilePath, card: Card, encoding: str | None = None, table: ArrayLike = None
) -> NewRows:
    if card.has_both != (table is not None):
        raise ValueError(
            f"The model takes {card.columns} beside each image or row. Give them as `table` "
            "(--table), with a column that names the files."
            if card.has_both
            else "`table` (--table) is for a model that was trained with `features`. Leave it out."
        )
    if card.has_both:
        return _read_both(data, table, card, encoding)
    columns = card.typed_columns
    index = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
    if [column.kind for column in columns] == ["text"] and _are_texts(data):
        with _ONE_TABLE:
            data = pd.DataFrame({columns[0].name: data})
    given = list(data) if isinstance(data, list | tuple) else [data]
    if given and all(isinstance(each, str | os.PathLike) for each in given):
        paths = [existing_path(each, "`data`") for each in given]
        if all(map(_holds_images, paths)):
            return _read_images(paths, card)
        if len(paths) > 1:
            raise ValueError(
                f"`data` may list several images, but only one table. Received: {data}."
            )
        data = paths[0]
    with _ONE_TABLE:
        return _read_rows(data, card, encoding, index)


def _read_both(data: ArrayLike, table: ArrayLike, card: Card, encoding: str | None) -> NewRows:
    """The table names the files of a folder. Listed files and arrays follow its order."""
    table = pd.DataFrame(table) if isinstance(table, Mapping) else table
    rows = read_new_rows(table, dataclasses.replace(card, has_both=False), encoding)
    assert rows.table is not None
    given = list(data) if isinstance(data, list | tuple) else [data]
    if len(given) == 1 and isinstance(given[0], str | os.PathLike):
        data = existing_path(given[0], "`data`")
    if isinstance(data, Path) and data.is_dir():
        column, paths = locate_images(data, rows.table, card.columns or ())
        if None in paths:
            first = paths.index(None)
            raise FileNotFoundError(
                f"`table` must name images in {data}. Received: {paths.count(None):,} others, such "
                f"as {rows.table[column].iloc[first]!r} ({rows.table.place(first)})."
            )
        data = paths
    alone = dataclasses.replace(card, has_both=False, columns=None, preparation=Preparation())
    images = read_new_rows(data, alone)
    if len(images.origin) != len(rows.origin):
        raise ValueError(
            f"`table` must have a row for each of the {len(images.origin):,} in `data`. "
            f"Received: {len(rows.origin):,}."
        )
    if images.origin.name != "file":
        check_inputs(images.raw, "`data`")
    return dataclasses.replace(rows, origin=images.origin, images=images.raw)


def _read_rows(
    data: ArrayLike | Path, card: Card, encoding: str | None, index: pd.Index | None
) -> NewRows:
    preprocessor, columns = card.preparation.preprocessor, card.typed_columns
    x, table = open_inputs(data, _expected(card) if isinstance(data, Path) else None, encoding)
    if x is not None and preprocessor:
        table = _as_table(x, columns)
    elif x is not None or table is None:
        return NewRows(x, pd.Series(range(x.shape[0] if x.shape else 0), name="row"), table, index)
    for note in table.notes:
        warnings.warn(note, stacklevel=4)
    wordy = frozenset(fold(each.name) for each in columns if each.kind != "number")
    table = dataclasses.replace(table, wordy=wordy)
    if preprocessor:
        vocabularies = {each.column.name: each.vocabulary for each in preprocessor.features}
        raw: ArrayLike = read_columns(table, columns, vocabularies)
    else:
        names = card.columns or table.frame.columns
        raw = read_matrix(table, columns or [Column(name, "number") for name in names])
        # A matrix has no flags for gaps, so it is said when most of a column has been filled in.
        for name, count in read_columns(table, columns, {}).isna().sum().items():
            if count > max(1, len(raw) / 2):
                message = f"{name!r} has a gap in {count:,} rows, which get its median."
                warnings.warn(message, stacklevel=4)
    return NewRows(raw, pd.Series(table.frame.index, name=table.unit), table, index)


def _worth_checking(x: pd.DataFrame, features: list[Feature], steps: Preparation) -> list[Feature]:
    """All but the numbers that have no gap and keep to training's range, which one look shows."""
    bounds = steps.ranges.bounds if steps.ranges else {}
    names = [each.column.name for each in features if each.column.kind in NUMERIC]
    low, high = np.reshape([bounds.get(name, (-np.inf, np.inf)) for name in names], (-1, 2)).T
    values = x[names].to_numpy()
    is_usual = (values.min(axis=0) >= low) & (values.max(axis=0) <= high)
    usual = set(itertools.compress(names, is_usual))
    return [each for each in features if each.column.name not in usual]


def _expected(card: Card) -> Expected | None:
    if not card.columns:
        return None
    kinds = dict.fromkeys(card.columns, "number") | {c.name: c.kind for c in card.typed_columns}
    preprocessor = card.preparation.preprocessor
    features = preprocessor.features if preprocessor else []
    return Expected(
        {fold(name): kind for name, kind in kinds.items()},
        {fold(feature.column.name): feature.vocabulary for feature in features},
        next((column.encoding for column in card.typed_columns), None),
    )


def _are_texts(data: ArrayLike | FilePath) -> bool:
    """The command passes a file as a list of one name, which is no text even if it is mistyped."""
    if not isinstance(data, list | tuple | pd.Series | np.ndarray) or np.ndim(data) != 1:
        return False
    first = next(iter(data), "")
    is_file = isinstance(first, os.PathLike) or str(first).lower().endswith(TABLE_SUFFIXES)
    return not (isinstance(data, list | tuple) and is_file)


def _as_table(x: ArrayLike, columns: list[Column]) -> tables.Table:
    names = [column.name for column in columns]
    if tuple(x.shape[1:]) != (len(names),):
        raise ValueError(
            f"The model takes a table, or rows of shape ({len(names)},) with the columns "
            f"{names[:50]}. Received: {tuple(x.shape[1:])}."
        )
    return tables.from_columns(pd.DataFrame(np.asarray(x), columns=names), "`data`")


def _holds_images(path: Path) -> bool:
    return not is_parquet_folder(path) if path.is_dir() else path.suffix.lower() in IMAGE_SUFFIXES


def _read_images(paths: list[Path], card: Card) -> NewRows:
    if not card.from_image_files:
        wanted = "a table" if card.columns else f"rows of shape {tuple(card.input_shape)}"
        raise ValueError(
            "The model was not trained on image files, so it is unknown how to prepare them. "
            f"Give it {wanted}."
        )
    files = []
    for path in paths:
        names = list_images(path) if path.is_dir() else [""]
        files += [str(path / name) for name in names]
    if not files:
        raise FileNotFoundError(f"There are no images in {', '.join(map(str, paths))}.")
    shape = tuple(card.input_shape)
    x = ImageRows(files, shape, card.pixel_max, progress=True, legacy=card.format < 5)
    return NewRows(x, pd.Series(files, name="file"))
