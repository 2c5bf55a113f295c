"""Accuracy for each label combination, and at any correlation."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from cmikeras._core.attributes import (
    Attributes,
    Labels,
    check_attributes,
    check_labels,
    check_names,
)
from cmikeras._core.checks import check_choice, check_number
from cmikeras._core.joint import MAX_GROUPS, joint

_MAX_CONFUSION_GROUPS = 2048
_COLUMNS = ("count", "errors", "accuracy", "low", "high")


class ShiftReport:
    """What `shift_report` returns. A group is one combination of labels.

    Attributes:
        groups: A row for each group, empty ones too, with its labels, `count`, `errors` (rows with
            any attribute wrong), `accuracy` (every attribute right), that accuracy's Wilson
            interval `low` to `high`, and `<name>_accuracy` for each attribute.
        unlabelled: How many rows lack a label. They are in no group, and in no average.
    """

    def __init__(
        self, labels: Labels, guesses: Labels, sizes: list[int], confidence: float
    ) -> None:
        self._names, self._sizes = list(labels), sizes
        truth, guess = np.stack(list(labels.values())), np.stack(list(guesses.values()))
        complete = (truth >= 0).all(axis=0)
        self.unlabelled = int((~complete).sum())
        truth, guess = truth[:, complete], guess[:, complete]
        self._pairs = [np.ravel_multi_index(tuple(table), sizes) for table in (truth, guess)]
        self._z = stats.norm.ppf((1 + confidence) / 2)

        groups = pd.DataFrame(itertools.product(*map(range, sizes)), columns=self._names)
        counts = groups["count"] = np.bincount(self._pairs[0], minlength=len(groups))
        divisor = np.where(counts > 0, counts, np.nan)

        def per_group(values: np.ndarray) -> np.ndarray:
            return np.bincount(self._pairs[0], values, len(groups))

        right = truth == guess
        groups["errors"] = per_group(~right.all(axis=0)).astype(int)
        groups["accuracy"] = share = 1 - groups["errors"] / divisor
        pull = self._z**2 / divisor
        half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
        groups["low"] = ((share + pull / 2 - half) / (1 + pull)).clip(0, share)
        groups["high"] = ((share + pull / 2 + half) / (1 + pull)).clip(share, 1)
        for name, hits in zip(self._names, right, strict=True):
            groups[f"{name}_accuracy"] = per_group(hits) / divisor
        self.groups = groups
        self._means = per_group(right.mean(axis=0)) / divisor
        self._variances = (per_group(right.mean(axis=0) ** 2) / divisor - self._means**2) / divisor

    @property
    def worst_group_accuracy(self) -> float:
        """The lowest share of a non-empty group's rows that have every attribute right."""
        return float(self.groups["accuracy"].min())

    @property
    def accuracy(self) -> float:
        """The mean accuracy per attribute, with each group weighted by its count."""
        return float(np.nansum(self._means * self.groups["count"]) / self.groups["count"].sum())

    def accuracy_at(self, correlation: float, *, attribute: str | None = None) -> float:
        """The mean accuracy per attribute, or one's, with the groups weighted to `correlation`.

        Every class is equally frequent under these weights, so at 0 all groups count alike.
        """
        check_choice("attribute", attribute, [None, *self._names])
        means = self.groups[f"{attribute}_accuracy"] if attribute else self._means
        return float(np.nansum(self._weights(correlation) * means))

    def interval_at(self, correlation: float) -> tuple[float, float]:
        """A normal confidence interval for `accuracy_at`, from sampling the rows."""
        variance = max(np.nansum(self._weights(correlation) ** 2 * self._variances), 0)
        centre, half = self.accuracy_at(correlation), float(self._z * np.sqrt(variance))
        return max(centre - half, 0.0), min(centre + half, 1.0)

    def confusion(self) -> pd.DataFrame:
        """Counts of true label combinations (rows) against predicted ones (columns)."""
        if (size := len(self.groups)) > _MAX_CONFUSION_GROUPS:
            raise ValueError(
                f"A joint confusion matrix takes at most {_MAX_CONFUSION_GROUPS} groups. "
                f"Received: {size}. Make the report for fewer attributes."
            )
        counts = np.bincount(self._pairs[0] * size + self._pairs[1], minlength=size**2)
        index = pd.MultiIndex.from_frame(self.groups[self._names])
        return pd.DataFrame(counts.reshape(size, size), index=index, columns=index)

    def __repr__(self) -> str:
        return (
            f"{self.groups.round(3).to_string(index=False)}\n"
            f"Accuracy per attribute, groups weighted by count: {self.accuracy:.3f}. "
            f"Worst group, every attribute right: {self.worst_group_accuracy:.3f}. "
            f"Rows that lack a label: {self.unlabelled}."
        )

    def _weights(self, correlation: float) -> np.ndarray:
        weights = joint(self._sizes, correlation).ravel()
        empty = self.groups.loc[(weights > 0) & (self.groups["count"] == 0), self._names]
        if len(empty):
            raise ValueError(
                f"The accuracy at correlation {correlation} needs rows of every group. Received: "
                f"{len(empty)} empty, such as {empty.iloc[0].to_dict()}. Evaluate on more rows, or "
                "on uncorrelated ones."
            )
        return weights


def shift_report(
    labels: Mapping[str, Any],
    predictions: Mapping[str, Any],
    *,
    attributes: Mapping[str, int] | None = None,
    confidence: float = 0.95,
) -> ShiftReport:
    """Break accuracy down by label combination, so that it can be read at any correlation.

    Args:
        labels: A dict from attribute name to classes, with -1 for missing.
        predictions: The same keys, with classes `(rows,)` or logits `(rows, classes)`.
        attributes: The class counts, where the logits or the labels do not show them.
        confidence: The level of the intervals.

    >>> labels = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}
    >>> report = shift_report(labels, {"a": [0, 0, 1, 1], "b": [0, 0, 1, 1]})
    >>> report.accuracy_at(1.0), report.accuracy_at(-1.0), report.worst_group_accuracy
    (1.0, 0.5, 0.0)
    """
    confidence = check_number("confidence", confidence, low=0.01, high=0.9999)
    given = None if attributes is None else check_attributes(attributes)
    truth = check_labels(labels, given)
    check_names(predictions, truth, "predictions")
    kinds: Attributes = {}
    guesses = {}
    for name, column in truth.items():
        guess, width = np.asarray(predictions[name]), 0
        if column.dtype.kind == "f" or not np.isfinite(guess).all():
            raise ValueError(
                f"'{name}' must be a class attribute with finite predictions. Received: "
                "continuous labels, or NaN. Leave continuous attributes out of the report."
            )
        if guess.ndim == 2 and guess.shape[1] > 1:
            guess, width = guess.argmax(axis=1), guess.shape[1]
        guesses[name] = guess
        seen = int(max(column.max(initial=1), guess.max(initial=1))) + 1
        kinds[name] = given[name] if given else width or seen
    rows = len(column)
    truth = check_labels(truth, kinds)
    guesses = check_labels(guesses, kinds, rows=rows, argument="predictions")
    sizes = [int(size) for size in kinds.values()]
    if any((guess < 0).any() for guess in guesses.values()):
        raise ValueError("`predictions` must be classes from 0 up, or logits. Received: -1.")
    if clash := set(kinds) & {*_COLUMNS, *(f"{name}_accuracy" for name in kinds)}:
        raise ValueError(f"Rename the attributes {sorted(clash)}: the report has such columns.")
    if np.prod(sizes, dtype=float) > MAX_GROUPS:
        raise ValueError(
            f"A report takes at most {MAX_GROUPS} label combinations. Received: class counts "
            f"{kinds}. Make it for fewer attributes."
        )
    if not np.all([column >= 0 for column in truth.values()], axis=0).any():
        raise ValueError("`labels` must hold rows that have every label. Received: none.")
    return ShiftReport(truth, guesses, sizes, confidence)
