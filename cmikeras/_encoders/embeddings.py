"""A frozen model applied once to each row, with a cache that survives a kill."""

import collections
import dataclasses
import functools
import itertools
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import keras
import numpy as np
from tqdm import tqdm

from cmikeras._core.checks import check_choice
from cmikeras._core.files import Store, cache_dir, open_store
from cmikeras._core.types import ArrayLike
from cmikeras._data.images import ImageRows
from cmikeras._data.rows import Subset, chunks, row_digest
from cmikeras._features.graph import Graph, Step

_BATCH = 16
_GATHERED = 512  # Rows among which those of one shape are sought, to fill the batches.
_IN_MEMORY = 2**28  # Values.
_VARIABLE = "CMIKERAS_PRECISION"
_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}
_HALF = r'"(mixed_)?b?float16"'
_PROCESSOR = Path("/proc/cpuinfo")
# ResNet-18 gives NaN in it, and a text model compiles anew for each length of text.
_QUICKER_IN_BFLOAT16 = ("dinov2", "dinov2_with_registers")


@dataclasses.dataclass(frozen=True)
class Frozen:
    """`key` changes whenever the model does. Rows are cached under it, by their content."""

    model: keras.Model
    shape: tuple[int | None, ...]  # Of a row. The model itself may take more than this one.
    key: str | None = None
    pretrained: bool = False  # From keras-hub, whose layers XLA can compile. A user's may not be.

    @property
    def _is_half(self) -> bool:
        return self.pretrained and any(x.compute_dtype.endswith("16") for x in self.model.layers)

    @functools.cached_property
    def _runner(self) -> keras.Model:
        inputs = keras.Input(self.shape, dtype=self.model.inputs[0].dtype)
        runner = keras.Model(inputs, self.model(inputs))
        # On a CPU, XLA is no quicker in float32, and far slower on small convolutions.
        runner.compile(jit_compile=self._is_half or "auto")
        return runner

    def embed_array(self, x: ArrayLike, *, progress: bool) -> np.ndarray:
        if not (self.key and isinstance(x, ImageRows)):
            return self.embed(itertools.chain.from_iterable(chunks(x)), len(x), progress=progress)
        found, absent = _allocate((len(x), *self._runner.output_shape[1:])), []
        with open_store(f"embeddings/{self.key}") as cache:  # A known image is not even decoded.
            for index, digest in enumerate(x.digests):
                if not _fetch(cache, digest, found[index]):
                    absent.append(index)
        rest = itertools.chain.from_iterable(chunks(Subset(x, np.array(absent, "int64"))))
        found[absent] = self.embed(rest, len(absent), progress=progress and bool(absent))
        return found

    def in_graph(self, graph: Graph) -> Step:
        """For the export, in float32: half precision needs XLA, which a server turns off."""
        model = self.model
        if self._is_half:
            model = keras.models.model_from_json(re.sub(_HALF, '"float32"', model.to_json()))
            model.set_weights(self.model.get_weights())
        graph.resources.append(model)
        return functools.partial(model, training=False)

    def embed(self, rows: Iterable[np.ndarray], count: int, *, progress: bool) -> np.ndarray:
        """The outputs for `count` rows, whose shapes may differ, as float32."""
        runner = self._runner
        found, rows = _allocate((count, *runner.output_shape[1:])), iter(rows)
        bar = tqdm(total=count, desc="Embedding", unit="row", disable=not progress or None)
        with bar, open_store(self.key and f"embeddings/{self.key}") as cache:
            for start in range(0, count, _GATHERED):
                if progress and bar.disable and start % (8 * _GATHERED) == 0 < count - _GATHERED:
                    print(f"Embedding: {start:,} of {count:,} rows", file=sys.stderr)
                gathered = list(itertools.islice(rows, _GATHERED))
                keys = [row_digest(row) for row in gathered]
                for batch in _missing(cache, dict(zip(keys, gathered, strict=True))):
                    x = np.stack(list(batch.values()))
                    if runner.jit_compile:  # Filled up, so that one program serves all batches.
                        x = np.resize(x, (_BATCH, *x.shape[1:]))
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


def embedding_policy(model_type: str) -> str:
    """The environment variable's, else a Keras policy that the user set, else the quickest."""
    if chosen := os.environ.get(_VARIABLE):
        check_choice(_VARIABLE, chosen, _POLICIES)
        return _POLICIES[chosen]
    policy = keras.config.dtype_policy().name
    if policy == "float32" and model_type in _QUICKER_IN_BFLOAT16 and _runs_on_amx():
        return _POLICIES["bfloat16"]
    return policy


def _runs_on_amx() -> bool:
    """Whether TensorFlow computes on a processor with matrix instructions for bfloat16."""
    if keras.config.backend() != "tensorflow" or not _PROCESSOR.exists():
        return False
    import tensorflow as tf

    return "amx_bf16" in _PROCESSOR.read_text() and not tf.config.get_visible_devices("GPU")


def _fetch(cache: Store, key: bytes, out: np.ndarray) -> bool:
    if stored := cache.get(key):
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
