"""A frozen model applied once to each row, with a cache that survives a kill."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Iterable, Iterator

import keras
import numpy as np
from tqdm import tqdm

from cmikeras._core.files import Store, cache_dir, open_store
from cmikeras._core.types import ArrayLike
from cmikeras._data.images import ImageRows
from cmikeras._data.rows import Subset, chunks, row_digest
from cmikeras._features.graph import Step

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
        if not (self.key and isinstance(x, ImageRows)):
            return self.embed(_each_row(x), len(x), progress=progress)
        found, absent = _allocate((len(x), *self._runner.output_shape[1:])), []
        with self._open_cache() as cache:  # An image whose embedding is there is not even decoded.
            for index, digest in enumerate(x.digests):
                if not _fetch(cache, digest, found[index]):
                    absent.append(index)
        rest = Subset(x, np.array(absent, "int64"))
        found[absent] = self.embed(_each_row(rest), len(rest), progress=progress and bool(absent))
        return found

    def in_graph(self) -> Step:
        """For the export. Half precision rounds as in training only under XLA."""
        import tensorflow as tf

        is_half = any(layer.compute_dtype.endswith("16") for layer in self.model.layers)
        call = functools.partial(self.model, training=False)
        return tf.function(call, jit_compile=True) if self.pretrained and is_half else call

    def _open_cache(self) -> contextlib.AbstractContextManager[Store]:
        """Rows are found by content, so another split, order or subset embeds nothing anew."""
        return open_store(self.key and f"embeddings/{self.key}")

    def embed(self, rows: Iterable[np.ndarray], count: int, *, progress: bool) -> np.ndarray:
        """The outputs for `count` rows, whose shapes may differ, as float32."""
        runner = self._runner
        found, rows = _allocate((count, *runner.output_shape[1:])), iter(rows)
        bar = tqdm(total=count, desc="Embedding", unit="row", disable=not progress or None)
        with bar, self._open_cache() as cache:
            for start in range(0, count, _GATHERED):
                if progress and bar.disable and start % (8 * _GATHERED) == 0 < count - _GATHERED:
                    print(f"Embedding: {start:,} of {count:,} rows", flush=True)
                gathered = list(itertools.islice(rows, _GATHERED))
                keys = [row_digest(row) for row in gathered]
                for batch in _missing(cache, dict(zip(keys, gathered, strict=True))):
                    # A last batch is filled up, so that one program serves them all.
                    x = np.stack(list(itertools.islice(itertools.cycle(batch.values()), _BATCH)))
                    outputs = np.asarray(runner.predict_on_batch(x), "float32")
                    if not np.isfinite(outputs).all():
                        raise ValueError(
                            "`encoder` must give finite numbers. Received: NaN or inf. If it "
                            "computes in half precision, use float32."
                        )
                    cache.put(zip(batch, map(np.ndarray.tobytes, outputs), strict=False))
                    bar.update(len(batch))
                for index, key in enumerate(keys, start):
                    _fetch(cache, key, found[index])
                bar.update(start + len(keys) - bar.n)
        return found


def _each_row(x: ArrayLike) -> Iterator[np.ndarray]:
    return itertools.chain.from_iterable(chunks(x))


def _fetch(cache: Store, key: bytes, out: np.ndarray) -> bool:
    stored = cache.get(key)
    if stored:
        out[:] = np.frombuffer(stored, "float32").reshape(out.shape)
    return bool(stored)


def _missing(cache: Store, rows: dict[bytes, np.ndarray]) -> Iterator[dict[bytes, np.ndarray]]:
    """Batches, each of one shape, of the rows that the cache lacks."""
    by_shape = collections.defaultdict[tuple[int, ...], list](list)
    for key, row in rows.items():
        if not cache.get(key):
            by_shape[row.shape].append((key, row))
    for pairs in by_shape.values():
        for start in range(0, len(pairs), _BATCH):
            yield dict(pairs[start : start + _BATCH])


def _allocate(shape: tuple[int, ...]) -> np.ndarray:
    if np.prod(shape) <= _IN_MEMORY:
        return np.empty(shape, "float32")
    cache_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_dir()) as file:
        return np.memmap(file, "float32", "w+", shape=shape)
