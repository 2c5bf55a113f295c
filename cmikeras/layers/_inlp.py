"""Iterative nullspace projection (Ravfogel et al. 2020)."""

import keras
import numpy as np

from cmikeras._core.linalg import leading_directions
from cmikeras.layers._orthogonal import OrthogonalEraser
from cmikeras.layers._probed_rows import Probe, ProbedRows


@keras.saving.register_keras_serializable(package="cmikeras")
class INLP(OrthogonalEraser):
    """Fit a linear probe, remove the directions of its weights, and repeat.

    A probe's weights need not point along the difference between the classes, so this can take
    many more directions than `RLACE`. It is the baseline, and does not warn: `report` says what
    is left. The layer is the identity until `adapt`.

    If the concept goes with your task, pass the task's labels to `adapt` as `given`. Without them,
    erasing removes part of the task too, and can be worse than doing nothing.

    Args:
        rank: How many directions to remove in all.
        tolerance: How far above chance counts as converged.
        seed: The probe's `random_state`.

    >>> rng = np.random.default_rng(0)
    >>> concept = np.arange(600) % 2
    >>> x = rng.normal(size=(600, 5)) + concept[:, None]
    >>> eraser = INLP(rank=3)
    >>> eraser.adapt(x, concept)
    >>> eraser.report.converged, int(np.linalg.matrix_rank(eraser.matrix, tol=1e-4))
    (True, 2)
    """

    def _search(self, probed: ProbedRows) -> tuple[np.ndarray, Probe, int]:
        directions = np.zeros((probed.rows.x.shape[1], 0))
        steps = 0
        while True:
            probe = probed.probe(directions, seed=self.seed)
            left = self.rank - directions.shape[1]
            # The weights of a softmax sum to zero over the classes, up to rounding.
            most = probe.weights.shape[1] - probed.categorical
            new = leading_directions(probe.weights)[:, : min(left, max(most, 1))]
            if not new.size:
                return directions, probe, steps
            directions = np.hstack([directions, probed.normal_to(new)])
            steps += 1
