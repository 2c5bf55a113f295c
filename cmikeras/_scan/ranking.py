"""Each candidate measured, and those that say the same merged into one finding."""

import dataclasses
import functools
import typing
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special, stats
from scipy.stats.contingency import expected_freq

from cmikeras._findings import pictures
from cmikeras._findings.candidate import Candidate, Kind
from cmikeras._scan.effects import Effect
from cmikeras._serving.outputs import Predictions
from cmikeras.evaluation._intervals import Estimate
from cmikeras.evaluation._leaning import measure_leaning
from cmikeras.evaluation._stake import capped_counts, pair_counts

_SURELY_EMPTY = 5  # Rows that a group would have without the link.
_GIVES_AWAY = 0.4  # A copy of two classes leaves half of each without rows.
_COMPARED = 40  # Of the first findings. All pairs of all would take quadratic time.
_ROWS, _EXACT_VALUES = 10_000, 50
_SAME_INFORMATION = 0.75  # The share of each one's entropy that the other explains.
_SAME_ORDER = 0.95  # A rank correlation.


@dataclasses.dataclass(frozen=True)
class Scored:
    """A model's predictions beside the truth."""

    predictions: Predictions
    truth: np.ndarray  # Classes or numbers.
    codes: np.ndarray  # The true class, or the true number's range.
    subjects: np.ndarray | None
    ordinary: str | None = None  # In words, if the model is ours and not the user's.

    @property
    def is_numeric(self) -> bool:
        return self.predictions.values.ndim == 1

    @functools.cached_property
    def misses(self) -> np.ndarray:
        """Whether each row is guessed wrong, or by how much."""
        guesses = self.predictions.guesses
        return np.abs(guesses - self.truth) if self.is_numeric else 1.0 * (guesses != self.truth)

    def merits(self, rows: np.ndarray) -> np.ndarray:
        """Each row's part in the score: the share of other classes' rows that it ranks above."""
        if self.is_numeric:
            return -(self.misses[rows] ** 2)
        merits, codes = np.zeros(len(rows)), self.codes[rows]
        for each in np.unique(codes):
            scores, own = self.predictions.values[rows, each], codes == each
            beaten = stats.rankdata(scores)[own] - stats.rankdata(scores[own])
            merits[own] = beaten / max(np.sum(~own), 1)
        return merits

    def score(self, rows: np.ndarray) -> float:
        """The root mean squared error, or the classes' mean AUC."""
        if self.is_numeric:
            return float(np.sqrt(np.mean(self.misses[rows] ** 2)))
        return float(pd.Series(self.merits(rows)).groupby(self.codes[rows]).mean().mean())

    def loss(self, rows: np.ndarray) -> float:
        """0 for perfect predictions, and 1 for guessing."""
        if self.is_numeric:
            return self.score(rows) / (self.truth[rows].std() or 1.0)
        return 2 * (1 - self.score(rows))


@dataclasses.dataclass(frozen=True)
class Finding:
    candidate: Candidate
    rows: np.ndarray  # Those that it was judged on.
    stake: Estimate
    dependence: Estimate
    effect: Effect
    uses: bool
    costs: bool
    unseen: float  # The share of a class, without the link, that too few rows stand for.
    gives_away: bool
    also: tuple[Candidate, ...] = ()  # Others that say the same.

    @property
    def flagged(self) -> bool:
        return self.uses or self.costs

    def unbounded(self) -> "Finding":
        """Rows that were learned by heart put no upper limit on anything."""
        stake, dependence = (each._replace(high=np.nan) for each in (self.stake, self.dependence))
        return dataclasses.replace(self, stake=stake, dependence=dependence)


def measure(
    candidates: Sequence[Candidate],
    scored: Scored,
    rows: np.ndarray,
    unsearched: np.ndarray,
    effects: Mapping[str, Effect],
) -> list[Finding]:
    """Candidates that were found by a search are judged on the `unsearched` rows alone."""
    skill = (1 - scored.loss(rows)) * (scored.truth[rows].std() if scored.is_numeric else 0.5)
    findings = []
    for searched, judged in ((False, rows), (True, unsearched)):
        some = [each for each in candidates if each.searched == searched]
        if not some:
            continue
        leanings = measure_leaning(
            scored.predictions.values[judged],
            scored.truth[judged],
            {each.name: _values(each, scored.is_numeric)[judged] for each in some},
            subjects=None if scored.subjects is None else scored.subjects[judged],
            tried=len(candidates),
        )
        for each, leaning in zip(some, leanings.values(), strict=True):
            stake, effect = leaning.stake, effects.get(each.name, Effect())
            unseen = _unseen(pair_counts(scored.codes[judged], each.codes[judged]))
            # No weights can break a link that no row breaks. All the skill may rest on it.
            gives_away = unseen >= _GIVES_AWAY and skill > stake.high
            gives_away = gives_away and each.kind not in ("clusters", "terms")
            if gives_away:
                stake = Estimate(skill, stake.low, skill)
            costs = leaning.costs or gives_away
            # Without a link, what the ordinary model picks up is noise that it has fitted.
            is_telling = costs or not scored.ordinary or each.kind == "terms"
            uses = leaning.uses and is_telling
            if effect.by_word:  # Swaps settle it, while other words may go with one of the set.
                uses, costs = effect.is_unfair, costs and effect.is_unfair
            figures = (
                stake,
                leaning.dependence,
                effect,
                uses,
                bool(costs),
                unseen,
                bool(gives_away),
            )
            findings.append(Finding(each, judged, *figures))
    return _merged(sorted(findings, key=_rank))


def as_table(findings: Sequence[Finding]) -> pd.DataFrame:
    records = {
        each.candidate.name: {
            "kind": each.candidate.kind,
            **each.stake.as_columns("at_stake"),
            "flagged": each.flagged,
            "rows": len(each.rows),
            "also": ", ".join(other.name for other in each.also),
            "nuisance": "" if each.candidate.kind == "terms" else each.candidate.nuisance,
            **each.dependence.as_columns("dependence"),
            "effect": each.effect.value,
            "uses": each.uses,
            "costs": each.costs,
        }
        for each in findings
    }
    return pd.DataFrame.from_dict(records, "index").rename_axis("candidate")


def _values(candidate: Candidate, is_numeric: bool) -> np.ndarray:
    """A number's stake needs the amounts themselves, where they divide the rows as `codes` do."""
    is_plain = candidate.numbers is not None and not np.isnan(candidate.numbers).any()
    return np.asarray(candidate.numbers) if is_numeric and is_plain else candidate.codes


def _rank(finding: Finding) -> tuple[bool, bool, bool, float]:
    """Of what is flagged, the user's sets of words come first, and then what costs most."""
    is_asked = finding.flagged and finding.candidate.kind == "terms"
    size = finding.dependence if finding.uses and not finding.costs else finding.stake
    return (
        not is_asked,
        not finding.costs,
        not finding.uses and not finding.costs,
        -np.nan_to_num(size.value),
    )


def _unseen(counts: np.ndarray) -> float:
    counts = counts[counts.any(axis=1)]
    if not counts.size:
        return 0.0
    expected = expected_freq(counts)
    lacking = np.where(expected >= _SURELY_EMPTY, expected - capped_counts(counts), 0)
    return float(np.mean(lacking.sum(axis=1) / expected.sum(axis=1)))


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
        codes = exact + 1 if len(distinct) <= _EXACT_VALUES else candidate.codes[some]
        return cls(codes, stats.zscore(stats.rankdata(exact)) if len(distinct) > 1 else None)


def _merged(findings: Sequence[Finding]) -> list[Finding]:
    """The one that a person can best act on stands for the others: a column before clusters."""
    first = sorted(findings[:_COMPARED], key=_precedence)
    samples = [_Sample.of(each.candidate) for each in first]
    leaders: dict[int, Finding] = {}
    for at, finding in enumerate(first):
        # Clusters that divide the rows by something, and then further, add nothing to it.
        one_way = finding.candidate.kind == "clusters"
        same = (
            other
            for other in leaders
            if _may_merge(first[other], finding) and _agree(samples[other], samples[at], one_way)
        )
        twin = next(same, None)
        if twin is None:
            leaders[at] = finding
        else:
            also = (*leaders[twin].also, finding.candidate)
            leaders[twin] = dataclasses.replace(leaders[twin], also=also)
    return sorted([*leaders.values(), *findings[_COMPARED:]], key=_rank)


def _precedence(finding: Finding) -> tuple[bool, bool, int, bool]:
    """Among equals, named levels come before numbers, and brightness before what it moves."""
    candidate = finding.candidate
    is_plain = candidate.numbers is None or candidate.name == pictures.PREFIX + "brightness"
    kind = typing.get_args(Kind).index(candidate.kind)
    return not finding.costs, not finding.flagged, kind, not is_plain


def _may_merge(first: Finding, second: Finding) -> bool:
    """Effects tell even like columns apart, and the user's sets keep their rows."""
    are_told_apart = not np.isnan(first.effect.value + second.effect.value)
    return not are_told_apart and "terms" not in (first.candidate.kind, second.candidate.kind)


def _agree(first: _Sample, second: _Sample, one_way: bool) -> bool:
    """With `one_way`, it is enough that one of them tells the other."""
    if first.ranks is not None and second.ranks is not None:
        correlation = np.mean(first.ranks * second.ranks)
        if abs(correlation) >= _SAME_ORDER:
            return True
    counts = pair_counts(first.codes.clip(0), second.codes)
    if not counts.any():
        return False
    shares = counts / counts.sum()
    entropies = [special.entr(shares.sum(axis=axis)).sum() for axis in (0, 1)]
    shared = sum(entropies) - special.entr(shares).sum()
    return min(entropies) > 1e-9 and shared >= _SAME_INFORMATION * (min if one_way else max)(
        entropies
    )
