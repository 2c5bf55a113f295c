"""Disentanglement scores that fit a classifier on one set of rows and test it on another."""

from collections.abc import Callable

import numpy as np
from scipy.stats import entropy
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from cmikeras.evaluation._scores_closed_form import varies

Rows = tuple[np.ndarray, np.ndarray]
"""Codes, (rows, codes), and the factors' classes, (rows, factors)."""

_BATCH = 64
_TRAIN_VOTES, _TEST_VOTES = 10_000, 5_000
_VOTES_AT_ONCE = 250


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
