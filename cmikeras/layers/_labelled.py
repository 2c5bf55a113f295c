"""What the layers that take labels in training have in common."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import CONTINUOUS, Attributes, check_attributes, check_names
from cmikeras._core.devices import Tensors, is_concrete, local_replicas, one_hot, read_labels
from cmikeras._core.types import Config, Shape, Tensor

Given = Mapping[str, Tensor] | None  # The labels, as the user passes them.
_AVERAGE_OVER = 50.0  # Steps.
_KNOTS = 8


class LabelledLayer(keras.layers.Layer):
    """Takes a tensor and a dict of labels, and is the identity outside training."""

    _log: "StepLog"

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
            if not shape or len(lengths) > 1:
                raise ValueError(
                    f"`labels['{name}']` must hold one label for each row of the input. "
                    f"Received: shapes {shape} and {tuple(rows.shape)}."
                )
            self._check_width(name, shape)
        return dict(labels)

    def _check_width(self, name: str, shape: Shape) -> None:
        if shape[1:] not in ((), (1,)):
            raise ValueError(
                f"`labels['{name}']` must hold one label for each row, and not one-hot rows. "
                f"Received: shape {shape}. For several labels a row, use "
                "`LogitAdjustment(..., multi_label=True)`."
            )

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


def recent_mean(mean: Tensor, value: Tensor, step: Tensor) -> Tensor:
    """`mean`, moved toward the `value` of this step, so that it covers the last 50 or so."""
    return mean + (value - mean) / ops.minimum(ops.cast(step, "float32") + 1, _AVERAGE_OVER)


class StepLog(keras.metrics.Metric):
    """Logs a figure of the recent steps as `key`, and raises if a step has met a faulty label.

    Both numbers lie in `state`, a weight of the layer, since JAX drops what a layer writes to a
    metric. Its steps cannot read that weight here either, so they report the value of the last
    epoch's end, and `resting` until then.

    `on_readable` is called whenever Python can read the weights, as at the end of an epoch.
    """

    def __init__(
        self, state: keras.Variable, owner: str, kinds: Attributes, key: str | None, resting: float
    ) -> None:
        super().__init__(name=key or "label_check", dtype="float32")
        self._weight = lambda: state  # As an attribute, it would be reset and saved as ours.
        self._demand = f"The `labels` of `{owner}` must be classes of {kinds}, or -1 for missing."
        self._silent = key is None
        on_jax = keras.config.backend() == "jax"
        self._last = self.add_variable((), keras.initializers.Constant(resting)) if on_jax else None
        self.on_readable: Callable[[], None] = lambda: None

    def record(self, faults: Tensor, figure: Tensor, step: Tensor) -> None:
        recent, count = ops.unstack(self._weight().value)
        self._weight().assign(ops.stack([recent_mean(recent, figure, step), count + faults]))

    def record_faults(self, faults: Tensor) -> None:
        self._weight().assign_add(faults * ops.array([0.0, 1.0]))

    def refuse(self, faults: Tensor) -> None:
        if is_concrete(faults) and int(faults):
            raise ValueError(
                f"{self._demand} Received: {int(faults)} others. Correct them, or the class counts."
            )

    def result(self) -> Tensor:
        recent = self._read_state()
        return {} if self._silent else recent

    def _read_state(self) -> Tensor:
        if self._last is not None and not is_concrete(self._last.value):
            return self._last.value
        recent, faults = ops.unstack(self._weight().value)
        if self._last is not None:
            self._last.assign(recent)
        if is_concrete(faults):
            if faults:
                self._weight().assign(ops.stack([recent, 0 * faults]))  # Sound labels may train on.
                self.refuse(faults)
            self.on_readable()
        return recent

    def reset_state(self) -> None:
        """A running mean needs no reset."""

    # It has nothing of its own to save, so a file moves between backends.
    def save_own_variables(self, store: object) -> None:
        pass

    def load_own_variables(self, store: object) -> None:
        pass


def add_state(layer: keras.layers.Layer, name: str, shape: Shape) -> keras.Variable:
    """A saved statistic of all replicas' rows, which starts at zero."""
    return layer.add_weight(
        shape, "zeros", name=name, trainable=False, aggregation="only_first_replica"
    )


def crossed(parts: Sequence[Tensor]) -> Tensor:
    """Each row's shares of every combination of the parts' levels, the last varying fastest."""
    cells, *others = parts
    for part in others:
        size = cells.shape[1] * part.shape[1]
        cells = ops.reshape(cells[:, :, None] * part[:, None, :], (-1, size))
    return cells


def level_counts(kinds: Attributes) -> list[int]:
    return [kind if isinstance(kind, int) else _KNOTS for kind in kinds.values()]


class Levels(keras.layers.Layer):
    """A class is its own level. A number is shared between the two nearest of eight quantiles.

    The quantiles are learned from the batches, so a number's unit and skew do not matter.
    """

    def __init__(self, kinds: Attributes, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self._kinds = tuple(kinds.items())  # Keras would sort a dict.
        numbers = sum(kind == CONTINUOUS for kind in kinds.values())
        # For each number: its knots, and then the count of rows that placed them.
        self._knots = [add_state(self, f"knots_{i}", (_KNOTS + 1,)) for i in range(numbers)]
        self.built = True

    def shares(self, labels: Tensors) -> list[Tensor]:
        """`(rows, levels)` for each label. A row sums to 1, or to 0 if its label is missing."""
        knots = iter(self._knots)
        return [
            one_hot(labels[name], kind)
            if isinstance(kind, int)
            else _between_knots(labels[name], next(knots))
            for name, kind in self._kinds
        ]


def _between_knots(values: Tensor, state: keras.Variable) -> Tensor:
    known = ops.isfinite(values)
    knots = _learn_knots(values, known, state)
    widths = ops.maximum(knots[1:] - knots[:-1], 1e-30)
    passed = ops.clip((ops.where(known, values, 0.0)[:, None] - knots[:-1]) / widths, 0.0, 1.0)
    place = ops.where(known, ops.sum(passed, axis=1), -1.0)
    return ops.relu(1.0 - ops.abs(place[:, None] - np.arange(_KNOTS, dtype="float32")))


def _learn_knots(values: Tensor, known: Tensor, state: keras.Variable) -> Tensor:
    """The mean of all batches' quantiles so far."""
    count = ops.sum(ops.cast(known, "float32"))
    ordered = ops.sort(ops.where(known, values, float("inf")))
    places = ops.maximum(count - 1, 0.0) * np.linspace(0, 1, _KNOTS, dtype="float32")
    quantiles = ops.take(ordered, ops.cast(places + 0.5, "int32"), axis=0)
    knots, seen = state[:_KNOTS], state[_KNOTS:] + count
    knots = ops.where(count > 0, knots + (quantiles - knots) * (count / seen), knots)
    state.assign(ops.concatenate([knots, seen]))
    return knots
