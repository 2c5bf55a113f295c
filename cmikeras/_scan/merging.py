"""Candidates that say the same thing become one finding."""

import dataclasses
import typing
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from cmikeras._data.limits import MAX_CLASSES
from cmikeras._findings import pictures
from cmikeras._findings.candidate import Candidate, Kind
from cmikeras._scan.ranking import Finding
from cmikeras.evaluation._stake import pair_counts

_COMPARED = 40  # Of the first findings. All pairs of all would take quadratic time.
_ROWS = 10_000
_SAME_INFORMATION = 0.75  # The share of each one's entropy that the other explains.
_SAME_ORDER = 0.95  # A rank correlation.


@dataclasses.dataclass(frozen=True)
class _Sample:
    codes: np.ndarray
    ranks: np.ndarray | None

    @classmethod
    def of(cls, candidate: Candidate) -> "_Sample":
        some = slice(None, None, 1 + len(candidate.codes) // _ROWS)
        if candidate.numbers is None:
            return cls(candidate.codes[some], None)
        # Years of school say what the school's name does, which their ranges would hide.
        exact, distinct = pd.factorize(candidate.numbers[some], sort=True)
        codes = exact + 1 if len(distinct) <= MAX_CLASSES else candidate.codes[some]
        return cls(codes, stats.zscore(stats.rankdata(exact)) if len(distinct) > 1 else None)


def merge(findings: Sequence[Finding]) -> list[Finding]:
    """The one that a person can best act on stands for the others: a column before clusters."""
    first = sorted(findings[:_COMPARED], key=_precedence)
    samples = [_Sample.of(each.candidate) for each in first]
    leaders: dict[int, Finding] = {}
    for at, finding in enumerate(first):
        # Clusters that divide the rows by something, and then further, add nothing to it.
        one_way = finding.candidate.kind == "clusters"
        same = (other for other in leaders if _agree(samples[other], samples[at], one_way))
        twin = next(same, None)
        if twin is None:
            leaders[at] = finding
        else:
            also = (*leaders[twin].also, finding.candidate)
            leaders[twin] = dataclasses.replace(leaders[twin], also=also)
    return sorted([*leaders.values(), *findings[_COMPARED:]], key=lambda each: -each.at_stake)


def _precedence(finding: Finding) -> tuple[bool, int, bool]:
    """Among equals, named levels come before numbers, and brightness before what it moves."""
    candidate = finding.candidate
    is_plain = candidate.numbers is None or candidate.name == pictures.PREFIX + "brightness"
    return not finding.flagged, typing.get_args(Kind).index(candidate.kind), not is_plain


def _agree(first: _Sample, second: _Sample, one_way: bool) -> bool:
    """With `one_way`, it is enough that one of them tells the other."""
    if first.ranks is not None and second.ranks is not None:
        correlation = np.mean(first.ranks * second.ranks)
        if abs(correlation) >= _SAME_ORDER:
            return True
    counts = pair_counts(first.codes.clip(0), second.codes)
    if not counts.any():
        return False
    entropies = [stats.entropy(counts.sum(axis=axis)) for axis in (0, 1)]
    shared = sum(entropies) - stats.entropy(counts.ravel())
    return min(entropies) > 0 and shared >= _SAME_INFORMATION * (min if one_way else max)(entropies)
