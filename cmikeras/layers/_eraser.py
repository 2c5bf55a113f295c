"""The low-rank projection that every eraser applies."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.devices import exact_product
from cmikeras._core.types import ArrayLike, Shape, Tensor
from cmikeras.layers._batches import Batch, read_batches


class Eraser(keras.layers.Layer):
    """Computes `x - (x - center) @ read @ write` on the last axis; all zeros until `adapt`.

    `adapt` works in NumPy and only assigns the result. So it is the same on every backend, and
    workers that adapt on the same rows agree without talking to each other.
    """

    def __init__(self, **kwargs: Any) -> None:
        # Half precision would leave enough of the concept behind for a probe to find.
        policy = keras.dtype_policies.get(kwargs.pop("dtype", None))
        dtype = "float64" if policy.compute_dtype == "float64" else "float32"
        super().__init__(dtype=dtype, **kwargs)
        self.supports_masking = True

    def _room(self, width: int) -> int:
        """How many directions the weights hold, for inputs of this width."""
        raise NotImplementedError

    def build(self, input_shape: Shape) -> None:
        if not len(input_shape) or input_shape[-1] is None:
            raise ValueError(
                f"The last axis of the input to `{type(self).__name__}` must have a known width. "
                f"Received: shape {input_shape}."
            )
        width = int(input_shape[-1])
        room = self._room(width)
        self._center = self._zeros("center", (width,))
        self._read = self._zeros("read", (width, room))
        self._write = self._zeros("write", (room, width))
        self.input_spec = keras.InputSpec(min_ndim=1, axes={-1: width})

    def _zeros(self, name: str, shape: tuple[int, ...]) -> keras.Variable:
        return self.add_weight(
            name=name, shape=shape, initializer="zeros", trainable=False, autocast=False
        )

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        amounts = exact_product(ops.subtract(x, self._center), self._read)
        return x - exact_product(amounts, self._write)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    @property
    def matrix(self) -> np.ndarray:
        """The `(width, width)` projection: `layer(x)` is `x @ matrix` plus a constant."""
        if not self.built:
            raise ValueError(f"`{self.name}` has no matrix yet. Call `adapt` first.")
        read, write = ops.convert_to_numpy(self._read), ops.convert_to_numpy(self._write)
        return np.eye(len(read), dtype=read.dtype) - read @ write

    def _batches(
        self, x: ArrayLike, concept: ArrayLike, given: ArrayLike, steps: int | None
    ) -> Iterator[Batch]:
        for batch in read_batches(x, concept, given, steps):
            width = batch.x.shape[1]
            self._room(width)  # A rank that is too high fails before the work is done.
            if self.built and width != self._center.shape[0]:
                raise ValueError(
                    f"`x` must have the width that the layer was built for, "
                    f"{self._center.shape[0]}. Received: {width}. Make a new layer for it."
                )
            yield batch

    def _store(self, center: np.ndarray, read: np.ndarray, write: np.ndarray) -> None:
        """The only step of `adapt` that changes the layer, and its last."""
        if not self.built:
            self.build((None, len(center)))
        spare = self._read.shape[1] - read.shape[1]
        self._center.assign(center.astype(self.dtype))
        self._read.assign(np.pad(read, ((0, 0), (0, spare))).astype(self.dtype))
        self._write.assign(np.pad(write, ((0, spare), (0, 0))).astype(self.dtype))
