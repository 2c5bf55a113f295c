"""Adversarial CMI training as one layer, for a model with one optimizer."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from cmikeras._core.attributes import check_attributes, check_names, class_counts
from cmikeras._core.checks import check_integer, check_number, check_seed
from cmikeras._core.devices import gather, local_replicas
from cmikeras._core.label_tensors import known_rows, mean, read_labels
from cmikeras._core.latent import SubspaceDims, check_subspace_dims, split_widths
from cmikeras._core.types import Config, Shape, Tensor
from cmikeras.layers._penalty_state import AdversaryLog, WarmupCounter
from cmikeras.penalties import CMI

# The weight of the latent's mean square in the penalty. Without it the encoder hides dependence
# from the adversaries, by drifting away from them and by filling unused directions with noise.
_COMPACTNESS = 0.75


@keras.saving.register_keras_serializable(package="cmikeras")
class CMIPenalty(keras.layers.Layer):
    """Make each part of a latent independent of the others, given its own attribute.

    It returns the latent unchanged. In training it adds to the model's losses, in such a way that
    one ordinary optimizer teaches its adversaries to find dependence and the encoder to remove it.
    Put each attribute's head on that attribute's subspace alone: the first on the first columns.
    The penalty also keeps the latent small, so the heads must be trainable.

    Args:
        attributes: A dict from name to a class count or "continuous". Its order is kept.
        subspace_dims: The subspaces' widths, as a dict or a list. Equal by default.
        weight: Of the penalty. Higher is more robust, until training collapses.
        warmup_steps: Steps in which only the adversaries learn from it, while each head claims its
            subspace. 0 starts at full strength.
        ramp_steps: Steps over which the penalty then rises to `weight`.
        hidden_units: The adversaries' hidden layers.
        seed: Fixes the adversaries and the shuffles.

    Call arguments:
        latent: `(rows, width)`.
        labels: A dict from attribute name to `(rows,)` classes or values, with -1 or NaN for
            missing. Only training needs it.

    >>> import numpy as np
    >>> penalty = CMIPenalty({"a": 2, "b": "continuous"}, seed=0)
    >>> latent = np.ones((4, 6), "float32")
    >>> labels = {"a": np.array([0, 1, 1, -1]), "b": np.array([0.5, np.nan, 2.0, 1.0])}
    >>> tuple(penalty(latent, labels, training=True).shape), len(penalty.losses)
    ((4, 6), 1)
    """

    def __init__(
        self,
        attributes: Mapping[str, int | str],
        *,
        subspace_dims: SubspaceDims = None,
        weight: float = 2.0,
        warmup_steps: int = 300,
        ramp_steps: int = 500,
        hidden_units: Sequence[int] = (50, 50),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        # Without autocast the latent keeps its type, and labels are not rounded to half precision.
        super().__init__(**{**kwargs, "dtype": "float32", "autocast": False})
        self.attributes = check_attributes(attributes)
        if len(self.attributes) < 2:
            raise ValueError(
                "The penalty separates subspaces, so `attributes` must name two or more. "
                f"Received: {list(self.attributes)}. Add the attribute that it goes with."
            )
        self.subspace_dims = check_subspace_dims(subspace_dims, self.attributes)
        self.weight = check_number("weight", weight)
        self.seed = check_seed(seed)
        self._game = CMI(
            hidden_units=hidden_units,
            warmup_steps=check_integer("warmup_steps", warmup_steps, minimum=0),
            ramp_steps=ramp_steps,
            name="game",
        )
        self._step = WarmupCounter(warmup_steps and warmup_steps + ramp_steps)
        prefix = "" if re.fullmatch(r"cmi_penalty(_\d+)?", self.name) else f"{self.name}_"
        self._state = self.add_weight(
            shape=(2,), initializer="zeros", trainable=False, aggregation="only_first_replica"
        )
        self._log = AdversaryLog(self._state, self.attributes, name=f"{prefix}adversary_accuracy")
        self._told_the_mode = False

    @property
    def warmed_up(self) -> bool:
        """Whether the penalty has reached its full strength."""
        return int(self._step.numpy()) >= self._step.end

    def build(self, latent_shape: Shape) -> None:
        self.subspace_dims = split_widths(latent_shape, self.subspace_dims, self.attributes)
        self._game._attach(self.attributes, self.subspace_dims, self.seed)
        self.input_spec = keras.InputSpec(ndim=2, axes={-1: sum(self.subspace_dims)})

    def call(
        self,
        latent: Tensor,
        labels: Mapping[str, Tensor] | None = None,
        training: bool | None = None,
    ) -> Tensor:
        if training is None and labels is not None and not self._told_the_mode:
            warnings.warn(
                f"`{self.name}` got labels but no `training`, so it adds no loss. In your own loop "
                "pass `training=True`. In a subclassed model, let `call` take `training`.",
                stacklevel=2,
            )
        self._told_the_mode = True
        if training:
            self._check_labels(latent, labels)
            self._play(gather(ops.cast(latent, "float32")), labels or {})
        return latent

    def compute_output_spec(
        self, latent: Tensor, labels: Mapping[str, Tensor] | None = None, training: object = None
    ) -> keras.KerasTensor:
        if labels is not None:
            self._check_labels(latent, labels)
        return keras.KerasTensor(latent.shape, latent.dtype)

    def get_config(self) -> Config:
        game = self._game.get_config()
        return {
            **super().get_config(),
            **{key: game[key] for key in ("warmup_steps", "ramp_steps", "hidden_units")},
            "attributes": [list(pair) for pair in self.attributes.items()],  # Keras sorts dicts.
            "subspace_dims": self.subspace_dims and list(self.subspace_dims),
            "weight": self.weight,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: Config) -> "CMIPenalty":
        return cls(**{**config, "attributes": dict(config["attributes"])})

    def _check_labels(self, latent: Tensor, labels: Mapping[str, Tensor] | None) -> None:
        check_names(labels, self.attributes, "labels")
        for name, column in (labels or {}).items():
            shape = tuple(column.shape)
            lengths = {*shape[:1], latent.shape[0]} - {None}
            if not shape or shape[1:] not in ((), (1,)) or len(lengths) > 1:
                raise ValueError(
                    f"`labels['{name}']` must hold one label for each row of the latent, and not "
                    f"one-hot rows. Received: shapes {shape} and {tuple(latent.shape)}."
                )

    def _play(self, latent: Tensor, given: Mapping[str, Tensor]) -> None:
        labels, faults = read_labels(given, self.attributes)
        self._log.refuse(faults)
        game = self._game._play(latent, labels, self._step, True, routed=True)
        strength = self._game._strength(ops.zeros(()), self._step, True)
        classes = class_counts(self.attributes)
        known = ops.max(ops.stack([known_rows(labels[n], classes.get(n)) for n in labels]), axis=0)
        size = mean(ops.sum(ops.mean(ops.square(latent), axis=1) * known), ops.sum(known))
        penalty = game["penalty"] + _COMPACTNESS * size
        # A graph cannot raise. A loss of NaN, whose gradient is sound, shows faulty labels there.
        alarm = ops.where(faults > 0, float("nan"), 0.0)
        loss = game["adversary_loss"] + self.weight * strength * penalty + alarm
        # The replicas of a process share Keras' list of losses, and wait for each other at the
        # assignments below. So each sums the values of all, and differentiates its own.
        self.add_loss(loss - (1 - 1 / local_replicas()) * ops.stop_gradient(loss))
        self._log.record(game["adversary_accuracy"], faults, self._step)
        self._step.assign_add(1)
