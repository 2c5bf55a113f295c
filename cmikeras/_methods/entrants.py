"""Which methods a task's labels allow, and which of them are worth their time."""

from collections.abc import Sequence

import numpy as np

from cmikeras._core.groups import is_complete, select
from cmikeras._core.methods import METHODS, Method
from cmikeras._inputs.limits import MIN_COMPLETE_ROWS
from cmikeras._inputs.splits import hold_out, with_their_subjects
from cmikeras._inputs.task import Task

_REFIT_SHARE = 0.2
_MOSTLY = 0.9  # With a lower share of complete rows, the others outweigh a rare group.
_COVERED = ("mi", "logits", "cmi+logits")  # By CMI, and by the two joint methods.


def refit_rows(task: Task, seed: int) -> np.ndarray:
    """The training rows that DFR keeps for its heads. Validation rows would flatter its score."""
    train = task.split["train"]
    complete = train[is_complete(task.labels)[train]]
    # Its encoder needs no nuisance label, so where complete rows are few, all go to the heads.
    share = min(_REFIT_SHARE * len(train) / max(len(complete), 1), 1.0)
    (rows,) = hold_out(task.labels, complete, share, 1, task.subjects, seed=seed)
    return with_their_subjects(rows, train, task.subjects)


def choose_methods(task: Task, wanted: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """The methods to run, and notes on those that the labels rule out."""
    chosen, unfit = [], dict[str, list[str]]()
    # With one label, the joint model is logit adjustment.
    covered = _COVERED if task.nuisances else ("joint", "cmi+joint") * (len(task.labels) == 1)
    for name, method in METHODS.items():
        if wanted and name not in wanted:
            continue
        if not wanted and name in covered:
            continue
        if not (reason := _obstacle(task, method) or (None if wanted else _misfit(task, method))):
            chosen.append(name)
        elif wanted:
            raise ValueError(f"`methods` asks for {name!r}, but {reason}. Leave it out.")
        else:
            unfit.setdefault(reason, []).append(method.title)
    return chosen, [f"Not run: {', '.join(titles)}, as {why}." for why, titles in unfit.items()]


def _misfit(task: Task, method: Method) -> str | None:
    """Why a method that could run is no default."""
    share = is_complete(task.labels)[task.split["train"]].mean()
    if method.needs_groups and not method.refit and share < _MOSTLY:
        return f"they balance only the {share:.1%} of the training rows that have every label"
    if method.balance == "joint" and not method.penalty and not (share or task.has_groups):
        return "no row shows how the labels go together"
    return None


def _obstacle(task: Task, method: Method) -> str | None:
    if method.penalty and len(task.labels) < 2:
        return "a penalty needs a nuisance to keep apart from the target"
    complete = is_complete(task.labels)
    if method.needs_groups and (rows := complete[task.split["train"]].sum()) < MIN_COMPLETE_ROWS:
        return f"balancing needs {MIN_COMPLETE_ROWS} training rows with every label, not {rows}"
    if method.refit:
        held_out = refit_rows(task, 0)
        labels = select(task.labels, held_out[complete[held_out]])
        if any(len(np.unique(labels[name])) < task.sizes[name] for name in task.targets):
            return "too few training rows have every label to refit every class"
    return None
