"""The label prior as a layer, which can be estimated again wherever the model is used."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import check_attributes, check_labels, class_counts
from cmikeras._core.calibration import Calibration, Logits, calibrate, estimate_prior
from cmikeras._core.devices import Tensors
from cmikeras._core.groups import group_counts, group_labels, group_numbers, select
from cmikeras._core.prior import class_log_probabilities, count_groups
from cmikeras._core.types import ArrayLike, Config, Shape, Tensor

_MAX_CLASSES = 2048  # Calibration fits a number for each pair.


@keras.saving.register_keras_serializable(package="cmikeras")
class JointPrior(keras.layers.Layer):
    """Turn each attribute's logits into its log probabilities under a prior over the groups.

    A group is one combination of classes. The prior is even until you set or `adapt` it. Any other
    uses the correlation on purpose: one attribute's evidence then moves another's prediction.
    That is wrong where a nuisance must not affect a decision.

    Args:
        attributes: A dict from name to a class count. Its order is that of the prior's axes.
            A "continuous" attribute has no axis, and its values pass through.

    Call arguments:
        logits: A dict from name to `(rows, classes)`, or to one logit a row for two classes.

    >>> random = np.random.default_rng(0)
    >>> def scored(labels):
    ...     return {n: 2 * (2 * y - 1 + random.normal(size=len(y))) for n, y in labels.items()}
    >>> a, b = random.integers(2, size=(2, 2000))
    >>> layer = JointPrior({"a": 2, "b": 2})
    >>> layer.calibrate(scored({"a": a, "b": b}), {"a": a, "b": b})
    >>> opposed = scored({"a": a, "b": 1 - a})
    >>> layer.adapt(opposed)
    >>> layer.prior.round(1).tolist(), tuple(layer(opposed)["a"].shape)
    ([[0.0, 0.5], [0.5, 0.0]], (2000, 2))
    """

    def __init__(self, attributes: Mapping[str, int | str], **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self._kinds = tuple(check_attributes(attributes).items())  # Keras would sort a dict.
        groups = count_groups(self._sizes, "`attributes` must name")
        width = sum(self._sizes.values())
        if width > _MAX_CLASSES:
            raise ValueError(
                f"`attributes` must have at most {_MAX_CLASSES} classes in all. Received: {width}. "
                "Merge rare classes."
            )
        self._matrix = self.add_weight((width, width), "identity", trainable=False, name="matrix")
        self._biases = self._constant("biases", (groups,), 0.0)
        self._prior = self._constant("prior", (groups,), 1 / groups)
        self._calibrated = self._constant("calibrated", (), 0.0)
        self.built = True

    @property
    def attributes(self) -> dict[str, int | str]:
        return dict(self._kinds)

    @property
    def prior(self) -> np.ndarray:
        """The groups' shares, with an axis for each attribute. Counts may be assigned too."""
        prior = ops.convert_to_numpy(self._prior).astype(float)
        prior = np.reshape(prior / prior.sum(), list(self._sizes.values()))
        prior.flags.writeable = False  # A change to this copy would be lost.
        return prior

    @prior.setter
    def prior(self, shares: ArrayLike) -> None:
        table, shape = np.asarray(shares, float), tuple(self._sizes.values())
        if table.shape != shape:
            raise ValueError(
                f"`prior` must have the shape {shape}, an axis for each of {list(self._sizes)}. "
                f"Received: shape {table.shape}."
            )
        if not (table.min() >= 0 and 0 < table.ravel() @ self._calibration.seen < math.inf):
            raise ValueError(
                "`prior` must hold finite shares or counts, none negative, and a positive one for "
                f"a group that calibration saw. Received: {table.tolist()!s:.200}."
            )
        self._prior.assign((table / table.sum()).ravel().astype("float32"))

    def calibrate(
        self,
        logits: Mapping[str, ArrayLike],
        labels: Mapping[str, ArrayLike],
        *,
        allow_unseen: bool = False,
    ) -> None:
        """Fit a linear map of the logits and a bias for each group. The prior stays.

        Args:
            logits: Of rows that the model was not trained on, in any mix of the groups.
            labels: Their classes. Rows with a -1 are left out.
            allow_unseen: Whether a group without rows is taken to be impossible, and not refused.
        """
        found, sizes = self._arrays(logits), self._sizes
        rows = len(next(iter(found.values())))
        labels = check_labels(labels, self.attributes, rows=rows)
        group = group_numbers(labels, sizes)
        unseen = np.flatnonzero(group_counts(labels, sizes) == 0)
        if len(unseen) and not (allow_unseen and (group >= 0).any()):
            example = {name: int(each[unseen[0]]) for name, each in group_labels(sizes).items()}
            raise ValueError(
                "`labels` must hold rows of every group, each with all of its labels. Received: "
                f"none for {len(unseen)} of the groups, such as {example}. Label some, or pass "
                "`allow_unseen=True` if such a group cannot occur."
            )
        fitted = calibrate(select(found, group >= 0), group[group >= 0], sizes)
        self._matrix.assign(fitted.matrix)
        self._biases.assign(fitted.biases)
        self._calibrated.assign(1.0)

    def adapt(self, logits: Mapping[str, ArrayLike]) -> None:
        """Estimate `prior` from unlabelled rows, assuming that only the mix of groups is new."""
        prior = estimate_prior(self._calibration, self._arrays(logits), self._sizes, "`logits`")
        if not ops.convert_to_numpy(self._calibrated):
            warnings.warn(
                "The layer is not calibrated, so the estimated prior is biased unless the logits "
                "are exact and free of any prior. Call `calibrate` first, on held-out rows.",
                stacklevel=2,
            )
        self._prior.assign(prior.astype("float32"))

    def call(self, logits: Mapping[str, Tensor]) -> Tensors:
        scores = self._calibration.scores(self._read(logits), self._sizes, self._prior)
        found = class_log_probabilities(scores, self._sizes)
        return {name: found[name] if name in found else logits[name] for name in self.attributes}

    def build(self, logits_shape: Shape = None) -> None:
        """The weights depend on `attributes` alone."""

    def get_config(self) -> Config:
        return {"name": self.name, "attributes": [list(pair) for pair in self._kinds]}

    @classmethod
    def from_config(cls, config: Config) -> "JointPrior":
        return cls(**{**config, "attributes": dict(config["attributes"])})

    @property
    def _sizes(self) -> dict[str, int]:
        return class_counts(self.attributes)

    @property
    def _calibration(self) -> Calibration:
        return Calibration(self._matrix, self._biases)

    def _constant(self, name: str, shape: tuple[int, ...], value: float) -> keras.Variable:
        start = keras.initializers.Constant(value)
        return self.add_weight(name=name, shape=shape, initializer=start, trainable=False)

    def _read(self, logits: Mapping[str, Tensor]) -> Tensors:
        """A column for each class."""
        if not isinstance(logits, Mapping):
            raise TypeError(
                "`logits` must be a dict from attribute name to its logits. "
                f"Received: {type(logits).__name__}."
            )
        absent = [name for name in self.attributes if name not in logits]
        if absent:
            raise ValueError(f"`logits` must have the keys {absent}. Received: {list(logits)}.")
        found = {}
        for name, size in self._sizes.items():
            found[name] = values = ops.convert_to_tensor(logits[name], "float32")
            shape = tuple(values.shape)
            if size == 2 and shape and shape[1:] in ((), (1,)):
                found[name] = ops.reshape(values, (-1, 1)) * ops.array([-0.5, 0.5], "float32")
            elif shape[1:] != (size,):
                raise ValueError(
                    f"`logits['{name}']` must have the shape (rows, {size}). Received: {shape}."
                )
        return found

    def _arrays(self, logits: Mapping[str, ArrayLike]) -> Logits:
        found = {name: ops.convert_to_numpy(each) for name, each in self._read(logits).items()}
        rows = {name: len(each) for name, each in found.items()}
        if len(set(rows.values())) > 1:
            raise ValueError(f"`logits` must all have the same number of rows. Received: {rows}.")
        for name, values in found.items():
            if not np.isfinite(values).all():
                raise ValueError(f"`logits['{name}']` must be finite. Received: NaN or infinity.")
            if _are_probabilities(ops.convert_to_numpy(logits[name])):
                raise ValueError(
                    f"`logits['{name}']` must be logits. Received: probabilities. Take their "
                    "logarithm, or remove the softmax or sigmoid from the head."
                )
        return found


def _are_probabilities(values: np.ndarray) -> bool:
    if len(values) < 10 or values.min() < 0 or values.max() > 1 or not values.any():
        return False
    return values.size == len(values) or np.allclose(values.sum(axis=1), 1, atol=1e-2)
