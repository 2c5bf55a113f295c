"""Disentanglement scores that need no classifier. Arrays are (rows, columns); factors, classes."""

from itertools import combinations

import numpy as np
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

BINS = 20


def binned(values: np.ndarray) -> np.ndarray:
    """Cut each column into equal-width bins."""
    return np.column_stack(
        [np.digitize(column, np.histogram_bin_edges(column, BINS)[:-1]) for column in values.T]
    )


def varies(codes: np.ndarray) -> np.ndarray:
    """Which columns are not constant."""
    return np.ptp(codes, axis=0) > 0


def mutual_information_gap(codes: np.ndarray, factors: np.ndarray) -> float:
    bins = binned(codes)
    gaps = []
    for factor in factors.T:
        # The zero stands in for the runner-up of a single code.
        *_, second, best = sorted([0.0, *(mutual_info_score(factor, code) for code in bins.T)])
        gaps.append((best - second) / entropy(np.bincount(factor)))
    return float(np.mean(gaps))


def interventional_robustness(codes: np.ndarray, factors: np.ndarray) -> float:
    codes = codes[:, varies(codes)]
    if not codes.size:
        return 0.0

    def deviations(rows: np.ndarray) -> np.ndarray:
        return np.abs(rows - rows.mean(axis=0))

    largest = deviations(codes).max(axis=0)
    robustness = []
    for factor in binned(factors).T:
        within = [
            np.quantile(deviations(codes[factor == value]), 0.99, axis=0)
            for value in np.unique(factor)
        ]
        robustness.append(1 - np.mean(within, axis=0) / largest)
    return float(np.average(np.max(robustness, axis=0), weights=largest))


def dependence_between_codes(codes: np.ndarray) -> dict[str, float]:
    """The scores that ignore the factors. A constant code depends on nothing."""
    information = [mutual_info_score(a, b) for a, b in combinations(binned(codes).T, 2)]
    active = codes[:, varies(codes)]
    total = wasserstein = normalised = 0.0
    if active.shape[1] > 1:
        covariance = np.cov(active, rowvar=False)
        scale = np.sqrt(np.diag(covariance))
        spectrum = np.linalg.eigvalsh(covariance / np.outer(scale, scale))
        # Collinear codes have infinite total correlation, whatever rounding leaves of a zero.
        total = -np.log(spectrum).sum() / 2 if spectrum.min() > 1e-12 else np.inf
        # sqrt(D) C sqrt(D) is symmetric, and has the eigenvalues of D C.
        roots = np.sqrt(np.linalg.eigvalsh(covariance * np.outer(scale, scale)).clip(0))
        wasserstein = 2 * (np.trace(covariance) - roots.sum())
        normalised = wasserstein / np.trace(covariance)
    return {
        "gaussian_total_correlation": total,
        "gaussian_wasserstein_correlation": wasserstein,
        "gaussian_wasserstein_correlation_norm": normalised,
        "mutual_info_score": float(np.mean(information)) if information else 0.0,
    }
