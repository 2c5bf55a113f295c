"""Warnings about training that runs, but will not give what was asked for."""

import itertools
import warnings

import keras
import numpy as np

from cmikeras import penalties
from cmikeras._core.attributes import Labels, class_counts, is_labelled
from cmikeras._core.groups import is_complete

_TOO_EARLY = 200  # Steps before which a model is not expected to have learned anything.
_WEAK_CORRELATION = 0.2
_NEAR_CHANCE = 0.93  # The share of chance's error that counts as no skill.


def _warn(message: str) -> None:
    warnings.warn(message, UserWarning, stacklevel=3)


def on_labels(model: keras.Model, batch: Labels, seen: Labels) -> None:
    classes = class_counts(model.attributes)
    for name in model.attributes:
        if not is_labelled(seen[name]).any():
            _warn(f"No row that was checked has a label for '{name}', so its head cannot learn.")
    if model.balance == "joint":
        _on_prior(model, {name: seen[name] for name in classes})
    elif model.balance and not is_complete({name: seen[name] for name in classes}).any():
        _warn(
            f"No row that was checked has all of the labels {list(classes)}, so there are no "
            f"groups and `balance='{model.balance}'` does nothing. Use `penalty='cmi'`."
        )
    if model.penalty is None:
        return
    rows = len(next(iter(batch.values())))
    if rows < model.penalty.pack:
        raise ValueError(
            f"A batch must fill at least one pack of {model.penalty.pack} rows. Received: {rows} "
            "rows. Raise the batch size or lower `pack`."
        )
    for name in classes if isinstance(model.penalty, penalties.CMI) else ():
        sizes = np.bincount(batch[name][batch[name] >= 0])
        single, groups = int((sizes == 1).sum()), int((sizes > 0).sum())
        if 2 * single > groups:
            _warn(
                f"{single} of the {groups} shuffle groups of '{name}' hold one row in a batch of "
                f"{rows}. A single row cannot be shuffled, so the penalty barely acts. Raise the "
                f"batch size to about {5 * classes[name]} labelled rows, or merge rare classes."
            )


def _on_prior(model: keras.Model, labels: Labels) -> None:
    """Only rows with both labels show how two attributes go together. CMI can stand in for them."""
    apart = [
        pair
        for pair in itertools.combinations(labels, 2)
        if not is_complete({name: labels[name] for name in pair}).any()
    ]
    if apart and not isinstance(model.penalty, penalties.CMI):
        _warn(
            f"No row that was checked has both '{apart[0][0]}' and '{apart[0][1]}', so the labels "
            "cannot identify the prior of `balance='joint'`, and a strong correlation may be "
            "learned wrongly. Add `penalty='cmi'`, or give some rows both labels."
        )


def on_selection(model: keras.Model, key: str, held_out: Labels) -> None:
    """Of all epochs, the one that leans on a correlation most scores best on rows that have it."""
    if model.penalty is None and not model.balance:
        return
    if any(_dependent(*pair) for pair in itertools.combinations(held_out.values(), 2)):
        _warn(
            f"A callback will keep the epoch with the best `{key}`, but the validation labels are "
            "correlated, so that is the epoch that leans on the correlation most. Select with "
            "`cmikeras.callbacks.WorstGroupCheckpoint`, validate on uncorrelated rows, or keep the "
            "last epoch."
        )


def _dependent(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two labels go together, or no row shows that they do not."""
    from scipy import stats

    both = is_labelled(first) & is_labelled(second)
    if not both.any():
        return True
    pair = [
        c[both] > np.median(c[both]) if c.dtype.kind == "f" else c[both] for c in (first, second)
    ]
    table = stats.contingency.crosstab(*pair).count
    test = stats.chi2_contingency(table)
    return bool(test.pvalue < 0.01 and test.statistic > _WEAK_CORRELATION**2 * both.sum())


def on_outcome(model: keras.Model, means: dict[str, float]) -> None:
    """`means` are those of the last epoch."""
    collapsed = [
        name
        for name in model.attributes
        if means[f"_error_{name}"] > _NEAR_CHANCE * means[f"_chance_{name}"] > 0
    ]
    penalised = model.penalty is not None and model.penalty._progress() > 0
    if collapsed and model._steps_done() >= _TOO_EARLY:
        remedy = (
            "The adversary may be too strong: lower `penalty_weight` or the learning rates."
            if penalised
            else "Check the labels, scale the inputs to about 1, or change the learning rate."
        )
        _warn(f"Training collapsed: {collapsed} ended at chance on the training data. {remedy}")
    elif not model.warmed_up:
        state = "it has only part of its strength" if penalised else "this is a plain classifier"
        _warn(
            f"The penalty is still in its warm-up, so {state} so far. Train for "
            "longer, or shorten the penalty's `warmup_steps` and `ramp_steps`."
        )
