"""Two linear heads that teach each other until only the easiest pattern is left.

This is cross-risk minimisation (XRM, Pezeshki et al. 2024). Each head trains on half of the rows,
and a row takes the other head's guess as its label, the more often the surer that head is.
"""

import numpy as np
from scipy import special

_STEPS, _RATE = 300, 0.03


def easiest_guesses(x: np.ndarray, classes: np.ndarray, count: int) -> np.ndarray:
    """The class that each row looks like by that pattern. `x` is standardised."""
    random, rows = np.random.default_rng(0), np.arange(len(x))
    owner, labels = random.integers(2, size=len(x)), classes
    kernel, bias = np.zeros((x.shape[1], 2 * count), "float32"), np.zeros(2 * count, "float32")
    for _ in range(_STEPS):
        chances = special.softmax((x @ kernel + bias).reshape(-1, 2, count), axis=2)
        cells = owner * count + labels
        weights = 1 / (count * np.bincount(cells)[cells])  # A head's classes count alike.
        slopes = np.zeros_like(chances)
        slopes[rows, owner] = (chances[rows, owner] - np.eye(count)[labels]) * weights[:, None]
        slopes = slopes.reshape(len(x), -1)
        kernel -= _RATE * (slopes.T @ x).T
        bias -= _RATE * slopes.sum(axis=0)

        held_out = chances[rows, 1 - owner]
        sureness = (held_out.max(axis=1) - 1 / count) * count / (count - 1)
        labels = np.where(random.random(len(x)) < sureness, held_out.argmax(axis=1), labels)
    return chances.mean(axis=1).argmax(axis=1)
