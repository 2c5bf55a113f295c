"""The low-rank projection that every eraser applies, and its closed form."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.checks import check_integer
from cmikeras._core.linalg import Moments, leading_directions, shrunk, whitening, within_variance
from cmikeras._core.types import ArrayLike, Config, Shape, Tensor
from cmikeras.layers._batches import Batch, Design, read_batches

_DEFAULT_ROOM = 32


class Eraser(keras.layers.Layer):
    """Computes `x - (x - center) @ read @ write` on the last axis; all zeros until `adapt`.

    `adapt` works in NumPy and only assigns the result. So it is the same on every backend, and
    workers that adapt on the same rows agree without talking to each other.
    """

    def __init__(self, max_rank: int | None, **kwargs: Any) -> None:
        # Half precision would leave enough of the concept behind for a probe to find.
        policy = keras.dtype_policies.get(kwargs.pop("dtype", None))
        dtype = "float64" if policy.compute_dtype == "float64" else "float32"
        super().__init__(dtype=dtype, **kwargs)
        self.max_rank = None if max_rank is None else check_integer("max_rank", max_rank)
        self.supports_masking = True

    def _room(self, width: int) -> int:
        """How many directions the weights hold, for inputs of this width."""
        return min(width, self.max_rank or _DEFAULT_ROOM)

    def _check_room(self, width: int, rank: int) -> None:
        if rank > self._room(width) and (self.built or self.max_rank):
            raise ValueError(
                f"The layer has room for {self._room(width)} directions. Received: a `concept` "
                f"that needs {rank}. Make the layer with `{type(self).__name__}(max_rank={rank})`."
            )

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
        amounts = _exact_product(ops.subtract(x, self._center), self._read)
        return x - _exact_product(amounts, self._write)

    def get_config(self) -> Config:
        return {**super().get_config(), "max_rank": self.max_rank}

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
        self._check_room(*read.shape)
        if not self.built:
            if read.shape[1] > self._room(len(center)):
                self.max_rank = read.shape[1]
            self.build((None, len(center)))
        spare = self._read.shape[1] - read.shape[1]
        self._center.assign(center.astype(self.dtype))
        self._read.assign(np.pad(read, ((0, 0), (0, spare))).astype(self.dtype))
        self._write.assign(np.pad(write, ((0, spare), (0, 0))).astype(self.dtype))


def _exact_product(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix` on the last axis, spared the 11 bits that GPUs round its factors to.

    Each factor is split into those bits and the rest, since LiteRT has no product in float64.
    """
    matrix = ops.convert_to_tensor(matrix)
    coarse_rows, coarse_matrix = _leading_bits(rows), _leading_bits(matrix)
    rest = ops.tensordot(rows - coarse_rows, matrix, axes=1)
    rest += ops.tensordot(coarse_rows, matrix - coarse_matrix, axes=1)
    return rest + ops.tensordot(coarse_rows, coarse_matrix, axes=1)


def _leading_bits(x: Tensor) -> Tensor:
    """Veltkamp's splitting, scaled down so that it cannot overflow."""
    small = x * 2.0**-13
    rounded = x + small
    return ops.stop_gradient((rounded - (rounded - small)) * 2.0**13)


@keras.saving.register_keras_serializable(package="cmikeras")
class LEACE(Eraser):
    """Hide a concept from every linear probe, moving the features as little as possible.

    The projection is oblique and has a closed form. It removes one direction fewer than the
    concept has classes, or one for each continuous value. `adapt` keeps only running sums, so its
    memory does not grow with the rows. The layer is the identity until then.

    If the concept goes with your task, pass the task's labels to `adapt` as `given`. Without them,
    erasing removes part of the task too, and can be worse than doing nothing.

    Args:
        shrinkage: Pull the covariance toward a sphere, and never let the projection add variance.
            Without it, a feature that barely varied in `adapt` can blow new rows up. The concept
            is erased exactly either way.
        max_rank: How many directions the weights have room for. By default 32, or more if
            `adapt` needs more before the layer is built.

    >>> rng = np.random.default_rng(0)
    >>> concept = rng.integers(3, size=600)
    >>> x = rng.normal(size=(600, 5)) + 3 * np.eye(5)[concept]
    >>> eraser = LEACE()
    >>> eraser.adapt(x, concept)
    >>> erased = keras.ops.convert_to_numpy(eraser(x))
    >>> np.allclose(erased[concept == 0].mean(0), erased[concept == 2].mean(0), atol=1e-4)
    True
    """

    def __init__(
        self, *, shrinkage: bool = True, max_rank: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(max_rank, **kwargs)
        self.shrinkage = bool(shrinkage)

    def adapt(
        self,
        x: ArrayLike,
        concept: ArrayLike = None,
        given: ArrayLike = None,
        *,
        steps: int | None = None,
    ) -> None:
        """Find the projection, in one pass. It replaces any earlier one.

        Args:
            x: Features `(rows, ..., width)`, or a `tf.data.Dataset` or other iterable of batches
                `(x, concept)`, `(x, concept, given)` or `(x, labels)`.
            concept: Classes, amounts, or a dict of several. With batches of `(x, labels)`, a name
                or a list of names. Rows with -1 or NaN are left out. Integers are classes, also
                where a NaN has made floats of them. Other floats are amounts.
            given: Labels in the same forms, whose information must survive. Only what the
                concept adds beyond them is erased.
            steps: How many batches to read. An endless dataset needs it.
        """
        design, moments = Design(), None
        for features, labels in design.encode(self._batches(x, concept, given, steps)):
            moments = moments or Moments(features[0])
            moments.add(features, labels)
        assert moments is not None  # `encode` refuses an empty stream.
        covariance, cross, label_covariance = moments.covariances()
        white = whitening(covariance)
        read = white @ leading_directions(white.T @ cross @ design.unexplained(label_covariance))
        write = read.T @ covariance  # It spans the features' covariance with the concept.
        if self.shrinkage and read.size:
            read = np.linalg.solve(shrunk(covariance, moments.rows), write.T)
            read = within_variance(read @ np.linalg.inv(write @ read), write, covariance)
        self._store(moments.mean, read, write)

    def get_config(self) -> Config:
        return {**super().get_config(), "shrinkage": self.shrinkage}

    @classmethod
    def from_config(cls, config: Config) -> "LEACE":
        return super().from_config({"shrinkage": False, **config})  # As files of 0.2.0 had it.
