"""The features that a linear model sees, and a solved kernel as a Keras model."""

import dataclasses
import functools
from collections.abc import Callable

import keras
import numpy as np
from scipy import sparse

from cmikeras._core.types import ArrayLike
from cmikeras._data.rows import whole

_MAX_COLUMNS, _MAX_VALUES = 4096, 2**28  # Beyond these a head is trained by steps.

Blocks = tuple[np.ndarray, sparse.csr_matrix]  # The dense columns, and then the sparse ones.


@dataclasses.dataclass(frozen=True)
class Design:
    """The training rows' features, with the dense ones centred and turned to their principal axes.

    A ridge penalty is the same on those axes, and they let a solver take far fewer steps.
    """

    dense: np.ndarray
    scattered: sparse.csr_matrix
    variances: np.ndarray  # Of each column of both.
    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, blocks: Blocks) -> "Design":
        dense, scattered = blocks
        centre = dense.mean(axis=0, dtype="float64").astype("float32")
        dense -= centre
        variances, axes = np.linalg.eigh((dense.T @ dense).astype("float64") / len(dense))
        squares: ArrayLike = (
            np.asarray(scattered.power(2).mean(axis=0)).ravel() if scattered.shape[1] else []
        )
        axes = axes.astype("float32")
        return cls(dense @ axes, scattered, np.append(variances.clip(0), squares), centre, axes)

    @property
    def size(self) -> int:
        return self.dense.size + self.scattered.nnz

    def times(self, kernel: np.ndarray) -> np.ndarray:
        first, second = np.split(kernel.astype("float32"), [self.dense.shape[1]])
        return self.dense @ first + self.scattered @ second

    def transposed_times(self, values: np.ndarray) -> np.ndarray:
        values = values.astype("float32")
        return np.vstack([(values.T @ self.dense).T, self.scattered.T @ values]).astype("float64")

    def unturned(self, kernel: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same map, for `Blocks`."""
        first, second = np.split(kernel, [self.dense.shape[1]])
        first = self.axes @ first
        return np.vstack([first, second]), bias - self.centre @ first


@dataclasses.dataclass(frozen=True)
class Linear:
    """`trunk(kernel)` is a Keras model from rows to their `blocks` times the kernel."""

    blocks: Callable[[np.ndarray], Blocks]
    trunk: Callable[[np.ndarray], keras.Model]
    train: ArrayLike
    validation: ArrayLike

    @functools.cached_property
    def design(self) -> Design:
        return Design.of(self.blocks(whole(self.train)))

    @functools.cached_property
    def _held_out(self) -> Blocks:
        return self.blocks(whole(self.validation))

    def validate(self, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The outputs for all validation rows."""
        dense, scattered = self._held_out
        first, second = np.split(kernel.astype("float32"), [dense.shape[1]])
        return dense @ first + scattered @ second + bias


def fits_in_memory(rows: int, width: int) -> bool:
    return width <= _MAX_COLUMNS and rows * width <= _MAX_VALUES


def on_vectors(
    train: ArrayLike, validation: ArrayLike, scale: ArrayLike, offset: ArrayLike
) -> Linear | None:
    """For rows that `x * scale + offset` standardises. None if they are too many to hold."""
    rows, width = train.shape
    if not fits_in_memory(rows, width):
        return None
    unit = np.float32(width**-0.5)  # A row has length 1, so that one range of penalties serves.

    def blocks(x: np.ndarray) -> Blocks:
        x = x.astype("float32", copy=False)
        x *= unit * np.float32(scale)
        x += unit * np.float32(offset)
        return x, sparse.csr_matrix((len(x), 0), dtype="float32")

    def trunk(kernel: np.ndarray) -> keras.Model:
        scaling = keras.layers.Rescaling(scale, offset, dtype="float32")
        product = keras.layers.Dense(kernel.shape[1], use_bias=False, dtype="float32")
        model = keras.Sequential([keras.Input((width,)), scaling, product], name="encoder")
        model.dtype_policy = "float32"
        product.set_weights([unit * kernel])
        return model

    return Linear(blocks, trunk, train, validation)
