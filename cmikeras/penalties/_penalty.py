"""The game that both penalties play, and its warm-up."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import Attributes
from cmikeras._core.checks import check_integer
from cmikeras._core.types import Tensor
from cmikeras.penalties._adversaries import CustomAdversaries, StackedAdversaries

_RAMP_STEPS = 500
_WARMUP_RANGE = (100, 2000)
_AVERAGE_OVER = np.array([25.0, 100.0], "float32")  # Steps of the fast and the slow mean loss.
_SETTLED = 0.02  # How far the fast mean may still lie below the slow one, as a share of it.


def standardise(values: Tensor, known: Tensor) -> Tensor:
    """Give each column mean 0 and variance 1 over the rows where `known` is 1, and 0 elsewhere."""
    count = ops.maximum(ops.sum(known, axis=0), 1.0)
    centred = (values - ops.sum(values * known, axis=0) / count) * known
    return centred * ops.rsqrt(ops.sum(ops.square(centred), axis=0) / count + 1e-8)


class Penalty(keras.layers.Layer):
    """Adversaries learn to tell real latents from shuffled ones, and the encoder to fool them."""

    built: bool

    def __init__(
        self,
        *,
        hidden_units: Sequence[int] = (50, 50),
        adversary: keras.Model | None = None,
        pack: int = 1,
        warmup_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.hidden_units = tuple(check_integer("hidden_units", n) for n in hidden_units)
        self.pack = check_integer("pack", pack)
        if warmup_steps is not None:
            warmup_steps = check_integer("warmup_steps", warmup_steps, minimum=0)
        self.warmup_steps = warmup_steps
        if adversary is not None and not isinstance(adversary, keras.layers.Layer):
            raise TypeError(f"`adversary` must be a Keras model. Received: {adversary!r}.")
        self._template = keras.saving.serialize_keras_object(adversary)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "hidden_units": list(self.hidden_units),
            "adversary": self._template,
            "pack": self.pack,
            "warmup_steps": self.warmup_steps,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Penalty":
        adversary = keras.saving.deserialize_keras_object(config["adversary"])
        return cls(**{**config, "adversary": adversary})

    def _layout(self) -> tuple[int, int]:
        """The number of adversaries, and the width of a row's condition."""
        raise NotImplementedError

    def _shuffle(
        self, latent: Tensor, labels: dict[str, Tensor], step: Tensor
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """For each adversary: the shuffled latent, the conditions, and 1 in rows that count."""
        raise NotImplementedError

    def _attach(self, attributes: Attributes, widths: Sequence[int], seed: int) -> None:
        if self.built:
            raise ValueError("This penalty belongs to another model. Make a new one for each.")
        self._kinds = tuple(attributes.items())
        self._widths, self._seed = tuple(widths), seed
        count, condition = self._layout()
        width, condition = self.pack * sum(widths), self.pack * condition
        self.adversaries = (
            CustomAdversaries(self._template, count, width + condition)
            if self._template
            else StackedAdversaries(count, width, condition, self.hidden_units, seed + 104729)
        )
        # The fast and the slow mean of the supervised loss, and the strength so far.
        self._warmup = self.add_weight(
            (3,), "zeros", trainable=False, name="warmup", aggregation="only_first_replica"
        )
        self.built = True

    def _packed(self, rows: Tensor) -> Tensor:
        """Join `pack` rows of `(adversaries, rows, width)` into one, and drop the remainder."""
        if self.pack == 1:
            return rows
        packs = ops.shape(rows)[1] // self.pack
        shape = (rows.shape[0], packs, self.pack * rows.shape[2])
        return ops.reshape(rows[:, : packs * self.pack], shape)

    def _play(
        self, latent: Tensor, labels: dict[str, Tensor], step: Tensor, training: bool
    ) -> dict[str, Tensor]:
        shuffled, conditions, known = self._shuffle(latent, labels, step)
        real = ops.stack([latent] * shuffled.shape[0])
        logits = self.adversaries(
            ops.stack([self._packed(real), self._packed(shuffled)], axis=1),
            None if conditions is None else self._packed(conditions),
            training=training,
        )
        known = ops.max(self._packed(known[:, :, None]), axis=2)
        shares = (known / ops.maximum(ops.sum(known, axis=1, keepdims=True), 1.0))[:, None]
        margins = logits * np.array([[1.0], [-1.0]], "float32")  # Positive where it is right.
        wrong = ops.softplus(-margins)
        right = ops.cast(margins > 0, "float32")
        return {
            # The cross-entropy with the targets swapped, as softplus(m) = softplus(-m) + m.
            "penalty": ops.sum((wrong + margins) * shares),
            "adversary_loss": ops.sum(wrong * shares),
            "adversary_accuracy": ops.sum(right * shares) / ops.maximum(2 * ops.sum(shares), 1.0),
        }

    def _strength(self, loss: Tensor, step: Tensor, training: bool) -> Tensor:
        """0 until the supervised `loss` has settled, then a ramp to 1.

        Subspaces that have swapped their attributes are independent too. A penalty that starts
        before each has found its own can lock that swap in.
        """
        if self.warmup_steps == 0:
            return 1.0
        means, strength = self._warmup[:2], self._warmup[2]
        if not training:
            return strength
        step, loss = ops.cast(step, "float32"), ops.stop_gradient(loss)
        change = (loss - means) / ops.minimum(step + 1.0, _AVERAGE_OVER)
        means = means + ops.where(ops.isfinite(loss), change, 0.0)
        earliest, latest = _WARMUP_RANGE if self.warmup_steps is None else (self.warmup_steps,) * 2
        settled = ops.logical_and(step >= earliest, means[1] - means[0] < _SETTLED * means[1])
        rising = ops.logical_or(ops.logical_or(settled, step >= latest), strength > 0)
        strength = ops.minimum(strength + ops.cast(rising, "float32") / _RAMP_STEPS, 1.0)
        self._warmup.assign(ops.concatenate([means, strength[None]]))
        return strength

    def _started(self) -> bool:
        return self.warmup_steps == 0 or bool(self._warmup.numpy()[2] > 0)
