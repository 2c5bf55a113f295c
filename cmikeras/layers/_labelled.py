"""What the layers that take labels in training have in common."""

import warnings
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from cmikeras._core.attributes import Attributes, check_attributes, check_names
from cmikeras._core.devices import Tensors, local_replicas, read_labels
from cmikeras._core.types import Config, Tensor
from cmikeras.layers._step_log import StepLog

Given = Mapping[str, Tensor] | None  # The labels, as the user passes them.


class LabelledLayer(keras.layers.Layer):
    """Takes a tensor and a dict of labels, and is the identity outside training."""

    _log: StepLog

    def __init__(
        self,
        attributes: Mapping[str, int | str],
        nuisances: Mapping[str, int | str] | None,
        **kwargs: Any,
    ) -> None:
        # Without autocast the input keeps its type, and labels are not rounded to half precision.
        super().__init__(**{**kwargs, "dtype": "float32", "autocast": False})
        self.attributes = check_attributes(attributes)
        self.nuisances = None if nuisances is None else check_attributes(nuisances, "nuisances")
        both = [name for name in self.nuisances or () if name in self.attributes]
        if both:
            raise ValueError(
                f"`attributes` names the targets, and `nuisances` other labels. Received: {both} "
                "in both. Leave each in one of them."
            )
        self._told_the_mode = False

    def get_config(self) -> Config:
        # Pairs, since Keras sorts the keys of a dict.
        config = {**super().get_config(), "attributes": list(map(list, self.attributes.items()))}
        if self.nuisances:
            config["nuisances"] = list(map(list, self.nuisances.items()))
        return config

    @classmethod
    def from_config(cls, config: Config) -> "LabelledLayer":
        roles: Config = {k: dict(config[k]) for k in ("attributes", "nuisances") if k in config}
        return cls(**config | roles)

    @property
    def _kinds(self) -> Attributes:
        return {**self.attributes, **(self.nuisances or {})}

    def _start_log(self, key: str | None, resting: float = 0.0) -> None:
        state = self.add_weight(
            shape=(2,), initializer="zeros", trainable=False, aggregation="only_first_replica"
        )
        self._log = StepLog(state, type(self).__name__, self._kinds, key, resting)

    def _check_mode(self, labels: Given, training: bool | None) -> None:
        if training is None and labels is not None and not self._told_the_mode:
            warnings.warn(
                f"`{self.name}` got labels but no `training`, so it does nothing. In your own loop "
                "pass `training=True`. In a subclassed model, let `call` take `training`.",
                stacklevel=3,
            )
        self._told_the_mode = True

    def _own_labels(self, rows: Tensor, labels: Given) -> Tensors:
        """The labels that this layer names, checked to hold one entry for each of `rows`."""
        if self.nuisances and isinstance(labels, Mapping) and set(labels) > set(self._kinds):
            # Other layers may share the dict.
            labels = {name: labels[name] for name in self._kinds}
        check_names(labels, self._kinds, "labels")
        assert labels is not None
        for name, column in labels.items():
            shape = tuple(column.shape)
            lengths = {*shape[:1], rows.shape[0]} - {None}
            if not shape or shape[1:] not in ((), (1,)) or len(lengths) > 1:
                raise ValueError(
                    f"`labels['{name}']` must hold one label for each row of the input, and not "
                    f"one-hot rows. Received: shapes {shape} and {tuple(rows.shape)}."
                )
        return dict(labels)

    def _read(self, rows: Tensor, given: Given) -> tuple[Tensors, Tensor]:
        """All replicas' labels, and the number of faulty ones."""
        labels, faults = read_labels(self._own_labels(rows, given), self._kinds)
        self._log.refuse(faults)
        return labels, faults

    def _add_global_loss(self, loss: Tensor, faults: Tensor) -> None:
        """Add a loss over all replicas' rows. Write to the log after it, where replicas meet."""
        # A graph cannot raise. A loss of NaN, whose gradient is sound, shows faulty labels there.
        loss += ops.where(faults > 0, float("nan"), 0.0)
        # The replicas of a process share Keras' list of losses, and wait for each other at the
        # next assignment. So each sums the values of all, and differentiates its own.
        if local_replicas() > 1:
            loss -= (1 - 1 / local_replicas()) * ops.stop_gradient(loss)
        self.add_loss(loss)
