"""Whether a model's outputs follow a candidate, and what that costs: for `scan` and `compare`.

The dependence needs no link between the candidate and the target. The stake is what the model
loses if the link in these rows goes away. Time and memory are linear in the rows and the levels.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse, stats

from cmikeras._core.groups import quartiles
from cmikeras.evaluation._errors import fences
from cmikeras.evaluation._intervals import Estimate
from cmikeras.evaluation._stake import Stake, at_stake, capped_counts, pair_counts, rank_scores

_TAIL = 0.025  # Of all candidates' intervals together, on each side.
_NEGLIGIBLE = 0.02  # A dependence.
_PIECES, _ROWS_PER_PIECE = 8, 25  # Of the curve that the outputs follow along the true number.
_ROUNDING = 1e-5  # Of the target's spread.
_FINE_RANGES, _ROWS_PER_RANGE = 500, 15  # Of an amount. Quartiles leave a part of its link.
_ROUNDS = 8
_TRUSTED_ROWS = 10  # A cell of this size gets half of its say.


@dataclasses.dataclass(frozen=True)
class Leaning:
    """Both figures are NaN where the rows cannot show them."""

    dependence: Estimate  # From 0 to 1, like a correlation, among rows with the same truth.
    stake: Estimate  # The AUC that is lost, or the rise of the root mean squared error.
    is_linked: bool = False  # Whether the candidate goes with the target, beyond chance.

    @property
    def uses(self) -> bool:
        return bool(self.dependence.low > _NEGLIGIBLE)

    @property
    def costs(self) -> bool:
        """A cross-validated model learns links of chance too, which are no cost to anybody."""
        return bool(self.stake.low > 0 and self.is_linked)


def measure_leaning(
    outputs: np.ndarray,
    target: np.ndarray,
    candidates: Mapping[str, np.ndarray],
    *,
    subjects: np.ndarray | None = None,
    tried: int | None = None,
) -> dict[str, Leaning]:
    """Each candidate's leaning, with 95% intervals that hold for all of them together.

    Args:
        outputs: `(rows, classes)` probabilities or their logarithms, or `(rows,)` numbers.
        target: Class numbers with -1 for a gap, or numbers with NaN. Far outliers are left out.
        candidates: Each holds level numbers with -1 for a gap, or floats for an amount, with NaN.
        subjects: A number for each row. Rows that share one count for less.
        tried: How many candidates there are in all, if more than these.
    """
    rows = np.flatnonzero(target >= 0 if outputs.ndim == 2 else is_usual(target))
    if len(rows) < 2:
        return dict.fromkeys(candidates, Leaning(Estimate.unknown(), Estimate.unknown()))
    subjects = None if subjects is None else subjects[rows]
    scored = (_Classes if outputs.ndim == 2 else _Numbers)(outputs[rows], target[rows], subjects)
    tail = _TAIL / max(tried or len(candidates), 1)
    found = {}
    for name, values in candidates.items():
        values = values[rows]
        levels = quartiles(values) if values.dtype.kind == "f" else values
        stake = scored.stake(values, levels)
        found[name] = Leaning(
            _dependence(scored.rest, scored.strata, levels, subjects, tail),
            Estimate(stake.value, *stake.interval(tail)),
            _is_linked(scored.strata, levels, 2 * tail),
        )
    return found


def is_usual(numbers: np.ndarray) -> np.ndarray:
    """Neither a gap nor a far outlier, whose squared error would drown all others."""
    known = numbers[~np.isnan(numbers)]
    low, high = fences(known) if len(known) else (0, 0)
    return (low <= numbers) & (numbers <= high)


def _is_linked(strata: np.ndarray, levels: np.ndarray, chance: float) -> bool:
    counts = pair_counts(strata, levels)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    return bool(counts.size and stats.chi2_contingency(counts, correction=False).pvalue < chance)


def _dependence(
    rest: np.ndarray,
    strata: np.ndarray,
    levels: np.ndarray,
    subjects: np.ndarray | None,
    tail: float,
) -> Estimate:
    """The root of the share of `rest`'s variance that the levels explain within the strata."""
    kept = levels >= 0
    if not kept.any():
        return Estimate.unknown()
    rest, strata = rest[kept], strata[kept]
    rest = rest - _means(rest, strata)[strata]
    spreads = np.sqrt(_means(rest**2, strata))
    rest = rest / np.where(spreads > 0, spreads, np.inf)[strata]
    cells = strata * (int(levels.max()) + 1) + levels[kept]
    counts = np.bincount(cells)
    filled = np.count_nonzero(counts)
    freedom = filled - np.count_nonzero(np.bincount(strata))
    if not freedom:
        return Estimate.unknown()
    explained = np.sum(np.bincount(cells, rest) ** 2 / counts.clip(1))

    # Rao and Scott's correction, for rows of one subject and for cells of unequal spread.
    squares = rest**2
    if subjects is not None:
        units = pd.factorize(subjects[kept].astype("int64") * len(counts) + cells)[0]
        squares = rest * np.bincount(units, rest)[units]
    inflation = max(_means(squares, cells).sum() / filled, 1.0)

    # Sankaran: the root of a shifted chi-square is nearly normal, with variance 1.
    shift = (freedom - 1) / 2
    root = np.sqrt(max(explained / inflation - shift, 0))
    bounds = np.maximum(root + np.array([-1, 1]) * stats.norm.isf(tail), 0) ** 2 - shift
    signals = np.array([explained / inflation - freedom, *bounds])
    shares = signals * inflation / max(len(rest) - freedom, 1)
    return Estimate(*np.sqrt(shares.clip(0, 1)).tolist())


def _means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes, values) / np.bincount(codes).clip(1)


class _Classes:
    """`rest` is the rank of each row's score for its true class, within that class."""

    def __init__(self, scores: np.ndarray, target: np.ndarray, subjects: np.ndarray | None) -> None:
        self.strata, self._subjects = target.astype("int64"), subjects
        self._ranks = rank_scores(scores)
        own = pd.Series(self._ranks[np.arange(len(target)), target])
        self.rest = own.groupby(target).rank().to_numpy()

    def stake(self, _: np.ndarray, levels: np.ndarray) -> Stake:
        return at_stake(self._ranks, self.strata, levels, subjects=self._subjects, capped=True)


class _Numbers:
    """`rest` is the rank of what a curve of the true number leaves of each output."""

    def __init__(
        self, outputs: np.ndarray, target: np.ndarray, subjects: np.ndarray | None
    ) -> None:
        self.strata, self._subjects = quartiles(target), subjects
        lows, highs = zip(fences(target), fences(outputs), strict=True)
        self._outputs = outputs.astype("float64").clip(min(lows), max(highs)) - target.mean()
        self._target = target - target.mean()
        pieces = np.clip(len(target) // _ROWS_PER_PIECE, 1, _PIECES)
        knots = np.unique(np.quantile(self._target, np.linspace(0, 1, pieces + 1)))
        hats = [np.interp(self._target, knots, each) for each in np.eye(len(knots))]
        self._curves = np.column_stack(hats)
        rest = self._without_curve(self._outputs)
        if rest.std() <= _ROUNDING * target.std():
            self.rest = np.zeros(len(rest))
        else:  # Ranks bear far outputs. They may follow a curve of their own.
            ranks = pd.Series(rest).groupby(self.strata).rank(pct=True).to_numpy()
            self.rest = self._without_curve(ranks)

    def _without_curve(self, values: np.ndarray) -> np.ndarray:
        return values - self._curves @ np.linalg.lstsq(self._curves, values)[0]

    def stake(self, values: np.ndarray, levels: np.ndarray) -> Stake:
        """Weights cannot pair a low number with a level that has only high ones. A regression can.

        An output is a curve of the true number, with an offset and a gain for the level, plus
        noise. That gives the error of any number at any level. What it misses, such as more noise
        at one level, is reweighted by cells.
        """
        kept = np.flatnonzero(levels >= 0)
        outputs, target, strata = self._outputs[kept], self._target[kept], self.strata[kept]
        if len(kept) < 2:
            return Stake(np.nan, np.nan, np.nan)
        errors = outputs - target
        linked = np.sqrt(np.mean(errors**2))
        if linked <= _ROUNDING * target.std():
            return Stake(0.0, 0.0, float(linked))
        codes = _fine_ranges(values[kept]) if values.dtype.kind == "f" else levels[kept]
        fit = _Regression(self._curves.take(kept, axis=0), codes)
        ungained = outputs
        for _ in range(_ROUNDS):  # The curve and the gains are fitted in turn.
            curve, offset = fit.parts(ungained, ungained)
            centre = _means(curve, codes)[codes]
            gain, leverage = _gains(curve - centre, outputs - curve - offset, codes)
            if not gain.any():
                break
            ungained = outputs - gain * (curve - centre)

        # The expected error of row i's number at row j's level is `of_number[i] @ of_level[j]`.
        of_number = np.stack([curve - target, np.ones(len(kept)), curve])
        of_level = np.stack([np.ones(len(kept)), offset - gain * centre, gain])
        expected = np.sum(of_number * of_level, axis=0)
        over_levels = of_level @ of_level.T @ of_number / len(kept)
        over_numbers = of_number @ of_number.T @ of_level / len(kept)
        missed = errors**2 - expected**2
        extra = _extra_weights(strata, levels[kept])
        rises = np.sum(of_number * over_levels, axis=0) - expected**2
        rises += extra * (missed - _means(missed, strata)[strata])
        unlinked = np.sqrt(max(linked**2 + rises.mean(), linked**2 / 100))

        # Each row's influence: its own terms, and its noise by way of the regression.
        own = (1 + extra) * expected
        on_gain = over_numbers[2] - centre * over_numbers[1] - own * (curve - centre)
        through = np.bincount(codes, on_gain)[codes] * leverage
        on_offset = over_numbers[1] - own
        on_curve = over_levels[0] + over_levels[2] - (1 + gain) * own - gain * on_offset
        through += sum(fit.parts(on_curve, on_offset))
        noise = (errors - expected) / np.sqrt(1 - 1 / np.bincount(codes).clip(2)[codes])
        effects = _centred(rises + np.sum(of_level * over_numbers, axis=0)) + 2 * through * noise
        effects = (effects / unlinked + _centred(errors**2) * (1 / unlinked - 1 / linked)) / 2
        variance = np.sum(effects**2)
        if self._subjects is not None:
            variance = max(variance, np.sum(np.bincount(self._subjects[kept], effects) ** 2))
        return Stake(float(unlinked - linked), float(np.sqrt(variance) / len(kept)), float(linked))


class _Regression:
    """Least squares on some curves and an offset for each level, which is never one-hot encoded."""

    def __init__(self, curves: np.ndarray, codes: np.ndarray) -> None:
        self._curves, self._codes = curves, codes
        counts = np.bincount(codes).clip(1)
        rows = len(codes)
        self._average = sparse.csc_array((1 / counts[codes], codes, np.arange(rows + 1)))
        self._means = self._average @ curves
        within = curves.T @ curves - (self._means.T * counts) @ self._means
        self._inverse = np.linalg.inv(within + 1e-3 * np.eye(len(within)))

    def parts(self, on_curves: np.ndarray, on_levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Given the same values twice, each row's fitted curve and offset.

        Given weights for those two, the parts add up to how their weighted sum changes with each
        row's value.
        """
        means = self._average @ on_levels
        slopes = self._inverse @ ((on_curves - means[self._codes]) @ self._curves)
        return self._curves @ slopes, (means - self._means @ slopes)[self._codes]


def _gains(curve: np.ndarray, rest: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much steeper the curve is at each row's level, and each row's say in that.

    The levels' gains are drawn towards 0 as far as they differ by chance (empirical Bayes).
    """
    products, spreads = np.bincount(codes, curve * rest), np.bincount(codes, curve**2)
    chance = np.bincount(codes, (curve * rest) ** 2)
    signal = np.sum((products**2 - chance) / spreads.clip(1e-300)) / spreads.sum().clip(1e-300)
    if signal <= _ROUNDING:
        return np.zeros(len(codes)), np.zeros(len(codes))
    totals = spreads + rest.var() / signal + 1e-300
    return (products / totals)[codes], curve / totals[codes]


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean()


def _fine_ranges(numbers: np.ndarray) -> np.ndarray:
    count = np.clip(len(numbers) // _ROWS_PER_RANGE, 4, _FINE_RANGES)
    edges = np.quantile(numbers, np.arange(1, count) / count, method="lower")
    # A number that many rows share is two edges, and so gets a range of its own.
    is_shared = np.isin(numbers, edges[1:][np.diff(edges) == 0])
    return np.searchsorted(edges, numbers) + is_shared


def _extra_weights(strata: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What each row must weigh beyond 1 to break the link. Small cells go only part of the way."""
    counts = pair_counts(strata, levels)
    return ((capped_counts(counts) - counts) / (counts + _TRUSTED_ROWS))[strata, levels]
