"""The disentanglement scores of Funke et al.'s Tables 5 and 6, on plain arrays."""

import warnings
from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import entropy
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score
from sklearn.svm import LinearSVC

from cmikeras._core.checks import check_seed

BINS = 20

Rows = tuple[np.ndarray, np.ndarray]
"""Codes, (rows, codes), and the factors' classes, (rows, factors)."""

_BATCH = 64
_TRAIN_VOTES, _TEST_VOTES = 10_000, 5_000
_VOTES_AT_ONCE = 250


def disentanglement_scores(
    codes: ArrayLike,
    factors: ArrayLike,
    test_codes: ArrayLike,
    test_factors: ArrayLike,
    *,
    seed: int | None = 0,
) -> dict[str, float]:
    """Score how well single codes line up with single factors, as disentanglement_lib does.

    The scores assume independent factors: on correlated ones even a perfect code looks
    entangled, so pass uncorrelated rows (`datasets.subsample(labels, 0)`).

    Args:
        codes: The representation, `(rows, codes)`.
        factors: The true factors, `(rows, factors)`. Each distinct value is a class. A factor
            with fractions and more than 20 values is cut into 20 equal-width bins.
        test_codes: Other rows, on which the scores' classifiers are tested.
        test_factors: Their factors.
        seed: For the classifiers and for the batches of BetaVAE and FactorVAE.

    Returns:
        Higher is better, up to 1: `mig`, `sap`, `irs`, `beta_vae`, `factor_vae`,
        `dci_disentanglement`, `dci_completeness` and `dci_informativeness`. Lower is better, down
        to 0: `gaussian_total_correlation`, `gaussian_wasserstein_correlation`,
        `gaussian_wasserstein_correlation_norm` and `mutual_info_score`.

    Example:
        >>> import numpy as np
        >>> from cmikeras.evaluation import disentanglement_scores
        >>> rng = np.random.default_rng(0)
        >>> factors = rng.integers(2, size=(400, 2))
        >>> codes = factors + rng.normal(0, 0.05, (400, 2))
        >>> scores = disentanglement_scores(codes[:200], factors[:200], codes[200:], factors[200:])
        >>> scores["mig"] > 0.9, scores["factor_vae"]
        (True, 1.0)
    """
    seed = check_seed(seed)
    z, y = _matrix("codes", codes), _matrix("factors", factors)
    test_z, test_y = _matrix("test_codes", test_codes), _matrix("test_factors", test_factors)
    _check_same(0, "rows", codes=z, factors=y)
    _check_same(0, "rows", test_codes=test_z, test_factors=test_y)
    _check_same(1, "columns", codes=z, test_codes=test_z)
    _check_same(1, "columns", factors=y, test_factors=test_y)
    y, test_y = _classes(y, test_y)

    train, test = (z, y), (test_z, test_y)
    rng = np.random.default_rng(seed)
    scores = {
        "mig": mutual_information_gap(z, y),
        "sap": separated_attribute_predictability(train, test, seed),
        **dci(train, test, seed),
        "irs": interventional_robustness(z, y),
        "beta_vae": beta_vae(train, test, rng),
        "factor_vae": factor_vae(train, test, rng),
        **dependence_between_codes(z),
    }
    return {name: float(score) for name, score in scores.items()}


def _matrix(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"`{name}` must be an array of numbers. Received: {type(values).__name__} of "
            f"{array.dtype}. Join the values of a dict with `numpy.column_stack`."
        )
    if array.ndim != 2 or len(array) < 2 or array.shape[1] < 1:
        raise ValueError(
            f"`{name}` must be 2-D, with two or more rows, one an example, and at least one "
            f"column. Received: shape {array.shape}."
        )
    bad = int((~np.isfinite(array)).any(axis=1).sum())
    if bad:
        raise ValueError(
            f"`{name}` must be finite. Received: NaN or inf in {bad} of {len(array)} rows. "
            "Remove those rows."
        )
    return array.astype("float64")


def _check_same(axis: int, unit: str, **arrays: np.ndarray) -> None:
    (first, a), (second, b) = arrays.items()
    if a.shape[axis] != b.shape[axis]:
        raise ValueError(
            f"`{first}` and `{second}` must have the same number of {unit}. Received: shapes "
            f"{a.shape} and {b.shape}. Rows are examples; disentanglement_lib's arrays need `.T`."
        )


def _classes(factors: np.ndarray, test_factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number each factor's values 0, 1, ..., alike in both sets."""
    rows, columns = len(factors), []
    for index, column in enumerate(np.concatenate([factors, test_factors]).T):
        values = np.unique(column)
        if len(values) > BINS and (values != np.round(values)).any():
            column = binned(column[:, None])[:, 0]
        elif values[0] == -1 and 0 in values:
            warnings.warn(
                f"Column {index} of the factors holds -1 in {(column == -1).sum()} rows, and it "
                "is scored as a class. If it means missing, remove those rows.",
                stacklevel=3,
            )
        classes = np.unique(column, return_inverse=True)[1]
        for name, part in (("factors", classes[:rows]), ("test_factors", classes[rows:])):
            counts = np.bincount(part)
            if np.count_nonzero(counts) < 2 or counts.max() < 2:
                raise ValueError(
                    f"Column {index} of `{name}` must take two or more values, and repeat some. "
                    f"Received: {np.count_nonzero(counts)} value(s) in {len(part)} rows. "
                    "Remove the column, or pass more rows."
                )
        columns.append(classes)
    joined = np.column_stack(columns)
    return joined[:rows], joined[rows:]


# Scores that need no classifier. Arrays are (rows, columns), and factors are classes.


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


# Scores that fit a classifier on one set of rows and test it on another


def separated_attribute_predictability(train: Rows, test: Rows, seed: int) -> float:
    gaps = []
    for factor, test_factor in zip(train[1].T, test[1].T, strict=True):
        accuracies = [
            LinearSVC(C=0.01, class_weight="balanced", random_state=seed)
            .fit(code[:, None], factor)
            .score(test_code[:, None], test_factor)
            for code, test_code in zip(train[0].T, test[0].T, strict=True)
        ]
        if len(accuracies) == 1:  # The runner-up is then a constant guess.
            accuracies.append(min(accuracies[0], np.bincount(test_factor).max() / len(test_factor)))
        *_, second, best = sorted(accuracies)
        gaps.append(best - second)
    return float(np.mean(gaps))


def dci(train: Rows, test: Rows, seed: int) -> dict[str, float]:
    importances, accuracies = [], []  # (factors, codes), (factors,)
    for factor, test_factor in zip(train[1].T, test[1].T, strict=True):
        trees = GradientBoostingClassifier(random_state=seed).fit(train[0], factor)
        importances.append(np.abs(trees.feature_importances_))
        accuracies.append(trees.score(test[0], test_factor))
    return {
        "dci_disentanglement": _concentration(np.array(importances)),
        "dci_completeness": _concentration(np.array(importances).T),
        "dci_informativeness": float(np.mean(accuracies)),
    }


def beta_vae(train: Rows, test: Rows, rng: np.random.Generator) -> float:
    def differences(codes: np.ndarray, classes: _Classes, votes: int) -> np.ndarray:
        first = classes.any_rows((votes, _BATCH), rng)
        return np.abs(codes[first] - codes[classes.mates(first, rng)]).mean(axis=1)

    return _tell_the_fixed_factor(train, test, differences, _logistic_regression)


def factor_vae(train: Rows, test: Rows, rng: np.random.Generator) -> float:
    def steadiest_code(codes: np.ndarray, classes: _Classes, votes: int) -> np.ndarray:
        anchors = classes.any_rows((votes, 1), rng)
        batch = np.hstack([anchors, classes.mates(anchors.repeat(_BATCH - 1, axis=1), rng)])
        return codes[batch].var(axis=1).argmin(axis=1)

    return _tell_the_fixed_factor(train, test, steadiest_code, _majority_vote)


class _Classes:
    """Draws rows that share a factor's value, in place of the generator that the papers assume."""

    def __init__(self, factor: np.ndarray) -> None:
        counts = np.bincount(factor)
        self._order = np.argsort(factor, kind="stable")
        self._size = counts[factor]
        self._start = (np.cumsum(counts) - counts)[factor]
        self._place = np.argsort(self._order) - self._start
        self._shared = np.flatnonzero(self._size > 1)

    def any_rows(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self._shared, shape)

    def mates(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each row, another row of its class."""
        size = self._size[rows]
        return self._order[self._start[rows] + (self._place[rows] + rng.integers(1, size)) % size]


def _tell_the_fixed_factor(
    train: Rows,
    test: Rows,
    summarise: Callable[[np.ndarray, _Classes, int], np.ndarray],
    classify: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
) -> float:
    """The accuracy with which a summary of a batch's codes reveals the factor its rows share."""
    active, factors = varies(train[0]), train[1].shape[1]
    if factors == 1 or not active.any():
        return 1 / factors
    scale = train[0][:, active].std(axis=0)

    def votes(rows: Rows, count: int) -> tuple[np.ndarray, np.ndarray]:
        codes = rows[0][:, active] / scale
        rounds = max(1, count // (factors * _VOTES_AT_ONCE))
        summaries = [
            summarise(codes, classes, _VOTES_AT_ONCE)
            for classes in map(_Classes, rows[1].T)
            for _ in range(rounds)
        ]
        return np.concatenate(summaries), np.arange(factors).repeat(rounds * _VOTES_AT_ONCE)

    summaries, fixed = votes(train, _TRAIN_VOTES)
    test_summaries, test_fixed = votes(test, _TEST_VOTES)
    return float(np.mean(classify(summaries, fixed, test_summaries) == test_fixed))


def _logistic_regression(x: np.ndarray, y: np.ndarray, test_x: np.ndarray) -> np.ndarray:
    return LogisticRegression(max_iter=1000).fit(x, y).predict(test_x)


def _majority_vote(x: np.ndarray, y: np.ndarray, test_x: np.ndarray) -> np.ndarray:
    tally = np.zeros((max(x.max(), test_x.max()) + 1, y.max() + 1))
    np.add.at(tally, (x, y), 1)
    return tally.argmax(axis=1)[test_x]


def _concentration(importances: np.ndarray) -> float:
    """One minus each column's normalised entropy, averaged with the columns' sums as weights."""
    if not importances.any():
        return 0.0
    if len(importances) == 1:
        return 1.0
    spread = entropy(importances + 1e-11, base=len(importances), axis=0)
    return float(np.average(1 - spread, weights=importances.sum(axis=0)))
