"""Labels from the names of folders: oak/1.png, or train/oak/1.png."""

import dataclasses
import os
import re
from pathlib import Path

import pandas as pd

from cmikeras._data.image_names import list_images
from cmikeras._data.tables import Table, from_columns

LABEL = "label"
_PARTS = {"train": "train(ing)?", "validation": "val(id|idation)?|dev", "test": "test(ing)?"}


def read_class_folders(folder: Path) -> Table:
    """The columns `file` and `label`; `split` and `subfolder` where there are folders for them."""
    files = list_images(folder)
    places = [name.split("/")[:-1] for name in files]
    shared = len(os.path.commonprefix(places))  # noqa: RUF071
    levels = pd.DataFrame([dict(enumerate(place[shared:])) for place in places])
    columns, holds = {"file": pd.Series(files, dtype=object)}, "folder for a class"
    for level in levels.columns[:2]:
        parts = levels[level].map({name: _part(name) for name in levels[level].dropna().unique()})
        if "train" in set(parts) and parts.nunique() > 1:
            columns["split"], holds = parts, "folders for a part of the split and a class"
            levels = levels.drop(columns=level)
            break
    columns |= dict(zip((LABEL, "subfolder"), (levels[each] for each in levels), strict=False))
    frame = pd.DataFrame(columns)
    placed = frame.filter(["split", LABEL]).notna().all(axis=1)
    if LABEL not in frame or frame[LABEL][placed].nunique() < 2:
        raise ValueError(
            f"It is unclear where the labels of {folder} are. Give `labels` (--labels), or put the "
            "images of each class in a folder of their own."
        )
    notes = [f"The classes of {LABEL!r} are the names of the folders in {folder}."]
    if not placed.all():
        astray = frame.file[~placed]
        notes.append(
            f"Images outside the {holds} were left out: {len(astray):,}, as {astray.iloc[0]}."
        )
    table = from_columns(frame[placed].reset_index(drop=True), f"the folders of {folder}")
    return dataclasses.replace(table, notes=tuple(notes), target=LABEL)


def _part(name: str) -> str | None:
    """Of names such as "Training" and "seg_test"."""
    words = re.findall("[a-z]+", name.lower())
    found = [part for part, form in _PARTS.items() if any(re.fullmatch(form, w) for w in words)]
    return found[0] if len(found) == 1 else None
