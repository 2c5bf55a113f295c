"""Keras models from files that may come from anywhere."""

import zipfile
from pathlib import Path

import keras

from cmikeras._core.files import existing_path
from cmikeras._core.types import FilePath
from cmikeras._data.limits import check_packing


def check_archive(path: Path, archive: zipfile.ZipFile) -> None:
    check_packing(path, sum(member.file_size for member in archive.infolist()))


def load_keras(value: FilePath, argument: str) -> keras.Model:
    """Load a .keras archive in safe mode. Older formats can run code, so they are refused."""
    path = existing_path(value, argument)
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(f"{argument} must be a .keras archive. Received: {path}.")
    with zipfile.ZipFile(path) as archive:
        check_archive(path, archive)
    return keras.saving.load_model(path, compile=False, safe_mode=True)
