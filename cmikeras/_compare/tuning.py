"""The mix of groups whose decisions make the worst group best.

An even mix maximises the groups' mean accuracy, and not the lowest. The search maximises a soft
minimum of smoothed accuracies on the validation rows.
"""

import numpy as np
from scipy import optimize, special

from cmikeras._core.groups import Sizes, group_labels

_SOFTNESS = 0.005  # Of the minimum, in accuracy.
_SHARPNESS = 20.0  # Of a decision, against a usual row's margin.
_RIDGE = 0.002  # It pulls the log shares toward the even mix.
_FEW_ROWS = 50  # A group of so many rows counts its labels and the model's posteriors alike.
_LARGEST_TILT = 5.0


def worst_group_tilt(
    likelihoods: np.ndarray, group: np.ndarray, sizes: Sizes, targets: list[str]
) -> np.ndarray:
    """Each group's log share in that mix, from `(rows, groups)` posteriors in an even one."""
    likelihoods = np.ascontiguousarray(likelihoods.T) + 1e-30
    weights, classes = _memberships(likelihoods, group), group_labels(sizes)
    members = {name: np.eye(sizes[name])[classes[name]].T for name in targets}
    sharpness = {name: _SHARPNESS / _usual_margin(members[name] @ likelihoods) for name in targets}
    seen = weights.any(axis=1)

    def loss(tilt: np.ndarray) -> tuple[float, np.ndarray]:
        scores = likelihoods * np.exp(tilt)[:, None]
        chances, decided, right = {}, {}, weights
        for name in targets:
            chances[name] = members[name] @ scores
            decided[name] = special.softmax(sharpness[name] * np.log(chances[name]), axis=0)
            right = right * decided[name][classes[name]]
        shortfalls = np.where(seen, -right.sum(axis=1) / _SOFTNESS, -np.inf)
        right *= special.softmax(shortfalls)[:, None]
        slope = _RIDGE * tilt
        for name in targets:
            pull = sharpness[name] * (members[name] @ right - decided[name] * right.sum(axis=0))
            slope -= np.sum((pull / chances[name])[classes[name]] * scores, axis=1)
        return _SOFTNESS * special.logsumexp(shortfalls) + _RIDGE * tilt @ tilt / 2, slope

    bounds = optimize.Bounds(-_LARGEST_TILT, _LARGEST_TILT)
    options = {"maxiter": 60, "ftol": 1e-6}
    start = np.zeros(len(likelihoods))
    return optimize.minimize(loss, start, jac=True, bounds=bounds, options=options).x


def _memberships(likelihoods: np.ndarray, group: np.ndarray) -> np.ndarray:
    """`(groups, rows)`: each row's weight in a group's accuracy. A small one borrows other rows."""
    counts = np.bincount(group, minlength=len(likelihoods))[:, None]
    posteriors = likelihoods * counts / (counts.T @ likelihoods)
    posteriors /= posteriors.sum(axis=1, keepdims=True).clip(1e-300)
    marks = group == np.arange(len(counts))[:, None]
    return (marks + _FEW_ROWS * posteriors) / (counts + _FEW_ROWS)


def _usual_margin(chances: np.ndarray) -> float:
    ordered = np.sort(np.log(chances), axis=0)
    return max(float(np.mean(ordered[-1] - ordered[-2])), 1e-3)
