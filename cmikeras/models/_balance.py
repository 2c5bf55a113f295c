"""Group weights, logit adjustment and GroupDRO, from running counts of the label combinations."""

import keras
from keras import ops

from cmikeras._core.groups import group_numbers
from cmikeras._core.prior import count_groups
from cmikeras._core.types import Tensor

METHODS = ("weights", "logits", "dro")
_DRO_RATE = 0.01  # The step size of Sagawa et al. (2020).
_DRO_MEMORY = 20.0  # Rows over which a group's loss is averaged, as rare groups miss most batches.


class Balance(keras.layers.Layer):
    """A group is one combination of the class attributes.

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
