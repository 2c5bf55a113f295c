"""The one scorer: accuracy by group, in the worst group and in any mix of groups."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from cmikeras._core.attributes import Labels
from cmikeras.evaluation._intervals import (
    Estimate,
    exact_high,
    exact_low,
    seed_margin,
    widen,
    wilson,
)

# Added to each group's sum of squares, since a few rows that all agree prove no certainty.
PRIOR_SQUARES = 1.0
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
    ) -> None:
        self.group, self.right = group[group >= 0], right[..., group >= 0]
        self.count = np.bincount(self.group, minlength=groups)
        self.known = self.count >= min_rows
        self.tail = (1 - confidence) / 2
        self._subjects = None if subjects is None else subjects[group >= 0]
        self.all_right = self.right.all(axis=1).astype(float)  # (seeds, rows)
        self.accuracy = self.means(self.all_right)  # (seeds, groups)
        self._effective = self.count / self.design_effect(self.all_right.mean(axis=0))

    def means(self, values: np.ndarray) -> np.ndarray:
        """From `(..., rows)` to `(..., groups)`, with NaN for an empty group."""
        sums = np.apply_along_axis(
            lambda row: np.bincount(self.group, row, len(self.count)), -1, values
        )
        return sums / np.where(self.count > 0, self.count, np.nan)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        return values - self.means(values)[..., self.group]

    def design_effect(self, values: np.ndarray) -> float:
        """How many times the likeness of a subject's rows inflates the variance of a mean."""
        if self._subjects is None:
            return 1.0
        residuals = self.residuals(values)
        if not residuals.any():
            return 1.0
        return max(np.sum(np.bincount(self._subjects, residuals) ** 2) / np.sum(residuals**2), 1.0)

    def by_group(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The share of each group's rows that have every target right, and its interval."""
        share = self.accuracy.mean(axis=0)
        low, high = wilson(share, self._effective, self.tail)
        low, high = widen(share, low, high, seed_margin(self.accuracy, self.tail))
        return np.where(self.known, share, np.nan), np.nan_to_num(low), np.nan_to_num(high, nan=1)

    def worst(self) -> Estimate:
        """Each seed's lowest known group, averaged. The interval's low end covers unknown ones."""
        # The lowest of many estimates is too low by luck, so the high end is taken further out.
        rivals = self.known if self.known.any() else self.count > 0
        low = exact_low(self.accuracy, self._effective, self.tail).min(axis=1).mean()
        highs = exact_high(self.accuracy, self._effective, self.tail / rivals.sum())
        lowest = self.accuracy[:, rivals].min(axis=1)
        high = highs[:, rivals].min(axis=1).mean()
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
        variance = np.sum(weights**2 * spread / count) * self.design_effect(rows)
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
