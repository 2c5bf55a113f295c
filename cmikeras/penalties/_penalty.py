"""The game that both penalties play, and its warm-up."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import Attributes
from cmikeras._core.checks import check_integer
from cmikeras._core.devices import Tensors
from cmikeras._core.types import Config, Tensor
from cmikeras.penalties._adversaries import CustomAdversaries, StackedAdversaries

_WARMUP_RANGE = (100, 2000)
_AVERAGE_OVER = np.array([25.0, 100.0], "float32")  # Steps of the fast and the slow mean loss.
_SETTLED = 0.02  # How far the fast mean may still lie below the slow one, as a share of it.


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
        ramp_steps: int = 500,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.hidden_units = tuple(check_integer("hidden_units", n) for n in hidden_units)
        self.pack = check_integer("pack", pack)
        if warmup_steps is not None:
            warmup_steps = check_integer("warmup_steps", warmup_steps, minimum=0)
        self.warmup_steps = warmup_steps
        self.ramp_steps = check_integer("ramp_steps", ramp_steps)
        if adversary is not None and not isinstance(adversary, keras.layers.Layer):
            raise TypeError(f"`adversary` must be a Keras model. Received: {adversary!r}.")
        self._template = keras.saving.serialize_keras_object(adversary)

    def get_config(self) -> Config:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "hidden_units": list(self.hidden_units),
            "adversary": self._template,
            "pack": self.pack,
            "warmup_steps": self.warmup_steps,
            "ramp_steps": self.ramp_steps,
        }

    @classmethod
    def from_config(cls, config: Config) -> "Penalty":
        adversary = keras.saving.deserialize_keras_object(config["adversary"])
        return cls(**{**config, "adversary": adversary})

    def _adversary_layout(self) -> tuple[int, int]:
        """The number of adversaries, and the width of a row's condition."""
        raise NotImplementedError

    def _shuffle(
        self, latent: Tensor, labels: Tensors, step: Tensor, present: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """For each adversary: the shuffled latent, the conditions, and 1 in rows that count.

        Rows where `present` is false sit out, and their labels are given as missing.
        """
        raise NotImplementedError

    def _attach(self, attributes: Attributes, widths: Sequence[int], seed: int) -> None:
        if self.built:
            raise ValueError("This penalty belongs to another model. Make a new one for each.")
        self._kinds = tuple(attributes.items())
        self._widths, self._seed = tuple(widths), seed
        self._warmup_span = _WARMUP_RANGE if self.warmup_steps is None else (self.warmup_steps,) * 2
        count, condition = self._adversary_layout()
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
        self,
        latent: Tensor,
        labels: Tensors,
        step: Tensor,
        training: bool,
        *,
        present: Tensor | None = None,
        routed: bool = False,
    ) -> Tensors:
        """The encoder's `penalty`, and the adversaries' loss and accuracy.

        `routed` is for one stock optimizer that descends the sum of both losses. Each then has a
        gradient for its own player alone, which takes a second pass through the adversaries.
        """
        shuffled, conditions, known = self._shuffle(latent, labels, step, present)
        real = ops.stack([latent] * shuffled.shape[0])
        pairs = ops.stack([self._packed(real), self._packed(shuffled)], axis=1)
        conditions = None if conditions is None else self._packed(conditions)
        known = ops.max(self._packed(known[:, :, None]), axis=2)
        shares = (known / ops.maximum(ops.sum(known, axis=1, keepdims=True), 1.0))[:, None]

        def judged(pairs: Tensor, **options: bool) -> Tensor:
            """The margins, positive where an adversary is right."""
            logits = self.adversaries(pairs, conditions, training=training, **options)
            return ops.multiply(logits, np.array([[1.0], [-1.0]], "float32"))

        margins = judged(ops.stop_gradient(pairs) if routed else pairs)
        wrong = ops.softplus(-margins)
        if routed:
            # Each adversary's estimate of the divergence between real and shuffled rows. It stops
            # at zero, or a stock optimizer's momentum would carry the encoder on and past it.
            estimates = ops.sum(judged(pairs, frozen=True) * shares, axis=(1, 2))
            penalty = ops.sum(ops.relu(estimates))
        else:  # The cross-entropy with the targets swapped, as softplus(m) = softplus(-m) + m.
            penalty = ops.sum((wrong + margins) * shares)
        right = ops.cast(margins > 0, "float32")
        return {
            "penalty": penalty,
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
        earliest, latest = self._warmup_span[0], self._warmup_span[1]
        settled = ops.logical_and(step >= earliest, means[1] - means[0] < _SETTLED * means[1])
        rising = ops.logical_or(ops.logical_or(settled, step >= latest), strength > 0)
        strength = ops.minimum(strength + ops.cast(rising, "float32") / self.ramp_steps, 1.0)
        self._warmup.assign(ops.concatenate([means, strength[None]]))
        return strength

    def _progress(self) -> float:
        """The strength so far. A sum of float32 steps may end a rounding error short of 1."""
        return 1.0 if self.warmup_steps == 0 else round(float(self._warmup.numpy()[2]), 4)
