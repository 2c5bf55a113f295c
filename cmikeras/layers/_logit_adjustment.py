"""Logit adjustment (Menon et al. 2021) by the prior of the classes given the nuisances."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import Attributes, class_counts, layer_name
from cmikeras._core.checks import check_number
from cmikeras._core.devices import Tensors, gather, mean, one_hot, own_share
from cmikeras._core.prior import IMPOSSIBLE
from cmikeras._core.types import Config, Shape, Tensor
from cmikeras.layers._labelled import Given, LabelledLayer, Levels, add_state, crossed, level_counts

_MAX_CELLS = 4096
_AS_TWO = np.array([-0.5, 0.5], "float32")  # Spreads a single logit over two classes.
Logits = Tensor | Mapping[str, Tensor]
_FLOOR = 1e-3  # The least prior, as a share of an even one. Groups that never occur get it.
_MEMORY = 1e6  # Rows. Far beyond it, float32 could no longer count one more.
_GUESS_MEMORY = 2e4  # Rows. Guesses get better, so the early ones must be forgotten.
_SPACING, _SPAN = 2.0, 40.0  # Between the codes of two cells, and at most between all of them.
_TOLERANCE = 0.1  # Of the spacing. A mean logit so near its code is left alone.
_CODE_WEIGHT = 0.035
_RATE = 0.05  # Of the running means.


@keras.saving.register_keras_serializable(package="cmikeras")
class LogitAdjustment(LabelledLayer):
    """Keep a classifier from leaning on nuisances that go with its classes.

    In training it adds to the logits each class's log prior given the row's nuisances, which it
    counts as it goes. The link is then explained already, and the network gains nothing by learning
    it. Outside training it returns the logits as they are, and they treat all classes as equally
    common. Use it with a cross-entropy that has `from_logits=True`.

    Args:
        attributes: A dict from each target's name to its class count.
        nuisances: A dict from each nuisance's name to a class count or "continuous".
        multi_label: Whether a target is a set of yes-or-no labels, each with its own logit.
            `attributes` then counts those labels.
        decay: The weight of a loss on the variance of each row's logits. It keeps the network from
            learning the few rows of a rare group by heart.

    Call arguments:
        logits: `(rows, classes)`, or one logit a row for two classes. With several targets, a dict
            of them by name.
        labels: A dict from the name of each target and nuisance to `(rows,)` classes or values,
            with -1 or NaN for missing. With `multi_label`, a target is `(rows, labels)` of 0, 1
            and -1. Only training needs it.

    >>> layer = LogitAdjustment({"bird": 2}, nuisances={"place": 2})
    >>> place = np.arange(1000) % 2
    >>> labels = {"bird": np.where(np.arange(1000) < 900, place, 1 - place), "place": place}
    >>> adjusted = layer(np.zeros((1000, 2), "float32"), labels, training=True)
    >>> np.exp(ops.convert_to_numpy(adjusted[:2])).round(2)
    array([[0.9, 0.1],
           [0.1, 0.9]], dtype=float32)
    """

    def __init__(
        self,
        attributes: Mapping[str, int],
        *,
        nuisances: Mapping[str, int | str],
        multi_label: bool = False,
        decay: float = 5e-4,
        **kwargs: Any,
    ) -> None:
        super().__init__(attributes, nuisances or {}, **kwargs)
        assert self.nuisances is not None
        classes = class_counts(self.attributes)
        if len(classes) < len(self.attributes):
            raise ValueError(
                f"`attributes` must give class counts. Received: {dict(self.attributes)}. For a "
                "numeric target, use `CMIPenalty(attributes, nuisances=...)`."
            )
        cells = math.prod(level_counts(self.nuisances))
        if cells > _MAX_CELLS:
            raise ValueError(
                f"`nuisances` must have at most {_MAX_CELLS} combinations, where a number counts "
                f"as 8 classes. Received: {cells}. Merge rare classes, or name fewer nuisances."
            )
        self.decay = check_number("decay", decay)
        self.multi_label = bool(multi_label)
        self._levels = Levels(self.nuisances, name="levels")
        prior = LabelPriors if multi_label else ClassPrior
        self._priors = [
            prior(cells, size, name=layer_name("prior", index, name))
            for index, (name, size) in enumerate(classes.items(), 1)
        ]
        self._start_log(None)
        self.built = True

    def build(self, logits_shape: Shape = None) -> None:
        """The weights depend on `attributes` and `nuisances` alone."""

    def call(self, logits: Logits, labels: Given = None, training: bool | None = None) -> Logits:
        self._check_mode(labels, training)
        if not training:
            return logits
        adjusted = self._adjust(self._by_name(logits), labels)
        if isinstance(logits, Mapping):
            return {**logits, **adjusted}
        return next(iter(adjusted.values()))

    def compute_output_spec(
        self, logits: Logits, labels: Given = None, training: object = None
    ) -> Logits:
        for each in self._by_name(logits).values():
            if labels is not None:
                self._own_labels(each, labels)
        return keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), logits)

    def get_config(self) -> Config:
        return {**super().get_config(), "multi_label": self.multi_label, "decay": self.decay}

    @property
    def _kinds(self) -> Attributes:
        return super()._kinds | dict.fromkeys(self.attributes if self.multi_label else (), 2)

    def _check_width(self, name: str, shape: Shape) -> None:
        if not self.multi_label or name not in self.attributes:
            super()._check_width(name, shape)
        elif shape[1:] != (self.attributes[name],):
            raise ValueError(
                f"With `multi_label`, `labels['{name}']` must have the shape "
                f"(rows, {self.attributes[name]}). Received: {shape}."
            )

    def _by_name(self, logits: Logits) -> Tensors:
        names = list(self.attributes)
        if not isinstance(logits, Mapping) and len(names) == 1:
            logits = {names[0]: logits}
        if not isinstance(logits, Mapping) or not set(names) <= set(logits):
            found = list(logits) if isinstance(logits, Mapping) else type(logits).__name__
            raise ValueError(f"`logits` must be a dict with the keys {names}. Received: {found}.")
        for name, classes in class_counts(self.attributes).items():
            _check_logits(logits[name], name, classes, self.multi_label)
        return {name: logits[name] for name in names}

    def _adjust(self, logits: Tensors, given: Given) -> Tensors:
        labels, faults = self._read(next(iter(logits.values())), given)
        shares = self._levels.shares(labels)
        known = [ops.round(ops.sum(part, axis=1, keepdims=True)) for part in shares]
        cells = crossed([part + (1.0 - has) for part, has in zip(shares, known, strict=True)])
        whole = crossed(known)

        adjusted, loss = {}, ops.zeros(())
        targets = class_counts(self.attributes).items()
        for (name, classes), prior in zip(targets, self._priors, strict=True):
            own = ops.cast(logits[name], "float32")
            single = own.shape[1:] != (classes,)
            columns = ops.reshape(own, (-1, 1)) * _AS_TWO if single else own
            found = prior.adjust(gather(columns), labels[name], cells, whole)
            loss += found.loss + self.decay * found.variance

            frozen = ops.stop_gradient(columns)
            result = frozen + own_share(found.trust, own) * (columns - frozen)
            result += own_share(found.log_prior, own)
            if single:
                result = ops.reshape(result[:, 1] - result[:, 0], (-1, *own.shape[1:]))
            adjusted[name] = ops.cast(result, logits[name].dtype)
        self._add_global_loss(loss, faults)
        self._log.record_faults(faults)
        return adjusted


def _check_logits(logits: Tensor, name: str, classes: int, multi_label: bool) -> None:
    shape = tuple(logits.shape)
    single = classes == 2 and not multi_label and shape and shape[1:] in ((), (1,))
    if shape[1:] != (classes,) and not single:
        raise ValueError(
            f"The logits of '{name}' must have the shape (rows, {classes}). Received: {shape}."
        )
    if _are_activated(logits):
        raise ValueError(
            f"The logits of '{name}' must not pass through a softmax or sigmoid. Received: "
            "probabilities. Remove the activation, and give the loss `from_logits=True`."
        )


def _are_activated(tensor: Tensor) -> bool:
    """By the marks that Keras leaves on a symbolic tensor and, on TensorFlow, on a real one."""
    source = getattr(getattr(tensor, "_keras_history", None), "operation", None)
    squashing = keras.activations.softmax, keras.activations.sigmoid
    return (
        hasattr(tensor, "_keras_logits")
        or isinstance(source, keras.layers.Softmax)
        or getattr(source, "activation", None) in squashing
    )


class Adjustment(NamedTuple):
    log_prior: Tensor  # (rows, classes)
    trust: Tensor  # A factor for the gradient of each row, or of each logit.
    variance: Tensor  # Of the logits of a row's classes.
    loss: Tensor  # Worth zero. Its gradient teaches the mean logit.


class _Guessed(NamedTuple):
    log_prior: Tensor
    trust: Tensor
    pull: Tensor  # (rows, 1): the gradient that moves each mean logit toward its code.
    counts: Tensor
    variance: Tensor


class LabelPriors(keras.layers.Layer):
    """Each yes-or-no label's prior in each cell. No logit is free to tell a missing nuisance."""

    def __init__(self, cells: int, labels: int, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self._counts = add_state(self, "counts", (cells, 2 * labels))
        self.built = True

    def adjust(self, logits: Tensor, target: Tensor, cells: Tensor, whole: Tensor) -> Adjustment:
        """As `ClassPrior.adjust`, with the labels of `target` in one flat column."""
        width = self._counts.shape[1]
        answers = ops.reshape(one_hot(target, 2), (-1, width))  # No and yes, for each label.
        counts = _counted(self._counts.value, cells * whole, answers, _MEMORY * width / 2)
        self._counts.assign(counts)
        log_prior = ops.reshape(_log_prior(ops.reshape(counts, (-1, 2))), (-1, width))
        guess = cells * ops.where(whole > 0, 1.0, ops.sum(counts, axis=1) + 1.0)
        guess /= ops.sum(guess, axis=1, keepdims=True)
        geometric = guess @ log_prior
        found = ops.where(whole > 0, geometric, ops.log(guess @ ops.exp(log_prior)))
        agreement = ops.exp(geometric[:, ::2]) + ops.exp(geometric[:, 1::2])
        trust = ops.where(whole > 0, 1.0, agreement)
        variance = ops.mean(ops.square(logits / 2))
        return Adjustment(found[:, 1::2] - found[:, ::2], trust, variance, ops.zeros(()))


class ClassPrior(keras.layers.Layer):
    """A target's prior in each cell, which is one combination of the nuisances' levels.

    Softmax ignores the mean of a row's logits. Where nuisances are missing, the labelled rows teach
    that mean the number of their cell, and the other rows' cells are then read from it.
    """

    def __init__(self, cells: int, classes: int, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self._counts = add_state(self, "counts", (cells, classes))
        self._guessed_counts = add_state(self, "guessed_counts", (cells, classes))
        self._variance = add_state(self, "variance", ())  # Of the mean logit around its code.
        self._missing = add_state(self, "missing", ())  # The share of rows that lack a nuisance.
        self._spacing = min(_SPACING, _SPAN / cells)
        self._codes = self._spacing * (np.arange(cells, dtype="float32") - (cells - 1) / 2)
        self.built = True

    def adjust(self, logits: Tensor, target: Tensor, cells: Tensor, whole: Tensor) -> Adjustment:
        """Count a batch, and say how to adjust its logits.

        Args:
            logits: `(rows, classes)`.
            target: Classes, and -1 where it is missing.
            cells: Each row's shares of the cells. A missing nuisance leaves all its levels open.
            whole: `(rows, 1)`, 1.0 where no nuisance is missing.
        """
        mean_logit = ops.mean(logits, axis=1, keepdims=True)
        target = one_hot(target, logits.shape[1])
        labelled = cells * whole
        counts = _counted(self._counts.value, labelled, target, _MEMORY)
        log_prior = _log_prior(counts)
        frozen = ops.stop_gradient(mean_logit)
        plain = _Guessed(
            log_prior=labelled @ log_prior,
            trust=whole,
            pull=ops.zeros_like(whole),
            counts=ops.convert_to_tensor(self._guessed_counts),
            variance=ops.convert_to_tensor(self._variance),
        )
        missing = self._missing + _RATE * (1.0 - ops.mean(whole) - self._missing)

        def guessed() -> _Guessed:
            errors = (frozen - labelled @ self._codes[:, None]) * whole
            variance = _tracked(plain.variance, ops.sum(ops.square(errors)) / ops.sum(whole))
            guess = self._guess(frozen, variance, cells * (ops.sum(counts, axis=1) + 1.0))
            # The priors' geometric mean sums to 1 if they agree, and to less if the cell matters.
            trust = ops.sum(ops.exp(guess @ log_prior), axis=1, keepdims=True)
            # A guess says less about the class than a label does, so guesses have their own prior.
            memory = max(_GUESS_MEMORY, 20.0 * counts.shape[0] * counts.shape[1])
            own_counts = _counted(plain.counts, guess * trust, target, memory)
            astray = ops.cast(ops.abs(errors) > _TOLERANCE * self._spacing, "float32")
            return _Guessed(
                log_prior=plain.log_prior + (1.0 - whole) * (guess @ _log_prior(own_counts)),
                trust=whole + (1.0 - whole) * trust,
                pull=_CODE_WEIGHT * missing * mean(ops.sign(errors) * astray, ops.sum(whole)),
                counts=own_counts,
                variance=variance,
            )

        found = ops.cond(missing > 0, guessed, lambda: plain)  # Guessing doubles the cost.
        self._counts.assign(counts)
        self._missing.assign(missing)
        self._guessed_counts.assign(found.counts)
        self._variance.assign(found.variance)
        loss = ops.sum(ops.stop_gradient(found.pull) * (mean_logit - frozen))
        spread = ops.mean(ops.square(logits - mean_logit))
        return Adjustment(found.log_prior, found.trust, spread, loss)

    def _guess(self, mean_logit: Tensor, variance: Tensor, before: Tensor) -> Tensor:
        """Each row's probabilities of the cells, which are in proportion to `before` at first."""
        mean_logit = ops.where(ops.isfinite(mean_logit), mean_logit, 0.0)  # float16 may overflow.
        variance = ops.where(variance > 0, variance + (_TOLERANCE * self._spacing) ** 2, _SPAN**2)
        scores = ops.log(before) - ops.square(mean_logit - self._codes) / (2 * variance)
        return ops.softmax(ops.maximum(scores, IMPOSSIBLE))


def _tracked(variance: Tensor, error: Tensor) -> Tensor:
    """The first error is taken whole. A batch without a labelled row has none."""
    rate = ops.where(variance > 0, _RATE, 1.0)
    return ops.where(ops.isfinite(error), variance + rate * (error - variance), variance)


def _counted(counts: Tensor, cells: Tensor, target: Tensor, memory: float) -> Tensor:
    counts = counts + ops.transpose(cells) @ target
    return counts * (memory / ops.maximum(ops.sum(counts), memory))


def _log_prior(counts: Tensor) -> Tensor:
    classes = counts.shape[1]
    counts = counts + 1 / classes
    return ops.log(ops.maximum(counts / ops.sum(counts, axis=1, keepdims=True), _FLOOR / classes))
