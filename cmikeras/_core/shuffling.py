"""Random permutations within groups, in `keras.ops`.

Random numbers come from hashing a seed, a step and the row number. The backends' own generators
differ from each other and between XLA and plain graphs, and their state is not saved. A hash gives
one shuffle everywhere, which is what makes resumed and distributed runs equal to plain ones.
"""

import keras
from keras import ops

from cmikeras._core.types import Tensor

# A saved step number, which all replicas advance as one. "int" is int64 on TensorFlow, which keeps
# int32 variables off the GPU, where XLA cannot reach them.
COUNTER = {
    "shape": (),
    "initializer": "zeros",
    "dtype": "int",
    "trainable": False,
    "aggregation": "only_first_replica",
}


def add_counter(layer: keras.layers.Layer, name: str) -> keras.Variable:
    return layer.add_weight(name=name, **COUNTER)


def _mix(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser, a bijection on 32-bit integers, in signed arithmetic."""
    for shift, factor in ((16, -2048144789), (13, -1028477387), (16, 1)):
        high = ops.bitwise_and(ops.right_shift(bits, shift), (1 << (32 - shift)) - 1)
        bits = ops.bitwise_xor(bits, high) * factor
    return bits


def _positions(table: Tensor) -> Tensor:
    """The column number of each entry of a 2-D tensor."""
    return ops.zeros_like(table, dtype="int32") + ops.arange(ops.shape(table)[1], dtype="int32")


def _pick(table: Tensor, columns: Tensor) -> Tensor:
    """`table[k, columns[k, i]]`, as one flat lookup."""
    offsets = ops.arange(table.shape[0], dtype="int32")[:, None] * ops.shape(table)[1]
    return ops.take(ops.reshape(table, [-1]), columns + offsets, axis=0)


def random_orders(like: Tensor, seed: int, step: Tensor) -> Tensor:
    """One uniform permutation of the columns for each row of `like`, new for each `step`."""
    stream = _mix(_mix(ops.reshape(ops.cast(seed, "int32"), [1])) + ops.cast(step, "int32"))
    streams = _mix(stream + ops.arange(like.shape[0], dtype="int32"))[:, None]
    keys = _mix(ops.bitwise_xor(_mix(_positions(like) + streams), stream))
    return ops.argsort(keys, axis=1)


def group_partners(groups: Tensor, seed: int, step: Tensor) -> Tensor:
    """For each of several groupings, `(k, rows)`, a uniform permutation within its groups.

    Rows of a negative group keep their place.
    """
    shuffled = random_orders(groups, seed, step)
    # Sorts are stable, so each group stays in its random order.
    donors = _pick(shuffled, ops.argsort(_pick(groups, shuffled), axis=1))
    rank = ops.argsort(ops.argsort(groups, axis=1), axis=1)
    return ops.where(groups < 0, _positions(groups), _pick(donors, rank))


def neighbour_partners(values: Tensor) -> Tensor:
    """For each of several attributes, `(k, rows)`, swap rows that are neighbours in its value.

    Rows with NaN keep their place, and so does the last of an odd number.
    """
    missing = ops.isnan(values)
    order = ops.argsort(ops.where(missing, float("inf"), values), axis=1)
    rank = ops.argsort(order, axis=1)
    known = ops.sum(1 - ops.cast(missing, "int32"), axis=1, keepdims=True)
    other = ops.bitwise_xor(rank, 1)
    return _pick(order, ops.where(ops.maximum(rank, other) < known, other, rank))
