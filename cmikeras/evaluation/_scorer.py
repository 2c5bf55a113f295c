"""The one scorer: accuracy by group, in the worst group and in any mix of groups."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse, stats

from cmikeras._core.attributes import Labels
from cmikeras.evaluation._intervals import Estimate, exact_high, seed_margin, widen, wilson

# Added to each group's sum of squares, since a few rows that all agree prove no certainty.
PRIOR_SQUARES = 1.0
_CLOSE = 0.16  # The tail of one standard error.
_NEGLIGIBLE_SHARE = 0.01  # Of a mix, that empty groups may hold before its accuracy is unknown.


class GroupScores:
    """The hits of one method's seeds on one set of rows.

    Args:
        group: Each row's group. Rows with -1 are left out.
        right: `(seeds, targets, rows)`, whether each guess was right.
        groups: How many groups there are.
        subjects: A number for each row. Rows that share one count for less.
        min_rows: The accuracy of a group with fewer rows is unknown.
        confidence: The level of the intervals, which cover the limited rows and the seeds.
        repeats: Whether the first axis holds repeats of a cross-validation, and not seeds. Each
            row's hits are then averaged.
    """

    def __init__(
        self,
        group: np.ndarray,
        right: np.ndarray,
        groups: int,
        *,
        subjects: np.ndarray | None = None,
        min_rows: int = 1,
        confidence: float = 0.95,
        repeats: bool = False,
    ) -> None:
        self.group, self.right = group[group >= 0], right[..., group >= 0]
        self.count = np.bincount(self.group, minlength=groups)
        self.known = self.count >= min_rows
        self.tail = (1 - confidence) / 2
        self._subjects = None if subjects is None else subjects[group >= 0]
        self.all_right = self.right.all(axis=1).astype(float)  # (seeds, rows)
        if repeats:
            self.right = self.right.mean(axis=0, keepdims=True)
            self.all_right = self.all_right.mean(axis=0, keepdims=True)
        self.accuracy = self.means(self.all_right)  # (seeds, groups)
        inflation = self._inflation(self.all_right.mean(axis=0), sparse.eye_array(groups))
        self._effective = np.maximum(self.count / inflation, self.count > 0)

    def means(self, values: np.ndarray) -> np.ndarray:
        """From `(..., rows)` to `(..., groups)`, with NaN for an empty group."""
        sums = np.apply_along_axis(
            lambda row: np.bincount(self.group, row, len(self.count)), -1, values
        )
        return sums / np.where(self.count > 0, self.count, np.nan)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        return values - self.means(values)[..., self.group]

    def design_effect(self, values: np.ndarray, shares: np.ndarray | None = None) -> float:
        """How many times the likeness of a subject's rows inflates the variance of a mean.

        That is the mean of the rows, or of the groups with these `shares`.
        """
        weights = np.ones(len(self.count)) if shares is None else shares / self.count.clip(1)
        return float(self._inflation(values, sparse.csr_array(weights[:, None]))[0])

    def _inflation(self, values: np.ndarray, weights: sparse.sparray) -> np.ndarray:
        """For each column of `(groups, means)` weights of a row.

        It is Bell and McCaffrey's variance over subjects. Few subjects, such as sites, widen it
        further, by as much as Student's t exceeds the normal bound.
        """
        if self._subjects is None or not len(values):
            return np.ones(weights.shape[1])
        residuals, places = self.residuals(values), (self._subjects, self.group)
        shape = (self._subjects.max() + 1, len(self.count))
        sizes = sparse.csr_array((np.ones(len(values)), places), shape)
        leverage = sizes[places] / self.count[self.group]
        sums = sparse.csr_array((residuals / np.sqrt((1 - leverage).clip(1e-9)), places), shape)
        together = (sums @ weights).power(2).sum(axis=0)
        apart = np.bincount(self.group, residuals**2, shape[1]) @ weights.power(2)
        loads = sizes @ weights
        subjects = loads.sum(axis=0) ** 2 / loads.power(2).sum(axis=0).clip(1e-300)
        widening = stats.t.isf(self.tail, (subjects - 1).clip(1)) / stats.norm.isf(self.tail)
        return np.maximum(together / apart.clip(1e-300) * widening**2, 1.0)

    def by_group(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The share of each group's rows that have every target right, and its interval."""
        share = self.accuracy.mean(axis=0)
        low, high = wilson(share, self._effective, self.tail)
        low, high = widen(share, low, high, seed_margin(self.accuracy, self.tail))
        return np.where(self.known, share, np.nan), np.nan_to_num(low), np.nan_to_num(high, nan=1)

    def worst(self, among: np.ndarray | slice = slice(None)) -> Estimate:
        """Each seed's lowest known group, averaged. The interval's low end covers unknown ones."""
        rivals = self.known if self.known.any() else self.count > 0
        lows = np.nan_to_num(wilson(self.accuracy, self._effective, self.tail)[0])
        low, lowest = lows[:, among].min(axis=1).mean(), self.accuracy[:, rivals].min(axis=1)
        # The lowest of several close estimates is too low by luck. So the high end is taken further
        # out, but with most of the low end's share of the errors, which that then hardly needs.
        reach = wilson(self.accuracy, self._effective, _CLOSE)[1][:, rivals].min(axis=1).mean()
        close = np.sum(lows.mean(axis=0)[rivals] <= reach)
        tail = self.tail * min(1.6 / max(close, 1), 1)
        high = exact_high(self.accuracy, self._effective, tail)[:, rivals].min(axis=1).mean()
        low, high = widen(lowest.mean(), low, high, seed_margin(lowest, self.tail))
        return Estimate(
            float(lowest.mean()) if self.known.any() else math.nan, float(low), float(high)
        )

    def standing(self) -> np.ndarray:
        """What a choice rests on, for each seed: the worst group. The mean group parts equals.

        A tiny group counts at the most that its rows allow. So one unlucky row decides nothing,
        and failing on all of them does.
        """
        hopeful = wilson(self.accuracy, self._effective, self.tail)[1]
        worst = np.nanmin(np.where(self.known, self.accuracy, hopeful), axis=1)
        return worst + 1e-9 * np.nanmean(self.accuracy, axis=1)

    def in_mix(self, shares: np.ndarray, *, minus: "GroupScores | None" = None) -> Estimate:
        """The mean accuracy of the targets where the groups occur with these `shares`.

        With `minus`, it is the lead over another method on the same rows. An empty group could
        score anything, so its whole share goes into the interval.
        """
        seen, right = self.count > 0, self.right.mean(axis=1)
        weights, unseen = shares[seen], float(shares[~seen].sum())
        rows, floor = right.mean(axis=0), 0.0
        margins = [seed_margin(self.means(right)[:, seen] @ weights, self.tail)]
        if minus is not None:
            right, floor = minus.right.mean(axis=1), -1.0
            rows = rows - right.mean(axis=0)
            margins.append(seed_margin(self.means(right)[:, seen] @ weights, self.tail))
        count = self.count[seen]
        spread = self.means(self.residuals(rows) ** 2)[seen] + PRIOR_SQUARES / count
        variance = np.sum(weights**2 * spread / count) * self.design_effect(rows, shares)
        half = math.hypot(stats.norm.isf(self.tail) * math.sqrt(variance), *margins)
        total = float(self.means(rows)[seen] @ weights)
        return Estimate(
            total / (1 - unseen) if unseen <= _NEGLIGIBLE_SHARE else math.nan,
            max(total - half + floor * unseen, floor),
            min(total + half + unseen, 1.0),
        )


def hits(labels: Labels, guesses: Sequence[Labels]) -> np.ndarray:
    """`(seeds, targets, rows)`, for the attributes that the seeds guessed."""
    return np.array([[seed[name] == labels[name] for name in seed] for seed in guesses])
