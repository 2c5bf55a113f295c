"""Notices a subspace that holds nothing of its attribute, which satisfies the penalty for free."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import Attributes, split
from cmikeras._core.devices import Tensors, known_rows, mean, one_hot, standardise
from cmikeras._core.types import Tensor
from cmikeras.layers._levels import add_state
from cmikeras.layers._step_log import recent_mean

_EMPTY = 0.02  # Of the variance that a subspace has on average.


class SubspaceWatch(keras.layers.Layer):
    """Keeps each subspace's recent covariance with its attribute, and the latent's variance."""

    def __init__(self, attributes: Attributes, widths: Sequence[int]) -> None:
        super().__init__(name="watch", dtype="float32")
        self._classes = tuple((n, k if isinstance(k, int) else None) for n, k in attributes.items())
        self._widths, self._warned = tuple(widths), False
        self._variance = add_state(self, "variance", ())
        self._covariances = [
            add_state(self, f"covariance_{index}", (classes or 1, width))
            for index, ((_, classes), width) in enumerate(zip(self._classes, widths, strict=True))
        ]
        self.built = True

    def update(self, latent: Tensor, labels: Tensors, step: Tensor) -> None:
        latent = ops.stop_gradient(ops.where(ops.isfinite(latent), latent, 0.0))
        variance = ops.sum(ops.var(latent, axis=0)) / len(self._widths)
        self._variance.assign(recent_mean(self._variance, variance, step))
        parts = zip(self._classes, split(latent, self._widths), self._covariances, strict=True)
        for (name, classes), subspace, state in parts:
            known = known_rows(labels[name], classes)[:, None]
            if classes:
                columns = one_hot(labels[name], classes)
            else:
                columns = ops.where(known > 0, labels[name][:, None], 0.0)
            products = ops.transpose(standardise(columns, known)) @ subspace
            state.assign(recent_mean(state, mean(products, ops.sum(known)), step))

    def warn_if_empty(self) -> None:
        least = _EMPTY * float(self._variance.numpy())
        empty = [
            name
            for (name, _), state in zip(self._classes, self._covariances, strict=True)
            if np.square(state.numpy()).sum() < least
        ]
        if empty and not self._warned:
            self._warned = True
            warnings.warn(
                f"The subspaces of {empty} hold next to nothing of their attributes. `CMIPenalty` "
                "then has nothing to remove, and `adversary_accuracy` is near 0.5 although the "
                "model may lean on them. Give each attribute a head and a loss on its own "
                "subspace. For a nuisance without a head, use `LogitAdjustment` or "
                "`CMIPenalty(targets, nuisances=...)`.",
                stacklevel=2,
            )

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        if len(store.keys()):  # Files of 0.3.0 have none.
            super().load_own_variables(store)
