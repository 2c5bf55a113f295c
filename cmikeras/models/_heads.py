"""The linear heads: their losses, which both models share, and their refitting."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from keras import ops

from cmikeras._core.attributes import Attributes, Labels, class_counts, is_labelled
from cmikeras._core.devices import Tensors, known_rows, mean, one_hot
from cmikeras._core.groups import group_numbers
from cmikeras._core.types import Tensor
from cmikeras.models._training.outputs import CompiledOutputs, Scored, Sums


def head_log_keys(attributes: Attributes) -> list[str]:
    """Each head's loss and accuracy, and the hidden errors that show a collapse."""
    keys = []
    for name, kind in attributes.items():
        keys += [f"{name}_loss", *([f"{name}_accuracy"] if isinstance(kind, int) else [])]
    return keys + [f"_{kind}_{name}" for name in attributes for kind in ("error", "chance")]


class _Head(NamedTuple):
    scored: Scored
    classes: int | None
    spread: Tensor
    losses: Tensor  # Of each row, 0 without a label.


class HeadLosses:
    """The heads' losses on one batch: cross-entropy, squared error, or what `compile` was given.

    Args:
        outputs: Logits `(rows, classes)`, or values `(rows,)`.
        shifts: Added to the logits in the loss alone.
        spreads: The unit of a continuous attribute's squared error; 1 by default.
    """

    def __init__(
        self,
        attributes: Attributes,
        compiled: CompiledOutputs,
        labels: Tensors,
        outputs: Tensors,
        *,
        shifts: Tensors | None = None,
        spreads: Tensors | None = None,
    ) -> None:
        self._loss_weights = compiled.loss_weights
        self._heads: dict[str, _Head] = {}
        self.shifted = outputs | {name: outputs[name] + by for name, by in (shifts or {}).items()}
        for name in attributes:
            output = self.shifted[name]
            classes, spread = class_counts(attributes).get(name), (spreads or {}).get(name, 1.0)
            known = known_rows(labels[name], classes)
            target = ops.where(known > 0, labels[name], ops.zeros_like(labels[name]))
            if name in compiled.losses:
                losses = ops.where(known > 0, compiled.losses[name](target, output), 0.0)
            elif classes:
                losses = -ops.sum(ops.log_softmax(output) * one_hot(labels[name], classes), axis=1)
            else:
                losses = ops.square((output - target) / spread) * known
            self._heads[name] = _Head(Scored(target, outputs[name], known), classes, spread, losses)

    @property
    def scored(self) -> dict[str, Scored]:
        return {name: head.scored for name, head in self._heads.items()}

    def row_means(self) -> Tensor:
        """Each row's mean loss over the attributes."""
        return ops.mean(ops.stack([head.losses for head in self._heads.values()]), axis=0)

    def means(self, weights: Mapping[str, Tensor]) -> Tensor:
        """Each attribute's weighted loss, divided by the number of its labelled rows."""
        rows = [
            head.losses * weights.get(name, 1.0) * self._loss_weights.get(name, 1.0)
            for name, head in self._heads.items()
        ]
        counts = [ops.sum(head.scored.known) for head in self._heads.values()]
        return mean(ops.sum(ops.stack(rows), axis=1), ops.stack(counts))

    def sums(self, weights: Mapping[str, Tensor]) -> Sums:
        """For the keys of `head_log_keys`."""
        sums = {}
        for name, ((target, output, known), classes, spread, losses) in self._heads.items():
            guess = ops.argmax(output, axis=1) if classes else output
            # Guesses that were meant for other rows show the error of chance.
            guesses = ops.stack([guess, ops.flip(guess, axis=0)])
            if classes:
                errors = ops.cast(ops.not_equal(guesses, target), "float32")
            else:
                errors = ops.square((guesses - target) / spread)
            count, (error, chance) = ops.sum(known), ops.unstack(ops.sum(errors * known, axis=1))
            sums[f"{name}_loss"] = ops.sum(losses * weights.get(name, 1.0)), count
            sums[f"{name}_accuracy"] = count - error, count
            sums[f"_error_{name}"], sums[f"_chance_{name}"] = (error, count), (chance, count)
        return sums


def balanced_head(
    name: str,
    subspace: np.ndarray,
    target: np.ndarray,
    classes: int | None,
    groups: Labels,
    regularisation: float,
) -> list[np.ndarray]:
    """A head's kernel and bias, with every group weighted alike (Kirichenko et al., 2023)."""
    from sklearn.linear_model import LogisticRegression, Ridge

    usable = np.all([is_labelled(column) for column in (target, *groups.values())], axis=0)
    found = np.unique(target[usable])
    if not groups or len(found) < (classes or 2):
        raise ValueError(
            "`refit_heads` needs class attributes, and rows with all of their labels that cover "
            f"every class of '{name}'. Received: {usable.sum()} such rows, with {len(found)} "
            "distinct values."
        )
    sizes = {other: int(column.max()) + 1 for other, column in groups.items()}
    numbers = group_numbers(
        {other: c[usable].astype("int64") for other, c in groups.items()}, sizes
    )
    _, group, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    weights = len(group) / len(counts) / counts[group]
    features = subspace[usable].astype("float64")
    centre, spread = features.mean(axis=0), features.std(axis=0)
    spread[spread == 0] = 1
    head = (
        LogisticRegression(C=1 / regularisation, max_iter=1000)
        if classes
        else Ridge(regularisation)
    )
    head.fit((features - centre) / spread, target[usable], sample_weight=weights)
    kernel = (np.atleast_2d(head.coef_) / spread).T
    bias = np.atleast_1d(head.intercept_) - centre @ kernel
    if classes == 2:  # scikit-learn gives the difference of the two logits.
        kernel, bias = kernel * [-0.5, 0.5], bias * [-0.5, 0.5]
    return [kernel, bias]
