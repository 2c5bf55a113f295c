"""`predict`: the chosen model applied to new data, prepared as in training."""

import warnings
from pathlib import Path

import pandas as pd
from scipy.special import softmax

from cmikeras._core.checks import check_choice
from cmikeras._core.files import atomic_path
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data.tables import csv_text
from cmikeras._serving import mixes
from cmikeras._serving.new_rows import read_new_rows
from cmikeras._serving.served import Served


def predict_rows(
    served: Served, data: ArrayLike | FilePath, probabilities: bool, mix: str, encoding: str | None
) -> pd.DataFrame:
    check_choice("mix", mix, mixes.MIXES)
    card = served.card
    if probabilities and card.is_numeric:
        raise ValueError("`probabilities` needs a model of classes. Received: one of numbers.")
    reference = None if mix == "even" else served.reference
    rows = read_new_rows(data, card, encoding)
    x = rows.prepared(card)
    if probabilities and card.calibrated_for is None:
        warnings.warn("This model predates calibration. Run `compare` again for it.", stacklevel=3)
    if reference is None:
        logits = served.own_logits(x)
    else:
        logits, prior = served.all_logits(x), reference.training_mix
        mixes.warn_of_unseen_groups(reference, card)
        if mix == "estimate":
            prior = mixes.estimate_mix(reference, logits).shares
        logits = mixes.under(reference, logits, prior)
    columns = [(rows.origin.name, rows.origin.array)]
    for name, classes in card.classes.items():
        if card.is_numeric:
            columns.append((name, logits[name][:, 0].astype(float)))
            continue
        chances = softmax(logits[name].astype(float), axis=1)
        columns.append((name, pd.Index(classes).take(chances.argmax(axis=1)).array))
        columns.append((f"{name}_probability", chances.max(axis=1)))
        if probabilities:
            names = [f"{name}_probability_{each}" for each in classes]
            columns += zip(names, chances.T, strict=True)
    # By position, since a target may itself be called "row".
    table = pd.DataFrame({at: values for at, (_, values) in enumerate(columns)}, rows.index)
    return table.set_axis([name for name, _ in columns], axis=1)


def free_path(out: FilePath | None, overwrite: bool) -> Path | None:
    path = None if out is None else Path(out).expanduser()
    if path and path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file to write.")
    if path and path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Replace it with `overwrite=True` (--overwrite).")
    return path


def has_classes(predictions: pd.DataFrame) -> bool:
    """Probabilities are rounded when they are written, and predicted numbers are not."""
    return f"{predictions.columns[1]}_probability" in predictions


def write_csv(table: pd.DataFrame, path: Path, *, rounded: bool = True) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(csv_text(table, rounded=rounded), encoding="utf-8-sig")
