"""Rows of results from predictions on uncorrelated data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from cmikeras import evaluation
from cmikeras._core.attributes import Labels
from cmikeras._core.joint import joint


def accuracies(
    labels: Labels, logits: dict[str, np.ndarray], correlations: Sequence[float]
) -> list[dict[str, Any]]:
    report = evaluation.shift_report(labels, logits)
    return [{"test_correlation": at, "accuracy": report.accuracy_at(at)} for at in correlations]


def cross_entropy(labels: Labels, logits: dict[str, np.ndarray], correlation: float) -> float:
    """The mean over attributes, with the groups weighted to `correlation`."""
    sizes = [scores.shape[1] for scores in logits.values()]
    group = np.ravel_multi_index([labels[name] for name in logits], sizes)
    weights = joint(sizes, correlation).ravel()[group] / np.bincount(group)[group]
    rows = np.arange(len(group))
    losses = [-special.log_softmax(logits[name], axis=1)[rows, labels[name]] for name in logits]
    return float(np.mean(losses, axis=0) @ weights)
