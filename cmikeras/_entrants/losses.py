"""Each method's loss for the solver. Logits are `(all labels' classes, rows)`."""

import numpy as np
from scipy import special

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import Sizes, group_labels, group_numbers
from cmikeras._entrants.solver import Loss

_IMPOSSIBLE = -1e4
_DRO_SOFTNESS = 0.05  # Of the maximum over the groups' losses, in nats.


def places(sizes: Sizes) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values()))
    return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


def _softmax(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis, and the log of what it divides by."""
    top = scores.max(axis=0)
    chances = np.exp(scores - top)
    total = chances.sum(axis=0)
    return chances / total, np.log(total) + top


def _by_row(logits: np.ndarray, labels: Labels, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """The sum of the cross-entropies of the labels that a row has, and its gradient."""
    losses, slopes = np.zeros(logits.shape[1]), np.empty_like(logits)
    for name, place in places(sizes).items():
        right = labels[name] == np.arange(sizes[name])[:, None]
        chances, normaliser = _softmax(logits[place])
        known = labels[name] >= 0
        losses += known * normaliser - np.sum(right * logits[place], axis=0)
        slopes[place] = known * chances - right
    return losses, slopes


def weighted(
    labels: Labels, sizes: Sizes, weights: np.ndarray, offsets: np.ndarray | int = 0
) -> Loss:
    weights = weights / weights.sum()

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = _by_row(logits + offsets, labels, sizes)
        return losses @ weights, slopes * weights

    return loss


def group_weights(labels: Labels, sizes: Sizes) -> np.ndarray:
    """Every group counts alike. A row that lacks a label has the mean weight, 1."""
    group = group_numbers(labels, sizes)
    counts = np.bincount(group + 1)
    shares = counts[1:].sum() / np.count_nonzero(counts[1:]) / counts.clip(1)
    return np.where(group >= 0, shares[group + 1], 1.0)


def adjustments(labels: Labels, sizes: Sizes, mix: np.ndarray) -> np.ndarray:
    """Each class's log prior given a row's other labels, and 0 for a row that lacks one."""
    complete, parts = group_numbers(labels, sizes) >= 0, []
    for axis, name in enumerate(sizes):
        others = tuple(labels[other] for other in sizes if other != name)
        given = np.moveaxis(mix, axis, -1)[others] * np.ones((len(complete), 1))
        parts.append(np.log(given / given.sum(axis=1, keepdims=True)).T * complete)
    return np.vstack(parts)


def worst_group(labels: Labels, sizes: Sizes) -> Loss:
    """A soft maximum of the groups' mean losses. Rows that lack a label form one more group."""
    _, group, counts = np.unique(
        group_numbers(labels, sizes), return_inverse=True, return_counts=True
    )

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = _by_row(logits, labels, sizes)
        means = np.bincount(group, losses) / counts / _DRO_SOFTNESS
        weights = (special.softmax(means) / counts)[group]
        return _DRO_SOFTNESS * special.logsumexp(means), slopes * weights

    return loss


def joint(labels: Labels, sizes: Sizes, mix: np.ndarray) -> Loss:
    """Minus the log probability of the labels that a row has, where the groups' prior is `mix`."""
    classes = group_labels(sizes)
    members = np.hstack([np.eye(sizes[name])[each] for name, each in classes.items()])
    fits = [(labels[name] < 0) | (labels[name] == classes[name][:, None]) for name in sizes]
    excluded = np.where(np.all(fits, axis=0), 0, _IMPOSSIBLE).astype("float32")
    prior = np.log(mix).reshape(-1, 1)

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        scores = members @ logits + prior
        (chances, total), (given, part) = _softmax(scores), _softmax(scores + excluded)
        return np.mean(total - part), members.T @ (chances - given) / len(total)

    return loss
