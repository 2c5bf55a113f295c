"""The encoder for a preprocessed table, of stock layers. It widens each batch, never the table."""

import dataclasses

import keras
import numpy as np
from keras import layers, ops

from cmikeras._core.types import Tensor
from cmikeras._features.preprocessor import Preprocessor

_BINS, _ALL_BINS = 32, 2048  # For one number, and for all together.
_SAMPLE = 20_000  # Rows that place the bins.
_HIDDEN = 64
_BINNED_VECTOR = 16  # A longer one is an embedding.
_TERM_WIDTH, _TERM_DROPOUT = 8, 0.3


@dataclasses.dataclass
class _Units:
    """Unit `i` is `x[:, source[i]] * scale[i] + offset[i]`."""

    source: list[int] = dataclasses.field(default_factory=list)
    scale: list[float] = dataclasses.field(default_factory=list)
    offset: list[float] = dataclasses.field(default_factory=list)

    def add(self, source: np.ndarray | int, zero: np.ndarray, unit: np.ndarray | float) -> None:
        source, zero, unit = np.broadcast_arrays(source, zero, unit)
        self.source += source.tolist()
        self.scale += (1 / unit).tolist()
        self.offset += (-zero / unit).tolist()

    def __call__(self, x: Tensor) -> Tensor:
        picked = ops.take(x, np.array(self.source, "int32"), axis=1)
        return layers.Rescaling(self.scale, self.offset, dtype="float32")(picked)


class TableNet:
    """Numbers go through piecewise-linear bins (Gorishniy et al. 2022), which give a small network
    the steps and bumps that trees find. Categories are one-hot, and a text is a sum of its terms,
    beside its embedding if it has one.
    """

    def __init__(self, preprocessor: Preprocessor, x: np.ndarray, rows: np.ndarray) -> None:
        self._width = x.shape[1]
        self._bins, self._categories, self._embedded = _Units(), _Units(), _Units()
        self._bags: list[tuple[slice, int]] = []
        rows, numbers = rows[:: -(-len(rows) // _SAMPLE)], list[int]()
        for feature, place in preprocessor.places():
            columns, size = np.arange(place.start, place.stop), len(feature.vocabulary)
            if feature.column.kind == "category":
                self._categories.add(place.start, np.arange(1, max(size, 1) + 1), 1.0)
            elif feature.column.kind == "vector" and feature.width > _BINNED_VECTOR:
                sample = x[np.ix_(rows, columns)].astype("float64")
                unit = np.sqrt(feature.width) * (sample.std(axis=0) + 1e-6)
                self._embedded.add(columns, sample.mean(axis=0), unit)
            elif feature.column.kind != "text":
                numbers += columns.tolist()
            else:
                embedding = columns[: feature.embedded]
                sample = x[np.ix_(rows, embedding)].astype("float64")
                # Of length 1 in all, as the terms are, or it would drown them.
                unit = np.sqrt(feature.embedded) * (sample.std(axis=0) + 1e-6)
                self._embedded.add(embedding, sample.mean(axis=0), unit)
                self._bags.append((slice(place.start + feature.embedded, place.stop), size))
        for column in numbers:
            edges = _edges(x[rows, column], np.clip(_ALL_BINS // len(numbers), 2, _BINS))
            self._bins.add(column, edges[:-1], np.diff(edges))

    def build(self, latent: int, *, seed: int) -> keras.Sequential:
        first, last = (keras.initializers.GlorotUniform(seed * 100 + each) for each in (1, 2))
        x, cells, parts = keras.Input((self._width,)), [], []
        if self._bins.source:
            cells.append(layers.ReLU(max_value=1)(self._bins(x)))
        if self._categories.source:
            cells.append(layers.ReLU()(1 - ops.abs(self._categories(x))))
        if cells:
            hidden = layers.Dense(_HIDDEN, "relu", kernel_initializer=first)
            parts.append(hidden(ops.concatenate(cells, axis=1)))
        if self._embedded.source:
            parts.append(self._embedded(x))
        for index, (place, size) in enumerate(self._bags):
            terms = x[:, place]
            present = ops.minimum(terms, 1)
            weights = present * ops.rsqrt(ops.sum(present, axis=1, keepdims=True) + 1)
            weights = layers.Dropout(_TERM_DROPOUT, seed=seed * 100 + index)(weights)
            vectors = layers.Embedding(size + 1, _TERM_WIDTH, "zeros")(ops.cast(terms, "int32"))
            parts.append(ops.sum(vectors * ops.expand_dims(weights, -1), axis=1))
        body = keras.Model(x, ops.concatenate(parts, axis=1), name="columns")
        stack = [keras.Input((self._width,)), body, layers.Dense(latent, kernel_initializer=last)]
        return keras.Sequential(stack, name="encoder")


def _edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Quantiles of the rows, and of the distinct values, for a column that is mostly one value."""
    levels = np.linspace(0, 1, bins // 2 + 1)
    found = [np.quantile(each, levels, method="nearest") for each in (values, np.unique(values))]
    edges = np.unique(found).astype("float64")
    edges = edges[np.diff(edges, prepend=-np.inf) > 1e-30]  # The inverse must fit a float32.
    return edges if len(edges) > 1 else edges[0] + np.array([0, max(1, abs(edges[0]))])
