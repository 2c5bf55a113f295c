"""`predict`: the chosen model applied to new data, prepared as in training."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from cmikeras._compare.model_file import Card, read_model
from cmikeras._core.files import atomic_path, existing_path
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._inputs import images
from cmikeras._inputs.features import read_features
from cmikeras._inputs.loading import open_inputs
from cmikeras._inputs.rows import check_inputs
from cmikeras._inputs.tables import csv_text
from cmikeras._methods.classifier import apply


def predict(
    model: FilePath,
    data: ArrayLike | FilePath,
    *,
    probabilities: bool = False,
    out: FilePath | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Return each row's class of each target, in the labels' own type, and its probability.

    Args:
        model: The model.keras that `compare` wrote, or its folder.
        data: Of the kind that the model was trained on: an array, a DataFrame, a .npy, .npz or CSV
            file, or an image, a folder of images or a list of those. Columns are found by name.
        probabilities: Whether to add `<target>_probability_<class>` for every class.
        out: A CSV file to write the result to.
        overwrite: Whether `out` may be replaced.

    The first column says where a row came from: `file`, `line` or `row`. The probabilities are
    calibrated on the validation rows: a balancing method's for an even mix of the groups, and any
    other's for the training mix.

    >>> predict("no-report/model.keras", "photos")
    Traceback (most recent call last):
    FileNotFoundError: `model` is 'no-report/model.keras', which does not exist.
    """
    target = None if out is None else Path(out).expanduser()
    if target and target.exists() and not overwrite:
        raise FileExistsError(f"{target} exists. Replace it with `overwrite=True` (--overwrite).")
    network, card = read_model(model)
    x, origin = _read(data, card)
    check_inputs(x, "`data`")
    if list(x.shape[1:]) != card.input_shape:
        raise ValueError(
            f"The model takes rows of shape {tuple(card.input_shape)}. "
            f"Received: {tuple(x.shape[1:])}."
        )
    if probabilities and card.calibrated_for is None:
        warnings.warn("This model predates calibration. Run `compare` again for it.", stacklevel=2)
    logits, columns = apply(network, x), [origin]
    for name, classes in card.classes.items():
        chances = softmax(logits[name].astype(float), axis=1)
        columns.append(pd.Series(np.array(classes)[chances.argmax(axis=1)], name=name))
        columns.append(pd.Series(chances.max(axis=1), name=f"{name}_probability"))
        if probabilities:
            columns.append(
                pd.DataFrame(chances, columns=classes).add_prefix(f"{name}_probability_")
            )
    table = pd.concat(columns, axis=1)
    if target:
        with atomic_path(target) as temporary:
            temporary.write_text(csv_text(table), encoding="utf-8-sig")
    return table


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
