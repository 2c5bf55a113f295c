"""A frozen model applied once to each row, with a cache that survives a kill."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator

import keras
import numpy as np
from tqdm import tqdm

from cmikeras._core.files import cache_dir
from cmikeras._core.types import ArrayLike
from cmikeras._data.rows import chunks

_BATCH = 16
_GATHERED = 512  # Rows among which those of one shape are sought, to fill the batches.
_IN_MEMORY = 2**28  # Values.


@dataclasses.dataclass(frozen=True)
class Frozen:
    """`key` changes whenever the model does. Without one, nothing is cached."""

    model: keras.Model
    shape: tuple[int | None, ...]  # Of a row. The model itself may take more than this one.
    key: str | None = None
    pretrained: bool = False  # From keras-hub, whose layers XLA can compile. A user's may not be.

    @functools.cached_property
    def _runner(self) -> keras.Model:
        inputs = keras.Input(self.shape, dtype=self.model.inputs[0].dtype)
        runner = keras.Model(inputs, self.model(inputs))
        runner.compile(jit_compile=self.pretrained or "auto")
        return runner

    def embed_array(self, x: ArrayLike, *, progress: bool) -> np.ndarray:
        return self.embed(itertools.chain.from_iterable(chunks(x)), len(x), progress=progress)

    def embed(self, rows: Iterable[np.ndarray], count: int, *, progress: bool) -> np.ndarray:
        """The outputs for `count` rows, whose shapes may differ, as float32."""
        runner = self._runner
        found, rows = _allocate((count, *runner.output_shape[1:])), iter(rows)
        bar = tqdm(total=count, desc="Embedding", unit="row", disable=not progress or None)
        with bar, _open_cache(self.key) as cache:
            for start in range(0, count, _GATHERED):
                if progress and bar.disable and start % (8 * _GATHERED) == 0 < count - _GATHERED:
                    print(f"Embedding: {start:,} of {count:,} rows", flush=True)
                gathered = list(itertools.islice(rows, _GATHERED))
                keys = [_digest(row) for row in gathered]
                for batch in _missing(cache, dict(zip(keys, gathered, strict=True))):
                    # A last batch is filled up, so that one program serves them all.
                    x = np.stack(list(itertools.islice(itertools.cycle(batch.values()), _BATCH)))
                    outputs = np.asarray(runner.predict_on_batch(x), "float32")
                    if not np.isfinite(outputs).all():
                        raise ValueError(
                            "`encoder` must give finite numbers. Received: NaN or inf."
                        )
                    with cache:
                        pairs = zip(batch, map(np.ndarray.tobytes, outputs), strict=False)
                        cache.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", pairs)
                    bar.update(len(batch))
                for index, key in enumerate(keys, start):
                    (stored,) = _look_up(cache, key)
                    found[index] = np.frombuffer(stored, "float32").reshape(found.shape[1:])
                bar.update(start + len(keys) - bar.n)
        return found


def _digest(row: np.ndarray) -> bytes:
    return hashlib.sha256(f"{row.dtype}{row.shape}".encode() + row.tobytes()).digest()[:16]


def _look_up(cache: sqlite3.Connection, key: bytes) -> tuple[bytes]:
    return cache.execute("SELECT value FROM rows WHERE key = ?", (key,)).fetchone()


def _missing(
    cache: sqlite3.Connection, rows: dict[bytes, np.ndarray]
) -> Iterator[dict[bytes, np.ndarray]]:
    """Batches, each of one shape, of the rows that the cache lacks."""
    by_shape = collections.defaultdict[tuple[int, ...], list](list)
    for key, row in rows.items():
        if not _look_up(cache, key):
            by_shape[row.shape].append((key, row))
    for pairs in by_shape.values():
        for start in range(0, len(pairs), _BATCH):
            yield dict(pairs[start : start + _BATCH])


@contextlib.contextmanager
def _open_cache(key: str | None) -> Iterator[sqlite3.Connection]:
    """Rows are found by their content, so another split, order or subset embeds nothing anew."""
    path = cache_dir() / "embeddings" / f"{key}.sqlite"
    if key:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path if key else "", timeout=60)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, value BLOB)")
            yield cache
    except sqlite3.DatabaseError as error:
        raise OSError(
            f"The cache of embeddings, {path}, cannot be used: {error}. Delete that file, or name "
            "another folder in CMIKERAS_CACHE."
        ) from error


def _allocate(shape: tuple[int, ...]) -> np.ndarray:
    if np.prod(shape) <= _IN_MEMORY:
        return np.empty(shape, "float32")
    cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_dir()) as file:
        return np.memmap(file, "float32", "w+", shape=shape)
