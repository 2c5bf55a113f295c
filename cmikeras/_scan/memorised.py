"""Signs that the user's predictions were made on the model's own training rows.

A model can learn its training rows by heart, unusual ones included, and then shows no leaning.
"""

import numpy as np

from cmikeras._data.task import Task
from cmikeras._findings.terms import text_columns
from cmikeras._scan.ordinary import trees
from cmikeras._scan.predictions import Predictions

_ADVICE = (
    "A model can learn those by heart, which hides what it leans on. Scan rows that it did not "
    "see, or cross-validated predictions."
)
_NEARLY_PERFECT = 0.02  # Of the loss of guessing.
_FAR_BETTER = 0.5  # Of the loss of our own model.
_CLEARLY_BETTER = 0.8  # Of the loss on the user's held-out rows.
_MIN_ROWS = 100
_TRAINED_ROWS, _ROUNDS = 3000, 40


def rows_to_judge(
    task: Task, found: Predictions, rows: np.ndarray, parts: np.ndarray | None, notes: list[str]
) -> np.ndarray:
    """`rows`, less the training rows of the user's split if they were learned by heart."""
    is_training = np.zeros(len(rows), bool) if parts is None else parts[rows] == "train"
    seen, unseen = rows[is_training], rows[~is_training]
    if min(len(seen), len(unseen)) >= _MIN_ROWS and _is_better(found, seen, unseen):
        notes.append(
            "The predictions are much better on the training rows of the split than on the others, "
            "so the model seems to have been trained on them. Only the others were scanned."
        )
        return unseen
    loss = _loss(found, rows)
    if loss >= _FAR_BETTER:  # Our own model loses about as much as guessing at the worst.
        return rows
    reference = _reference_loss(task, rows)
    if reference is not None and loss < _FAR_BETTER * reference - _NEARLY_PERFECT / 2:
        notes.append(
            "The predictions are far better than those of boosted trees on rows that they did "
            f"not see, as if they were made on training rows. {_ADVICE}"
        )
    elif loss < _NEARLY_PERFECT:
        notes.append(
            f"The predictions are nearly perfect, as if they were made on training rows. {_ADVICE}"
        )
    return rows


def _loss(found: Predictions, rows: np.ndarray) -> float:
    """0 for perfect predictions, and 1 for guessing."""
    if found.is_numeric:
        return found.score(rows) / (found.truth.values[rows].std() or 1.0)
    return 2 * (1 - found.score(rows))


def _is_better(found: Predictions, seen: np.ndarray, unseen: np.ndarray) -> bool:
    """By a good margin, and by more than the luck of the fewer rows."""
    fewest = min(
        np.unique(found.codes[each], return_counts=True)[1].min() for each in (seen, unseen)
    )
    ours, theirs = _loss(found, seen), _loss(found, unseen)
    return ours < _CLEARLY_BETTER * theirs and theirs - ours > 2 * np.sqrt(theirs / 2 / fewest)


def _reference_loss(task: Task, rows: np.ndarray) -> float | None:
    """That of small trees. Only on a table are they nearly as good as any model."""
    if not task.inputs.is_typed or text_columns(task) or len(rows) < _MIN_ROWS:
        return None
    shuffled = np.random.default_rng(0).permutation(rows)[: 2 * _TRAINED_ROWS]
    train, unseen = np.array_split(shuffled, 2)
    outputs = trees(task, _ROUNDS)(train, unseen)
    values = np.zeros((len(task.inputs.x), *outputs.shape[1:]))
    values[unseen] = outputs
    return _loss(Predictions.of(task, values, ""), unseen)
