"""`predict`: the chosen model applied to new data, prepared as in training."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from cmikeras._compare import mixes
from cmikeras._compare.model_file import model_path, read_model
from cmikeras._compare.new_rows import read_new_rows
from cmikeras._core.checks import check_choice
from cmikeras._core.files import atomic_path
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._inputs.tables import csv_text
from cmikeras._methods.classifier import apply
from cmikeras._methods.reference import Reference


def predict(
    model: FilePath,
    data: ArrayLike | FilePath,
    *,
    probabilities: bool = False,
    mix: str = "even",
    out: FilePath | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Return each row's class of each target, in the labels' own type, and its probability.

    Args:
        model: The model.keras that `compare` wrote, or its folder.
        data: Of the kind that the model was trained on: an array, a DataFrame, a .npy, .npz or CSV
            file, or an image, a folder of images or a list of those. Columns are found by name.
        probabilities: Whether to add `<target>_probability_<class>` for every class.
        mix: The mix of groups to expect. "even" adds no prior to the model's own output.
            "training" adds that of the training rows, and "estimate" one that is estimated from
            `data`, so that a row's prediction depends on the other rows. Both use the correlation
            on purpose, which is wrong where a nuisance must not affect a decision.
        out: A CSV file to write the result to.
        overwrite: Whether `out` may be replaced.

    The first column says where a row came from: `file`, `line` or `row`. The probabilities are
    calibrated on the validation rows. With "even", a balancing method's are for an even mix of the
    groups; Base, MI and CMI keep the training mix that they have learned.

    >>> predict("no-report/model.keras", "photos")
    Traceback (most recent call last):
    FileNotFoundError: `model` is 'no-report/model.keras', which does not exist.
    """
    check_choice("mix", mix, mixes.MIXES)
    target = free_path(out, overwrite)
    network, card = read_model(model)
    reference = None if mix == "even" else Reference.read(model_path(model))
    x, origin = read_new_rows(data, card)
    if probabilities and card.calibrated_for is None:
        warnings.warn("This model predates calibration. Run `compare` again for it.", stacklevel=2)
    if reference is None:
        logits = apply(network, x)
    else:
        logits, prior = mixes.all_logits(network, reference, x), reference.training_mix
        mixes.warn_of_unseen_groups(reference, card)
        if mix == "estimate":
            prior = mixes.estimate_mix(reference, logits).shares
        logits = mixes.under(reference, logits, prior)
    columns = [origin]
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
        write_csv(table, target)
    return table


def free_path(out: FilePath | None, overwrite: bool) -> Path | None:
    path = None if out is None else Path(out).expanduser()
    if path and path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    if path and path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Replace it with `overwrite=True` (--overwrite).")
    return path


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(csv_text(table), encoding="utf-8-sig")
