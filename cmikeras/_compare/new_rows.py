"""New data, prepared as in training, for the model that `compare` chose."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from cmikeras._compare.model_file import Card
from cmikeras._core.files import existing_path
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._inputs import images, tables
from cmikeras._inputs.columns import Column, read_columns, read_matrix
from cmikeras._inputs.loading import open_inputs
from cmikeras._inputs.rows import check_inputs


def read_new_rows(data: ArrayLike | FilePath, card: Card) -> tuple[ArrayLike, pd.Series]:
    """What the trained network takes, and where each row came from."""
    steps = card.preparation
    x, origin = _read(data, card)
    oddities = []
    if steps.preprocessor:
        oddities = steps.ranges.oddities_of_table(x, steps.preprocessor) if steps.ranges else []
        x = steps.preprocessor.transform(x, progress=True)
    check_inputs(x, "`data`")
    if list(x.shape[1:]) != card.input_shape:
        raise ValueError(
            f"The model takes rows of shape {tuple(card.input_shape)}. "
            f"Received: {tuple(x.shape[1:])}."
        )
    if steps.ranges and not steps.preprocessor and origin.name != "file":
        oddities = steps.ranges.oddities_of_array(x)
    if oddities:
        warnings.warn(
            f"The new rows lie far outside the training range: {'; '.join(oddities)}. Check their "
            "units and the order of the columns. Predictions for such rows are guesses.",
            stacklevel=3,
        )
    return steps.frozen.embed_array(x, progress=True) if steps.frozen else x, origin


def _read(data: ArrayLike | FilePath, card: Card) -> tuple[ArrayLike, pd.Series]:
    """A typed frame for a model with a preprocessor, and else an array; and the rows' origins."""
    preprocessor = card.preparation.preprocessor
    columns = preprocessor.columns if preprocessor else []
    if [column.kind for column in columns] == ["text"] and _are_texts(data):
        data = pd.DataFrame({columns[0].name: data})
    given = list(data) if isinstance(data, list | tuple) else [data]
    if given and all(isinstance(each, str | os.PathLike) for each in given):
        paths = [existing_path(each, "`data`") for each in given]
        if all(path.is_dir() or path.suffix.lower() in images.IMAGE_SUFFIXES for path in paths):
            return _read_images(paths, card)
        if len(paths) > 1:
            raise ValueError(
                f"`data` may list several images, but only one table. Received: {data}."
            )
        data = paths[0]
    x, table = open_inputs(data)
    if x is not None and preprocessor:
        table = _as_table(x, columns)
    elif x is not None or table is None:
        return x, pd.Series(range(x.shape[0] if x.shape else 0), name="row")
    origin = pd.Series(table.frame.index, name=table.unit)
    if preprocessor:
        return read_columns(table, columns), origin
    features = [Column(**each) for each in card.features or ()]
    return read_matrix(table, features or card.columns or list(table.frame.columns)), origin


def _are_texts(data: ArrayLike | FilePath) -> bool:
    """The command passes a file as a list of one name, which is no text even if it is mistyped."""
    if not isinstance(data, list | tuple | pd.Series | np.ndarray) or np.ndim(data) != 1:
        return False
    first = next(iter(data), "")
    is_file = isinstance(first, os.PathLike) or str(first).lower().endswith(tables.TABLE_SUFFIXES)
    return not (isinstance(data, list | tuple) and is_file)


def _as_table(x: ArrayLike, columns: list[Column]) -> tables.Table:
    names = [column.name for column in columns]
    if tuple(x.shape[1:]) != (len(names),):
        raise ValueError(
            f"The model takes a table, or rows of shape ({len(names)},) with the columns "
            f"{names[:50]}. Received: {tuple(x.shape[1:])}."
        )
    return tables.from_columns(pd.DataFrame(np.asarray(x), columns=names), "`data`")


def _read_images(paths: list[Path], card: Card) -> tuple[ArrayLike, pd.Series]:
    if not card.from_image_files:
        wanted = "a table" if card.columns else f"rows of shape {tuple(card.input_shape)}"
        raise ValueError(
            "The model was not trained on image files, so it is unknown how to prepare them. "
            f"Give it {wanted}."
        )
    files = []
    for path in paths:
        names = images.list_images(path) if path.is_dir() else [""]
        files += [str(path / name) for name in names]
    if not files:
        raise FileNotFoundError(f"There are no images in {', '.join(map(str, paths))}.")
    shape = tuple(card.input_shape)
    x = images.read_images(files, shape, progress=True, pixel_max=card.pixel_max)
    return x, pd.Series(files, name="file")
