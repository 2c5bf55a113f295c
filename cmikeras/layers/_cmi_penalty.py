"""The penalty on conditional dependence as one layer, for a model with one optimizer."""

import math
import re
import traceback
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import (
    Attributes,
    SubspaceDims,
    check_subspace_dims,
    class_counts,
    split,
    split_widths,
)
from cmikeras._core.checks import check_integer, check_number, check_seed
from cmikeras._core.devices import (
    Tensors,
    gather,
    is_concrete,
    known_rows,
    mean,
    one_hot,
    standardise,
)
from cmikeras._core.shuffling import COUNTER
from cmikeras._core.types import ArrayLike, Config, Shape, Tensor
from cmikeras.layers._decorrelation import Decorrelation
from cmikeras.layers._labelled import Given, LabelledLayer, add_state, recent_mean
from cmikeras.penalties import CMI

# The weight of the latent's mean square in the penalty. Without it the encoder hides dependence
# from the adversaries, by drifting away from them and by filling unused directions with noise.
_COMPACTNESS = 0.75
_WEIGHT, _OUTPUT_WEIGHT = 2.0, 10.0
_HIDDEN_UNITS = (50, 50)
_FIRST_CHECK = 200  # Steps before which a subspace is not expected to hold anything.
_LEAST_ALIVE = 0.1  # Of the columns. A latent with fewer that vary has collapsed.
_EMPTY = 0.02  # Of the variance that a subspace has on average.


@keras.saving.register_keras_serializable(package="cmikeras")
class CMIPenalty(LabelledLayer):
    """Remove from a tensor what it shares with other labels, given its own. It has two forms.

    **With `nuisances`**, a model's output or latent stops moving with the nuisances, among rows
    with the same targets. The layer acts through the gradient of what it returns, so compute your
    loss from that. It needs no head for a nuisance. For class logits, prefer `LogitAdjustment`.

    **Without**, each subspace of a latent becomes independent of the others, given its own
    attribute. The layer adds to the model's losses, in such a way that one ordinary optimizer
    teaches its adversaries to find dependence and the encoder to remove it. Put a trainable head
    for each attribute on that attribute's subspace alone: the first on the first columns.

    Both return the values that they are given.

    Args:
        attributes: A dict from name to a class count or "continuous". Its order is kept. With
            `nuisances`, these are the targets.
        nuisances: A dict of the same kind.
        subspace_dims: The subspaces' widths, as a dict or a list. Equal by default.
        pooled: With `nuisances`, whether the columns share one scale, as a latent's must. By
            default they do, unless the input has just a column for each numeric target.
        weight: Of the penalty. Higher removes more, and in the end costs accuracy. By default 2,
            or 10 if not `pooled`. With `nuisances` it is relative to your loss, whatever the units.
        warmup_steps: Steps without the penalty, while each head claims its subspace. 0 starts at
            full strength. By default 300, and 0 with `nuisances`.
        ramp_steps: Steps over which the penalty then rises to `weight`.
        hidden_units: The adversaries' hidden layers. With `nuisances` there are no adversaries.
        seed: Fixes the adversaries and the shuffles. With `nuisances` nothing is random.

    Call arguments:
        latent: `(rows, width)`. With `nuisances`, any shape that starts with the rows.
        labels: A dict from name to `(rows,)` classes or values, with -1 or NaN for missing. Only
            training needs it.

    >>> import numpy as np
    >>> labels = {"sex": np.array([0, 1, 1, -1]), "age": np.array([25.0, np.nan, 62.0, 41.0])}
    >>> penalty = CMIPenalty({"age": "continuous"}, nuisances={"sex": 2})
    >>> tuple(penalty(np.ones((4, 1), "float32"), labels, training=True).shape)
    (4, 1)
    >>> penalty = CMIPenalty({"sex": 2, "age": "continuous"}, seed=0)
    >>> tuple(penalty(np.ones((4, 6), "float32"), labels, training=True).shape), len(penalty.losses)
    ((4, 6), 1)
    """

    def __init__(
        self,
        attributes: Mapping[str, int | str],
        *,
        nuisances: Mapping[str, int | str] | None = None,
        subspace_dims: SubspaceDims = None,
        pooled: bool | None = None,
        weight: float | None = None,
        warmup_steps: int | None = None,
        ramp_steps: int = 500,
        hidden_units: Sequence[int] = _HIDDEN_UNITS,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(attributes, nuisances, **kwargs)
        if self.nuisances and (subspace_dims is not None or tuple(hidden_units) != _HIDDEN_UNITS):
            raise ValueError(
                "With `nuisances` there are no subspaces and no adversaries. Received: "
                f"subspace_dims={subspace_dims}, hidden_units={hidden_units}. Leave both out."
            )
        if not self.nuisances and len(self.attributes) < 2:
            raise ValueError(
                "The penalty separates subspaces, so `attributes` must name two or more. Received: "
                f"{list(self.attributes)}. Add the attribute that it goes with, or `nuisances`."
            )
        if weight is None and not self.nuisances:
            weight = _WEIGHT
        if warmup_steps is None:
            warmup_steps = 0 if self.nuisances else 300
        self.subspace_dims = check_subspace_dims(subspace_dims, self.attributes)
        self.pooled = pooled
        self.weight = None if weight is None else check_number("weight", weight)
        self.warmup_steps = check_integer("warmup_steps", warmup_steps, minimum=0)
        self.ramp_steps = check_integer("ramp_steps", ramp_steps)
        self.hidden_units = tuple(hidden_units)
        self.seed = check_seed(seed)
        self._step = WarmupCounter(warmup_steps and warmup_steps + ramp_steps)
        prefix = "" if re.fullmatch(r"cmi_penalty(_\d+)?", self.name) else f"{self.name}_"
        if self.nuisances:
            self._decorrelation = Decorrelation(self.attributes, self.nuisances)
            self._start_log(f"{prefix}partial_correlation")
        else:
            self._game = CMI(
                hidden_units=hidden_units,
                warmup_steps=warmup_steps,
                ramp_steps=ramp_steps,
                name="game",
            )
            self._start_log(f"{prefix}adversary_accuracy", resting=0.5)
        self._log.on_readable = self._review

    @property
    def warmed_up(self) -> bool:
        """Whether the penalty has reached its full strength."""
        return int(self._step.numpy()) >= self._step.end

    def build(self, latent_shape: Shape) -> None:
        if self.nuisances:
            width = _row_size(latent_shape)
            if self.pooled is None:
                self.pooled = bool(class_counts(self.attributes)) or width > len(self.attributes)
            if self.weight is None:
                self.weight = _WEIGHT if self.pooled else _OUTPUT_WEIGHT
            self._decorrelation.attach(width, self.pooled)
            self.input_spec = keras.InputSpec(shape=(None, *latent_shape[1:]))
            return
        self.subspace_dims = split_widths(latent_shape, self.subspace_dims, self.attributes)
        self._game._attach(self.attributes, self.subspace_dims, self.seed)
        self._watch = SubspaceWatch(self.attributes, self.subspace_dims)
        self.input_spec = keras.InputSpec(ndim=2, axes={-1: sum(self.subspace_dims)})

    def call(self, latent: Tensor, labels: Given = None, training: bool | None = None) -> Tensor:
        self._check_mode(labels, training)
        if not training:
            return latent
        read, faults = self._read(latent, labels)
        if self.nuisances:
            latent, figure = self._decorrelation.push(latent, read, self.weight * self._ramp())
            self._add_global_loss(ops.zeros(()), faults)
        else:
            figure = self._play(gather(ops.cast(latent, "float32")), read, faults)
        # A dead latent depends on nothing, which must not pass for a success.
        self._log.record(faults, ops.where(_is_dead(latent), 1.0, figure), self._step)
        self._step.assign_add(1)
        if is_concrete(figure):  # A loop of the user's own may never ask for the log.
            self._log.on_readable()
        return latent

    def compute_output_spec(
        self, latent: Tensor, labels: Given = None, training: object = None
    ) -> keras.KerasTensor:
        if labels is not None:
            self._own_labels(latent, labels)
        return keras.KerasTensor(latent.shape, latent.dtype)

    def get_config(self) -> Config:
        plain = "pooled", "weight", "warmup_steps", "ramp_steps", "seed"
        return {
            **super().get_config(),
            **{key: getattr(self, key) for key in plain},
            "hidden_units": list(self.hidden_units),
            "subspace_dims": self.subspace_dims and list(self.subspace_dims),
        }

    @classmethod
    def from_config(cls, config: Config) -> LabelledLayer:
        return super().from_config({"pooled": False, **config})  # As files up to 0.4.0 had it.

    def _ramp(self) -> Tensor:
        if not self.warmup_steps:
            return 1.0
        past = ops.cast(self._step, "float32") + 1 - self.warmup_steps
        return ops.clip(past / self.ramp_steps, 0.0, 1.0)

    def _play(self, latent: Tensor, labels: Tensors, faults: Tensor) -> Tensor:
        """Add both players' losses, and return the adversaries' accuracy."""
        game = self._game._play(latent, labels, self._step, True, routed=True)
        strength = self._game._strength(ops.zeros(()), self._step, True)
        classes = class_counts(self.attributes)
        known = ops.max(ops.stack([known_rows(labels[n], classes.get(n)) for n in labels]), axis=0)
        size = mean(ops.sum(ops.mean(ops.square(latent), axis=1) * known), ops.sum(known))
        penalty = game["penalty"] + _COMPACTNESS * size
        self._add_global_loss(game["adversary_loss"] + self.weight * strength * penalty, faults)
        self._watch.update(latent, labels, self._step)
        return game["adversary_accuracy"]

    def _review(self) -> None:
        if not self.warmed_up:
            _WarmupGuard.join_fit(self)
        elif not self.nuisances and int(self._step.numpy()) >= _FIRST_CHECK:
            self._watch.warn_if_empty()


def _is_dead(latent: Tensor) -> Tensor:
    rows = gather(ops.stop_gradient(ops.cast(latent, "float32")))
    alive = ops.mean(ops.cast(ops.max(rows, axis=0) > ops.min(rows, axis=0), "float32"))
    return ops.logical_and(alive < _LEAST_ALIVE, ops.shape(rows)[0] > 1)


def _row_size(shape: Shape) -> int:
    if (
        not isinstance(shape, tuple | list)
        or not shape
        or not all(isinstance(size, int) for size in shape[1:])
    ):
        raise ValueError(
            "The input must be one tensor whose shape is known, but for its rows. "
            f"Received: {shape}. Pool it, or give each output a layer of its own."
        )
    return math.prod(shape[1:])


class _WarmupGuard(keras.callbacks.Callback):
    """Keeps `EarlyStopping` from ending the warm-up, and warns if the epochs run out in it."""

    def __init__(self, penalty: CMIPenalty) -> None:
        super().__init__()
        self._penalty, self._warming = penalty, True
        self._stoppers: list[keras.callbacks.EarlyStopping] = []

    @classmethod
    def join_fit(cls, penalty: CMIPenalty) -> None:
        """Keras tells a layer nothing of the `fit` that runs it, so look among the callers."""
        for frame, _ in traceback.walk_stack(None):
            found = frame.f_locals.get("callbacks") if frame.f_code.co_name == "fit" else None
            if isinstance(found, keras.callbacks.CallbackList):
                others, guard = found.callbacks, cls(penalty)
                if not any(isinstance(each, cls) and each._penalty is penalty for each in others):
                    guard.set_model(found.model)
                    stopper = keras.callbacks.EarlyStopping
                    guard._stoppers = [each for each in others if isinstance(each, stopper)]
                    others.append(guard)
                return

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        self._warming = not self._penalty.warmed_up
        for stopper in self._stoppers:
            if self._warming and stopper.stopped_epoch:
                self.model.stop_training, stopper.stopped_epoch = False, 0

    def on_train_end(self, logs: object = None) -> None:
        if self._warming:
            warnings.warn(
                f"Training ended inside the warm-up of `{self._penalty.name}`, so the model is not "
                f"cured yet. Train for well over {self._penalty._step.end} steps in all.",
                stacklevel=2,
            )


class WarmupCounter(keras.Variable):
    """A step counter that warns when weights from before step `end` are put back."""

    def __init__(self, end: int) -> None:
        super().__init__(name="step", **COUNTER)
        self.end = end

    def assign(self, value: ArrayLike) -> Tensor:
        if not ops.is_tensor(value) and not isinstance(value, keras.Variable):
            step = int(np.asarray(value))
            if 0 < step < min(self.end, int(self.numpy())):
                warnings.warn(
                    f"The weights went back to step {step}, inside the warm-up of `CMIPenalty`, "
                    "so the model leans on the correlation again. `val_loss` is lowest there. Let "
                    f"`EarlyStopping(start_from_epoch=...)` skip the first {self.end} steps, or "
                    "keep the last epoch.",
                    stacklevel=3,
                )
        return super().assign(value)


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
