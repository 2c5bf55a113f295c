"""Dense linear algebra for the erasers, in NumPy and float64."""

import numpy as np

# Rounding in float32 leaves relative variances near 1e-14 where the true one is zero.
_ZERO_VARIANCE = 1e-10
_ZERO_CORRELATION = 1e-6


def inverse_scale(variance: np.ndarray) -> np.ndarray:
    """One over the standard deviation, and zero for a constant."""
    return np.divide(1, np.sqrt(variance.clip(0)), out=np.zeros(len(variance)), where=variance > 0)


def whitening(covariance: np.ndarray, variance: np.ndarray | None = None) -> np.ndarray:
    """A `(width, rank)` matrix `W` with `W.T @ covariance @ W = I`.

    Which directions count as constant does not depend on the columns' units. They are judged
    against `variance`, by default the diagonal.
    """
    scale = inverse_scale(np.diag(covariance) if variance is None else variance)
    values, vectors = np.linalg.eigh(covariance * scale * scale[:, None])
    keep = values > _ZERO_VARIANCE * max(values[-1], 1.0)
    return scale[:, None] * vectors[:, keep] / np.sqrt(values[keep])


def leading_directions(correlations: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the columns' span, strongest direction first."""
    vectors, values, _ = np.linalg.svd(correlations, full_matrices=False)
    return vectors[:, values > _ZERO_CORRELATION]


def orthonormal(columns: np.ndarray) -> np.ndarray:
    return np.linalg.qr(columns)[0]


def complete(basis: np.ndarray, rank: int, covariance: np.ndarray) -> np.ndarray:
    """Extend an orthonormal `basis` to `rank` columns by the directions of least variance."""
    found = basis.shape[1]
    rest = np.linalg.qr(basis, mode="complete")[0][:, found:]
    vectors = np.linalg.eigh(rest.T @ covariance @ rest)[1]
    return np.hstack([basis, rest @ vectors[:, : rank - found]])


def shrunk(covariance: np.ndarray, rows: int) -> np.ndarray:
    """A sample covariance, pulled toward a sphere as far as its noise calls for.

    The share is the one of Bodnar, Gupta and Parolya (2014), which needs nothing but the matrix.
    """
    sphere = np.trace(covariance) / len(covariance) * np.eye(len(covariance))
    noise, spread = np.trace(covariance) ** 2 / rows, np.sum((covariance - sphere) ** 2)
    share = 1.0 if noise >= spread else noise / spread
    return (1 - share) * covariance + share * sphere


def within_variance(read: np.ndarray, write: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """`read`, moved toward the orthogonal one until `I - read @ write` adds no total variance.

    Every mix of the two removes the same span, and the orthogonal one never adds variance.
    """
    orthogonal = np.linalg.pinv(write)
    lean = read - orthogonal
    lost = np.sum((orthogonal.T @ covariance) * write)  # What the orthogonal projection takes away.
    added = np.sum((lean.T @ covariance @ lean) * (write @ write.T))  # Grows as `lean` squared.
    return read if added <= lost else orthogonal + lean * np.sqrt(lost / added)


def fantope(values: np.ndarray, rank: int) -> np.ndarray:
    """The nearest eigenvalues that lie in [0, 1] and sum to `rank`."""
    # The sum is piecewise linear in a common shift, with these knots.
    shifts = np.sort(np.concatenate([values, values - 1]))[::-1]
    sums = np.clip(values - shifts[:, None], 0, 1).sum(axis=1)
    return np.clip(values - np.interp(rank, sums, shifts), 0, 1)


class Moments:
    """Running sums of features and labels, whose size does not depend on the number of rows.

    Later batches may have more label columns, which were zero in the earlier ones.
    """

    def __init__(self, first_row: np.ndarray) -> None:
        width = len(first_row)
        # Sums taken around a real row lose no precision to a large mean.
        self._origin = first_row.astype("float64")
        self.rows = 0
        self._x = np.zeros(width)
        self._xx = np.zeros((width, width))
        self._y = np.zeros(0)
        self._xy = np.zeros((width, 0))
        self._yy = np.zeros((0, 0))

    def add(self, x: np.ndarray, y: np.ndarray) -> None:
        new = y.shape[1] - len(self._y)
        if new:
            self._y = np.pad(self._y, (0, new))
            self._xy = np.pad(self._xy, ((0, 0), (0, new)))
            self._yy = np.pad(self._yy, (0, new))
        x = x - self._origin
        self.rows += len(x)
        self._x += x.sum(axis=0)
        self._y += y.sum(axis=0)
        self._xx += x.T @ x
        self._xy += x.T @ y
        self._yy += y.T @ y

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._x / self.rows

    def covariances(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the features, of the features with the labels, and of the labels."""
        x, y = self._x / self.rows, self._y / self.rows
        return (
            self._xx / self.rows - np.outer(x, x),
            self._xy / self.rows - np.outer(x, y),
            self._yy / self.rows - np.outer(y, y),
        )
