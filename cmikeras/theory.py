"""The linear problems of Funke et al. (2022), solved exactly.

Two standard normal sources `s` with a given correlation are seen as `x = s + noise`.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, stats

from cmikeras._core.checks import check_choice, check_number
from cmikeras._core.groups import joint

__all__ = ["LinearSolution", "information_frontier", "linear_grid", "linear_solution"]

_OBJECTIVES = ("base", "mi", "cmi")


def _sources(correlation: float) -> np.ndarray:
    correlation = check_number("correlation", correlation, low=-1, high=1)
    return np.array([[1.0, correlation], [correlation, 1.0]])


@dataclass(frozen=True, eq=False)
class LinearSolution:
    """The estimate `matrix @ x` of the sources.

    >>> solution = linear_solution("base")
    >>> round(solution.variance_explained(0.8), 3), round(solution.variance_explained(-0.8), 3)
    (0.919, 0.833)
    """

    matrix: np.ndarray
    noise_variance: float

    def variance_explained(self, correlation: float) -> float:
        """One minus the mean squared error, on sources with this correlation."""
        bias = self.matrix - np.eye(2)
        error = np.trace(bias @ _sources(correlation) @ bias.T)
        return float(1 - (error + self.noise_variance * np.sum(self.matrix**2)) / 2)

    def mutual_information(self, correlation: float, *, given_source: bool = False) -> float:
        """The nats that the two estimates share, outright or given the first source."""
        sources = _sources(correlation)
        if given_source:
            sources = sources - np.outer(sources[0], sources[0])
        shared = self.matrix @ (sources + self.noise_variance * np.eye(2)) @ self.matrix.T
        return float(np.log(np.prod(np.diag(shared)) / np.linalg.det(shared)) / 2)


def linear_solution(
    objective: str,
    *,
    correlation: float = 0.8,
    noise_variance: float = 0.1,
    angle: float | None = None,
) -> LinearSolution:
    """Return the least-squares estimate under an objective's constraint.

    "base" has none. "mi" makes the two estimates independent, by whitening and then rotating `x`.
    "cmi" makes them independent given either source, which leaves only a rescaling of `x`. The
    defaults give the paper's Table 1.

    Args:
        objective: "base", "mi" or "cmi".
        correlation: Between the two sources in training.
        noise_variance: Of the noise on each source.
        angle: For "mi" alone: turn the whitened data this many radians away from the best rotation.

    Returns:
        The estimate's matrix, which can be scored at any test correlation.

    Raises:
        ValueError: If the objective is unknown, or the sources are identical and without noise.

    >>> linear_solution("base").matrix.round(3).tolist()
    [[0.807, 0.14], [0.14, 0.807]]
    >>> round(linear_solution("cmi").variance_explained(-0.8), 3)
    0.909
    """
    check_choice("objective", objective, _OBJECTIVES if angle is None else ["mi"])
    sources = _sources(correlation)
    observed = sources + check_number("noise_variance", noise_variance) * np.eye(2)
    if np.linalg.det(observed) < 1e-12:
        raise ValueError(
            "Without noise, `correlation` must lie strictly between -1 and 1. "
            f"Received: {correlation}."
        )
    if objective == "base":
        encoder = sources @ np.linalg.inv(observed)
    elif objective == "mi":
        # By symmetry, the symmetric whitening is already the best of its rotations.
        rotation = linalg.expm((angle or 0.0) * np.array([[0.0, -1.0], [1.0, 0.0]]))
        encoder = rotation @ np.linalg.inv(linalg.sqrtm(observed))
    else:
        encoder = np.eye(2)
    readout = np.diag(encoder @ sources) / np.diag(encoder @ observed @ encoder.T)
    return LinearSolution(readout[:, None] * encoder, float(noise_variance))


def linear_grid(
    correlations: Sequence[float],
    noise_variances: Sequence[float],
    test_correlations: Sequence[float],
) -> pd.DataFrame:
    """The variance that each objective explains, for every combination of the arguments.

    Args:
        correlations: Between the two sources in training.
        noise_variances: Of the noise on each source.
        test_correlations: At which each solution is scored.

    Returns:
        A row for each `method` and combination, with its `variance_explained`.

    >>> linear_grid([0.8], [0.1], [0.0])["variance_explained"].round(3).tolist()
    [0.876, 0.65, 0.909]
    """
    rows = []
    for correlation, noise, method in itertools.product(correlations, noise_variances, _OBJECTIVES):
        solution = linear_solution(method, correlation=correlation, noise_variance=noise)
        for test in test_correlations:
            rows.append((method, correlation, noise, test, solution.variance_explained(test)))
    columns = ["method", "correlation", "noise_variance", "test_correlation", "variance_explained"]
    return pd.DataFrame(rows, columns=columns)


def information_frontier(correlation: float) -> pd.DataFrame:
    """Proposition 3.1 by brute force, for two correlated fair bits, each worth one bit.

    It tries every pair of binary codes `z1`, `z2` whose chance of being 1, for each value of
    `(s1, s2)`, is 0, 1/2 or 1. Each row gives what a pair has `shared`, `I(z1; z2)`, and what the
    poorer code has `kept` of its own source, `min I(zk; sk)`, in bits.

    Args:
        correlation: Between the two bits.

    Returns:
        A row for each pair of codes, with the columns `shared` and `kept`.

    >>> pairs = information_frontier(0.8)
    >>> bool(pairs["kept"][pairs["shared"] < 1e-9].max() < 1), round(float(pairs["kept"].max()), 9)
    (True, 1.0)
    """
    sources = joint([2, 2], correlation)
    ones = np.array(list(itertools.product([0, 0.5, 1], repeat=4))).reshape(-1, 2, 2)
    codes = np.stack([1 - ones, ones], axis=-1)  # (code, s1, s2, z)

    def information(table: np.ndarray) -> np.ndarray:
        margins = sum(stats.entropy(table.sum(axis), base=2, axis=-1) for axis in (-1, -2))
        return margins - stats.entropy(table.reshape(*table.shape[:-2], 4), base=2, axis=-1)

    first = information(np.einsum("ab,iabz->iaz", sources, codes))
    second = information(np.einsum("ab,iabz->ibz", sources, codes))
    shared = information(np.einsum("ab,iaby,jabz->ijyz", sources, codes, codes))
    return pd.DataFrame({"shared": shared.ravel(), "kept": np.minimum.outer(first, second).ravel()})
