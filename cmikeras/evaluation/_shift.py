"""Accuracy for each label combination, and at any correlation."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse, stats
from scipy.stats.contingency import expected_freq

from cmikeras._core.attributes import Labels, check_attributes
from cmikeras._core.checks import Names, as_names, assign_roles, check_choice, check_number
from cmikeras._core.groups import MAX_JOINT_GROUPS, group_labels, group_numbers, is_complete, joint
from cmikeras._core.types import ArrayLike
from cmikeras.evaluation._error_report import error_report
from cmikeras.evaluation._intervals import wilson
from cmikeras.evaluation._scorer import GroupScores, hits
from cmikeras.evaluation._user_labels import (
    as_classes,
    as_columns,
    as_ranges,
    is_amount,
    with_guesses,
)

_MAX_CONFUSION_GROUPS = 2048
_CHANCE = 0.001  # That rows without a link seem to have one.
_COLUMNS = ("count", "errors", "accuracy", "low", "high")


class ShiftReport:
    """What `shift_report` returns. A group is one combination of labels.

    Attributes:
        groups: A row for each group, empty ones too, with its labels, `count`, `errors` (rows with
            any target wrong), `accuracy` (every target right), that accuracy's Wilson interval
            `low` to `high`, and `<name>_accuracy` for each target.
        unlabelled: How many rows lack a label. They are in no group, and in no average.

    >>> labels = {"ill": [0, 0, 1, 1], "site": [0, 1, 0, 1]}
    >>> report = shift_report(labels, {"ill": [0, 1, 1, 1]})
    >>> report.accuracy, report.groups["errors"].tolist()
    (0.75, [0, 1, 0, 0])
    """

    def __init__(
        self,
        labels: Labels,
        guesses: Labels,
        sizes: list[int],
        confidence: float,
        classes: Mapping[str, Sequence] | None = None,
        amounts: Collection[str] = (),
    ) -> None:
        self._sizes = dict(zip(labels, sizes, strict=True))
        self._classes = classes or {name: range(size) for name, size in self._sizes.items()}
        self._amounts = amounts
        self._targets = {name: self._sizes[name] for name in guesses}
        group = group_numbers(labels, self._sizes)
        self._scores = scores = GroupScores(
            group, hits(labels, [guesses]), math.prod(sizes), confidence=confidence
        )
        self._guessed = group_numbers(guesses, self._targets)[group >= 0]
        self.unlabelled = int((group < 0).sum())

        share = scores.accuracy[0]
        errors = np.rint(np.nan_to_num(1 - share) * scores.count).astype(int)
        columns = (scores.count, errors, share, *wilson(share, scores.count, scores.tail))
        self.groups = self._named(self._sizes).assign(**dict(zip(_COLUMNS, columns, strict=True)))
        for name, means in zip(guesses, scores.means(scores.right[0]), strict=True):
            self.groups[f"{name}_accuracy"] = means

    @property
    def worst_group_accuracy(self) -> float:
        """The lowest share of a non-empty group's rows that have every target right."""
        return float(np.nanmin(self._scores.accuracy))

    @property
    def worst_group_interval(self) -> tuple[float, float]:
        """For the true accuracy of the worst group, allowing for its being the lowest of many.

        It starts at 0 if a group is empty, since that one could be the worst.
        """
        return self._scores.worst()[1:]

    @property
    def accuracy(self) -> float:
        """The mean accuracy per target, with each group weighted by its count."""
        return float(self._scores.right.mean())

    def accuracy_at(self, correlation: float, *, attribute: str | None = None) -> float:
        """The mean accuracy per target, or one's, with the groups weighted to `correlation`.

        Every class is equally frequent under these weights, so at 0 all groups count alike. Numbers
        are correlated in their own order. Words have none: a positive correlation is the link that
        these rows show, or without one the link that suits the model best.
        """
        check_choice("attribute", attribute, [None, *self._targets])
        weights = self._weights(correlation)
        if attribute:
            return float(np.nansum(weights * self.groups[f"{attribute}_accuracy"]))
        return self._scores.in_mix(weights).value

    def interval_at(self, correlation: float) -> tuple[float, float]:
        """A normal confidence interval for `accuracy_at`, from sampling the rows."""
        return self._scores.in_mix(self._weights(correlation))[1:]

    def confusion(self) -> pd.DataFrame:
        """Counts of true label combinations (rows) against predicted ones (columns)."""
        size = len(self.groups)
        if size > _MAX_CONFUSION_GROUPS:
            raise ValueError(
                f"A joint confusion matrix takes at most {_MAX_CONFUSION_GROUPS} groups. "
                f"Received: {size}. Make the report for fewer attributes."
            )
        index, columns = (
            pd.MultiIndex.from_frame(self._named(sizes)) for sizes in (self._sizes, self._targets)
        )
        counts = np.zeros((size, len(columns)), int)
        np.add.at(counts, (self._scores.group, self._guessed), 1)
        return pd.DataFrame(counts, index, columns)

    def __repr__(self) -> str:
        low, high = self.worst_group_interval
        return (
            f"{self.groups.round(3).to_string(index=False)}\n"
            f"Accuracy per target, groups weighted by count: {self.accuracy:.3f}. "
            f"Worst group, every target right: {self.worst_group_accuracy:.3f} "
            f"({low:.3f} to {high:.3f}). Rows that lack a label: {self.unlabelled}."
        )

    def _named(self, sizes: Mapping[str, int]) -> pd.DataFrame:
        """Each group's labels, as the user has them."""
        codes = group_labels(sizes)
        return pd.DataFrame({name: pd.Index(self._classes[name])[codes[name]] for name in sizes})

    @functools.cached_property
    def _pairing(self) -> np.ndarray | None:
        shape = tuple(self._sizes.values())
        is_number = [
            name in self._amounts or not isinstance(self._classes[name][0], str)
            for name in self._sizes
        ]
        counts, accuracy = self._scores.count, self._scores.accuracy[0]
        return _find_pairing(counts.reshape(shape), accuracy.reshape(shape), is_number)

    def _weights(self, correlation: float) -> np.ndarray:
        weights = joint(list(self._sizes.values()), correlation)
        if correlation and self._pairing is not None:
            weights = _paired_joint(self._pairing, correlation)
        weights = weights.ravel()
        empty = self.groups.loc[(weights > 0) & (self.groups["count"] == 0), list(self._sizes)]
        if len(empty):
            raise ValueError(
                f"The accuracy at correlation {correlation} needs rows of every group. Received: "
                f"{len(empty)} empty, such as {empty.iloc[0].to_dict()}. Evaluate on more rows, or "
                "on uncorrelated ones."
            )
        return weights


def shift_report(
    labels: Mapping[str, ArrayLike],
    predictions: Mapping[str, ArrayLike] | ArrayLike,
    *,
    target: Names = None,
    nuisance: Names = None,
    attributes: Mapping[str, int | str] | None = None,
    numeric: bool | None = None,
    confidence: float = 0.95,
) -> Any:
    """Break accuracy down by label combination, so that it can be read at any correlation.

    Args:
        labels: A dict, or a DataFrame, of words, codes or amounts. The groups are the values that
            occur, and a nuisance with fractions is cut into four ranges. None and NaN are missing,
            and so is -1 among codes.
        predictions: A dict for some or all of those names, or one array for the one `target`. Each
            holds classes `(rows,)`, logits `(rows, classes)`, or one float a row for two classes:
            a probability if all lie in [0, 1], or else a logit. Scores follow the sorted classes.
        target: The attributes to score; by default all that are predicted.
        nuisance: The others that form the groups; by default all other labels.
        attributes: The class counts, where the logits or the labels do not show them.
        numeric: Whether the targets are numbers. By default they are if they hold fractions.
        confidence: The level of the intervals.

    Returns:
        A `ShiftReport`, or for numeric targets an `ErrorReport`.

    Raises:
        ValueError: If the predictions do not fit the labels.

    >>> labels = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}
    >>> report = shift_report(labels, {"a": [0, 0, 1, 1], "b": [0, 0, 1, 1]})
    >>> report.accuracy_at(1.0), report.accuracy_at(-1.0), report.worst_group_accuracy
    (1.0, 0.5, 0.0)
    >>> shift_report(labels, {"a": [0.1, 0.6, 0.8, 0.9]}).groups["accuracy"].tolist()
    [1.0, 0.0, 1.0, 1.0]
    """
    confidence = check_number("confidence", confidence, low=0.01, high=0.9999)
    given = {} if attributes is None else check_attributes(attributes)
    columns = as_columns(labels, given)
    if not isinstance(predictions, Mapping):
        names = as_names("target", target) or list(columns)
        if len(names) != 1:
            raise TypeError(
                "`predictions` must be a dict from attribute name to an array, unless `target` "
                f"names the one that it is for. Received: {type(predictions).__name__}."
            )
        predictions = {names[0]: predictions}
    targets, nuisances = assign_roles(columns, predictions, target, nuisance)
    absent = [name for name in targets if name not in predictions]
    if absent:
        raise ValueError(f"`predictions` must cover the targets. Add the absent {absent}.")
    columns = {name: each for name, each in columns.items() if name in targets + nuisances}
    amounts = {name for name, each in columns.items() if is_amount(each, given.get(name))}
    if numeric or (numeric is None and amounts & set(targets)):
        outputs = {name: predictions[name] for name in targets}
        return error_report(columns, outputs, amounts, confidence)

    truth, guesses, classes = {}, {}, {}
    for name, column in columns.items():
        if name in targets:
            found = with_guesses(name, column, np.asarray(predictions[name]), given.get(name))
            truth[name], guesses[name], classes[name] = found
        elif name in amounts:
            truth[name], classes[name] = as_ranges(name, column)
        else:
            truth[name], classes[name] = as_classes(name, column, given.get(name))
    sizes = {name: len(each) for name, each in classes.items()}
    clash = set(sizes) & {*_COLUMNS, *(f"{name}_accuracy" for name in targets)}
    if clash:
        raise ValueError(f"Rename the attributes {sorted(clash)}: the report has such columns.")
    if math.prod(sizes.values()) > MAX_JOINT_GROUPS:
        raise ValueError(
            f"A report takes at most {MAX_JOINT_GROUPS} label combinations. Received: class counts "
            f"{sizes}. Make it for fewer attributes."
        )
    if not is_complete(truth).any():
        raise ValueError("`labels` must hold rows that have every label. Received: none.")
    return ShiftReport(truth, guesses, list(sizes.values()), confidence, classes, amounts)


def _find_pairing(
    counts: np.ndarray, accuracy: np.ndarray, is_number: Sequence[bool]
) -> np.ndarray | None:
    """The groups' shares at correlation 1, or None if the labels' own order serves.

    `counts` and `accuracy` have an axis for each label. Each label is paired with the first.
    """
    tied, all_in_order = np.full(len(counts), 1 / len(counts)), True
    for axis in range(1, counts.ndim):
        others = tuple(each for each in range(1, counts.ndim) if each != axis)
        pair = counts.sum(axis=others)
        expected = expected_freq(pair).clip(1e-9)
        excess = (pair - expected) / np.sqrt(expected)
        freedom = np.prod(np.subtract(pair.shape, 1))
        is_linked = stats.chi2.sf(np.sum(excess**2), freedom) < _CHANCE
        merit = np.nan_to_num(accuracy).mean(axis=others)
        plan = _best_plan(excess + 1e-4 * merit if is_linked else merit)  # The merit breaks ties.
        # Numbers may be mere codes, which shows in a link that their order does not explain.
        by_order = max(np.sum(joint(pair.shape, sign) * excess) for sign in (1, -1))
        are_codes = is_linked and by_order < np.sum(plan * excess) / 2
        if is_number[0] and is_number[axis] and not are_codes:
            plan = joint(pair.shape, 1)
        else:
            all_in_order = False
        given_first = len(plan) * plan.reshape(len(plan), *[1] * (axis - 1), -1)
        tied = tied[..., None] * given_first
    return None if all_in_order else tied


def _paired_joint(tied: np.ndarray, correlation: float) -> np.ndarray:
    """As `joint`. A negative correlation favours all the pairs that a positive one does not."""
    if correlation < 0 and min(tied.shape) > 1:
        tied = (1 / max(tied.shape) - tied).round(12).clip(0) / (min(tied.shape) - 1)
    return abs(correlation) * tied + (1 - abs(correlation)) / tied.size


def _best_plan(gains: np.ndarray) -> np.ndarray:
    """The joint shares, with even marginals, that gain most."""
    rows, columns = gains.shape
    by_row = sparse.kron(sparse.eye(rows), np.full((1, columns), rows))
    by_column = sparse.kron(np.full((1, rows), columns), sparse.eye(columns))
    marginals = sparse.vstack([by_row, by_column])
    best = optimize.linprog(-gains.ravel(), A_eq=marginals, b_eq=np.ones(rows + columns))
    return best.x.reshape(gains.shape).clip(0)
