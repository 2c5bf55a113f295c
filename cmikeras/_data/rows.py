"""Arrays of inputs, whose rows are fetched on demand so that memory does not grow with them."""

import contextlib
import hashlib
import math
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cmikeras._core.files import cache_dir
from cmikeras._core.groups import rows_of
from cmikeras._core.types import ArrayLike
from cmikeras._data.cells import fold
from cmikeras._data.limits import MAX_ARCHIVE_BYTES, MAX_VALUES_PER_ROW

_CHUNK_VALUES = 2**21
_CHUNK_ROWS = 4096  # A narrow row can still have wide activations.

ARRAY_SUFFIXES = (".npy", ".npz")
_INPUT_KEYS = ("x", "features", "embeddings", "images")


class DiskRows:
    """uint8 rows in a nameless file, which the system removes even after a kill.

    Not a memory map, whose pages would count against the process once they had been read.
    """

    dtype = np.dtype("uint8")

    def __init__(self, row_shape: tuple[int, ...]) -> None:
        self.shape = (0, *row_shape)
        cache_dir().mkdir(parents=True, exist_ok=True)  # The temporary folder may live in memory.
        self._file = tempfile.TemporaryFile(dir=cache_dir())  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, row: np.ndarray) -> None:
        with self._lock:
            self._file.seek(len(self) * row.nbytes)
            self._file.write(row.tobytes())
        self.shape = (len(self) + 1, *self.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        rows = np.empty((len(index), *self.shape[1:]), self.dtype)
        with self._lock:
            for row, position in zip(rows, index, strict=True):
                self._file.seek(int(position) * row.nbytes)
                self._file.readinto(row.data)
        return rows


class Subset:
    """Some rows of an array-like, without a copy."""

    def __init__(self, source: ArrayLike, index: np.ndarray) -> None:
        self._source, self._index = source, index
        self.shape = (len(index), *source.shape[1:])
        self.dtype = source.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        rows, source = self._index[index], self._source
        # `take` is far faster for narrow rows, but would first copy a strided array whole.
        packed = isinstance(source, np.ndarray) and source.flags.c_contiguous
        return np.asarray(source.take(rows, axis=0) if packed else rows_of(source, rows))


def chunks(x: ArrayLike) -> Iterator[np.ndarray]:
    """All rows in order, a few megabytes at a time."""
    size = min(max(1, _CHUNK_VALUES // int(np.prod(x.shape[1:]))), _CHUNK_ROWS)
    for start in range(0, len(x), size):
        yield np.asarray(x[np.arange(start, min(start + size, len(x)))])


def whole(x: ArrayLike) -> np.ndarray:
    """All rows, as a new array."""
    return np.asarray(x[np.arange(len(x))])


def row_digest(row: np.ndarray) -> bytes:
    return hashlib.sha256(f"{row.dtype}{row.shape}".encode() + row.tobytes()).digest()[:16]


def check_shape(shape: tuple[int, ...], source: str) -> None:
    if len(shape) < 2 or 0 in shape:
        raise ValueError(f"{source} must have the shape (rows, features...). Received: {shape}.")
    values = math.prod(shape[1:])
    if values > MAX_VALUES_PER_ROW:
        raise ValueError(
            f"{source} has {values:,} values a row, and the limit is {MAX_VALUES_PER_ROW:,}. "
            "Shrink the inputs."
        )


def check_inputs(x: ArrayLike, source: str) -> str:
    """Refuse inputs that cannot be trained on, and return a digest of the rest."""
    if np.dtype(x.dtype).kind not in "biuf":
        raise TypeError(f"{source} must hold numbers. Received: {x.dtype}.")
    check_shape(tuple(x.shape), source)
    digest, start = hashlib.sha256(f"{x.dtype}{x.shape}".encode()), 0
    for chunk in chunks(x):
        if chunk.dtype.kind == "f" and not np.isfinite(chunk).all():
            finite = np.isfinite(chunk).reshape(len(chunk), -1).all(axis=1)
            raise ValueError(
                f"{source} must be finite, but row {start + finite.argmin()} holds NaN or "
                "infinity. Fill in or drop such rows."
            )
        digest.update(np.ascontiguousarray(chunk).data)
        start += len(chunk)
    return digest.hexdigest()[:16]


# .npy and .npz files. Nothing is unpickled.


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
