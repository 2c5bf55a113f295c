"""The winner as users get it: an estimator that takes their rows, and for a Keras method a file."""

import dataclasses
import functools
import math
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from cmikeras._compare.fitting import Fitted, Job
from cmikeras._compare.report import MODEL
from cmikeras._compare.verdict import Verdict
from cmikeras._core.calibration import calibrate
from cmikeras._core.groups import select
from cmikeras._core.types import ArrayLike, Outputs
from cmikeras._data.rows import Subset
from cmikeras._data.sources import PARTS
from cmikeras._data.task import Task
from cmikeras._encoders.preparation import Backbone
from cmikeras._features.design import as_design
from cmikeras._features.masking import masked_columns
from cmikeras._findings.terms import text_columns
from cmikeras._serving.model_file import Card, decision_name, make_card, write_model
from cmikeras._serving.new_rows import read_new_rows
from cmikeras._serving.own_columns import own_columns
from cmikeras._serving.reference import Reference, Rows, centred, likeliest
from cmikeras.estimators._decision import MAX_GROUPS, Decision, tuning_rows
from cmikeras.evaluation._measures import Error

_OVERFIT = 0.1  # Of a logit's spread.


@dataclasses.dataclass(frozen=True)
class Winner:
    fitted: Fitted
    verdict: Verdict
    task: Task
    backbone: Backbone
    job: Job

    @property
    def is_keras(self) -> bool:
        """A user's estimator is never pickled into our files."""
        return hasattr(type(self.fitted.estimator), "network_")

    def estimator(self) -> Pipeline:
        prepared, raw = self.fitted.prepared, self.job.raw
        if prepared is None:
            columns = list(raw.columns) if isinstance(raw, pd.DataFrame) else None
            steps = [("rows", FunctionTransformer(own_columns, kw_args={"columns": columns}))]
            if self.backbone.terms:
                masking = {"names": text_columns(self.task), "sets": self.backbone.terms}
                steps.append(("terms", FunctionTransformer(masked_columns, kw_args=masking)))
        else:
            steps = [("rows", FunctionTransformer(functools.partial(_prepare_rows, self._card)))]
            raw = self.task.inputs.x
            if not self.is_keras:
                design = functools.partial(as_design, prepared.encoder.blocks)
                steps.append(("features", FunctionTransformer(design)))
        if isinstance(raw, pd.DataFrame):
            steps[0][1].fit(raw.head(1))  # It then names its columns.
        return Pipeline([*steps, ("model", self.fitted.estimator)])

    def method(self, is_refitted: bool) -> list[str]:
        """How the figures and the model came about, for the report."""
        plan, prepared, title = (
            self.job.plan,
            self.fitted.prepared,
            self.verdict.methods[self.verdict.chosen].title,
        )
        decision = getattr(self.fitted.estimator, "decision_", None)
        lines = [f"{plan.summary}, with all preprocessing and tuning inside a fold."]
        if plan.is_one_split:
            counts = " / ".join(f"{len(plan.rows(part)):,}" for part in PARTS)
            lines.append(f"Its {counts} rows trained, chose and tested.")
        if prepared:
            lines.append(f"The encoder was {prepared.encoder.name}.")
        where = MODEL if self.is_keras else "The result's `estimator`"
        how = "fitted again on all rows" if is_refitted else "and the figures above are its own"
        lines.append(f"{where} is {title}, {how}.")
        if decision and decision.tilted is not None:
            lines.append("Each group has its own rule, so the inferred nuisance moves decisions.")
        elif decision and decision.shifts:
            lines.append("One rule on its probabilities decides for everybody.")
        return lines

    def write(self, path: Path) -> None:
        estimator = self.fitted.estimator
        network, decision = estimator.network_, getattr(estimator, "decision_", None)
        decide = functools.partial(_outputs, decision) if decision else dict
        write_model(network.as_keras(decide), path, self._card)
        if not decision or not self.fitted.learned:
            return
        labelling, fit = self.fitted.learned
        held, sizes = labelling.at(fit.rows), labelling.groups.sizes
        if (
            list(network.heads) != list(sizes)
            or not held.has_groups
            or len(held.counts) > MAX_GROUPS
        ):
            return
        some = tuning_rows(held)
        calibration = calibrate(select(fit.outputs, some), held.groups.numbers[some], sizes)
        scored = self.fitted.rows[fit.rows]
        rows = tested = self._rows(fit.outputs, scored)
        trained, test = labelling, self.verdict.test
        if not np.isin(test, self.fitted.rows).any():
            trained = labelling.at(np.flatnonzero(np.isin(self.fitted.rows, self.verdict.train)))
            tested = self._rows(self._logits(test), test)
        own = self._logits(scored[some])
        if _agree(own, select(fit.outputs, some), rows.group[some]):
            rows = self._rows(own, scored[some])
        mix = trained.mix(None if trained.shows_mix else held)
        Reference.of(network.heads, calibration, mix, rows, tested).add_to(path)

    def _logits(self, rows: np.ndarray) -> Outputs:
        assert self.fitted.prepared is not None
        return self.fitted.estimator.heads_.outputs(Subset(self.fitted.prepared.x, rows))

    def _rows(self, logits: Outputs, rows: np.ndarray) -> Rows:
        subjects, decision = self.task.subjects, self.fitted.estimator.decision_
        decisions = likeliest(decision.votes(logits), decision.targets)
        return Rows(
            logits, self._groups[rows], decisions, None if subjects is None else subjects[rows]
        )

    @functools.cached_property
    def _groups(self) -> np.ndarray:
        """Each row's group as the model numbers them. It is -1 for a group that it never saw."""
        assert self.fitted.learned is not None
        labels = pd.DataFrame(self.task.groups.labels)
        kinds = labels.groupby(list(labels)).ngroup().to_numpy()
        numbers = np.full(kinds.max() + 1, -1)
        numbers[kinds[self.fitted.rows]] = self.fitted.learned[0].groups.numbers
        return numbers[kinds]

    @functools.cached_property
    def _card(self) -> Card:
        prepared, learned, name = self.fitted.prepared, self.fitted.learned, self.verdict.chosen
        assert prepared is not None
        score, errors = self.verdict.tested[name], {}
        for target in score.rows.targets if isinstance(score, Error) else ():
            found = score.of_target(target)  # type: ignore[attr-defined]
            errors[target] = {mix: list(found.at(mix)) for mix in score.mixes}
        labelling = learned[0] if learned and not self.task.is_numeric else self.task.labelling
        levels = {each: labelling.groups.classes[each] for each in labelling.nuisances}
        is_listed = math.prod(map(len, levels.values())) <= MAX_GROUPS and not self.task.is_numeric
        preparation = self.backbone.preparation(prepared, self.fitted.rows)
        rows = self.task.inputs.x if self.task.inputs.beside else prepared.x
        shape = preparation.frozen.shape if preparation.frozen else rows.shape[1:]
        return make_card(self.task, name, shape, levels if is_listed else {}, errors, preparation)


def _agree(own: Outputs, of_folds: Outputs, group: np.ndarray) -> bool:
    """Whether the model learned so little by heart that its own rows look as new ones will.

    They then serve `monitor` better, as the folds' models have other bumps and plateaus.
    """
    ours, theirs = (pd.DataFrame(centred(each, dict.fromkeys(own, 0))) for each in (own, of_folds))
    gaps = (ours / ours.std() - theirs / theirs.std()).groupby(group).mean()
    return bool(gaps.abs().mean(axis=None) < _OVERFIT)


def _prepare_rows(card: Card, data: ArrayLike) -> ArrayLike:
    """For a model with columns beside its images, `data` is the pair of both."""
    data, table = data if card.has_both and isinstance(data, tuple) else (data, None)
    return read_new_rows(data, card, table=table).prepared(card)


def _outputs(decision: Decision, logits: Outputs) -> Outputs:
    votes = {decision_name(name): each for name, each in decision.votes(logits).items()}
    return decision.log_probabilities(logits) | votes
