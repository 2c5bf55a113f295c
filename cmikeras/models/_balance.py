"""The ways to `balance`: from running counts of the groups, or under a prior that is learned."""

import keras
import numpy as np
from keras import ops

from cmikeras._core.devices import Tensors, known_rows, mean, one_hot
from cmikeras._core.groups import group_numbers
from cmikeras._core.prior import IMPOSSIBLE, around, class_scores, count_groups, group_scores
from cmikeras._core.types import Tensor

METHODS = ("weights", "logits", "dro")
_DRO_RATE = 0.01  # The step size of Sagawa et al. (2020).
_DRO_MEMORY = 20.0  # Rows over which a group's loss is averaged, as rare groups miss most batches.

_EM_RATE = 0.002  # Of online EM. A faster prior feeds on its own guesses, up to a correlation of 1.


class Balance(keras.layers.Layer):
    """Group weights, logit adjustment or GroupDRO. A group is one combination of classes.

    A row that lacks a class label has no group. It keeps weight 1 and gets no adjustment.
    """

    def __init__(self, method: str, classes: dict[str, int]) -> None:
        super().__init__(name="balance", dtype="float32")
        self.method, self.names, self.sizes = method, tuple(classes), tuple(classes.values())
        self.groups = count_groups(classes, "`balance` needs")
        # Rows: each group's count, its recent loss, and the logarithm of its DRO weight.
        self.state = self.add_weight(
            name="state",
            shape=(3, self.groups),
            initializer="zeros",
            trainable=False,
            aggregation="only_first_replica",
        )
        self.built = True

    def _group(self, labels: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Each row's group number, and 1.0 where it has one."""
        group = group_numbers(labels, dict(zip(self.names, self.sizes, strict=True)))
        return ops.maximum(group, 0), ops.cast(group >= 0, "float32")

    def _per_group(self, values: Tensor, group: Tensor) -> Tensor:
        return ops.segment_sum(values, group, num_segments=self.groups)

    def shifts(self, labels: dict[str, Tensor]) -> dict[str, Tensor]:
        """What to add to each attribute's logits in the loss: its log prior given the others."""
        if self.method != "logits":
            return {}
        group, complete = self._group(labels)
        log_counts = ops.log(self.state[0] + self._per_group(complete, group) + 1.0)
        shifts, columns = {}, {name: labels[name][:, None] for name in self.names}
        for name, size in zip(self.names, self.sizes, strict=True):
            rivals = self._group({**columns, name: ops.arange(size, dtype="int32")[None]})[0]
            shifts[name] = ops.take(log_counts, rivals, axis=0) * complete[:, None]
        return shifts

    def row_weights(self, labels: dict[str, Tensor], row_losses: Tensor) -> Tensor:
        """Count the batch, and return a weight for each row. Weights average 1 over the data."""
        group, complete = self._group(labels)
        in_batch = self._per_group(complete, group)
        counts, losses, log_shares = ops.unstack(self.state.value)
        counts = counts + in_batch
        if self.method == "dro":
            finite = ops.where(ops.isfinite(row_losses), ops.stop_gradient(row_losses), 0.0)
            total = self._per_group(finite * complete, group)
            memory = ops.minimum(counts - in_batch, _DRO_MEMORY)
            losses = (memory * losses + total) / ops.maximum(memory + in_batch, 1.0)
            log_shares = log_shares + _DRO_RATE * losses
            log_shares = ops.where(counts > 0, log_shares - ops.max(log_shares), 0.0)
        self.state.assign(ops.stack([counts, losses, log_shares]))
        if self.method == "logits":
            return 1.0
        shares = ops.softmax(ops.where(counts > 0, log_shares, -1e9))
        weights = shares * ops.sum(counts) / ops.maximum(counts, 1.0)
        return ops.where(complete > 0, ops.take(weights, group, axis=0), 1.0)


class JointBalance(keras.layers.Layer):
    """`balance="joint"`: the likelihood of the labels that a row has, under a learned prior.

    The prior is a running mean of the rows' posteriors, given their inputs and their labels.
    """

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
        self.counts.assign(
            (1 - _EM_RATE) * self.counts + ops.where(ops.isfinite(found), found, 0.0)
        )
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
