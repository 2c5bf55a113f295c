"""What `CMIPenalty` does with `nuisances`: it removes their partial correlation with a tensor.

The tensor's columns and the nuisances' levels are regressed on the targets' levels. Whatever their
residuals still share is dependence given the targets. Its gradient is added to that of the model's
own loss, in proportion to it, so the units of the tensor and of that loss both cancel.

An output's columns are each pushed on their own scale. A latent's are pooled on one scale: else
the push would grow with the width, and be hardest on the faintest units, until none is left alive.
"""

import math
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import CONTINUOUS, Attributes
from cmikeras._core.devices import Tensors, gather, mean, own_share
from cmikeras._core.types import Tensor
from cmikeras.layers._labelled import Levels, add_state, crossed, level_counts

_MEMORY = 2000.0  # Rows behind the regressions and the variances.
_RECENT = 500.0  # Rows behind the correlations, which must follow the network closely.
_MOST_COUNTED = 1e6  # Rows. Far beyond it, float32 could no longer count one more.
_RIDGE = 1e-3  # Rows.
_LEAST_VARIANCE = 1e-3  # Of a level's share. One that the targets fix has nothing to tell.
_MAX_CELLS = 4096


class Decorrelation(keras.layers.Layer):
    def __init__(self, targets: Attributes, nuisances: Attributes) -> None:
        super().__init__(name="decorrelation", dtype="float32")
        self._cells = math.prod(level_counts(targets))
        if self._cells > _MAX_CELLS:
            raise ValueError(
                f"`attributes` must have at most {_MAX_CELLS} combinations, where a number counts "
                f"as 8 classes. Received: {self._cells}. Give each target a layer of its own."
            )
        self._smooth = CONTINUOUS in targets.values()
        self._sizes = tuple(level_counts(nuisances))
        self._targets = Levels(targets, name="targets")
        self._nuisances = Levels(nuisances, name="nuisances")

    def attach(self, width: int, pooled: bool) -> None:
        self._parts = [
            _Residuals(self._cells, self._smooth, pooled, width, levels, name=f"residuals_{index}")
            for index, levels in enumerate(self._sizes)
        ]
        self.built = True

    def push(self, tensor: Tensor, labels: Tensors, strength: Tensor) -> tuple[Tensor, Tensor]:
        """`tensor` with the penalty's gradient attached, and its largest partial correlation."""
        own = ops.reshape(ops.cast(tensor, "float32"), (-1, math.prod(tensor.shape[1:])))
        values = gather(ops.stop_gradient(own))
        finite = ops.all(ops.isfinite(values), axis=1, keepdims=True)  # float16 may overflow.
        values = ops.where(finite, values, 0.0)
        basis = crossed(self._targets.shares(labels)) * ops.cast(finite, "float32")
        found = [
            part.update(basis, values, shares)
            for part, shares in zip(self._parts, self._nuisances.shares(labels), strict=True)
        ]
        slopes, spreads, correlations = zip(*found, strict=True)
        slope = strength * own_share(sum(slopes[1:], slopes[0]), own)
        pushed = _with_slope(own, slope, ops.max(ops.stack(spreads), axis=0))
        pushed = ops.cast(ops.reshape(pushed, (-1, *tensor.shape[1:])), tensor.dtype)
        return pushed, ops.max(ops.stack(correlations))


class _Residuals(keras.layers.Layer):
    """Running moments of the tensor and one nuisance, over the rows that have its label."""

    def __init__(
        self, cells: int, smooth: bool, pooled: bool, width: int, levels: int, name: str
    ) -> None:
        super().__init__(name=name, dtype="float32")
        self._smooth, self._pooled, self._width = smooth, pooled, width
        self._gram = add_state(self, "gram", (cells, cells if smooth else 1))
        self._sums = add_state(self, "sums", (cells, width + levels))
        self._variances = add_state(self, "variances", (width + levels,))
        self._correlations = add_state(self, "correlations", (levels, width))
        if pooled:
            self._counts = add_state(self, "counts", (cells, levels))
        self.built = True

    def update(
        self, basis: Tensor, values: Tensor, shares: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The slope of half the squared correlations for each row and column, times the number of
        rows; the columns' residual spreads; and the largest correlation.
        """
        basis *= ops.sum(shares, axis=1, keepdims=True)
        known = ops.sum(basis, axis=1, keepdims=True)
        weights = self._rarity(basis, shares) if self._pooled else known
        count = ops.sum(weights)
        both = ops.concatenate([values, shares], axis=1)
        fitted, seen = self._regress(basis, weights, both)
        residuals = (both - fitted) * known
        # The network moves faster than the regression, and mostly by a common offset.
        residuals -= known * mean(ops.sum(weights * residuals, axis=0), count + 1.0)

        variances = self._variances + (
            ops.sum(weights * ops.square(residuals), axis=0) - count * self._variances
        ) / ops.maximum(seen, 1.0)
        self._variances.assign(variances)
        spread = ops.sqrt(variances[: self._width])
        if self._pooled:
            inverse = ops.rsqrt(ops.mean(ops.square(spread)) + 1e-30)
        else:
            inverse = 1.0 / (spread + 1e-3 * ops.mean(spread) + 1e-30)
        columns = residuals[:, : self._width] * inverse
        levels = residuals[:, self._width :] * ops.rsqrt(variances[self._width :] + _LEAST_VARIANCE)
        levels *= weights

        correlations = self._correlations + (
            ops.transpose(levels) @ columns - count * self._correlations
        ) / (_RECENT + count)
        self._correlations.assign(correlations)
        share_known = ops.maximum(ops.mean(known), 1e-6)
        slope = levels @ correlations * (inverse / share_known)
        if not self._pooled:
            return slope, spread, ops.max(ops.abs(correlations))
        largest = ops.max(ops.sqrt(ops.mean(ops.square(correlations), axis=1)))
        return slope / math.sqrt(self._width), ops.ones_like(spread) / inverse, largest

    def _rarity(self, basis: Tensor, shares: Tensor) -> Tensor:
        """Weights for the rows, since the few that break the link show all of the dependence.

        They are the roots of those that undo the link, so no row's push can swamp the loss.
        """
        counts = self._counts + ops.transpose(basis) @ shares
        counts *= _MOST_COUNTED / ops.maximum(ops.sum(counts), _MOST_COUNTED)
        self._counts.assign(counts)
        total = ops.sum(counts)
        unlinked = mean(ops.outer(ops.sum(counts, axis=1), ops.sum(counts, axis=0)), total)
        table = ops.sqrt((unlinked + 1.0) / (counts + 1.0))
        weights = ops.sum((basis @ table) * shares, axis=1, keepdims=True)
        return weights * (total + 1.0) / (ops.sum(counts * table) + 1.0)

    def _regress(self, basis: Tensor, weights: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """What the targets predict of `columns`, and the number of rows behind that."""
        cells, across = basis.shape[1], ops.transpose(basis * weights)
        memory = max(_MEMORY, 20.0 * cells)
        kept = memory / (memory + ops.sum(weights))
        sums = kept * self._sums + across @ columns
        if self._smooth:
            gram = kept * self._gram + across @ basis
            slopes = ops.solve(gram + _RIDGE * np.eye(cells, dtype="float32"), sums)
        else:  # Classes do not overlap, so the diagonal is all.
            gram = kept * self._gram + ops.sum(across, axis=1, keepdims=True)
            slopes = sums / (gram + _RIDGE)
        self._sums.assign(sums)
        self._gram.assign(gram)
        return basis @ slopes, ops.sum(gram)


def _with_slope(tensor: Tensor, slope: Tensor, spread: Tensor) -> Tensor:
    """`tensor`, whose gradient gains `slope` times the size of the gradient that reaches it."""

    @ops.custom_gradient
    def identity(
        tensor: Tensor, slope: Tensor, spread: Tensor
    ) -> tuple[Tensor, Callable[..., tuple[Tensor, Tensor, Tensor]]]:
        def gradients(*given: Tensor, upstream: Tensor = None) -> tuple[Tensor, Tensor, Tensor]:
            upstream = ops.convert_to_tensor(given[0] if upstream is None else upstream)
            # How much the loss changes when a row moves by its usual spread.
            size = ops.sqrt(ops.mean(ops.sum(ops.square(gather(upstream) * spread), axis=1)))
            return upstream + size * slope, ops.zeros_like(slope), ops.zeros_like(spread)

        return ops.copy(tensor), gradients

    return identity(tensor, slope, spread)
