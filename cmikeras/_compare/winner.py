"""The chosen run, calibrated and written as the model that users get."""

from pathlib import Path

import numpy as np
from scipy import optimize, special

from cmikeras._compare.runs import Run
from cmikeras._data.limits import MIN_GROUP_ROWS
from cmikeras._data.scoring import training_mix
from cmikeras._data.splits import MEASURED_PARTS
from cmikeras._data.task import Task
from cmikeras._encoders.preparation import Preparation
from cmikeras._serving.classifier import Classifier
from cmikeras._serving.model_file import write_model
from cmikeras._serving.reference import Reference

_TEMPERATURES = (1 / 20, 20)


def write_winner(path: Path, task: Task, run: Run, preparation: Preparation) -> None:
    assert run.model is not None
    classifier = Classifier.load(run.model, run.outputs["test"])
    outputs = {part: run.at(task, part) for part in MEASURED_PARTS}
    rows = task.measured("validation")
    weights = np.ones(len(rows))
    if task.has_groups:
        group = task.groups.numbers[rows]
        shares = 1.0 if run.balances else training_mix(task).ravel()[group]
        weights = shares / np.maximum(np.bincount(group)[group], MIN_GROUP_ROWS)
    for name, target in task.targets.items():
        classes = target.values[rows]
        known = classes >= 0
        found = _temperature(outputs["validation"][name][known], classes[known], weights[known])
        classifier.heads[name] = [weight / found for weight in classifier.heads[name]]
        for each in outputs.values():
            each[name] = each[name] / found
    even = run.balances and task.has_groups
    write_model(classifier.network(task.targets), path, task, run.method, even, preparation)
    if task.has_groups:
        Reference.of(classifier.heads, task, outputs).add_to(path)


def _temperature(logits: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> float:
    """The likeliest one. Platt's smoothing keeps rows that are all right from giving certainty."""
    if not weights.any():
        return 1.0
    doubt = 2 / (len(classes) + 2)
    logits = np.ascontiguousarray(logits.T, float)  # NumPy is slow to reduce a short last axis.
    right = classes == np.arange(len(logits))[:, None]
    wanted = ((1 - doubt) * right + doubt / len(logits)) * weights

    def loss(log_temperature: float) -> float:
        chances = special.log_softmax(logits / np.exp(log_temperature), axis=0)
        return -np.vdot(wanted, chances)

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x))
