"""Keras models from files that may come from anywhere."""

import zipfile

import keras

from cmikeras._core.files import existing_path
from cmikeras._core.types import FilePath


def load_keras(value: FilePath, argument: str) -> keras.Model:
    """Load a .keras archive in safe mode. Older formats can run code, so they are refused."""
    path = existing_path(value, argument)
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(f"{argument} must be a .keras archive. Received: {path}.")
    return keras.saving.load_model(path, compile=False, safe_mode=True)
