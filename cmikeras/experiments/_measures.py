"""Rows of results from predictions on uncorrelated data."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from cmikeras import evaluation
from cmikeras._core.attributes import Labels
from cmikeras._core.groups import group_numbers, joint
from cmikeras.evaluation._scorer import GroupScores, hits


def accuracies(
    labels: Labels, logits: dict[str, np.ndarray], correlations: Sequence[float]
) -> list[dict[str, float]]:
    report = evaluation.shift_report(labels, logits)
    return [{"test_correlation": at, "accuracy": report.accuracy_at(at)} for at in correlations]


def curve_point(
    labels: Labels, logits: dict[str, np.ndarray], correlation: float
) -> dict[str, float]:
    """Each attribute's loss and accuracy, with the groups weighted to `correlation`."""
    sizes = {name: scores.shape[1] for name, scores in logits.items()}
    guesses = {name: scores.argmax(axis=1) for name, scores in logits.items()}
    weights, right = joint(list(sizes.values()), correlation).ravel(), hits(labels, [guesses])
    groups, point = GroupScores(group_numbers(labels, sizes), right, len(weights)), {}
    for (name, scores), is_right in zip(logits.items(), right[0], strict=True):
        losses = -special.log_softmax(scores, axis=1)[np.arange(len(scores)), labels[name]]
        point[f"{name}_loss"] = float(weights @ groups.means(losses))
        point[f"{name}_accuracy"] = float(weights @ groups.means(is_right))
    return point
