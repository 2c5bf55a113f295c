"""Least-squares concept erasure (Belrose et al. 2023)."""

from typing import Any

import keras
import numpy as np

from cmikeras._core.checks import check_integer
from cmikeras._core.linalg import Moments, leading_directions, shrunk, whitening, within_variance
from cmikeras._core.types import ArrayLike, Config
from cmikeras.layers._design import Design
from cmikeras.layers._eraser import Eraser

_DEFAULT_ROOM = 32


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
        super().__init__(**kwargs)
        self.shrinkage = bool(shrinkage)
        self.max_rank = None if max_rank is None else check_integer("max_rank", max_rank)

    def _room(self, width: int) -> int:
        return min(width, self.max_rank or _DEFAULT_ROOM)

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
            concept: Integer classes, floats, or a dict of several. With batches of
                `(x, labels)`, a name or a list of names. Rows with -1 or NaN are left out.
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
        width, rank = read.shape
        if rank > self._room(width):
            if self.built or self.max_rank:
                raise ValueError(
                    f"The layer has room for {self._room(width)} directions. Received: a `concept` "
                    f"that needs {rank}. Make the layer with `LEACE(max_rank={rank})`."
                )
            self.max_rank = rank
        write = read.T @ covariance  # It spans the features' covariance with the concept.
        if self.shrinkage and rank:
            read = np.linalg.solve(shrunk(covariance, moments.rows), write.T)
            read = within_variance(read @ np.linalg.inv(write @ read), write, covariance)
        self._store(moments.mean, read, write)

    def get_config(self) -> Config:
        return {**super().get_config(), "shrinkage": self.shrinkage, "max_rank": self.max_rank}

    @classmethod
    def from_config(cls, config: Config) -> "LEACE":
        return super().from_config({"shrinkage": False, **config})  # As files of 0.2.0 had it.
