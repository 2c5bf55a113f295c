"""One target's prior given the nuisances, also for rows where a nuisance is missing.

A cell is one combination of the nuisances' levels. Softmax ignores the mean of a row's logits, so
that mean is free to carry something else. Where labels are missing, the labelled rows teach it the
number of their cell, and the other rows' cells are then read from it.
"""

from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from cmikeras._core.devices import mean
from cmikeras._core.prior import IMPOSSIBLE
from cmikeras._core.types import Tensor
from cmikeras.layers._levels import add_state

_FLOOR = 1e-3  # The least prior, as a share of an even one. Groups that never occur get it.
_MEMORY = 1e6  # Rows. Far beyond it, float32 could no longer count one more.
_GUESS_MEMORY = 2e4  # Rows. Guesses get better, so the early ones must be forgotten.
_SPACING, _SPAN = 2.0, 40.0  # Between the codes of two cells, and at most between all of them.
_TOLERANCE = 0.1  # Of the spacing. A mean logit so near its code is left alone.
_CODE_WEIGHT = 0.035
_RATE = 0.05  # Of the running means.


class Adjustment(NamedTuple):
    log_prior: Tensor  # (rows, classes)
    trust: Tensor  # (rows, 1): a factor for each row's gradient.
    loss: Tensor  # Worth zero. Its gradient teaches the mean logit.


class _Guessed(NamedTuple):
    log_prior: Tensor
    trust: Tensor
    pull: Tensor  # (rows, 1): the gradient that moves each mean logit toward its code.
    counts: Tensor
    variance: Tensor


class ClassPrior(keras.layers.Layer):
    def __init__(self, cells: int, classes: int, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self._counts = add_state(self, "counts", (cells, classes))
        self._guessed_counts = add_state(self, "guessed_counts", (cells, classes))
        self._variance = add_state(self, "variance", ())  # Of the mean logit around its code.
        self._missing = add_state(self, "missing", ())  # The share of rows that lack a nuisance.
        self._spacing = min(_SPACING, _SPAN / cells)
        self._codes = self._spacing * (np.arange(cells, dtype="float32") - (cells - 1) / 2)
        self.built = True

    def adjust(
        self, mean_logit: Tensor, target: Tensor, cells: Tensor, whole: Tensor
    ) -> Adjustment:
        """Count a batch, and say how to adjust its logits.

        Args:
            mean_logit: `(rows, 1)`.
            target: One-hot classes, and zeros where it is missing.
            cells: Each row's shares of the cells. A missing nuisance leaves all its levels open.
            whole: `(rows, 1)`, 1.0 where no nuisance is missing.
        """
        labelled = cells * whole
        counts = _counted(self._counts.value, labelled, target, _MEMORY)
        log_prior = _log_prior(counts)
        frozen = ops.stop_gradient(mean_logit)
        plain = _Guessed(
            log_prior=labelled @ log_prior,
            trust=whole,
            pull=ops.zeros_like(whole),
            counts=ops.convert_to_tensor(self._guessed_counts),
            variance=ops.convert_to_tensor(self._variance),
        )
        missing = self._missing + _RATE * (1.0 - ops.mean(whole) - self._missing)

        def guessed() -> _Guessed:
            errors = (frozen - labelled @ self._codes[:, None]) * whole
            variance = _tracked(plain.variance, ops.sum(ops.square(errors)) / ops.sum(whole))
            guess = self._guess(frozen, variance, cells * (ops.sum(counts, axis=1) + 1.0))
            # The priors' geometric mean sums to 1 if they agree, and to less if the cell matters.
            trust = ops.sum(ops.exp(guess @ log_prior), axis=1, keepdims=True)
            # A guess says less about the class than a label does, so guesses have their own prior.
            memory = max(_GUESS_MEMORY, 20.0 * counts.shape[0] * counts.shape[1])
            own_counts = _counted(plain.counts, guess * trust, target, memory)
            astray = ops.cast(ops.abs(errors) > _TOLERANCE * self._spacing, "float32")
            return _Guessed(
                log_prior=plain.log_prior + (1.0 - whole) * (guess @ _log_prior(own_counts)),
                trust=whole + (1.0 - whole) * trust,
                pull=_CODE_WEIGHT * missing * mean(ops.sign(errors) * astray, ops.sum(whole)),
                counts=own_counts,
                variance=variance,
            )

        found = ops.cond(missing > 0, guessed, lambda: plain)  # Guessing doubles the cost.
        self._counts.assign(counts)
        self._missing.assign(missing)
        self._guessed_counts.assign(found.counts)
        self._variance.assign(found.variance)
        loss = ops.sum(ops.stop_gradient(found.pull) * (mean_logit - frozen))
        return Adjustment(found.log_prior, found.trust, loss)

    def _guess(self, mean_logit: Tensor, variance: Tensor, before: Tensor) -> Tensor:
        """Each row's probabilities of the cells, which are in proportion to `before` at first."""
        mean_logit = ops.where(ops.isfinite(mean_logit), mean_logit, 0.0)  # float16 may overflow.
        variance = ops.where(variance > 0, variance + (_TOLERANCE * self._spacing) ** 2, _SPAN**2)
        scores = ops.log(before) - ops.square(mean_logit - self._codes) / (2 * variance)
        return ops.softmax(ops.maximum(scores, IMPOSSIBLE))


def _tracked(variance: Tensor, error: Tensor) -> Tensor:
    """The first error is taken whole. A batch without a labelled row has none."""
    rate = ops.where(variance > 0, _RATE, 1.0)
    return ops.where(ops.isfinite(error), variance + rate * (error - variance), variance)


def _counted(counts: Tensor, cells: Tensor, target: Tensor, memory: float) -> Tensor:
    counts = counts + ops.transpose(cells) @ target
    return counts * (memory / ops.maximum(ops.sum(counts), memory))


def _log_prior(counts: Tensor) -> Tensor:
    classes = counts.shape[1]
    counts = counts + 1 / classes
    return ops.log(ops.maximum(counts / ops.sum(counts, axis=1, keepdims=True), _FLOOR / classes))
