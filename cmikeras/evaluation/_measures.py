"""The scores that a verdict can go by: accuracy, cost and error. They answer the same questions."""

import abc
import dataclasses
import functools
import math
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import stats

from cmikeras._core.groups import select
from cmikeras._core.types import Outputs
from cmikeras.evaluation._errors import MIXES, ErrorScores, Mixes
from cmikeras.evaluation._intervals import Estimate
from cmikeras.evaluation._labelling import MIN_GROUP_ROWS, Labelling
from cmikeras.evaluation._leaning import is_usual
from cmikeras.evaluation._mixes import Shift
from cmikeras.evaluation._paired import is_ahead
from cmikeras.evaluation._scorer import GroupScores

CLEARLY = 0.025  # The chance of such a lead between equals.
_MANY_GROUPS, _ENOUGH_ROWS = 16, 100  # With more groups, of fewer rows, the lowest one is noise.
_HARD_SHARE, _RANKING_FOLDS, _RANKING_PRIOR = 0.1, 5, 5
_PICKING = 1.5  # How many times the picking of the groups inflates the variance, in simulation.


class Predictions(NamedTuple):
    """One model's outputs for rows that it did not learn, by target."""

    decisions: Outputs  # `(repeats, rows)`: class numbers, or the predicted numbers.
    chances: Outputs  # `(rows, classes)`, from the first repeat. Empty if there are none.

    def at(self, rows: np.ndarray) -> "Predictions":
        decisions = {name: each[:, rows] for name, each in self.decisions.items()}
        return Predictions(decisions, select(self.chances, rows))


def group_scores(rows: Labelling, decisions: Outputs) -> GroupScores:
    """Where too few rows hold every label, each class of each target stands for a group."""
    labels, sizes = rows.groups.labels, rows.groups.sizes
    right = np.stack([decisions[name] == labels[name] for name in rows.targets], axis=1)
    group, count, subjects = rows.groups.numbers, len(rows.counts), rows.subjects
    if not rows.has_groups:
        table = np.stack([labels[name] for name in rows.targets])
        *starts, count = np.cumsum([0, *(sizes[name] for name in rows.targets)])
        group = np.where(table < 0, -1, table + np.array(starts)[:, None]).ravel()
        right = right.reshape(len(right), 1, -1)
        subjects = None if subjects is None else np.tile(subjects, len(table))
    options = {"subjects": subjects, "min_rows": MIN_GROUP_ROWS, "repeats": True}
    return GroupScores(group, right, count, **options)  # type: ignore[arg-type]


def group_names(rows: Labelling) -> list[str]:
    if rows.has_groups:
        return rows.groups.names
    return [f"{name}: {each}" for name in rows.targets for each in rows.groups.classes[name]]


@dataclasses.dataclass(frozen=True)
class Score(abc.ABC):
    """One model on some `rows`. The rows `trained` show how the labels went together for it."""

    rows: Labelling
    trained: Labelling
    predictions: Predictions

    noun: ClassVar[str]
    worst_column: ClassVar[str]

    @property
    def mixes(self) -> list[str]:
        """Those that these rows can be reweighted to."""
        if not self.rows.has_groups:
            return ["as_trained"] if self.rows.is_numeric else []
        return list(MIXES) if len(self.rows.groups.labels) > 1 else ["as_trained"]

    @functools.cached_property
    def accuracy(self) -> "Accuracy":
        """Of classes, whatever this score is."""
        return Accuracy(self.rows, self.trained, self.predictions)

    @property
    @abc.abstractmethod
    def worst_case(self) -> str:
        """What `worst` is, in words."""

    @abc.abstractmethod
    def merit(self) -> float:
        """What a choice goes by. Higher is better, and 0.01 is a point, or one percent."""

    @abc.abstractmethod
    def worst(self) -> Estimate: ...

    @abc.abstractmethod
    def at(self, mix: str) -> Estimate: ...

    @abc.abstractmethod
    def is_ahead(self, other: Self, tail: float) -> bool:
        """Whether its worst case is better beyond chance, on the same rows."""

    @abc.abstractmethod
    def beats_guessing(self) -> bool: ...

    @abc.abstractmethod
    def spell(self, value: float) -> str: ...

    def columns(self) -> dict[str, float]:
        """For the table of methods, but for the worst case."""
        found: dict[str, float] = {}
        for mix in MIXES:
            estimate = self.at(mix) if mix in self.mixes else Estimate.unknown()
            found |= estimate.as_columns(f"{self.noun}_{mix}")
        return found

    def curve(self) -> list[dict]:
        return [
            {
                "correlation": MIXES[mix],
                **dict(zip((self.noun, "low", "high"), self.at(mix), strict=True)),
            }
            for mix in self.mixes
            if len(self.mixes) > 1
        ]


class Accuracy(Score):
    noun, worst_column = "accuracy", "worst_group"

    @functools.cached_property
    def groups(self) -> GroupScores:
        return group_scores(self.rows, self.predictions.decisions)

    @functools.cached_property
    def shift(self) -> Shift:
        return Shift(self.trained.mix(None if self.trained.shows_mix else self.rows))

    @property
    def unknown(self) -> int:
        """How many groups have too few rows, although the worst one could be among them."""
        return 0 if self._hard is not None else int(np.sum(self._expected & ~self.groups.known))

    @property
    def unit(self) -> str:
        return "group" if len(self.mixes) > 1 else "class"

    @property
    def worst_case(self) -> str:
        if self._hard is not None:
            return f"worst tenth of the {'groups' if self.unit == 'group' else 'classes'}"
        return f"worst {'measured ' * bool(self.unknown)}{self.unit}"

    @property
    def worst_name(self) -> str:
        if self._hard is not None or not self.groups.known.any():
            return "unknown" if self._hard is None else f"the {self.worst_case}"
        return group_names(self.rows)[np.nanargmin(self.groups.by_group()[0])]

    def merit(self) -> float:
        return float(self.groups.standing()[0]) if self._hard is None else self.worst().value

    def worst(self) -> Estimate:
        if self._hard is None:
            return self.groups.worst(self._expected)
        value = float(self.groups.all_right[0, self._hard].mean())
        half = stats.norm.isf(CLEARLY) * self._error_of(self._influences)
        return Estimate(value, max(value - half, 0), min(value + half, 1))

    def shares(self, mix: str) -> np.ndarray:
        if mix == "as_trained":
            return self.shift.mix.ravel()
        return self.shift.shares(MIXES[mix] * self.shift.trained)

    def at(self, mix: str) -> Estimate:
        return self.groups.in_mix(self.shares(mix))

    def is_ahead(self, other: Self, tail: float) -> bool:
        if self._hard is None:
            return is_ahead(self.groups, other.groups, tail)
        error = self._error_of(self._influences - other._influences)
        return bool(self.merit() - other.merit() > stats.norm.isf(tail) * error)

    def beats_guessing(self) -> bool:
        """With the classes alike, so that neither a rare class nor a shortcut counts."""
        groups, sizes, targets = self.groups, self.rows.groups.sizes, self.rows.targets
        counted = groups.known if groups.known.mean() > 0.5 else groups.count > 0
        shares = counted.reshape(sizes[targets[0]] if len(targets) == 1 else 1, -1)
        shares = (shares / shares.sum(axis=1, keepdims=True).clip(1)).ravel()
        chance = np.mean([1 / sizes[name] for name in targets])
        return bool(groups.in_mix(shares / shares.sum()).low > chance)

    def spell(self, value: float) -> str:
        return "unknown" if math.isnan(value) else f"{value:.1%}"

    def curve(self) -> list[dict]:
        return [
            {"correlation": at}
            | dict(
                zip(
                    ("accuracy", "low", "high"),
                    self.groups.in_mix(self.shift.shares(at)),
                    strict=True,
                )
            )
            | {"keeps_marginals": self.shift.keeps_marginals(at)}
            for at in (self.shift.positions if len(self.mixes) > 1 else ())
        ]

    @functools.cached_property
    def _expected(self) -> np.ndarray:
        """All groups, but for those of a level that these rows lack, such as a training site."""
        if not (self.rows.has_groups and self.rows.nuisances):
            return np.ones(len(self.groups.count), bool)
        classes = math.prod(self.rows.groups.sizes[name] for name in self.rows.targets)
        return np.tile(self.groups.count.reshape(classes, -1).any(axis=0), classes)

    @functools.cached_property
    def _hard(self) -> np.ndarray | None:
        """With many small groups: the rows whose group is among the worst tenth in other rows."""
        groups, right = self.groups, self.groups.all_right[0]
        filled = groups.count[groups.count > 0]
        if len(filled) <= _MANY_GROUPS or np.median(filled) >= _ENOUGH_ROWS:
            return None
        order = np.lexsort([np.random.default_rng(0).random(len(right)), groups.group])
        folds, hard = np.argsort(order) % _RANKING_FOLDS, np.zeros(len(right), bool)
        for fold in range(_RANKING_FOLDS):
            others = folds != fold
            hits, counts = (np.bincount(groups.group, each) for each in (right * others, others))
            rates = (hits + _RANKING_PRIOR * right[others].mean()) / (counts + _RANKING_PRIOR)
            ranked = np.argsort(np.where(counts > 0, rates, np.inf), kind="stable")
            hard |= ~others & np.isin(groups.group, ranked[: round(_HARD_SHARE * len(filled))])
        return hard if hard.any() else None

    @property
    def _influences(self) -> np.ndarray:
        right, hard = self.groups.all_right[0], self._hard
        assert hard is not None
        return hard * (right - right[hard].mean()) / hard.sum()

    def _error_of(self, influences: np.ndarray) -> float:
        assert self._hard is not None
        squares = np.sum(influences**2) + 1 / self._hard.sum() ** 2
        return math.sqrt(_PICKING * squares * self.groups.design_effect(influences))


@dataclasses.dataclass(frozen=True)
class Cost(Score):
    """The mean cost of a row. Its worst case is the highest over the mixes."""

    costs: np.ndarray  # Of missing each class.

    noun, worst_column = "cost", "worst_cost"

    @property
    def worst_case(self) -> str:
        return "highest cost over the mixes" if len(self.mixes) > 1 else "cost"

    def merit(self) -> float:
        return -math.log(max(self.worst().value, 1e-9))

    def worst(self) -> Estimate:
        return self.at(self._worst_mix)

    def at(self, mix: str) -> Estimate:
        weights = self._weights(mix)
        value, low, high = self.accuracy.groups.in_mix(weights / weights.sum())
        return Estimate(*(weights.sum() * (1 - each) for each in (value, high, low)))

    def is_ahead(self, other: Self, tail: float) -> bool:
        weights = self._weights(other._worst_mix)
        lead = self.accuracy.groups.in_mix(weights / weights.sum(), minus=other.accuracy.groups)
        error = weights.sum() * (lead.high - lead.low) / 2 / stats.norm.isf(CLEARLY)
        return bool(other.worst().value - self.worst().value > stats.norm.isf(tail) * error)

    def beats_guessing(self) -> bool:
        return self.accuracy.beats_guessing()

    def spell(self, value: float) -> str:
        return amount(value)

    def columns(self) -> dict[str, float]:
        return super().columns() | self.accuracy.columns()

    @property
    def _worst_mix(self) -> str:
        return max(self.mixes or ["as_trained"], key=lambda mix: self.at(mix).value)

    def _weights(self, mix: str) -> np.ndarray:
        """Each group's share times its class's cost. Groups without rows are left out."""
        counts = self.accuracy.groups.count
        shares = self.accuracy.shares(mix) * (counts > 0) if self.mixes else counts
        shares = shares if shares.sum() > 0.5 else counts  # They come from other sites.
        return shares / shares.sum() * np.repeat(self.costs, len(counts) // len(self.costs))


@dataclasses.dataclass(frozen=True)
class Error(Score):
    """The root mean squared error. Its worst case is the highest over the mixes.

    Far outliers count in the errors under each mix, but in no choice.
    """

    noun, worst_column = "error", "worst_error"

    @property
    def worst_case(self) -> str:
        return "highest error over the mixes" if len(self.mixes) > 1 else "error"

    @functools.cached_property
    def full(self) -> ErrorScores:
        has_outliers = any(np.sum(~is_usual(each)) > np.isnan(each).sum() for each in self._truths)
        return self._scores(robust=False) if has_outliers else self._robust

    def merit(self) -> float:
        return -math.log(max(self._scores(intervals=False).worst().value, 1e-30))

    def worst(self) -> Estimate:
        return self._robust.worst()

    def at(self, mix: str) -> Estimate:
        return self.full.at(mix)

    def is_ahead(self, other: Self, tail: float) -> bool:
        return self._robust.is_ahead(other._robust, tail)

    def beats_guessing(self) -> bool:
        """Against always giving the training rows' mean."""
        means = {}
        for name, guesses in self.predictions.decisions.items():
            known = self.trained.numbers[name]
            means[name] = np.full_like(guesses, known[is_usual(known)].mean())
        return self.is_ahead(dataclasses.replace(self, predictions=Predictions(means, {})), CLEARLY)

    def spell(self, value: float) -> str:
        return amount(value)

    def of_target(self, name: str, *, robust: bool = False, intervals: bool = True) -> ErrorScores:
        links = self.trained if self.trained.shows_mix else self.rows
        mixes = Mixes(*self._known(links, name, robust=False)[1:])
        kept, truth, others = self._known(self.rows, name, robust=robust)
        errors = self.predictions.decisions[name][0, kept] - truth
        subjects = None if self.rows.subjects is None else self.rows.subjects[kept]
        found = mixes.score(truth, others, errors, subjects, intervals=intervals)
        if subjects is None:
            return found
        freedom = 8 * (len(np.unique(subjects)) - 1)  # Eight rows' worth count as one degree.
        return dataclasses.replace(found, support=min(found.support, freedom))

    @property
    def _truths(self) -> list[np.ndarray]:
        return [self.rows.numbers[name] for name in self.rows.targets]

    @functools.cached_property
    def _robust(self) -> ErrorScores:
        return self._scores()

    def _scores(self, *, robust: bool = True, intervals: bool = True) -> ErrorScores:
        options = {"robust": robust, "intervals": intervals}
        return ErrorScores.pooled([self.of_target(name, **options) for name in self.rows.targets])

    def _known(
        self, rows: Labelling, name: str, *, robust: bool
    ) -> tuple[np.ndarray, np.ndarray, Outputs]:
        """Which rows can be scored, their truth, and what that must not lean on."""
        values = rows.numbers[name]
        kept = is_usual(values) if robust else ~np.isnan(values)
        if not self.rows.has_groups:
            return kept, values[kept], {}
        kept &= rows.groups.numbers >= 0
        others = select(rows.groups.labels | rows.numbers, kept)
        return kept, others.pop(name), others


def amount(value: float) -> str:
    """With four digits, and without an exponent where that is short."""
    if math.isnan(value):
        return "unknown"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
