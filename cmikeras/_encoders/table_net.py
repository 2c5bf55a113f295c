"""The encoder for a preprocessed table, of stock layers. It widens each batch, never the table."""

import collections
import dataclasses
import functools

import keras
import numpy as np
from keras import layers, ops
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

from cmikeras._core.runs import run_key
from cmikeras._core.types import ArrayLike, Tensor
from cmikeras._data.rows import whole
from cmikeras._features.design import Blocks, fits_in_memory
from cmikeras._features.preprocessor import Preprocessor
from cmikeras._features.ranges import blurred

_BINS, _ALL_BINS = 32, 2048  # For one number, and for all together.
_ROWS_A_BIN = 8  # With fewer, a number stays a straight line.
_SAMPLE = 20_000  # Rows that place the bins.
_HIDDEN = 64
_BINNED_VECTOR = 16  # A longer one is an embedding.
_CELL = 0.25  # The size of a bin or a category in a linear model, where a text has length 1.
_JUMP = 12.0  # Of a chi-squared statistic.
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

    def on_array(self, x: np.ndarray) -> np.ndarray:
        return x[:, self.source] * np.array(self.scale, "float32") + np.array(
            self.offset, "float32"
        )


class TableNet:
    """Numbers go through piecewise-linear bins (Gorishniy et al. 2022), which give a small network
    the steps and bumps that trees find. Categories are one-hot, and a text is a sum of its terms,
    beside its embedding if it has one.
    """

    def __init__(
        self, preprocessor: Preprocessor, x: np.ndarray, rows: np.ndarray, wanted: np.ndarray
    ) -> None:
        """`wanted` holds numbers for each of `rows`, whose steps place some of the bins."""
        self._width = x.shape[1]
        self._bins, self._categories, self._embedded = _Units(), _Units(), _Units()
        self._bags: list[tuple[slice, int]] = []
        every, numbers = -(-len(rows) // _SAMPLE), list[int]()
        rows, wanted = rows[::every], wanted[::every]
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
        bins = int(
            np.clip(min(_ALL_BINS, len(rows) // _ROWS_A_BIN) // max(len(numbers), 1), 2, _BINS)
        )
        for column in numbers:
            values = x[rows, column]
            edges = _edges(values, bins, _steps(values, wanted, bins) if bins > 2 else [])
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
            weights = _term_weights(terms)
            weights = layers.Dropout(_TERM_DROPOUT, seed=seed * 100 + index)(weights)
            vectors = layers.Embedding(size + 1, _TERM_WIDTH, "zeros")(ops.cast(terms, "int32"))
            parts.append(ops.sum(vectors * ops.expand_dims(weights, -1), axis=1))
        body = keras.Model(x, ops.concatenate(parts, axis=1), name="columns")
        stack = [keras.Input((self._width,)), body, layers.Dense(latent, kernel_initializer=last)]
        return keras.Sequential(stack, name="encoder")

    @property
    def has_cells(self) -> bool:
        """Without numbers or categories the network is linear."""
        return bool(self._bins.source or self._categories.source)

    @property
    def key(self) -> str:
        """It changes with anything that `build` writes into a network."""
        units = [vars(each) for each in (self._bins, self._categories, self._embedded)]
        return run_key({"table": [self._width, units, repr(self._bags)]})

    def can_solve(self, rows: int) -> bool:
        dense = len(self._bins.source) + len(self._embedded.source)
        return fits_in_memory(rows, dense + self._width)

    def blocks(self, x: ArrayLike) -> Blocks:
        """What the network's first layer sees."""
        x = whole(x)
        dense = [self._bins.on_array(x).clip(0, 1) * _CELL, self._embedded.on_array(x)]
        sparse_parts = [sparse.csr_matrix((len(x), 0), dtype="float32")]
        for column, size in collections.Counter(self._categories.source).items():
            sparse_parts.append(_counted(x[:, [column]], np.full((len(x), 1), _CELL), size))
        for place, size in self._bags:
            present = x[:, place].clip(max=1)
            weights = present / np.sqrt(present.sum(axis=1, keepdims=True) + 1)
            sparse_parts.append(_counted(x[:, place], weights, size))
        return np.hstack(dense), sparse.hstack(sparse_parts, "csr", "float32")

    def linear(self, kernel: np.ndarray) -> keras.Model:
        """A model whose output is `blocks` times the kernel."""
        x, cells = keras.Input((self._width,)), []
        if self._bins.source:
            cells.append(layers.ReLU(max_value=1, dtype="float32")(self._bins(x)) * _CELL)
        if self._embedded.source:
            cells.append(self._embedded(x))
        if self._categories.source:
            cells.append(ops.relu(1 - ops.abs(self._categories(x))) * _CELL)
        sizes = [sum(each.shape[1] for each in cells), *(size for _, size in self._bags)]
        first, *tables = np.split(kernel, np.cumsum(sizes)[:-1])
        parts = []
        if cells:
            product = layers.Dense(kernel.shape[1], use_bias=False, dtype="float32")
            parts.append(product(ops.concatenate(cells, axis=1)))
            product.set_weights([first])
        for (place, size), table in zip(self._bags, tables, strict=True):
            terms, lookup = (
                x[:, place],
                layers.Embedding(size + 1, kernel.shape[1], dtype="float32"),
            )
            vectors = lookup(ops.cast(terms, "int32"))
            lookup.set_weights([np.pad(table, ((1, 0), (0, 0)))])
            parts.append(ops.sum(vectors * ops.expand_dims(_term_weights(terms), -1), axis=1))
        return keras.Model(x, functools.reduce(ops.add, parts), name="encoder")


def _term_weights(terms: Tensor) -> Tensor:
    present = ops.minimum(terms, 1)
    return present * ops.rsqrt(ops.sum(present, axis=1, keepdims=True) + 1)


def _counted(places: np.ndarray, weights: np.ndarray, size: int) -> sparse.csr_matrix:
    """Each weight in the column that its place names, from 1."""
    rows, columns = np.nonzero(places)
    entries = weights[rows, columns], (rows, places[rows, columns].astype("int64") - 1)
    return sparse.csr_matrix(entries, (len(places), size), "float32")


def _blurred(values: np.ndarray) -> np.ndarray:
    """The edges are stored in the model, so none may be one row's own value."""
    return blurred(values) if len(values) >= 5 else np.zeros(1)


def _steps(values: np.ndarray, wanted: np.ndarray, bins: int) -> list[float]:
    """The values on both sides of each place where `wanted` jumps by far more than chance."""
    tree = DecisionTreeRegressor(
        max_leaf_nodes=max(bins, 2), min_samples_leaf=5, min_impurity_decrease=_JUMP / len(values)
    )
    nodes = tree.fit(values[:, None], wanted / (wanted.std(axis=0) + 1e-12)).tree_
    distinct = np.unique(_blurred(values))
    above = np.searchsorted(distinct, nodes.threshold[nodes.feature == 0], side="right")
    return distinct[np.append(above - 1, above).clip(0, len(distinct) - 1)].tolist()


def _edges(values: np.ndarray, bins: int, steps: list[float]) -> np.ndarray:
    """Quantiles of the rows, and of the distinct values, for a column that is mostly one value."""
    values = _blurred(values)
    levels = np.linspace(0, 1, bins // 2 + 1)
    found = [np.quantile(each, levels, method="nearest") for each in (values, np.unique(values))]
    edges = np.unique([*found[0], *found[1], *steps]).astype("float64")
    edges = edges[np.diff(edges, prepend=-np.inf) > 1e-30]  # The inverse must fit a float32.
    return edges if len(edges) > 1 else edges[0] + np.array([0, max(1, abs(edges[0]))])
