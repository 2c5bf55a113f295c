"""New data, prepared as in training, for the model that `compare` chose."""

import os
from pathlib import Path

import pandas as pd

from cmikeras._compare.model_file import Card
from cmikeras._core.files import existing_path
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._inputs import images
from cmikeras._inputs.features import read_features
from cmikeras._inputs.loading import open_inputs
from cmikeras._inputs.rows import check_inputs


def read_new_rows(data: ArrayLike | FilePath, card: Card) -> tuple[ArrayLike, pd.Series]:
    """What the saved network takes, and where each row came from."""
    x, origin = _read(data, card)
    check_inputs(x, "`data`")
    if list(x.shape[1:]) != card.input_shape:
        raise ValueError(
            f"The model takes rows of shape {tuple(card.input_shape)}. "
            f"Received: {tuple(x.shape[1:])}."
        )
    return x, origin


def _read(data: ArrayLike | FilePath, card: Card) -> tuple[ArrayLike, pd.Series]:
    """The inputs, and where each row came from."""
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
    if x is not None or table is None:
        return x, pd.Series(range(x.shape[0] if x.shape else 0), name="row")
    names = card.columns or table.frame.columns
    x = read_features(table, [table.require(name, "The model") for name in names])
    return x, pd.Series(table.frame.index, name="line" if table.separator else "row")


def _read_images(paths: list[Path], card: Card) -> tuple[ArrayLike, pd.Series]:
    if not card.from_image_files:
        raise ValueError(
            "The model was not trained on image files, so it is unknown how to prepare them. "
            f"Give it rows of shape {tuple(card.input_shape)}."
        )
    files = []
    for path in paths:
        names = images.list_images(path) if path.is_dir() else [""]
        files += [str(path / name) for name in names]
    if not files:
        raise FileNotFoundError(f"There are no images in {', '.join(map(str, paths))}.")
    x = images.read_images(files, tuple(card.input_shape), progress=True)
    return x, pd.Series(files, name="file")
