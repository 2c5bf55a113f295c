"""Critics for the audit: estimates of log p(own, others | label) / p(own | .) p(others | .)."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import SplineTransformer

PAIRS_AT_ONCE = 20_000
_NEIGHBOURS = 4
_LIMIT = 30  # On a score, so that one outlier cannot decide a mean.
_EPOCHS, _MAXIMUM_STEPS, _BATCH = 30, 2000, 200


class Half(NamedTuple):
    """Rows of one subspace, of the other subspaces and of the label, sorted by the label."""

    own: np.ndarray
    others: np.ndarray
    label: np.ndarray

    @property
    def continuous(self) -> bool:
        return self.label.dtype.kind == "f"

    def groups(self) -> np.ndarray:
        """The sets of rows that may be exchanged: classes, or runs of neighbouring values."""
        if not self.continuous:
            return self.label
        rows = len(self.label)
        return np.arange(rows) * (rows // _NEIGHBOURS) // rows


def shuffles(groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` uniform permutations within sorted `groups`, as (count, rows)."""
    return np.argsort(groups + rng.random((count, len(groups))), axis=1)


class Critics:
    """A Gaussian critic shared by all labels, one for each class, and a small network.

    The first needs the fewest rows, the second sees dependence that differs between classes, and
    the third sees dependence that is not linear.
    """

    def __init__(self, half: Half, rng: np.random.Generator) -> None:
        self._spline = None
        if half.continuous:
            knots = np.quantile(
                half.label, np.linspace(0, 1, np.clip(len(half.label) // 100, 3, 9))
            )
            knots = np.unique(knots) if knots[0] < knots[-1] else knots[0] + np.arange(2.0)
            self._spline = SplineTransformer(knots=knots[:, None], extrapolation="linear")
            self._spline.fit(half.label[:, None])
        self._own = _Standardiser(half.own, self._basis(half.label))
        self._others = _Standardiser(half.others, self._basis(half.label))
        half = self.standardise(half)
        self._shared = _Gaussian(half.own, half.others)
        classes = [] if half.continuous else [half.label == c for c in np.unique(half.label)]
        self._by_class = [_Gaussian(half.own[rows], half.others[rows]) for rows in classes]
        self._network = self._fit_network(half, rng)

    def standardise(self, half: Half) -> Half:
        """Remove what the label predicts, and whiten. Neither changes the conditional dependence.

        Neighbours in a continuous label then differ far less, so that they can be exchanged.
        """
        basis = self._basis(half.label)
        return Half(self._own(half.own, basis), self._others(half.others, basis), half.label)

    def score(self, half: Half, partners: np.ndarray) -> np.ndarray:
        """Score each standardised row with its partner's `others`, as (critics, *partners)."""
        others = half.others[partners]
        scores = np.empty((3, *partners.shape))
        scores[:2] = self._shared(half.own, others)
        for index, critic in enumerate(self._by_class):
            rows = half.label == index
            scores[1][:, rows] = critic(half.own[rows], others[:, rows])
        chance = self._network.predict_proba(self._inputs(half, partners))[:, 1]
        scores[2] = logit(chance.clip(1e-6, 1 - 1e-6)).reshape(partners.shape)
        # A subspace that the label determines leaves nothing to depend on.
        return scores.clip(-_LIMIT, _LIMIT) * bool(half.own.size and half.others.size)

    def _basis(self, label: np.ndarray) -> np.ndarray:
        if self._spline is None:
            return (label[:, None] == np.arange(label.max() + 1)).astype("float64")
        return self._spline.transform(label[:, None])

    def _inputs(self, half: Half, partners: np.ndarray) -> np.ndarray:
        fixed = np.tile(np.hstack([half.own, self._basis(half.label)]), (len(partners), 1))
        return np.hstack([fixed, half.others[partners.ravel()]], dtype="float32")

    def _fit_network(self, half: Half, rng: np.random.Generator) -> MLPClassifier:
        rows = len(half.label)
        network = MLPClassifier(
            (64, 32),
            batch_size=min(_BATCH, 2 * rows),
            learning_rate_init=5e-3,
            random_state=np.random.RandomState(rng.integers(2**31)),
        )
        epochs = np.clip(_MAXIMUM_STEPS * _BATCH // (2 * rows), 1, _EPOCHS)
        # Each epoch has its own shuffle. Small ones share a call, which costs more than they do.
        step = np.clip(PAIRS_AT_ONCE // (2 * rows), 1, epochs)
        true, targets = np.tile(np.arange(rows), (step, 1)), np.repeat([1, 0], step * rows)
        for _ in range(0, epochs, step):
            partners = np.vstack([true, shuffles(half.groups(), step, rng)])
            network.partial_fit(self._inputs(half, partners), targets, classes=[0, 1])
        return network


class _Standardiser:
    """Least-squares residuals on a basis of the label, whitened, without constant directions."""

    def __init__(self, codes: np.ndarray, basis: np.ndarray) -> None:
        self._centre = codes.mean(axis=0)
        self._scale = np.where(np.ptp(codes, axis=0) > 0, codes.std(axis=0), 1)
        scaled = (codes - self._centre) / self._scale
        self._fit = np.linalg.lstsq(basis, scaled, rcond=1e-6)[0]
        self._whitener = _whitener(scaled - basis @ self._fit)

    def __call__(self, codes: np.ndarray, basis: np.ndarray) -> np.ndarray:
        return ((codes - self._centre) / self._scale - basis @ self._fit) @ self._whitener


class _Gaussian:
    """The log density ratio of centred, jointly Gaussian rows, from canonical correlations."""

    def __init__(self, own: np.ndarray, others: np.ndarray) -> None:
        left, right = _whitener(own), _whitener(others)
        cross = (own @ left).T @ (others @ right) / len(own)
        u, correlations, vt = np.linalg.svd(cross, full_matrices=False)
        # Below this edge lie the correlations of independent noise. The test needs at least one.
        edge = np.sqrt(np.array(cross.shape) / len(own)).sum()
        keep = max(1, int((correlations > edge).sum())) if len(own) > 2 * sum(cross.shape) else 0
        self._left, self._right = left @ u[:, :keep], right @ vt[:keep].T
        self._correlations = correlations[:keep].clip(max=0.9995)

    def __call__(self, own: np.ndarray, others: np.ndarray) -> np.ndarray:
        a, b, r = own @ self._left, others @ self._right, self._correlations
        unexplained = 1 - r**2
        quadratic = (a * b) @ (r / unexplained) - (a**2 + b**2) @ (r**2 / unexplained / 2)
        return quadratic - np.log(unexplained).sum() / 2


def _whitener(centred: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    real = variances > 1e-10  # The codes have unit variance, and may come from float32.
    return directions[:, real] / np.sqrt(variances[real])
