"""Whether an ordinary model leans on a nuisance, apart from any class being rare."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import special, stats

from cmikeras._compare.runs import Run, scored_part
from cmikeras._data.scoring import is_linked, shows_training_mix
from cmikeras._data.splits import MEASURED_PARTS, PARTS
from cmikeras._data.task import Task
from cmikeras.evaluation._errors import Scale
from cmikeras.evaluation._stake import Stake, at_stake, pair_counts

_LEVEL = 0.05
_NEGLIGIBLE = 0.001  # Of AUC.


@dataclasses.dataclass(frozen=True)
class Leaning:
    """The pair of target and nuisance with the clearest leaning."""

    leans: bool
    is_linked: bool
    target: str
    nuisance: str
    stake: Stake


def find_leaning(task: Task, base: Run) -> Leaning | None:
    """None if it cannot be measured. What is at stake comes from rows that Base did not learn."""
    pairs = [(target, nuisance) for target in task.targets for nuisance in task.nuisances]
    stakes = {pair: _stake(task, base, *pair, MEASURED_PARTS) for pair in pairs if task.has_groups}
    pulls = {pair: _pull(task, base, *pair) for pair in stakes if not np.isnan(stakes[pair].value)}
    if not pulls:
        return None
    pair, linked = max(pulls, key=pulls.__getitem__), is_linked(task)
    is_pulled = pulls[pair] > stats.norm.isf(_LEVEL / len(pairs))
    leans = linked and is_pulled and stakes[pair].interval()[1] > _NEGLIGIBLE
    return Leaning(bool(leans), linked, *pair, stakes[pair])


def _pull(task: Task, base: Run, target: str, nuisance: str) -> float:
    """In standard errors, how far the scores within a class follow what the nuisance suggests.

    That is steadier than a difference of two AUCs. Training rows count too: Base never saw the
    nuisance's labels, so its scores there can follow them only through the inputs.
    """
    link = _link(task, target, nuisance)
    suggested = (link / link.sum(axis=0).clip(1)).T  # `(values, classes)`
    products, units = [], []
    for part in [part for part in PARTS if part in base.outputs]:
        rows, outputs = scored_part(task, part), base.outputs[part]
        classes, values = (task.groups.labels[name][rows] for name in (target, nuisance))
        scores = special.log_softmax(outputs[target].astype(float), axis=1)
        for each in np.unique(classes[(classes >= 0) & (values >= 0)]):
            own = (classes == each) & (values >= 0)
            ranks = stats.norm.ppf(stats.rankdata(scores[own], axis=0) / (own.sum() + 1))
            hints = suggested[values[own]] - suggested[values[own]].mean(axis=0)
            products.append(np.sum((ranks - ranks.mean(axis=0)) * hints, axis=1))
            units.append(rows[own] if task.subjects is None else task.subjects[rows[own]])
    return _standard_errors(np.concatenate(products), np.concatenate(units))


def follows_nuisances(task: Task, base: Run) -> bool:
    """Whether, at one true number, Base's predictions rise with what the nuisances suggest."""
    pulls = []
    for name, target in task.targets.items():
        rows = np.concatenate([task.measured(part) for part in MEASURED_PARTS])
        guesses = np.concatenate([base.at(task, part)[name][:, 0] for part in MEASURED_PARTS])
        scale = Scale(target.values[rows])
        columns = [
            Scale(task.numbers[other][rows]).features(task.numbers[other][rows])
            if other in task.numbers
            else np.eye(task.groups.sizes[other])[task.groups.labels[other][rows]]
            for other in task.nuisances
        ]
        known = np.column_stack([*columns, np.ones(len(rows))])
        hints = known @ np.linalg.lstsq(known, scale.standard(target.values[rows]))[0]
        both = np.column_stack([scale.standard(guesses.astype(float)), hints])
        curves = scale.curves(target.values[rows])
        both -= curves @ np.linalg.lstsq(curves, both)[0]
        units = rows if task.subjects is None else task.subjects[rows]
        pulls.append(_standard_errors(both.prod(axis=1), units))
    return bool(max(pulls) > stats.norm.isf(_LEVEL / len(pulls)))


def _standard_errors(terms: np.ndarray, units: np.ndarray) -> float:
    """How far their sum lies above zero. Terms of one unit may be alike."""
    totals = np.bincount(units, terms)
    return float(totals.sum() / max(np.linalg.norm(totals), 1e-12))


def _link(task: Task, target: str, nuisance: str | None) -> np.ndarray:
    """`(classes, values)`: the counts that show how the two go together in training."""
    classes = task.groups.labels[target]
    values = task.groups.labels[nuisance] if nuisance else np.zeros_like(classes)
    rows = task.split["train"] if shows_training_mix(task) else slice(None)
    link, counts = (
        np.zeros((classes.max() + 1, values.max() + 1)),
        pair_counts(classes[rows], values[rows]),
    )
    link[: len(counts), : counts.shape[1]] = counts
    return link


def auc_as_trained(task: Task, run: Run) -> float:
    """The targets' mean on the test rows, weighted as the first nuisance goes with them."""
    nuisance = task.nuisances[0] if task.nuisances and task.has_groups else None
    return float(
        np.mean([_stake(task, run, name, nuisance, ["test"]).as_trained for name in task.targets])
    )


def _stake(task: Task, run: Run, target: str, nuisance: str | None, parts: Sequence[str]) -> Stake:
    classes = task.groups.labels[target]
    values = task.groups.labels[nuisance] if nuisance else np.zeros_like(classes)
    rows = np.concatenate([task.split[part] for part in parts])
    logits = np.concatenate([run.outputs[part][target] for part in parts]).astype(float)
    return at_stake(
        special.log_softmax(logits, axis=1),
        classes[rows],
        values[rows],
        subjects=None if task.subjects is None else task.subjects[rows],
        counts=_link(task, target, nuisance),
    )
