"""The relaxed minimax game of R-LACE (Ravfogel et al. 2022), on whitened features."""

from collections.abc import Iterator

import numpy as np

from cmikeras._core.linalg import fantope, orthonormal

_PREDICTOR_RATE = 1.0
_ADVERSARY_RATE = 0.5
# While an eigenvalue of P is below 1, a predictor without decay grows until it undoes P.
_DECAY = 1e-3
_SPARE_COLUMNS = 16


def play(
    x: np.ndarray, given: np.ndarray, target: np.ndarray, categorical: bool, start: np.ndarray
) -> Iterator[np.ndarray]:
    """After each round, yield the top eigenvectors of `P`, as many as `start` has.

    The predictor sees `x @ (I - P)` and `given`, and takes a step down its loss. The adversary
    takes a step up in `P`, and returns to the Fantope: symmetric matrices with eigenvalues in
    [0, 1] that sum to the rank.

    `P` is held as `vectors @ diag(values) @ vectors.T`. Its gradient has low rank as well, so
    each eigendecomposition is of a small matrix, in the span of the two.
    """
    from scipy.special import softmax

    rank = start.shape[1]
    vectors, values = start, np.ones(rank)
    weights = np.zeros((x.shape[1], target.shape[1]))
    offsets = np.zeros((given.shape[1], target.shape[1]))

    def erase(columns: np.ndarray) -> np.ndarray:
        return columns - vectors @ (values[:, None] * (vectors.T @ columns))

    while True:
        outputs = x @ erase(weights).astype(x.dtype) + given @ offsets.astype(x.dtype)
        errors = ((softmax(outputs, axis=1) if categorical else outputs) - target) / len(x)
        gradient = (x.T @ errors).astype("float64")  # Of the loss in `(I - P) @ weights`.
        offsets -= _PREDICTOR_RATE * (given.T @ errors)
        weights -= _PREDICTOR_RATE * (erase(gradient) + _DECAY * weights)

        span = orthonormal(np.hstack([vectors, gradient, weights]))
        inside = span.T @ vectors
        ascent = -(span.T @ gradient) @ (weights.T @ span)
        size = float(np.linalg.norm(gradient, 2)) * max(float(np.linalg.norm(weights, 2)), 1.0)
        step = _ADVERSARY_RATE / max(size, 1e-12) * (ascent + ascent.T) / 2
        values, rotation = np.linalg.eigh((inside * values) @ inside.T + step)
        values = fantope(values[::-1][: rank + _SPARE_COLUMNS], rank)
        values = values[values > 0]
        vectors = span @ rotation[:, ::-1][:, : len(values)]
        yield vectors[:, :rank]
