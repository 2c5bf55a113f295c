"""`predict`: the chosen model applied to new data, prepared as in training."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from cmikeras._compare.model_file import read_model
from cmikeras._compare.new_rows import read_new_rows
from cmikeras._core.files import atomic_path
from cmikeras._core.types import ArrayLike, FilePath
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
    x, origin = read_new_rows(data, card)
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
