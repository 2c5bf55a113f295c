"""The joint model: p(group | x) is proportional to prior[group] * exp(the sum of its logits).

Training, `layers.JointPrior`, `predict` and `monitor` all compute it here. A group's score is the
logarithm of that product, and groups are numbered as in `_core.groups`. Arrays are
computed by NumPy, so that the estimators need no Keras, and tensors by `keras.ops`.
"""

import math
import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from cmikeras._core.groups import Sizes
from cmikeras._core.types import Outputs, Tensor

IMPOSSIBLE = -1e9  # A score. Minus infinity would make gradients NaN.
MAX_GROUPS = 65_536


_NUMPY = types.SimpleNamespace(
    add=np.add,
    cast=np.asarray,
    concatenate=np.concatenate,
    log=lambda x: np.log(np.maximum(x, 1e-38)),
    log_softmax=lambda x: x - np.logaddexp.reduce(x, -1, keepdims=True),
    logsumexp=lambda x, axis: np.logaddexp.reduce(x, axis),
    matmul=np.matmul,
    maximum=np.maximum,
    reshape=np.reshape,
)


def ops_for(*values: Tensor) -> Any:
    """The few operations that the joint model needs, for these arrays or tensors."""
    if all(isinstance(each, np.ndarray | float) for each in values):
        return _NUMPY
    import keras

    return keras.ops


def count_groups(sizes: Sizes, demand: str) -> int:
    """`demand` starts the error for a table that would be empty or too large."""
    if not sizes or math.prod(sizes.values()) > MAX_GROUPS:
        raise ValueError(
            f"{demand} class attributes with at most {MAX_GROUPS} label combinations. "
            f"Received: {dict(sizes) or 'continuous ones only'}. Use `penalty='cmi'` alone."
        )
    return math.prod(sizes.values())


def group_scores(logits: Mapping[str, Tensor], sizes: Sizes) -> Tensor:
    """`(rows, groups)`: the sum of the logits of each group's classes."""
    first, *others = sizes
    scores = logits[first]
    for name in others:
        # Not `ops.add`, which on TensorFlow takes a single row for a bias.
        pairs = scores[:, :, None] - -logits[name][:, None, :]
        scores = ops_for(pairs).reshape(pairs, (-1, scores.shape[1] * sizes[name]))
    return scores


def class_scores(scores: Tensor, sizes: Sizes, name: str) -> Tensor:
    """`(rows, classes)`: one attribute's logits, summed over the classes of all others."""
    return ops_for(scores).logsumexp(around(scores, sizes, name), axis=(1, 3))


def class_log_probabilities(scores: Tensor, sizes: Sizes) -> Outputs:
    return {name: ops_for(scores).log_softmax(class_scores(scores, sizes, name)) for name in sizes}


def around(scores: Tensor, sizes: Sizes, name: str) -> Tensor:
    """`(rows, groups of the earlier attributes, classes, groups of the later ones)`."""
    counts, index = list(sizes.values()), list(sizes).index(name)
    shape = (-1, math.prod(counts[:index]), counts[index], math.prod(counts[index + 1 :]))
    return ops_for(scores).reshape(scores, shape)
