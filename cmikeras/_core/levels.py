"""Whether whole numbers are codes or amounts, told by how another label follows them.

A label follows an amount smoothly, while neighbouring codes have nothing to do with each other.
Other labels come as class numbers with -1 for a gap; for numbers, give their `quartiles`.
"""

from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from cmikeras._core.groups import quartiles
from cmikeras._core.types import ArrayLike

FEW_VALUES = 10  # So many different numbers are levels, whatever they stand for.
_MOST_CODES = 10_000
_CHANCE = 1e-3
_CURVE_TERMS = 4  # A cubic in the ranks.
_ROUGH = 0.25  # Of a link. If the curve misses more, ranges would hide it too.


def encode_nuisance(values: ArrayLike, *targets: np.ndarray) -> tuple[np.ndarray, list | None]:
    """Each row's code, with -1 for a gap, and the levels: None for the quartiles of amounts.

    >>> encode_nuisance(["b", None, "a"], np.array([0, 1, 1]))
    (array([ 1, -1,  0], dtype=int32), ['a', 'b'])
    """
    column = pd.Series(values).infer_objects()
    if column.dtype.kind in "iuf":
        numbers = column.to_numpy("float64", na_value=np.nan)
        if may_mark_gaps(numbers) and not minus_one_is_level(numbers, *targets):
            column = column.mask(numbers == -1)
            numbers = np.where(numbers == -1, np.nan, numbers)
        if are_amounts(numbers, *targets):
            return quartiles(numbers).astype("int32"), None
    codes, levels = pd.factorize(column, sort=True)
    return codes.astype("int32"), levels.tolist()


def are_amounts(numbers: np.ndarray, *targets: np.ndarray) -> bool:
    """Many different numbers are amounts, unless a target follows them as levels. NaN is a gap."""
    if pd.Series(numbers).nunique() <= FEW_VALUES:
        return False
    return not (may_be_codes(numbers) and any(link(numbers, each) == "levels" for each in targets))


def may_be_codes(numbers: np.ndarray) -> bool:
    """Codes are whole numbers that rows share."""
    known = numbers[~np.isnan(numbers)]
    return not (known % 1).any() and len(pd.unique(known)) <= min(len(known) / 2, _MOST_CODES)


def link(numbers: np.ndarray, classes: np.ndarray) -> Literal["levels", "amounts"] | None:
    """How the classes follow the numbers, or None if they do not.

    Their chi-square is divided into what a smooth curve explains, and its lack of fit.
    """
    counts = _cross(numbers, classes)
    if len(counts) <= _CURVE_TERMS or counts.shape[1] < 2:
        return None
    residuals, sizes = _residuals(counts), counts.sum(axis=1)
    ranks = (sizes.cumsum() - sizes / 2) / sizes.sum()
    curves = np.linalg.qr(np.sqrt(sizes)[:, None] * np.vander(ranks, _CURVE_TERMS))[0]
    smooth = np.sum((curves.T @ residuals) ** 2)
    rough = np.sum(residuals**2) - smooth
    smooth_freedom = (_CURVE_TERMS - 1) * (counts.shape[1] - 1)
    rough_freedom = (len(counts) - _CURVE_TERMS) * (counts.shape[1] - 1)
    is_much = rough - rough_freedom > _ROUGH * (rough + smooth - rough_freedom - smooth_freedom)
    if is_much and _beyond_chance(rough, rough_freedom, counts):
        return "levels"
    return "amounts" if stats.chi2.sf(smooth, smooth_freedom) < _CHANCE else None


def are_linked(values: np.ndarray, classes: np.ndarray, least: float = 0) -> bool:
    """Whether the classes depend on a few values beyond chance, by a Cramér's V of `least`."""
    counts = _cross(values, classes)
    if min(counts.shape) < 2 or stats.contingency.association(counts) < least:
        return False
    freedom = (len(counts) - 1) * (counts.shape[1] - 1)
    return _beyond_chance(np.sum(_residuals(counts) ** 2), freedom, counts)


def may_mark_gaps(numbers: np.ndarray) -> bool:
    """Whether -1 stands below two or more whole numbers, as it does for unlabelled rows."""
    found = pd.unique(numbers[~np.isnan(numbers)])
    return len(found) > 2 and found.min() == -1 and not (found % 1).any()


def minus_one_is_level(numbers: np.ndarray, *others: np.ndarray) -> bool:
    """A level is about as common as the rest, and the `others`, if any, depend on it."""
    counts = pd.Series(numbers).value_counts()
    if 0 not in counts or not is_class_sized(counts[-1.0], counts.drop(-1.0).to_numpy()):
        return False
    marked = np.where(np.isnan(numbers), np.nan, numbers == -1)
    return not others or any(are_linked(marked, each) for each in others)


def is_class_sized(count: int, others: np.ndarray) -> bool:
    """Gaps tend to be a few of the rows, or nearly all."""
    return bool(np.median(others) / 2 <= count <= 3 * others.max())


def _cross(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """`(values, classes)` counts, in sorted order, of the rows that hold both."""
    both = ~np.isnan(values) & (classes >= 0)
    return stats.contingency.crosstab(values[both], classes[both]).count


def _residuals(counts: np.ndarray) -> np.ndarray:
    expected = stats.contingency.expected_freq(counts)
    return (counts - expected) / np.sqrt(expected)


def _beyond_chance(statistic: float, freedom: int, counts: np.ndarray) -> bool:
    """Thin rows and rare classes widen a chi-square's variance (Haldane), so it is scaled."""
    rows, columns, total = counts.sum(axis=1), counts.sum(axis=0), counts.sum()
    thin = np.sum(1 / rows) - len(rows) ** 2 / total
    rare = np.sum(total / columns) - len(columns) ** 2
    scale = 1 + thin * rare / (2 * freedom)
    return bool(stats.chi2.sf(statistic / scale, freedom / scale) < _CHANCE)
