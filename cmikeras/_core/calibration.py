"""Logits turned into the likelihood of each group, and the prior that explains unlabelled rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cmikeras._core.attributes import split
from cmikeras._core.groups import Sizes, group_labels
from cmikeras._core.prior import IMPOSSIBLE, group_scores, ops_for
from cmikeras._core.types import Tensor

Logits = dict[str, np.ndarray]

_CROSS_VARIANCE = 4.0  # Of what the other attributes add to a logit, before any row is seen.
_MIN_ROWS, _MIN_ROWS_A_GROUP = 30, 2
_PRIOR_ROWS = 0.5  # Added to each group, so that a sample without it does not rule it out.
_EM_ROUNDS, _EM_TOLERANCE = 2000, 1e-6


class Calibration(NamedTuple):
    """A linear map of all attributes' logits, and a bias for each group.

    The diagonal of `matrix` holds one inverse temperature for each attribute. The rest takes one
    attribute's evidence out of another's logits, where a model has mixed them. The bias of a group
    that had no rows is `IMPOSSIBLE`.
    """

    matrix: Tensor
    biases: Tensor

    def scores(self, logits: Mapping[str, Tensor], sizes: Sizes, prior: Tensor = 1.0) -> Tensor:
        """`(rows, groups)`: the log of prior times likelihood, up to a constant for each row."""
        ops = ops_for(*self, prior, *logits.values())
        joined = ops.concatenate([ops.cast(logits[name], "float32") for name in sizes], axis=1)
        mapped = ops.matmul(joined, self.matrix)
        parts = dict(zip(sizes, split(mapped, list(sizes.values())), strict=True))
        log_prior = ops.maximum(ops.log(ops.cast(prior, "float32")), IMPOSSIBLE)
        return group_scores(parts, sizes) + ops.add(self.biases, log_prior)

    def posteriors(self, logits: Logits, sizes: Sizes, prior: Tensor = 1.0) -> np.ndarray:
        scores = self.as_arrays().scores(logits, sizes, prior).astype(float)
        chances = np.exp(scores - scores.max(axis=1, keepdims=True))
        return chances / chances.sum(axis=1, keepdims=True)

    def as_arrays(self) -> "Calibration":
        return Calibration(*map(np.asarray, self))

    @property
    def seen(self) -> np.ndarray:
        return np.asarray(self.biases) > IMPOSSIBLE / 2


def calibrate(logits: Logits, group: np.ndarray, sizes: Sizes) -> Calibration:
    """The likeliest calibration for rows of known groups, whatever their mix."""
    from scipy import optimize, special

    owner = np.repeat(np.arange(len(sizes)), list(sizes.values()))  # Of each logit.
    same = owner[:, None] == owner
    centring = np.eye(len(owner)) - same / same.sum(axis=0)
    x = np.hstack([logits[name] for name in sizes]) @ centring
    units = np.sqrt(np.mean(x**2, axis=0) @ same / same.sum(axis=0)).clip(1e-6)
    x /= units
    # Which logits each group sums: (logits, groups).
    members = np.hstack([np.eye(sizes[n])[each] for n, each in group_labels(sizes).items()]).T
    counts = np.bincount(group, minlength=members.shape[1])
    seen = counts > 0
    members, shares = members[:, seen], counts[seen] / len(group)
    # Platt's smoothing keeps rows that are all right from giving certainty.
    doubt = 2 / (len(group) + 2)
    wanted = (1 - doubt) * (group == np.flatnonzero(seen)[:, None]) + doubt * shares[:, None]
    ridge = np.sum(~same, axis=0) / _CROSS_VARIANCE * ~same

    def unpack(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, biases, cross = np.split(values, [len(sizes), len(sizes) + len(shares)])
        return np.diag(slopes[owner]) + cross.reshape(same.shape) * ~same, biases

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        matrix, biases = unpack(values)
        # (groups, rows), since NumPy is slow to reduce a short last axis.
        chances = special.log_softmax((matrix @ members).T @ x.T + biases[:, None], axis=0)
        errors = np.exp(chances) - wanted
        slope = (members @ (errors @ x)).T + ridge * matrix
        gradient = [np.bincount(owner, slope.diagonal()), errors.sum(1), (slope * ~same).ravel()]
        return np.sum(ridge * matrix**2) / 2 - np.sum(wanted * chances), np.concatenate(gradient)

    start = np.concatenate([np.ones(len(sizes)), np.log(shares), np.zeros(same.size)])
    floor = np.where(np.arange(len(start)) < len(sizes), 0, -np.inf)
    best = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(floor)
    )
    matrix, fitted = unpack(best.x)
    biases = np.full(len(seen), IMPOSSIBLE, "float32")
    biases[seen] = fitted - np.log(shares)
    return Calibration((centring / units @ matrix).astype("float32"), biases)


def estimate_prior(
    calibration: Calibration, logits: Logits, sizes: Sizes, argument: str
) -> np.ndarray:
    """The groups' shares among unlabelled rows, by EM (Saerens et al., 2002)."""
    seen, rows = calibration.seen, len(next(iter(logits.values())))
    least = max(_MIN_ROWS, _MIN_ROWS_A_GROUP * seen.sum())
    if rows < least:
        raise ValueError(
            f"{argument} must hold at least {least} rows to estimate the mix of {seen.sum()} "
            f"groups. Received: {rows}. Collect more; a few hundred give a useful estimate."
        )
    likelihoods, prior = calibration.posteriors(logits, sizes), seen / seen.sum()
    for _ in range(_EM_ROUNDS):
        counts = prior * ((1 / (likelihoods @ prior)) @ likelihoods) + _PRIOR_ROWS * seen
        prior, before = counts / counts.sum(), prior
        if np.abs(prior - before).max() < _EM_TOLERANCE:
            break
    return prior
