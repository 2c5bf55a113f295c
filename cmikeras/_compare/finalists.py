"""A method's runs as one model: seeds averaged, probabilities calibrated, and decisions tuned.

All of it is done on the runs' outputs. Only the winner is put together in Keras.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from keras import ops
from scipy import optimize, special

from cmikeras._compare.runs import FOLDS, Run
from cmikeras._compare.tuning import worst_group_tilt
from cmikeras._core.calibration import calibrate
from cmikeras._core.groups import select
from cmikeras._core.methods import METHODS
from cmikeras._core.types import Config, Outputs
from cmikeras._data.errors import worst_error
from cmikeras._data.scoring import guesses, score, training_mix, validation_weights
from cmikeras._data.splits import MEASURED_PARTS
from cmikeras._data.task import Groups, Task
from cmikeras._encoders.preparation import Preparation
from cmikeras._serving.classifier import Classifier
from cmikeras._serving.decision import Decision, Tempered, Tuned
from cmikeras._serving.model_file import write_model
from cmikeras._serving.reference import Reference, Rows, enough_rows

_TEMPERATURES = (1 / 20, 20)
_ROWS_TO_TUNE = 10  # In every group.


@dataclasses.dataclass(frozen=True)
class Finalist:
    members: list[Run]
    pooled: Run  # The mean of their outputs.
    decision: Decision | None
    run: Run  # With the outputs that `predict` gives.

    def write(self, path: Path, task: Task, preparation: Preparation, measured: Config) -> None:
        """`measured` are figures for the model's card."""
        labels = self.pooled.outputs["test"]
        members = [Classifier.load(each.model, labels) for each in self.members if each.model]
        classifier = Classifier.averaged(members)
        network = classifier.network(self.decision or dict)
        even = self.run.balances and task.has_groups
        write_model(network, path, task, self.run.method, even, preparation, measured)
        if task.has_groups and not task.is_numeric:
            rows, test = (self._held_out(task, part) for part in MEASURED_PARTS)
            some = rows.at(enough_rows(rows.group, task.groups.sizes))
            calibration = calibrate(some.logits, some.group, task.groups.sizes)
            Reference.of(classifier.heads, calibration, training_mix(task), rows, test).add_to(path)

    def _held_out(self, task: Task, part: str) -> Rows:
        rows, decisions = task.measured(part), guesses(self.run.at(task, part))
        subjects = None if task.subjects is None else task.subjects[rows]
        return Rows(self.pooled.at(task, part), task.groups.numbers[rows], decisions, subjects)


def finalist(task: Task, runs: Sequence[Run], *, average: bool) -> Finalist:
    """`runs` are one method's. Unless they are averaged, the validation rows pick one."""
    members = [run for run in runs if run.outputs]
    if not members:
        return Finalist([], runs[0], None, runs[0])
    if not average:
        members = [max(members, key=lambda run: _merit(task, run))]
    pooled = dataclasses.replace(
        members[0],
        outputs={
            part: _mean([run.outputs[part] for run in members]) for part in members[0].outputs
        },
        warnings=[text for run in runs for text in run.warnings],
        seconds=float(np.mean([run.seconds for run in runs])),
        seeds=sum(bool(run.outputs) for run in runs),
    )
    if task.is_numeric or not pooled.model:
        return Finalist(members, pooled, None, pooled)
    by_class = METHODS[pooled.method].by_class
    decision = _decision(_by_class(task) if by_class else task, pooled, by_class)
    outputs = {
        part: {name: ops.convert_to_numpy(each) for name, each in decision(logits).items()}
        for part, logits in pooled.outputs.items()
    }
    run = dataclasses.replace(pooled, outputs=outputs, balances=pooled.balances or by_class)
    return Finalist(members, pooled, decision, run)


def _merit(task: Task, run: Run) -> float:
    outputs = run.at(task, "validation")
    if task.is_numeric:
        return -worst_error(task, outputs)
    return score(task, "validation", [outputs]).standing()[0]


def _mean(outputs: list[Outputs]) -> Outputs:
    return {name: np.mean([each[name] for each in outputs], axis=0) for name in outputs[0]}


def _by_class(task: Task) -> Task:
    labels = {name: task.groups.labels[name] for name in task.targets}
    classes = {name: task.groups.classes[name] for name in task.targets}
    return dataclasses.replace(task, groups=Groups(labels, classes))


def _tuned(task: Task, run: Run) -> Tuned | None:
    """On the rows that the fits did not see. None if some group has too few of those."""
    sizes, rows, logits = task.groups.sizes, task.split["validation"], run.outputs["validation"]
    if not task.has_groups or not sizes.keys() <= logits.keys():
        return None
    if FOLDS in run.outputs:
        rows = np.append(rows, task.split["train"])
        logits = {name: np.vstack([logits[name], run.outputs[FOLDS][name]]) for name in sizes}
    if task.groups.counts(rows).min() < _ROWS_TO_TUNE:
        return None
    kept = enough_rows(task.groups.numbers[rows], sizes)
    logits, group = select(logits, kept), task.groups.numbers[rows[kept]]
    calibration = calibrate(logits, group, sizes)
    tilt = worst_group_tilt(calibration.posteriors(logits, sizes), group, sizes, list(task.targets))
    return Tuned(list(task.targets), sizes, calibration, tilt)


def _decision(task: Task, run: Run, by_class: bool) -> Decision:
    even = run.balances or by_class
    tuned = _tuned(task, run) if even else None
    if tuned:
        return tuned
    rows, logits = task.measured("validation"), run.at(task, "validation")
    weights, temperatures, shifts = validation_weights(task, even=even), {}, {}
    for name, target in task.targets.items():
        counts = np.bincount(target.values[task.split["train"]] + 1)[1:]
        shifts[name] = -np.log(counts / counts.mean()) * by_class
        classes = target.values[rows]
        known = classes >= 0
        shifted = logits[name][known] + shifts[name]
        temperatures[name] = _temperature(shifted, classes[known], weights[known])
    return Tempered(temperatures, shifts)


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
