"""What is at stake for each candidate, allowing for how many were tried."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats.contingency import expected_freq

from cmikeras._findings.candidate import Candidate
from cmikeras._scan.predictions import Predictions
from cmikeras.evaluation._stake import capped_counts, pair_counts

_TAIL = 0.025  # Of all the intervals together, on each side.
_SURELY_EMPTY = 5  # Rows that a group would have without the link.
_GIVES_AWAY = 0.4  # A copy of two classes leaves half of each without rows.


@dataclasses.dataclass(frozen=True)
class Finding:
    candidate: Candidate
    rows: np.ndarray  # Those that it was judged on.
    at_stake: float
    low: float
    high: float
    unseen: float  # The share of a class, without the link, that too few rows stand for.
    gives_away: bool = False
    also: tuple[Candidate, ...] = ()  # Others that say the same.

    @property
    def flagged(self) -> bool:
        return self.low > 0 or self.gives_away


def measure(
    candidates: Sequence[Candidate], found: Predictions, rows: np.ndarray, others: np.ndarray
) -> list[Finding]:
    """Candidates that were found by a search are judged on the `others` alone."""
    findings, skill = [], found.skill(rows)
    for candidate in candidates:
        judged = others if candidate.searched else rows
        stake = found.stake(candidate.codes, judged)
        if not np.isfinite(stake.value):
            continue
        low, high = stake.interval(_TAIL / len(candidates))
        unseen = _unseen(pair_counts(found.codes[judged], candidate.codes[judged]))
        finding = Finding(candidate, judged, stake.value, low, high, unseen)
        # No weights can break a link that no row breaks. All of the model's skill may rest on it.
        if unseen >= _GIVES_AWAY and candidate.kind != "clusters" and skill > high:
            finding = dataclasses.replace(finding, at_stake=skill, high=skill, gives_away=True)
        findings.append(finding)
    return sorted(findings, key=lambda finding: -finding.at_stake)


def as_table(findings: Sequence[Finding]) -> pd.DataFrame:
    records = {
        each.candidate.name: {
            "kind": each.candidate.kind,
            "at_stake": each.at_stake,
            "at_stake_low": each.low,
            "at_stake_high": each.high,
            "flagged": bool(each.flagged),
            "rows": len(each.rows),
            "also": ", ".join(other.name for other in each.also),
            "nuisance": each.candidate.nuisance,
        }
        for each in findings
    }
    return pd.DataFrame.from_dict(records, "index").rename_axis("candidate")


def _unseen(counts: np.ndarray) -> float:
    counts = counts[counts.any(axis=1)]
    expected = expected_freq(counts)
    lacking = np.where(expected >= _SURELY_EMPTY, expected - capped_counts(counts), 0)
    return float(np.mean(lacking.sum(axis=1) / expected.sum(axis=1)))
