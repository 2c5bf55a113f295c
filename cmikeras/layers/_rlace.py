"""Relaxed linear adversarial concept erasure (Ravfogel et al. 2022)."""

import itertools
import warnings
from typing import Any

import keras
import numpy as np

from cmikeras._core.checks import check_choice, check_integer
from cmikeras._core.linalg import orthonormal
from cmikeras.layers._game import play
from cmikeras.layers._orthogonal import OrthogonalEraser, Report
from cmikeras.layers._probed_rows import Probe, ProbedRows

_PROBE_EVERY = 25
_PATIENCE = 4  # Probes in a row that find no progress.
_PROGRESS = 0.999


class LeakWarning(UserWarning):
    """A linear probe still finds the concept."""


@keras.saving.register_keras_serializable(package="cmikeras")
class RLACE(OrthogonalEraser):
    """Remove the `rank` orthogonal directions that help a linear probe of a concept most.

    A predictor and a projection play a minimax game until a fresh probe is at chance or stops
    getting worse. The layer keeps the best projection that was probed, `report` holds that
    probe's score, and `adapt` warns if it is above chance. Until then the layer is the identity.

    If the concept goes with your task, pass the task's labels to `adapt` as `given`. Without them,
    erasing removes part of the task too, and can be worse than doing nothing.

    Args:
        rank: How many directions to remove. One fewer than the classes always suffices, as does
            one for each continuous value.
        start: `"closed_form"` starts from the best projection for a squared loss, which is
            already the equilibrium when the rank suffices. `"random"` leaves it all to the game.
        max_steps: The most rounds of the game. With 0 the start is returned.
        tolerance: How far above chance the probe may end.
        seed: Fixes the random start.

    >>> rng = np.random.default_rng(0)
    >>> concept = np.arange(600) % 2
    >>> x = rng.normal(size=(600, 5)) + concept[:, None]
    >>> eraser = RLACE(rank=1)
    >>> eraser.adapt(x, concept)
    >>> eraser.report
    Report(score=0.5, chance=0.5, converged=True, steps=0)
    >>> int(np.linalg.matrix_rank(eraser.matrix))
    4
    """

    def __init__(
        self,
        rank: int = 1,
        *,
        start: str = "closed_form",
        max_steps: int = 1000,
        tolerance: float = 0.0015,
        seed: int | None = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(rank, tolerance=tolerance, seed=seed, **kwargs)
        check_choice("start", start, ["closed_form", "random"])
        self.start = start
        self.max_steps = check_integer("max_steps", max_steps, minimum=0)

    def _search(self, probed: ProbedRows) -> tuple[np.ndarray, Probe, int]:
        if self.start == "closed_form":
            span = probed.concept_span()
            if span.shape[1] <= self.rank:
                # Nothing here is cubic in the width, or needs a product of `x` with itself.
                probe = probed.probe(span, whiten=False)
                if probe.at_chance(self.tolerance):
                    return span, probe, 0
        start = self._start(probed)
        best = probed.from_white(start)
        best_probe = probed.probe(best)
        _, given, target = probed.rows
        rounds = play(probed.white_x, given, target, probed.categorical, start)
        steps, stalls, lowest = 0, 0, best_probe.gain
        while steps < self.max_steps and stalls < _PATIENCE:
            if best_probe.at_chance(self.tolerance):
                break
            stretch = min(_PROBE_EVERY, self.max_steps - steps)
            steps += stretch
            directions = probed.from_white(next(itertools.islice(rounds, stretch - 1, None)))
            probe = probed.probe(directions)
            stalls = 0 if probe.gain < _PROGRESS * lowest else stalls + 1
            lowest = min(lowest, probe.gain)
            if probe.weaker_than(best_probe):
                best, best_probe = directions, probe
        return best, best_probe, steps

    def _start(self, probed: ProbedRows) -> np.ndarray:
        width = probed.white.shape[1]
        columns = np.random.default_rng(self.seed).normal(size=(width, self.rank))
        if self.start == "closed_form":
            columns = np.hstack([probed.strongest_directions(), columns])
        return orthonormal(columns[:, : self.rank])

    def _warn(self, report: Report, needed: int) -> None:
        if self.rank < needed:
            cause = f"`rank` is too low: {self.rank}, where hiding this concept takes {needed}."
        else:
            cause = "Raise `max_steps` or `tolerance`, or use `start='closed_form'`."
        warnings.warn(
            f"R-LACE has not converged: after {report.steps} steps a linear probe still finds "
            f"the concept, and scores {report.score:.3f} against {report.chance:.3f} by chance. "
            + cause,
            LeakWarning,
            stacklevel=3,
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "start": self.start, "max_steps": self.max_steps}
