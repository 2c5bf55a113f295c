"""The methods on a linear model, where their objectives are convex and can be solved.

A penalty becomes a constraint. A label's outputs may not covary with the other labels: given its
own value for CMI, and over all rows for MI.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import Sizes, group_labels
from cmikeras._core.types import ArrayLike, Outputs
from cmikeras._features.design import Blocks, standard_blocks
from cmikeras.estimators._cure import Fit, balancing
from cmikeras.estimators._solver import LinearHeads, Loss, Objective, places, solve
from cmikeras.evaluation._errors import Scale
from cmikeras.evaluation._folds import Pair
from cmikeras.evaluation._labelling import Labelling

_IMPOSSIBLE = -1e4
_DRO_SOFTNESS = 0.05  # Of the maximum over the groups' losses, in nats.


def fit_linear(
    x: ArrayLike,
    labelling: Labelling,
    folds: list[Pair],
    *,
    penalty: str | None = None,
    balance: str | None = None,
    blocks: Callable[[ArrayLike], Blocks] | None = None,
) -> Fit:
    """`blocks` makes the features from `x`. By default they are its standardised columns."""
    blocks = blocks or standard_blocks(x)
    if labelling.is_numeric:
        return _fit_numbers(blocks, x, labelling, folds, penalty, balance)
    mix = labelling.mix() + 0.5 / len(labelling) / len(labelling.counts) ** 0.5  # None is empty.
    objective = functools.partial(_for_classes, penalty=penalty, balance=balance, mix=mix)
    judge = functools.partial(cross_entropy, even=balance is not None)
    return solve(blocks, x, labelling, folds, labelling.groups.sizes, objective, judge)


def cross_entropy(held: Labelling, *, even: bool) -> Callable[[Outputs], float]:
    """Of the targets, which is steadier than a worst group's accuracy."""
    weights = balancing(held) if even else np.ones(len(held))
    labels, sizes = held.groups.labels, held.only(held.targets).groups.sizes

    def loss(outputs: Outputs) -> float:
        logits = np.hstack([outputs[name] for name in sizes]).T.copy()
        return float(_by_row(logits, labels, sizes)[0] @ weights / weights.sum())

    return loss


def _for_classes(
    labelling: Labelling, penalty: str | None, balance: str | None, mix: np.ndarray
) -> Objective:
    labels, sizes = labelling.groups.labels, labelling.groups.sizes
    if balance == "joint":
        loss = _joint(labels, sizes, mix)
    elif balance == "dro":
        loss = _worst_group(labelling)
    elif balance == "logits":
        loss = _weighted(labels, sizes, np.ones(len(labelling)), _adjustments(labelling, mix))
    elif balance:  # Without an encoder to hold rows out from, DFR is group weights.
        loss = _weighted(labels, sizes, balancing(labelling))
    else:
        loss = _weighted(labels, sizes, np.ones(len(labelling)))
    if not penalty or len(sizes) < 2:
        return Objective(loss)
    constraints = [
        (place, _class_residuals(labelling, name, conditional=penalty == "cmi"))
        for name, place in places(sizes).items()
    ]
    return Objective(loss, constraints)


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


def _weighted(labels: Labels, sizes: Sizes, weights: np.ndarray, offsets: ArrayLike = 0) -> Loss:
    weights = (weights / weights.sum()).astype("float32")

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = _by_row(logits + offsets, labels, sizes)
        return losses @ weights, slopes * weights

    return loss


def _adjustments(labelling: Labelling, mix: np.ndarray) -> np.ndarray:
    """Each class's log prior given a row's other labels, and 0 for a row that lacks one."""
    labels, complete, parts = labelling.groups.labels, labelling.groups.numbers >= 0, []
    for axis, name in enumerate(labels):
        others = tuple(labels[other] for other in labels if other != name)
        given = np.moveaxis(mix, axis, -1)[others] * np.ones((len(complete), 1))
        parts.append(np.log(given / given.sum(axis=1, keepdims=True)).T * complete)
    return np.vstack(parts)


def _worst_group(labelling: Labelling) -> Loss:
    """A soft maximum of the groups' mean losses. Rows that lack a label form one more group."""
    groups = labelling.groups
    _, group, counts = np.unique(groups.numbers, return_inverse=True, return_counts=True)

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = _by_row(logits, groups.labels, groups.sizes)
        means = np.bincount(group, losses) / counts / _DRO_SOFTNESS
        weights = (special.softmax(means) / counts)[group]
        return _DRO_SOFTNESS * special.logsumexp(means), slopes * weights

    return loss


def _joint(labels: Labels, sizes: Sizes, mix: np.ndarray) -> Loss:
    """Minus the log probability of the labels that a row has, where the groups' prior is `mix`."""
    classes, at, axes = group_labels(sizes), places(sizes), set(range(len(sizes)))
    fits = [(labels[name] < 0) | (labels[name] == classes[name][:, None]) for name in sizes]
    excluded = np.where(np.all(fits, axis=0), np.float32(0), np.float32(_IMPOSSIBLE))
    prior = np.log(mix, dtype="float32").reshape(-1, 1)

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        scores = sum((logits[at[name]][classes[name]] for name in sizes), prior)
        (chances, total), (given, part) = _softmax(scores), _softmax(scores + excluded)
        errors = (chances - given).reshape(*sizes.values(), -1) / len(total)
        slopes = [errors.sum(axis=tuple(axes - {axis})) for axis in sorted(axes)]
        return np.mean(total - part, dtype=float), np.vstack(slopes)

    return loss


def _class_residuals(labelling: Labelling, name: str, *, conditional: bool) -> np.ndarray:
    """The other labels' marks, less their means within each class of `name`, or over all rows."""
    labels, sizes, residuals = labelling.groups.labels, labelling.groups.sizes, []
    for other in [each for each in sizes if each != name]:
        both = (labels[name] >= 0) & (labels[other] >= 0)
        within = labels[name] * both * conditional
        marks = np.eye(sizes[other])[labels[other]] * both[:, None]
        sums = np.zeros((sizes[name], sizes[other]))
        np.add.at(sums, within, marks)
        means = sums / sums.sum(axis=1, keepdims=True).clip(1)
        residuals.append((marks - means[within]) * both[:, None])
    return np.hstack(residuals)


def scales_of(labelling: Labelling) -> dict[str, Scale]:
    return {name: Scale(each[~np.isnan(each)]) for name, each in labelling.numbers.items()}


def squared_error(
    rows: Labelling, scales: dict[str, Scale], *, balanced: bool
) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """Of `(targets, rows)` outputs in standard units."""
    wanted = np.array([scales[name].standard(rows.numbers[name]) for name in rows.targets])
    weights = ~np.isnan(wanted) * (balancing(rows) if balanced else 1.0)
    weights, wanted = weights / weights.sum(axis=1, keepdims=True).clip(1), np.nan_to_num(wanted)

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        errors = outputs - wanted
        return np.sum(weights * errors**2) / 2, weights * errors

    return loss


def _fit_numbers(
    blocks: Callable[[ArrayLike], Blocks],
    x: ArrayLike,
    labelling: Labelling,
    folds: list[Pair],
    penalty: str | None,
    balance: str | None,
) -> Fit:
    scales, sizes = scales_of(labelling), dict.fromkeys(labelling.targets, 1)
    is_constrained = penalty is not None and len(labelling.groups.labels) > 1

    def objective(rows: Labelling) -> Objective:
        constraints = [
            (place, _number_residuals(rows, name, scales, nonlinear=penalty == "cmi"))
            for name, place in places(sizes).items()
            if is_constrained
        ]
        return Objective(squared_error(rows, scales, balanced=bool(balance)), constraints, 1.0)

    def judge(held: Labelling) -> Callable[[Outputs], float]:
        loss = squared_error(held, scales, balanced=bool(balance))
        return lambda outputs: loss(np.hstack(list(outputs.values())).T)[0]

    fit = solve(blocks, x, labelling, folds, sizes, objective, judge)
    heads: LinearHeads = fit.heads  # type: ignore[assignment]
    kernels, biases = zip(
        *(
            scales[name].head_in_units(heads.kernel[:, at], heads.bias[at])
            for name, at in places(sizes).items()
        ),
        strict=True,
    )
    in_units = dataclasses.replace(heads, kernel=np.hstack(kernels), bias=np.hstack(biases))
    return Fit(in_units, fit.rows[:0], {})


def _number_residuals(
    rows: Labelling, name: str, scales: dict[str, Scale], *, nonlinear: bool
) -> np.ndarray:
    """What a smooth curve of the target leaves of the other labels, and 0 where one is missing.

    If `nonlinear`, also of their products with the target, and of the numbers' squares.
    """
    target, labels, found = rows.numbers[name], rows.groups.labels, []
    for other in [each for each in labels if each != name]:
        both = (labels[name] >= 0) & (labels[other] >= 0)
        curves = scales[name].curves(target[both])
        if other in scales:
            columns = scales[other].standard(rows.numbers[other][both])[:, None]
        else:
            columns = np.eye(rows.groups.sizes[other])[labels[other][both]]
        columns = columns - curves @ np.linalg.lstsq(curves, columns)[0]
        if nonlinear:
            squares = columns[:, : int(other in scales)] ** 2
            columns = np.hstack([columns, columns * curves[:, [2]], squares])
            columns = columns - curves @ np.linalg.lstsq(curves, columns)[0]
        found.append(np.zeros((len(rows), columns.shape[1])))
        found[-1][both] = columns
    return np.hstack(found)
