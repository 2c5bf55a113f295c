"""`balance="joint"`: the likelihood of the labels that a row has, under a prior that is learned."""

import keras
import numpy as np
from keras import ops

from cmikeras._core.label_tensors import Tensors, known_rows, mean, one_hot
from cmikeras._core.prior import IMPOSSIBLE, around, class_scores, count_groups, group_scores
from cmikeras._core.types import Tensor

_RATE = 0.002  # Of online EM. A faster prior feeds on its own guesses, up to a correlation of 1.


class JointBalance(keras.layers.Layer):
    """The prior is a running mean of the rows' posteriors, given their inputs and their labels."""

    def __init__(self, classes: dict[str, int]) -> None:
        super().__init__(name="balance", dtype="float32")
        self._classes = tuple(classes.items())  # Keras would sort a dict.
        self.counts = self.add_weight(
            name="counts",
            shape=(count_groups(classes, "`balance` needs"),),
            initializer="zeros",
            trainable=False,
            aggregation="only_first_replica",
        )
        self.built = True

    @property
    def prior(self) -> np.ndarray:
        counts = ops.convert_to_numpy(self.counts).astype(float) + 1
        return np.reshape(counts / counts.sum(), [size for _, size in self._classes])

    def shifts(self, labels: Tensors, outputs: Tensors) -> tuple[Tensors, Tensor]:
        """What to add to the logits in the loss, and each row's posterior over the groups.

        Each attribute is predicted given the labels before it. By the chain rule, a row's
        cross-entropies then sum to minus the log probability of all the labels that it has.
        """
        sizes, shifts = dict(self._classes), {}
        scores = group_scores(outputs, sizes) + ops.log(self.counts + 1.0)
        for name in sizes:
            shifts[name] = class_scores(scores, sizes, name) - outputs[name]
            scores = _given(scores, sizes, name, labels[name])
        return shifts, ops.softmax(ops.stop_gradient(scores))

    def learn(self, labels: Tensors, posteriors: Tensor) -> Tensors:
        """Move the prior, and return the rows' weights in each attribute's mean loss.

        A row weighs the same in all of them, which keeps the attributes' order from mattering.
        """
        known = ops.stack([known_rows(labels[name], size) for name, size in self._classes])
        found = ops.sum(posteriors * ops.max(known, axis=0)[:, None], axis=0)
        self.counts.assign((1 - _RATE) * self.counts + ops.where(ops.isfinite(found), found, 0.0))
        # Rows with a scarce label are the ones that tell the attributes apart. At weight 1 they
        # would be drowned, and at the inverse of their number they would be learned by heart.
        counts = ops.sum(known, axis=1, keepdims=True)
        rows = ops.max(known * ops.rsqrt(ops.maximum(counts, 1.0)), axis=0)
        weights = mean(counts * rows * len(self._classes), ops.sum(known * rows))
        return dict(zip(dict(self._classes), ops.unstack(weights), strict=True))


def _given(scores: Tensor, sizes: dict[str, int], name: str, label: Tensor) -> Tensor:
    """The scores without the groups that contradict a row's label. A missing one rules out none."""
    others = known_rows(label, sizes[name])[:, None] - one_hot(label, sizes[name])
    kept = around(scores, sizes, name) + IMPOSSIBLE * others[:, None, :, None]
    return ops.reshape(kept, (-1, scores.shape[1]))
