"""One method with one seed on a task: trained, chosen among its checkpoints, and calibrated."""

import dataclasses
import functools

import keras
import numpy as np

from cmikeras._core.groups import group_numbers, select
from cmikeras._core.methods import Method
from cmikeras._inputs.encoders import Encoder
from cmikeras._inputs.limits import MIN_GROUP_ROWS
from cmikeras._inputs.splits import MEASURED_PARTS
from cmikeras._inputs.task import Task
from cmikeras._methods.classifier import Classifier, apply, guesses, head_logits
from cmikeras._methods.entrants import refit_rows
from cmikeras._methods.recipe import Recipe
from cmikeras._methods.reference import Reference
from cmikeras._methods.scoring import score, training_mix
from cmikeras._methods.training import train
from cmikeras.callbacks import WorstGroupCheckpoint

_SUBSPACE = 5


def fit_classifier(
    task: Task,
    encoder: Encoder,
    method: Method,
    recipe: Recipe,
    seed: int,
    progress: keras.callbacks.Callback,
) -> Classifier:
    names = task.labels if method.learns_nuisances else task.targets
    sizes = {name: task.sizes[name] for name in names}
    held_out = refit_rows(task, seed) if method.refit else np.array([], "int64")
    usable = np.any([task.labels[name] >= 0 for name in names], axis=0)
    usable[held_out] = False
    x, labels = task.rows(task.split["train"][usable[task.split["train"]]])
    checkpoint = _Checkpoint(task, held_out)
    model = train(
        method,
        functools.partial(encoder.build, len(sizes) * max(_SUBSPACE, *sizes.values()), seed=seed),
        sizes,
        x,
        {name: labels[name] for name in names},
        architecture=(encoder.key, task.digest),
        recipe=recipe,
        seed=seed,
        # The classes' accuracies alone would favour the checkpoint that leans most.
        callbacks=[progress, checkpoint] if task.has_groups else [progress],
    )
    return _finished(checkpoint.classifier(model), task, method)


def _finished(classifier: Classifier, task: Task, method: Method) -> Classifier:
    """Calibrated, and with its guesses. The trunk sees each measured row once."""
    features = {p: apply(classifier.trunk, task.rows(task.measured(p))[0]) for p in MEASURED_PARTS}
    labels = select(task.labels, task.measured("validation"))
    weights = np.ones(len(features["validation"]))
    if task.has_groups:
        group = group_numbers(labels, task.sizes)
        shares = 1.0 if method.balances else training_mix(task).ravel()[group]
        weights = shares / np.maximum(np.bincount(group)[group], MIN_GROUP_ROWS)
    classifier = classifier.calibrated(features["validation"], labels, weights)
    members = [Reference.of(classifier, task, features).add_to] if task.has_groups else []
    guessed = {part: guesses(head_logits(classifier.heads, features[part])) for part in features}
    return dataclasses.replace(classifier, members=members, guessed=guessed)


class _Checkpoint(WorstGroupCheckpoint):
    """Ranks the epochs as the verdict ranks the methods, and DFR's after refitting each."""

    def __init__(self, task: Task, held_out: np.ndarray) -> None:
        super().__init__(*task.rows(task.measured("validation")))
        self._task, self._held_out = task, held_out

    def classifier(self, model: keras.Model) -> Classifier:
        found = Classifier.of(model, self._task.targets)
        return found.refitted(*self._task.rows(self._held_out)) if len(self._held_out) else found

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        """The task's labels have been checked."""

    def _score(self, model: keras.Model) -> float:
        if len(self._held_out):
            logits = self.classifier(model).logits(self._x)
        else:
            logits = apply(model._quick_call(), self._x)
        guessed = guesses({name: logits[name] for name in self._task.targets})
        return float(score(self._task, "validation", [guessed]).standing()[0])
