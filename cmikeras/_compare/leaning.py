"""Whether an ordinary model leans on a nuisance, apart from any class being rare."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import special

from cmikeras._compare.runs import Run
from cmikeras._data.scoring import is_linked, shows_training_mix
from cmikeras._data.splits import MEASURED_PARTS
from cmikeras._data.task import Task
from cmikeras.evaluation._stake import Stake, at_stake, pair_counts

_LEVEL = 0.025
_NEGLIGIBLE = 0.001  # Of AUC.


@dataclasses.dataclass(frozen=True)
class Leaning:
    """The pair of target and nuisance with the most at stake."""

    leans: bool
    is_linked: bool
    target: str
    nuisance: str
    stake: Stake


def find_leaning(task: Task, base: Run) -> Leaning | None:
    """On all rows that Base did not learn from. None if that cannot be measured."""
    pairs = [(target, nuisance) for target in task.targets for nuisance in task.nuisances]
    stakes = {pair: _stake(task, base, *pair, MEASURED_PARTS) for pair in pairs if task.has_groups}
    lows = {pair: stake.interval(_LEVEL / len(pairs))[0] for pair, stake in stakes.items()}
    lows = {pair: low for pair, low in lows.items() if not np.isnan(low)}
    if not lows:
        return None
    pair, linked = max(lows, key=lows.__getitem__), is_linked(task)
    leans = linked and lows[pair] > 0 and stakes[pair].value > _NEGLIGIBLE
    return Leaning(bool(leans), linked, *pair, stakes[pair])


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
    shown = np.isin(np.arange(len(classes)), task.split["train"]) | (not shows_training_mix(task))
    link = np.zeros((classes.max() + 1, values.max() + 1))
    counts = pair_counts(classes[shown], values[shown])
    link[: len(counts), : counts.shape[1]] = counts
    return at_stake(
        special.log_softmax(logits, axis=1),
        classes[rows],
        values[rows],
        subjects=None if task.subjects is None else task.subjects[rows],
        counts=link,
    )
