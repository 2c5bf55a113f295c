"""The error of predicted numbers: as trained, without the correlation, and with it reversed.

A mix is a set of pairs of a target and its nuisances. The uncorrelated one pairs them at random,
and the reversed one gives each row the target of the mirrored rank. Both keep every label's own
distribution. Regressions of the errors and of their squares on the labels carry the scored rows
over to such pairs, and the means of what those leave, by cell, correct them.
"""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse, stats
from scipy.sparse.linalg import splu

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import quartiles
from cmikeras._core.types import ArrayLike
from cmikeras.evaluation._intervals import Estimate

MIXES = {"as_trained": 1, "uncorrelated": 0, "reversed": -1}
MIN_SUPPORT = 30  # Rows' worth.
_PAIRS = 20_000
_DENSE_LEVELS = 32  # More get only an offset each, in a sparse matrix, so the cost stays linear.
_DRAWS = 100  # Each leaves out a fold of the rows.


@dataclasses.dataclass(frozen=True)
class ErrorScores:
    squares: np.ndarray  # `(mixes, 1 + draws)`: the mean squared error, and its jackknife.
    support: float  # How many rows' worth the reversed mix rests on.

    @classmethod
    def pooled(cls, parts: list["ErrorScores"]) -> Self:
        squares = np.mean([part.squares for part in parts], axis=0)
        return cls(squares, min(part.support for part in parts))

    def at(self, mix: str, tail: float = 0.025) -> Estimate:
        return self._root(self.squares[list(MIXES).index(mix)], tail)

    def worst(self) -> Estimate:
        return self._root(self._worst, 0.025)

    def is_ahead(self, other: "ErrorScores", tail: float, mix: str | None = None) -> bool:
        """Whether its error, by default its worst one, is lower beyond chance on the same rows."""
        ours, theirs = (
            each._worst if mix is None else each.squares[list(MIXES).index(mix)]
            for each in (self, other)
        )
        lead = theirs - ours
        return bool(lead[0] > stats.t.isf(tail, max(self.support / 2, 3)) * lead[1:].std())

    @property
    def _worst(self) -> np.ndarray:
        return self.squares[self.squares[:, 0].argmax()]

    def _factor(self, tail: float) -> float:
        return stats.t.isf(tail, max(self.support / 8, 3))  # Squares are skewed.

    def _root(self, squares: np.ndarray, tail: float) -> Estimate:
        value = float(np.sqrt(max(squares[0], 0)))
        if len(squares) == 1 or not value:
            return Estimate(value, value, value)
        factor = np.exp(self._factor(tail) * squares[1:].std() / squares[0] / 2)
        return Estimate(value, float(value / factor), float(value * factor))


class Mixes:
    """Of the rows that show the link. A nuisance holds floats, or else classes from 0."""

    def __init__(self, target: np.ndarray, nuisances: Labels) -> None:
        self._target = Scale(target)
        self._nuisances = {
            name: Scale(values) if values.dtype.kind == "f" else _Classes(int(values.max()) + 1)
            for name, values in nuisances.items()
        }
        random = np.random.default_rng(0)
        order = random.permutation(len(target))
        order = order[np.argsort(target[order], kind="stable")]
        rows = order[np.linspace(0, len(order) - 1, _PAIRS).round().astype(int)]
        paired = {name: values[rows] for name, values in nuisances.items()}
        ordered = target[rows]
        self._rows, self._pairs = len(target), []
        self._moments, self._means, self._shares = [], [], []
        for partners in (ordered, random.permutation(ordered), ordered[::-1]):
            features, cells = self._describe(partners, paired)
            self._pairs.append(features)
            self._means.append(features.mean(axis=0))
            self._moments.append(features.T @ features / _PAIRS)
            self._shares.append(np.bincount(cells, minlength=self._cell_count) / _PAIRS)

    @property
    def _cell_count(self) -> int:
        return int(np.prod([each.size for each in (self._target, *self._nuisances.values())]))

    def _describe(self, target: np.ndarray, nuisances: Labels) -> tuple[ArrayLike, np.ndarray]:
        features, cells = [self._target.curves(target)], self._target.cells(target)
        for name, scale in self._nuisances.items():
            own = scale.features(nuisances[name])
            features += [own] if sparse.issparse(own) else [own, own * features[0][:, :1]]
            cells = cells * scale.size + scale.cells(nuisances[name])
        if any(map(sparse.issparse, features)):
            return sparse.hstack(list(map(sparse.csr_array, features)), "csr"), cells
        return np.hstack(features), cells

    def score(
        self,
        target: np.ndarray,
        nuisances: Labels,
        errors: np.ndarray,
        subjects: np.ndarray | None = None,
        *,
        intervals: bool = True,
    ) -> ErrorScores:
        """For rows that hold every label. Scores of the same rows share their draws."""
        features, cells = self._describe(target, nuisances)
        counts = np.bincount(cells, minlength=self._cell_count)
        units = (
            np.arange(len(cells))
            if subjects is None
            else np.unique(subjects, return_inverse=True)[1]
        )
        random = np.random.default_rng(0)
        fit = self._fit(features, cells, errors, np.ones(len(cells)))
        found = self._squares(fit)[:, None]
        if intervals:
            folds = (random.permutation(units.max() + 1) % _DRAWS)[units]
            fits = (self._fit(features, cells, errors, folds != fold) for fold in range(_DRAWS))
            without = np.array([self._squares(each) for each in fits]).T
            spread = (without - without.mean(axis=1, keepdims=True)) * (_DRAWS - 1) ** 0.5
            found = np.hstack([found, found + spread + self._unseen_noise(fit, counts, random)])
        return ErrorScores(found, float(1 / np.sum(self._shares[-1] ** 2 / counts.clip(0.5))))

    def _fit(
        self, features: ArrayLike, cells: np.ndarray, errors: np.ndarray, weights: np.ndarray
    ) -> "_Fit":
        weighted = features.T * weights
        gram, width = weighted @ features, features.shape[1]
        if sparse.issparse(gram):
            solve = splu((gram + sparse.eye(width)).tocsc(), diag_pivot_thresh=0).solve
        else:
            solve = functools.partial(np.linalg.solve, gram + np.eye(width))
        bias = solve(weighted @ errors)
        rest = errors**2 - (features @ bias) ** 2
        spread = solve(weighted @ rest)
        rest -= features @ spread
        shape = (self._target.size, -1)
        totals, sums, squares = (
            np.bincount(cells, weights * rest**power, self._cell_count).reshape(shape)
            for power in range(3)
        )
        in_range = totals.sum(axis=1)
        variances = np.where(in_range > 0, squares.sum(axis=1) / in_range.clip(1e-9), rest.var())
        means = (sums / totals.clip(1e-9)).ravel()
        return _Fit(bias, spread, means, np.repeat(variances, totals.shape[1]))

    def _squares(self, fit: "_Fit") -> np.ndarray:
        """Each mix's mean squared error."""
        squared_bias = np.array([each @ fit.bias @ fit.bias for each in self._moments])
        return (
            squared_bias + np.array(self._means) @ fit.spread + np.array(self._shares) @ fit.means
        )

    def _unseen_noise(
        self, fit: "_Fit", counts: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """What the jackknife misses: the spread of small cells, and of the mixes themselves."""
        lacking = fit.variances * 2 / (counts * (counts + 1)).clip(2)
        by_cell = random.normal(size=(len(counts), _DRAWS)) * np.sqrt(lacking)[:, None]
        by_pair = [(each @ fit.bias) ** 2 + each @ fit.spread for each in self._pairs]
        of_mixes = np.std(by_pair, axis=1)[:, None] * random.normal(size=_DRAWS) / self._rows**0.5
        return np.array(self._shares) @ by_cell + of_mixes


class _Fit(NamedTuple):
    bias: np.ndarray  # The error's regression on the features.
    spread: np.ndarray  # That of the squared error which the bias leaves.
    means: np.ndarray  # Of what both leave, in each cell.
    variances: np.ndarray  # Of the same, in each cell's range of the target.


class Scale:
    """The ranks and quartiles of some numbers, for these and others."""

    def __init__(self, numbers: np.ndarray) -> None:
        self._values, counts = np.unique(numbers, return_counts=True)
        self._ranks = (np.cumsum(counts) - counts / 2) / len(numbers) * 2 - 1
        ranges = quartiles(numbers)
        self.size = int(ranges.max()) + 1
        self._tops = [numbers[ranges == each].max() for each in range(self.size - 1)]
        self._fences = fences(numbers)
        inside = numbers.clip(*self._fences)
        self._centre, self._spread = inside.mean(), inside.std() or 1.0

    def cells(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._tops, numbers)

    def standard(self, numbers: np.ndarray) -> np.ndarray:
        """With mean 0 and variance 1, and with far outliers pulled in."""
        return (numbers.clip(*self._fences) - self._centre) / self._spread

    def in_units(self, standard: np.ndarray) -> np.ndarray:
        return standard.astype(float) * self._spread + self._centre

    def head_in_units(self, kernel: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
        """From one that gives `standard` numbers."""
        return [(kernel * self._spread).astype("float32"), self.in_units(bias).astype("float32")]

    def features(self, numbers: np.ndarray) -> np.ndarray:
        ranks = np.interp(numbers, self._values, self._ranks)
        return np.column_stack([self.standard(numbers), ranks])

    def curves(self, numbers: np.ndarray) -> np.ndarray:
        """Enough to follow a smooth function of the numbers."""
        standard, ranks = self.features(numbers).T
        return np.column_stack([standard, np.polynomial.legendre.legvander(ranks, 4)])


@dataclasses.dataclass(frozen=True)
class _Classes:
    size: int

    def cells(self, classes: np.ndarray) -> np.ndarray:
        return classes.clip(max=self.size - 1)

    def features(self, classes: np.ndarray) -> ArrayLike:
        if self.size > _DENSE_LEVELS:
            # Large marks escape the ridge, which would hand a small level's offset to the curve.
            return sparse.csr_array(10 * sparse.eye(self.size))[self.cells(classes)]
        return np.eye(self.size)[self.cells(classes)] - 1 / self.size


def fences(numbers: np.ndarray) -> tuple[float, float]:
    """Beyond them lie the far outliers: twice the span of the central 98% from its ends."""
    low = np.quantile(numbers, 0.01, method="higher")  # Even among few rows, no outlier itself.
    high = np.quantile(numbers, 0.99, method="lower")
    span = 2 * (high - low) if high > low else np.inf
    return float(low - span), float(high + span)
