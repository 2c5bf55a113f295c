"""The chosen model: a stock .keras archive with one more member, which Keras ignores."""

import json
import os
import shutil
import zipfile
from pathlib import Path
from typing import Any

import keras

from cmikeras._compare.data import Data, existing_path

FORMAT = 1
_MEMBER = "cmikeras.json"


def write_model(source: Path, path: Path, data: Data, method: str) -> None:
    """Copy the model at `source`, and add what is needed to feed it and to read its output."""
    card = {
        "format": FORMAT,
        "method": method,
        "classes": data.classes,
        "input_shape": list(data.x.shape[1:]),
        "from_image_files": data.is_image,
        "columns": data.columns,
    }
    shutil.copyfile(source, path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(_MEMBER, json.dumps(card, indent=1))


def read_model(value: str | os.PathLike) -> tuple[keras.Model, dict[str, Any]]:
    """The model and the description that `write_model` stored with it."""
    path = existing_path(value, "`model`")
    path = path / "model.keras" if path.is_dir() else path
    try:
        with zipfile.ZipFile(path) as archive:
            card = json.loads(archive.read(_MEMBER))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(
            f"`model` must be the model.keras that `compare` wrote. Received: {path}, which has "
            "no class names. Saving the model again with Keras drops them."
        ) from error
    if card["format"] != FORMAT:
        raise ValueError(f"{path} has format {card['format']}, from a later cmikeras. Upgrade.")
    return load_keras(path, "`model`"), card


def load_keras(value: str | os.PathLike, argument: str) -> keras.Model:
    """Load a .keras archive in safe mode. Older formats can run code, so they are refused."""
    path = existing_path(value, argument)
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(f"{argument} must be a .keras archive. Received: {path}.")
    return keras.saving.load_model(path, compile=False, safe_mode=True)
