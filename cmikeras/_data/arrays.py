"""The inputs in .npy and .npz files. Nothing is unpickled."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cmikeras._data.cells import fold
from cmikeras._data.limits import MAX_ARCHIVE_BYTES
from cmikeras._data.rows import check_shape

ARRAY_SUFFIXES = (".npy", ".npz")
_INPUT_KEYS = ("x", "features", "embeddings", "images")


def read_arrays(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The inputs, and the 1-D arrays that are stored with them and are as long."""
    with _intact(path):
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return loaded, {}
    with loaded:
        size = sum(part.file_size for part in loaded.zip.infolist())
        if size > MAX_ARCHIVE_BYTES:
            raise ValueError(
                f"{path} unpacks to {size:,} bytes, and the limit is {MAX_ARCHIVE_BYTES:,}. "
                "Save the inputs as .npy, which is read a batch at a time."
            )
        with _intact(path):
            members = [name for name in loaded.zip.namelist() if name.endswith(".npy")]
            shapes = {name.removesuffix(".npy"): _shape(loaded.zip, name) for name in members}
        named = [name for name in shapes if fold(name) in _INPUT_KEYS]
        inputs = named or [name for name, shape in shapes.items() if len(shape) > 1]
        if len(inputs) != 1:
            raise ValueError(f"{path} must hold its inputs under the name 'x'. Received: {shapes}.")
        shape = shapes.pop(inputs[0])
        check_shape(shape, str(path))
        with _intact(path):
            columns = {name: loaded[name] for name in shapes if shapes[name] == shape[:1]}
            return loaded[inputs[0]], columns


def _shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    with archive.open(name) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)[0]
        return np.lib.format.read_array_header_2_0(file)[0]


@contextlib.contextmanager
def _intact(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is damaged, or holds Python objects, which are never unpickled. Save plain "
            "arrays with `numpy.save` or `numpy.savez`, and words with `.astype(str)`."
        ) from error
