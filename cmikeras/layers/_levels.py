"""Classes and numbers alike, as shares of a few levels."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import CONTINUOUS, Attributes
from cmikeras._core.devices import Tensors, one_hot
from cmikeras._core.types import Shape, Tensor

_KNOTS = 8


def add_state(layer: keras.layers.Layer, name: str, shape: Shape) -> keras.Variable:
    """A saved statistic of all replicas' rows, which starts at zero."""
    return layer.add_weight(
        shape, "zeros", name=name, trainable=False, aggregation="only_first_replica"
    )


def crossed(parts: Sequence[Tensor]) -> Tensor:
    """Each row's shares of every combination of the parts' levels, the last varying fastest."""
    cells, *others = parts
    for part in others:
        size = cells.shape[1] * part.shape[1]
        cells = ops.reshape(cells[:, :, None] * part[:, None, :], (-1, size))
    return cells


def level_counts(kinds: Attributes) -> list[int]:
    return [kind if isinstance(kind, int) else _KNOTS for kind in kinds.values()]


class Levels(keras.layers.Layer):
    """A class is its own level. A number is shared between the two nearest of eight quantiles.

    The quantiles are learned from the batches, so a number's unit and skew do not matter.
    """

    def __init__(self, kinds: Attributes, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self._kinds = tuple(kinds.items())  # Keras would sort a dict.
        numbers = sum(kind == CONTINUOUS for kind in kinds.values())
        # For each number: its knots, and then the count of rows that placed them.
        self._knots = [add_state(self, f"knots_{i}", (_KNOTS + 1,)) for i in range(numbers)]
        self.built = True

    def shares(self, labels: Tensors) -> list[Tensor]:
        """`(rows, levels)` for each label. A row sums to 1, or to 0 if its label is missing."""
        knots = iter(self._knots)
        return [
            one_hot(labels[name], kind)
            if isinstance(kind, int)
            else _between_knots(labels[name], next(knots))
            for name, kind in self._kinds
        ]


def _between_knots(values: Tensor, state: keras.Variable) -> Tensor:
    known = ops.isfinite(values)
    knots = _learn_knots(values, known, state)
    widths = ops.maximum(knots[1:] - knots[:-1], 1e-30)
    passed = ops.clip((ops.where(known, values, 0.0)[:, None] - knots[:-1]) / widths, 0.0, 1.0)
    place = ops.where(known, ops.sum(passed, axis=1), -1.0)
    return ops.relu(1.0 - ops.abs(place[:, None] - np.arange(_KNOTS, dtype="float32")))


def _learn_knots(values: Tensor, known: Tensor, state: keras.Variable) -> Tensor:
    """The mean of all batches' quantiles so far."""
    count = ops.sum(ops.cast(known, "float32"))
    ordered = ops.sort(ops.where(known, values, float("inf")))
    places = ops.maximum(count - 1, 0.0) * np.linspace(0, 1, _KNOTS, dtype="float32")
    quantiles = ops.take(ordered, ops.cast(places + 0.5, "int32"), axis=0)
    knots, seen = state[:_KNOTS], state[_KNOTS:] + count
    knots = ops.where(count > 0, knots + (quantiles - knots) * (count / seen), knots)
    state.assign(ops.concatenate([knots, seen]))
    return knots
