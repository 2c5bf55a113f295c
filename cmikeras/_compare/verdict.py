"""The choice and its evidence, from the held-out rows' outputs alone."""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping

import numpy as np

from cmikeras._compare.planning import Sites
from cmikeras._core.methods import BALANCED, Method
from cmikeras.evaluation._folds import stratified
from cmikeras.evaluation._intervals import Estimate
from cmikeras.evaluation._labelling import POOLS, Labelling
from cmikeras.evaluation._leaning import Leaning, measure_leaning
from cmikeras.evaluation._measures import CLEARLY, Accuracy, Cost, Error, Predictions, Score
from cmikeras.evaluation._stake import at_stake

POINT = 0.01  # A smaller lead is not worth a more complicated method.
_LUCK = 0.05  # The chance of such a lead between equals. With more, the seed sways the advice.
_USUAL = ("joint", "constraint")  # The best in the benchmarks, for classes and for numbers.
_SITES_A_POOL = 3
_CHOICES = 5


@dataclasses.dataclass(frozen=True)
class Verdict:
    """Each of `predictions` has a row for each of `labelling`, and the arrays of rows pick some.

    Without validation rows the test rows choose too, and the winner's figure is corrected for that.
    """

    labelling: Labelling
    methods: Mapping[str, Method]
    predictions: Mapping[str, Predictions]
    baseline: str | None
    train: np.ndarray
    test: np.ndarray
    validation: np.ndarray | None = None
    references: Collection[str] = ()  # They are shown, and never chosen.
    costs: np.ndarray | None = None
    sites: Sites | None = None  # If they were held out.
    at_known_sites: Mapping[str, Predictions] = dataclasses.field(default_factory=dict)
    inferred: Labelling | None = None  # The groups that choose, if not those that score.
    is_pretrained: bool = False  # Whether the models came trained, on rows that are unknown.

    @functools.cached_property
    def judged(self) -> Labelling:
        """The groups that the worst case goes by."""
        labelling, sites = self.labelling, self.sites
        if sites is None:
            return labelling.simplified()
        if labelling.nuisances == [sites.column]:  # A new site is like a pool of known ones.
            pools = min(POOLS, len(sites.names) // _SITES_A_POOL)
            labelling = labelling.pooled(pools, levels_a_pool=_SITES_A_POOL)
        else:
            others = [name for name in labelling.groups.labels if name != sites.column]
            labelling = labelling.only(others).simplified()
        return dataclasses.replace(labelling, subjects=sites.codes)

    def score(self, found: Predictions, rows: np.ndarray, by: Labelling | None = None) -> Score:
        by = self.judged if by is None else by
        parts = by.at(rows), by.at(self.train), found.at(rows)
        if by.is_numeric:
            return Error(*parts)
        return Accuracy(*parts) if self.costs is None else Cost(*parts, self.costs)

    @functools.cached_property
    def tested(self) -> dict[str, Score]:
        return {name: self.score(each, self.test) for name, each in self.predictions.items()}

    @functools.cached_property
    def validated(self) -> dict[str, Score]:
        if self.validation is None:
            return self.tested
        return {name: self.score(each, self.validation) for name, each in self.predictions.items()}

    @functools.cached_property
    def chosen(self) -> str:
        if self.inferred is None or self.validation is None:
            return self._choose(self.validated)
        rows, by = self.validation, self.inferred
        return self._choose({n: self.score(each, rows, by) for n, each in self.predictions.items()})

    def _choose(self, scores: Mapping[str, Score]) -> str:
        """The simplest method, unless another leads by a point that is unlikely to be luck."""
        merits = {n: each.merit() for n, each in scores.items() if n not in self.references}
        simple = [name for name in (self.baseline, BALANCED) if name in merits]
        cures = sorted(merits.keys() - set(simple), key=lambda n: (n not in _USUAL, -merits[n], n))
        # What is known to help needs no proof. At new sites nothing is.
        may_trust = self.sites is None and not self.is_pretrained
        is_expected = may_trust and self.is_linked
        tail = _LUCK if is_expected else CLEARLY

        def displaces(name: str, best: str, *, is_trusted: bool) -> bool:
            if merits[name] < merits[best] + POINT or self._ranks_worse(name, best):
                return False
            return is_trusted or scores[name].is_ahead(scores[best], tail)

        if len(simple) > 1 and not displaces(simple[1], simple[0], is_trusted=may_trust):
            simple.append(simple[0])
        if not cures or (simple and self.labelling.is_numeric and may_trust and not self.is_linked):
            return simple[-1]
        cure = cures[0]
        for name in cures[1:]:
            cure = name if displaces(name, cure, is_trusted=False) else cure
        is_trusted = is_expected and any(name in _USUAL for name in cures)
        is_better = all(
            displaces(cure, name, is_trusted=is_trusted and name == self.baseline)
            for name in simple
        )
        return cure if is_better else simple[-1]

    def _ranks_worse(self, name: str, other: str) -> bool:
        """At new sites, a cure must do no harm in the rows as they are."""
        if self.sites is None:
            return False
        if self.labelling.is_numeric:
            ours, theirs = (self.tested[each].at("as_trained").value for each in (name, other))
            return ours > theirs
        return self.auc(self.predictions[name]) < self.auc(self.predictions[other]) - 1e-6

    @functools.cached_property
    def is_linked(self) -> bool:
        labelling = self.inferred or self.labelling
        trained = labelling.at(self.train)
        return (trained if trained.shows_mix else labelling).is_linked

    @functools.cached_property
    def optimism(self) -> float:
        """How much choosing on the test rows flatters the winner's merit.

        Each fifth of the rows gets the outputs of the method that the other rows choose.
        """
        chosen, rows = self.chosen, self.test
        if self.validation is not None or chosen == self.baseline or len(self.tested) < 2:
            return 0.0
        own = self.predictions[chosen].decisions
        mixed = Predictions({name: each.copy() for name, each in own.items()}, {})
        for others, held in stratified(self.judged.at(rows), _CHOICES, 0):
            scores = {n: self.score(each, rows[others]) for n, each in self.predictions.items()}
            for name, each in self.predictions[self._choose(scores)].decisions.items():
                mixed.decisions[name][:, rows[held]] = each[:, rows[held]]
        return max(self.tested[chosen].merit() - self.score(mixed, rows).merit(), 0.0)

    def worst(self, name: str) -> Estimate:
        """On the test rows, and unflattered."""
        found, less = self.tested[name].worst(), self.optimism * (name == self.chosen)
        if isinstance(self.tested[name], Accuracy):
            return Estimate(*np.maximum(np.array(found) - less, 0).tolist())
        return Estimate(*(each * math.exp(less) for each in found))

    @functools.cached_property
    def tied(self) -> list[str]:
        """With the chosen method, on the rows that chose."""
        best = self.validated[self.chosen]
        others = [n for n in self.validated if n != self.chosen and n not in self.references]
        if not best.rows.has_groups:
            return []
        return [name for name in others if not best.is_ahead(self.validated[name], CLEARLY)]

    @functools.cached_property
    def beats_guessing(self) -> bool:
        return self.tested[self.chosen].beats_guessing()

    @property
    def unknown(self) -> int:
        """How many groups had too few rows to have a say in the choice."""
        return getattr(self.validated[self.chosen], "unknown", 0)

    @property
    def is_usable(self) -> bool:
        best, sizes = self.tested[self.chosen], self.labelling.groups.sizes
        chance = 1 / math.prod(sizes[name] for name in self.labelling.targets)
        fails_a_group = isinstance(best, Accuracy) and best.worst().value <= chance
        return self.beats_guessing and not fails_a_group

    @property
    def has_winner(self) -> bool:
        """Beating the baseline is a result, even if other methods do as well."""
        best, rivals = (
            self.tested[self.chosen],
            self.tested.keys() - {self.chosen, *self.references},
        )
        if not (self.is_usable and rivals and best.rows.has_groups) or self.unknown:
            return False
        if self.baseline not in rivals:
            return self.baseline is None and not self.tied
        return self.baseline not in self.tied and best.merit() > self.tested[self.baseline].merit()

    @functools.cached_property
    def leaning(self) -> tuple[str, str, Leaning] | None:
        """The target and the nuisance where the baseline's leaning is clearest."""
        held = self.test if self.validation is None else np.union1d(self.test, self.validation)
        rows = self.labelling.at(held)
        if self.baseline is None or not (rows.nuisances and rows.has_groups):
            return None
        outputs, values, found = self.predictions[self.baseline].at(held), rows.groups.labels, []
        candidates = {name: (values | rows.numbers)[name] for name in rows.nuisances}
        for name in rows.targets:
            truth = rows.numbers[name] if rows.is_numeric else values[name]
            options = {"subjects": rows.subjects, "tried": len(rows.targets) * len(candidates)}
            each = measure_leaning(_scores(outputs, rows, name), truth, candidates, **options)  # type: ignore[arg-type]
            found += [
                (name, *pair) for pair in each.items() if not math.isnan(pair[1].dependence.value)
            ]
        return max(found, key=lambda f: (f[2].costs, f[2].dependence.low), default=None)

    @functools.cached_property
    def leans(self) -> bool | None:
        """Rows without the link cannot show a cost, so following the nuisance is then enough."""
        if self.leaning is None:
            return None
        found = self.leaning[2]
        if self.is_pretrained:
            return found.costs or found.uses
        is_hidden = not self.labelling.at(self.test).is_linked
        return self.is_linked and (found.costs or (found.uses and is_hidden))

    def auc(self, found: Predictions, rows: np.ndarray | None = None) -> float:
        """The targets' mean. Of one split, it is weighted as the first nuisance goes with them."""
        weighs = rows is None and self.validation is not None and bool(self.judged.nuisances)
        rows = self.test if rows is None else rows
        scored, aucs = self.judged.at(rows), []
        for name in scored.targets:
            classes, values, link = scored.groups.labels[name], np.zeros(len(rows), int), None
            if weighs and scored.has_groups:
                pair = [name, scored.nuisances[0]]
                trained, here = (each.only(pair) for each in (self.judged.at(self.train), scored))
                if trained.shows_mix and trained.counts[here.counts > 0].all():
                    link = trained.counts.reshape(*trained.groups.sizes.values())
                    values = scored.groups.labels[pair[1]]
            if name in found.chances and len(np.unique(classes[classes >= 0])) > 1:
                aucs.append(
                    at_stake(found.chances[name][rows], classes, values, counts=link).as_trained
                )
        return float(np.mean(aucs)) if aucs else math.nan


def _scores(found: Predictions, rows: Labelling, name: str) -> np.ndarray:
    """Numbers, probabilities, or the marks of the decisions where there are none."""
    if rows.is_numeric:
        return found.decisions[name][0]
    if name in found.chances:
        return found.chances[name]
    return np.eye(rows.groups.sizes[name])[found.decisions[name][0]]
