"""The features that a linear model sees."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from cmikeras._core.types import ArrayLike
from cmikeras._data.rows import chunks, whole

_MAX_COLUMNS, _MAX_VALUES = 4096, 2**28  # Beyond these a head is trained by steps.
_ROTATED_ROWS = 10_000  # They place the principal axes.

Blocks = tuple[np.ndarray, sparse.csr_matrix]  # The dense columns, and then the sparse ones.


@dataclasses.dataclass(frozen=True)
class Design:
    """Some rows' features, with the dense ones centred and rotated to their principal axes.

    A ridge penalty is the same on those axes, and they let a solver take far fewer steps.
    """

    dense: np.ndarray
    sparse: sparse.csr_matrix
    variances: np.ndarray  # Of each column of both.
    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, blocks: Blocks) -> "Design":
        dense, rest = blocks
        centre = dense.mean(axis=0, dtype="float64").astype("float32")
        dense -= centre
        some = dense[:: -(-len(dense) // _ROTATED_ROWS)]
        variances, axes = np.linalg.eigh((some.T @ some).astype("float64") / len(some))
        squares = np.asarray(rest.power(2).sum(axis=0)).ravel() / len(dense)
        axes = axes.astype("float32")
        return cls(dense @ axes, rest, np.append(variances.clip(0), squares), centre, axes)

    @property
    def size(self) -> int:
        return self.dense.size + self.sparse.nnz

    def at(self, rows: np.ndarray) -> "Design":
        return dataclasses.replace(self, dense=self.dense[rows], sparse=self.sparse[rows])

    def times(self, kernel: np.ndarray) -> np.ndarray:
        kernel, width = kernel.astype("float32"), self.dense.shape[1]
        found = self.dense @ kernel[:width]
        return found + self.sparse @ kernel[width:] if self.sparse.nnz else found

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        values = values.astype("float32")
        return np.vstack([(values.T @ self.dense).T, self.sparse.T @ values], dtype="float64")

    def unrotated(self, kernel: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same map, for `Blocks`."""
        first, second = np.split(kernel, [self.dense.shape[1]])
        first = self.axes @ first
        return np.vstack([first, second]), bias - self.centre @ first


def as_design(blocks: Callable | None, x: ArrayLike) -> ArrayLike:
    """The features of the built-in linear model: dense, but for a large vocabulary."""
    if blocks is None:
        return whole(x).reshape(len(x), -1)
    dense, rest = blocks(x)
    if rest.shape[1] > 1000:
        return sparse.hstack([dense, rest], "csr")
    return np.hstack([dense, rest.toarray()])


def fits_in_memory(rows: int, width: int) -> bool:
    return width <= _MAX_COLUMNS and rows * width <= _MAX_VALUES


@dataclasses.dataclass(frozen=True)
class Standardised:
    """Flat rows times `scale` plus `offset` have columns of mean 0 and variance 1."""

    scale: np.ndarray
    offset: np.ndarray

    @classmethod
    def of(cls, x: ArrayLike) -> "Standardised":
        scaler = StandardScaler()
        for chunk in chunks(x):
            scaler.partial_fit(chunk.astype("float64"))
        return cls(1 / scaler.scale_, -scaler.mean_ / scaler.scale_)

    @property
    def unit(self) -> float:
        """It gives a row the length 1, so that one range of penalties serves."""
        return len(self.scale) ** -0.5

    def __call__(self, x: ArrayLike) -> Blocks:
        parts = [((chunk * self.scale + self.offset) * self.unit) for chunk in chunks(x)]
        return np.vstack(parts, dtype="float32"), sparse.csr_matrix((len(x), 0), dtype="float32")


@dataclasses.dataclass(frozen=True)
class _Sparse:
    unit: float

    def __call__(self, x: ArrayLike) -> Blocks:
        rows = sparse.csr_matrix(x * self.unit, dtype="float32")
        return np.zeros((rows.shape[0], 0), "float32"), rows


@dataclasses.dataclass(frozen=True)
class _Framed:
    transform: Callable[[pd.DataFrame], ArrayLike]
    blocks: Callable[[ArrayLike], Blocks]

    def __call__(self, x: pd.DataFrame) -> Blocks:
        return self.blocks(self.transform(x))


def standard_blocks(x: ArrayLike) -> Callable[[ArrayLike], Blocks]:
    """For an array, a sparse matrix, or a DataFrame of numbers and categories, with gaps."""
    if isinstance(x, pd.DataFrame):
        numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
        words = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=5)
        columns = make_column_transformer(
            (numbers, make_column_selector(dtype_include="number")), remainder=words
        )
        return _Framed(columns.transform, standard_blocks(columns.fit_transform(x)))
    if sparse.issparse(x):
        return _Sparse((x.shape[0] / (x.astype(float).power(2).sum() or 1)) ** 0.5)
    return Standardised.of(x)
