"""The two penalties differ only in how they shuffle."""

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import class_counts
from cmikeras._core.devices import Tensors, one_hot, standardise
from cmikeras._core.shuffling import group_partners, neighbour_partners, random_orders
from cmikeras._core.types import Tensor
from cmikeras.penalties._penalty import Penalty


def _ownership(widths: tuple[int, ...]) -> np.ndarray:
    """`(attributes, 1, width)`: which latent columns belong to each subspace."""
    return np.repeat(np.eye(len(widths), dtype=bool), widths, axis=1)[:, None]


@keras.saving.register_keras_serializable(package="cmikeras")
class CMI(Penalty):
    """Make each subspace independent of the others, given its own attribute.

    These are Algorithms 1 and 5 of Funke et al. For each attribute, the other subspaces are
    shuffled together among rows with the same class, or swapped between rows that are neighbours
    in a continuous attribute. Rows that lack that label sit out. One adversary per attribute sees
    the latent and the label.

    Args:
        hidden_units: The hidden layers of the built-in adversary.
        adversary: A Keras model to use instead, without an `Input` and with one logit a row. Each
            adversary is a fresh copy of it.
        pack: How many rows the adversary sees at once, as in PacGAN.
        warmup_steps: Steps before the penalty ramps up. By default it waits until the supervised
            loss has settled, between 100 and 2,000 steps. 0 starts at full strength.
        ramp_steps: Steps over which it then rises to full strength.

    >>> CMI(hidden_units=[100, 100], warmup_steps=500).get_config()["pack"]
    1
    """

    def _adversary_layout(self) -> tuple[int, int]:
        return len(self._kinds), max(class_counts(dict(self._kinds)).values(), default=1)

    def _shuffle(
        self, latent: Tensor, labels: Tensors, step: Tensor, present: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        names, width = [name for name, _ in self._kinds], self._adversary_layout()[1]
        discrete = list(class_counts(dict(self._kinds)))
        continuous = [name for name in names if name not in discrete]
        partners, conditions, known = [], [], []
        if discrete:
            groups = ops.stack([labels[name] for name in discrete])
            partners.append(group_partners(groups, self._seed, step))
            conditions.append(one_hot(groups, width))
            known.append(ops.cast(groups >= 0, "float32"))
        if continuous:
            values = ops.stack([labels[name] for name in continuous])
            partners.append(neighbour_partners(values))
            known.append(1.0 - ops.cast(ops.isnan(values), "float32"))
            values = ops.where(ops.isnan(values), 0.0, values)
            values = ops.transpose(standardise(ops.transpose(values), ops.transpose(known[-1])))
            conditions.append(values[:, :, None] * np.eye(1, width, dtype="float32"))
        own = _ownership(self._widths)[[names.index(name) for name in discrete + continuous]]
        shuffled = ops.where(own, latent, ops.take(latent, ops.concatenate(partners), axis=0))
        return shuffled, ops.concatenate(conditions), ops.concatenate(known)


@keras.saving.register_keras_serializable(package="cmikeras")
class MI(Penalty):
    """Make the subspaces independent outright, which harms correlated attributes.

    These are Algorithms 3 and 4 of Funke et al., their baseline. Every subspace is shuffled by
    itself over the whole batch, and no label is needed. The arguments are those of `CMI`.

    >>> MI(pack=50).pack
    50
    """

    def _adversary_layout(self) -> tuple[int, int]:
        return 1, 0

    def _shuffle(
        self, latent: Tensor, labels: Tensors, step: Tensor, present: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        known = ops.ones_like(latent[:, 0]) if present is None else ops.cast(present, "float32")
        groups = ops.stack([ops.cast(known, "int32") - 1] * len(self._widths))
        orders = (random_orders if present is None else group_partners)(groups, self._seed, step)
        moved = ops.where(_ownership(self._widths), ops.take(latent, orders, axis=0), 0.0)
        return ops.sum(moved, axis=0, keepdims=True), None, known[None]


BY_NAME: dict[str, type[Penalty]] = {"mi": MI, "cmi": CMI}
