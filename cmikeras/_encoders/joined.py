"""Images, or the rows of any array, together with a table's columns."""

import dataclasses
import functools
import math

import keras
import numpy as np
from keras import ops

from cmikeras._core.runs import run_key
from cmikeras._core.types import ArrayLike, Tensor
from cmikeras._data.rows import Subset, whole
from cmikeras._encoders.choice import Encoder
from cmikeras._features.design import Blocks

NAME = "joined"
_GAIN = 4.0  # Of the columns. Under a common penalty one would drown beside hundreds of features.


class Joined:
    """Each row of an array-like, flattened, and then that row of a matrix."""

    dtype = np.dtype("float32")

    def __init__(self, first: ArrayLike, second: np.ndarray) -> None:
        self._first, self._second = first, second
        self.shape = (len(second), math.prod(first.shape[1:]) + second.shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        first = whole(Subset(self._first, index)).reshape(len(index), -1)
        return np.hstack([first, self._second[index]], dtype="float32")


def join(first: Encoder, shape: tuple[int, ...], table: Encoder, width: int) -> Encoder:
    """For `Joined` rows, of which `first` takes the start in this `shape`."""
    pair = _Pair(first, shape, table, width)
    return dataclasses.replace(
        first,
        name=f"{first.name}, beside the columns",
        key=run_key({NAME: [first.key, table.key, _GAIN]}),
        build=pair.build,
        categories=tuple(math.prod(shape) + at for at in table.categories),
        blocks=pair.blocks if first.blocks and table.blocks else None,
        linear=pair.linear,
    )


@dataclasses.dataclass(frozen=True)
class _Pair:
    first: Encoder
    shape: tuple[int, ...]
    table: Encoder
    width: int

    def build(self, latent: int, *, seed: int) -> keras.Sequential:
        x, parts = self._inputs()
        stacks = [each.build(latent, seed=seed).layers for each in (self.first, self.table)]
        ends = [
            functools.reduce(lambda x, layer: layer(x), stack[:-1], part)
            for stack, part in zip(stacks, parts, strict=True)
        ]
        body = keras.Model(x, ops.concatenate(ends, axis=1), name=NAME)
        last = keras.layers.Dense.from_config(stacks[0][-1].get_config())
        return keras.Sequential([keras.Input(x.shape[1:]), body, last], name="encoder")

    def blocks(self, x: ArrayLike) -> Blocks:
        assert self.first.blocks and self.table.blocks
        own, columns = np.split(whole(x), [-self.width], axis=1)
        dense, rest = self.table.blocks(columns)
        return np.hstack([self.first.blocks(own)[0], _GAIN * dense]), _GAIN * rest

    def linear(self, kernel: np.ndarray) -> keras.Model:
        assert self.first.linear and self.table.linear
        x, (own, columns) = self._inputs()
        first, second = np.split(kernel, [self.shape[0]])
        on_own, on_columns = self.first.linear(first), self.table.linear(_GAIN * second)
        on_columns.name = "columns"
        return keras.Model(x, on_own(own) + on_columns(columns), name="encoder")

    def _inputs(self) -> tuple[Tensor, list[Tensor]]:
        size = math.prod(self.shape)
        x = keras.Input((size + self.width,))
        return x, [keras.layers.Reshape(self.shape, dtype="float32")(x[:, :size]), x[:, size:]]
