"""What a model loses if the link between its target and a candidate goes away.

Rows are weighted so that the two become independent, and each keeps its own frequencies. So a rare
class alone puts nothing at stake. Both are given as class numbers, with -1 for missing.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.stats.contingency import expected_freq


class Stake(NamedTuple):
    """The loss with its standard error, and the score that it starts from."""

    value: float
    error: float
    as_trained: float

    def interval(self, tail: float = 0.025) -> tuple[float, float]:
        half = stats.norm.isf(tail) * self.error
        return self.value - half, self.value + half


def pair_counts(target: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """`(classes, values)`, over the rows that hold both."""
    shape = (target.max() + 1, max(candidate.max(), 0) + 1)
    both = (target >= 0) & (candidate >= 0)
    cells = np.ravel_multi_index((target[both], candidate[both]), shape)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def capped_counts(counts: np.ndarray) -> np.ndarray:
    """The counts without the link, if no row weighs more than the root of its class's size.

    Otherwise one mislabelled row, such as a blond face with black hair, could outweigh a real
    minority. The cap is that of truncated importance sampling.
    """
    return np.minimum(expected_freq(counts), counts * np.sqrt(counts.sum(axis=1, keepdims=True)))


def rank_scores(scores: np.ndarray) -> np.ndarray:
    """`(rows, classes)` scores as dense ranks, which `at_stake` takes without sorting again."""
    if scores.dtype.kind == "u":
        return scores
    return (stats.rankdata(scores, "dense", axis=0) - 1).astype("uint32")


def at_stake(
    scores: np.ndarray,
    target: np.ndarray,
    candidate: np.ndarray,
    *,
    subjects: np.ndarray | None = None,
    counts: np.ndarray | None = None,
    capped: bool = False,
) -> Stake:
    """The AUC that is lost. With more than two classes, the mean of each against the rest.

    Args:
        scores: `(rows, classes)`, each column rising with its class's probability.
        target: Each row's class.
        candidate: Each row's value of the candidate.
        subjects: A number for each row. Rows that share one count for less.
        counts: The `pair_counts` that show the link, if not those of these rows.
        capped: Whether to break the link only as far as `capped_counts` does.
    """
    rows = _Rows.of(target, candidate, subjects, counts)
    ranks = rank_scores(scores)[rows.kept].astype("int64")
    present = np.flatnonzero(rows.counts.any(axis=1))
    if len(present) < 2:
        return Stake(np.nan, np.nan, np.nan)
    classes = present[1:] if len(present) == 2 else present

    def auc(mix: np.ndarray) -> _Linear:
        parts = [_auc(rows, mix, ranks[:, each], each) for each in classes]
        return _Linear(*(np.mean(each, axis=0) for each in zip(*parts, strict=True)))

    return _loss(rows, auc, capped)


class _Linear(NamedTuple):
    """A score, and how it changes with each row's weight."""

    value: float
    slopes: np.ndarray


@dataclasses.dataclass(frozen=True)
class _Rows:
    kept: np.ndarray
    target: np.ndarray
    cell: np.ndarray
    counts: np.ndarray
    link: np.ndarray  # The counts that show how target and candidate go together.
    subjects: np.ndarray | None

    @classmethod
    def of(
        cls,
        target: np.ndarray,
        candidate: np.ndarray,
        subjects: np.ndarray | None,
        link: np.ndarray | None,
    ) -> "_Rows":
        kept, counts = (target >= 0) & (candidate >= 0), pair_counts(target, candidate)
        link = counts if link is None else link
        counts = np.pad(counts, [(0, more) for more in np.subtract(link.shape, counts.shape)])
        cell = np.ravel_multi_index((target[kept], candidate[kept]), link.shape)
        subjects = None if subjects is None else subjects[kept]
        return cls(kept, target[kept], cell, counts, link, subjects)

    def weights(self, mix: np.ndarray) -> np.ndarray:
        return (mix / np.maximum(self.counts, 1)).ravel()[self.cell]

    def means(self, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(self.cell, values, self.counts.size).reshape(self.counts.shape)
        return sums / np.maximum(self.counts, 1)


def _auc(rows: _Rows, mix: np.ndarray, ranks: np.ndarray, positive: int) -> _Linear:
    weights, is_positive = rows.weights(mix), rows.target == positive
    sides = [np.bincount(ranks, weights * side) for side in (is_positive, ~is_positive)]
    totals = [max(side.sum(), 1e-300) for side in sides]
    # The share of each side that lies below each rank, with ties counting half.
    below = [(side.cumsum() - side / 2) / total for side, total in zip(sides, totals, strict=True)]
    value = float(sides[0] @ below[1] / totals[0])
    wins = np.where(is_positive, below[1][ranks], 1 - below[0][ranks])
    return _Linear(value, (wins - value) / np.where(is_positive, *totals))


def _loss(rows: _Rows, score: Callable[[np.ndarray], _Linear], capped: bool) -> Stake:
    """The error has two parts: which rows the cells hold, and how many (the delta method)."""
    mix = rows.link / rows.link.sum()
    free = expected_freq(mix)
    if capped:
        free = capped_counts(rows.link)
        free *= mix.sum(axis=1, keepdims=True) / free.sum(axis=1, keepdims=True).clip(1e-300)
    linked, unlinked = score(mix), score(free)
    by_mix, by_free = rows.means(linked.slopes), rows.means(unlinked.slopes)
    effects = rows.weights(mix) * (linked.slopes - by_mix.ravel()[rows.cell])
    effects -= rows.weights(free) * (unlinked.slopes - by_free.ravel()[rows.cell])
    variance = np.sum(effects**2)
    # A cell's own rows understate its spread by one row's worth, which matters where they are few.
    shifts = (mix - free)[rows.counts > 0] / rows.counts[rows.counts > 0]
    spreads = _class_spreads(rows, unlinked.slopes)[np.nonzero(rows.counts)[0]]
    variance += np.sum(shifts**2 * spreads)

    slope = by_mix - (by_free @ mix.sum(axis=0))[:, None] - mix.sum(axis=1) @ by_free
    centred = slope - np.sum(mix * slope)
    from_link = np.sum(mix * centred**2) / rows.link.sum()
    if rows.subjects is not None:
        variance *= _design_effect(effects, rows.subjects)
        from_link *= _design_effect(centred.ravel()[rows.cell] * rows.weights(mix), rows.subjects)
    return Stake(linked.value - unlinked.value, float(np.sqrt(variance + from_link)), linked.value)


def _class_spreads(rows: _Rows, values: np.ndarray) -> np.ndarray:
    sizes = np.maximum(rows.counts.sum(axis=1), 1)
    means, squares = (
        np.bincount(rows.target, each, len(sizes)) / sizes for each in (values, values**2)
    )
    return (squares - means**2).clip(0)


def _design_effect(effects: np.ndarray, subjects: np.ndarray) -> float:
    alone = np.sum(effects**2)
    return max(np.sum(np.bincount(subjects, effects) ** 2) / alone, 1.0) if alone else 1.0
