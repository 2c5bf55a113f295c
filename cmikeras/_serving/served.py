"""A saved model in memory, and its outputs under each mix of the groups."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from keras import ops

from cmikeras._core.prior import class_log_probabilities
from cmikeras._core.types import ArrayLike, FilePath, Outputs, Tensor
from cmikeras._serving.model_file import Card, decision_name, model_path, read_model
from cmikeras._serving.reference import Reference
from cmikeras.estimators._network import apply
from cmikeras.models._training.backend import backend


@dataclasses.dataclass(frozen=True)
class Served:
    path: Path
    network: keras.Model
    card: Card
    stored: Reference | ValueError  # The calibration, or why there is none.

    @classmethod
    def read(cls, value: FilePath) -> "Served":
        path = model_path(value)
        network, card = read_model(path)
        try:
            return cls(path, network, card, Reference.read(path))
        except ValueError as error:  # It matters only to those who ask for another mix.
            return cls(path, network, card, error)

    @property
    def reference(self) -> Reference:
        if self.card.is_numeric:
            raise ValueError(
                "`mix` must be left at its default for a model of numbers, which form no groups."
            )
        if isinstance(self.stored, ValueError):
            raise ValueError(*self.stored.args)
        return self.stored

    def is_own(self, mix: str) -> bool:
        """Whether the network's own output answers for this mix, as earlier ones' do for "even"."""
        return mix == "default" or (
            mix == "even" and (self.card.format < 5 or self.card.is_numeric)
        )

    def prior(self, mix: str) -> np.ndarray:
        """The groups' shares in the mix "training" or "even"."""
        trained = self.reference.training_mix
        return trained if mix == "training" else np.full_like(trained, 1 / len(trained))

    def votes(self, outputs: Outputs) -> Outputs:
        """Of each target's classes. The highest is the decision."""
        return {name: outputs.get(decision_name(name), outputs[name]) for name in self.card.classes}

    def own_logits(self, x: ArrayLike) -> Outputs:
        """The network's output for the targets."""
        return apply(self._traced[0], x)

    def all_logits(self, x: ArrayLike) -> Outputs:
        """Of the nuisances too, as the calibration takes them."""
        return apply(self._traced[1], x)

    def in_graph(self, x: Tensor, prior: np.ndarray | None) -> Outputs:
        """The targets' logits as tensors: the network's own, or those under this prior."""
        if prior is None:
            return self.network(x, training=False)
        sizes = self.reference.sizes
        scores = self.reference.calibration.scores(self._heads(x), sizes, prior)
        return class_log_probabilities(scores, sizes)

    def _heads(self, x: Tensor, training: bool = False) -> Outputs:
        features = ops.cast(self.network.get_layer("encoder")(x, training=training), "float32")
        heads = self.reference.heads
        return {name: ops.matmul(features, kernel) + bias for name, (kernel, bias) in heads.items()}

    @functools.cached_property
    def _traced(self) -> list[Callable[..., Outputs]]:
        """Eager Keras takes a millisecond a layer, which is most of what one row costs."""
        calls = [self.network, self._heads]
        if keras.config.backend() != "tensorflow":
            return calls
        return [backend().traced_call(call) for call in calls]
