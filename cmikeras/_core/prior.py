"""The joint model: p(group | x) is proportional to prior[group] * exp(the sum of its logits).

Training, `layers.JointPrior`, `predict` and `monitor` all compute it here. A group's score is the
logarithm of that product, and groups are numbered as in `_core.groups`.
"""

import math
from collections.abc import Mapping

from keras import ops

from cmikeras._core.groups import Sizes
from cmikeras._core.label_tensors import Tensors, known_rows, one_hot
from cmikeras._core.types import Tensor

IMPOSSIBLE = -1e9  # A score. Minus infinity would make gradients NaN.
MAX_GROUPS = 65_536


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
        pairs = scores[:, :, None] + logits[name][:, None, :]
        scores = ops.reshape(pairs, (-1, scores.shape[1] * sizes[name]))
    return scores


def class_scores(scores: Tensor, sizes: Sizes, name: str) -> Tensor:
    """`(rows, classes)`: one attribute's logits, summed over the classes of all others."""
    return ops.logsumexp(_around(scores, sizes, name), axis=(1, 3))


def class_log_probabilities(scores: Tensor, sizes: Sizes) -> Tensors:
    return {name: ops.log_softmax(class_scores(scores, sizes, name)) for name in sizes}


def given(scores: Tensor, sizes: Sizes, name: str, label: Tensor) -> Tensor:
    """The scores without the groups that contradict a row's label. A missing one rules out none."""
    others = known_rows(label, sizes[name])[:, None] - one_hot(label, sizes[name])
    kept = _around(scores, sizes, name) + IMPOSSIBLE * others[:, None, :, None]
    return ops.reshape(kept, (-1, scores.shape[1]))


def _around(scores: Tensor, sizes: Sizes, name: str) -> Tensor:
    """`(rows, groups of the earlier attributes, classes, groups of the later ones)`."""
    counts, index = list(sizes.values()), list(sizes).index(name)
    shape = (-1, math.prod(counts[:index]), counts[index], math.prod(counts[index + 1 :]))
    return ops.reshape(scores, shape)
