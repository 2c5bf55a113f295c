"""The orthogonal erasers, which a linear probe judges: R-LACE, and its forerunner INLP."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from cmikeras._core.checks import check_choice, check_integer, check_number
from cmikeras._core.linalg import fantope, leading_directions, orthonormal
from cmikeras.layers._batches import Batch
from cmikeras.layers._eraser import Eraser
from cmikeras.layers._probed_rows import Probe, ProbedRows

_PROBE_EVERY = 25
_PATIENCE = 4  # Probes in a row that find no progress.
_PROGRESS = 0.999
_PREDICTOR_RATE = 1.0
_ADVERSARY_RATE = 0.5
# While an eigenvalue of P is below 1, a predictor without decay grows until it undoes P.
_DECAY = 1e-3
_SPARE_COLUMNS = 16


class Report(NamedTuple):
    """How a fresh linear probe does on the projection that the layer holds."""

    score: float  # Accuracy; R^2 for several concepts, or if any label is a float.
    chance: float  # The score from `given` alone, or from nothing.
    converged: bool
    steps: int


class OrthogonalEraser(Eraser):
    def __init__(
        self,
        rank: int | None = None,
        *,
        max_rank: int | None = None,
        tolerance: float = 0.0015,
        seed: int | None = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(max_rank, **kwargs)
        self.rank = None if rank is None else check_integer("rank", rank)
        self.tolerance = check_number("tolerance", tolerance, high=1.0)
        # A seed drawn at random would differ between workers, and so would their projections.
        self.seed = 0 if seed is None else check_integer("seed", seed, minimum=0) % 2**31

    def _room(self, width: int) -> int:
        if self.rank is None:
            return super()._room(width)
        if self.rank >= width:
            raise ValueError(
                f"`rank` must be below the width of the features, {width}, or nothing would be "
                f"left. Received: {self.rank}. Lower it, or use wider features."
            )
        return self.rank

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        # A weight, so that it travels with the projection: the report, then 1 once adapted.
        self._report = self._zeros("report", (5,))

    @property
    def report(self) -> Report | None:
        """The probe's `score`, `chance`, `converged` and `steps`; `None` before `adapt`."""
        if not self.built:
            return None
        score, chance, converged, steps, adapted = ops.convert_to_numpy(self._report).tolist()
        return Report(score, chance, bool(converged), int(steps)) if adapted else None

    def adapt(
        self,
        x: Any,
        concept: Any = None,
        given: Any = None,
        *,
        steps: int | None = None,
        validation_data: Any = None,
    ) -> None:
        """Find the projection, with all rows in memory. It replaces any earlier one.

        `x` is features `(rows, ..., width)` or a dataset of batches, `concept` is classes or
        floats, and `given` is labels whose information must survive; see `LEACE.adapt`.
        `validation_data` is arrays `(x, concept)` or `(x, concept, given)` to score the probe on.
        Without it, the probe is scored on the rows that it was fitted to.
        """
        probed = ProbedRows(
            self._batches(x, concept, given, steps), self._held_out(validation_data)
        )
        width, needed = probed.concept_span.shape
        if self.rank is None:
            if needed >= width:
                raise ValueError(
                    f"Hiding `concept` takes all {width} directions of `x`, so nothing would be "
                    "left. Use wider features, or hide a part of it with a lower `rank`."
                )
            self._check_room(width, needed)
        directions, probe, rounds = self._search(probed, self.rank or needed)
        basis = probed.to_features(directions, self.rank or directions.shape[1])
        report = Report(probe.score, probe.chance, probe.at_chance(self.tolerance), rounds)
        if not report.converged:
            # Before storing, since a filter may turn the warning into an error.
            self._warn(report, needed)
        self._store(np.zeros(len(basis)), basis, basis.T)
        self._report.assign(np.array([*report, 1], self.dtype))

    def _held_out(self, data: Any) -> Iterator[Batch] | None:
        if data is None:
            return None
        if not isinstance(data, tuple | list) or len(data) not in (2, 3):
            raise TypeError(
                "`validation_data` must be `(x, concept)` or `(x, concept, given)`. "
                f"Received: {type(data).__name__}."
            )
        return self._batches(data[0], data[1], data[2] if len(data) == 3 else None, None)

    def _search(self, probed: ProbedRows, rank: int) -> tuple[np.ndarray, Probe, int]:
        """The standardised directions to remove, their probe, and the steps taken."""
        raise NotImplementedError

    def _warn(self, report: Report, needed: int) -> None:
        """Say that the concept is still visible."""

    def get_config(self) -> dict[str, Any]:
        own = {"rank": self.rank, "tolerance": self.tolerance, "seed": self.seed}
        return {**super().get_config(), **own}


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
        rank: How many directions to remove. By default as many as hide the concept: one fewer
            than its classes, or one for each amount.
        max_rank: Without a `rank`, the room in the weights, as for `LEACE`.
        start: `"closed_form"` starts from the best projection for a squared loss, which is
            already the equilibrium when the rank suffices. `"random"` leaves it all to the game.
        max_steps: The most rounds of the game. With 0 the start is returned.
        tolerance: How far above chance the probe may end.
        seed: Fixes the random start.

    >>> rng = np.random.default_rng(0)
    >>> concept = np.arange(600) % 2
    >>> x = rng.normal(size=(600, 5)) + concept[:, None]
    >>> eraser = RLACE()
    >>> eraser.adapt(x, concept)
    >>> eraser.report
    Report(score=0.5, chance=0.5, converged=True, steps=0)
    >>> int(np.linalg.matrix_rank(eraser.matrix))
    4
    """

    def __init__(
        self,
        rank: int | None = None,
        *,
        max_rank: int | None = None,
        start: str = "closed_form",
        max_steps: int = 1000,
        tolerance: float = 0.0015,
        seed: int | None = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(rank, max_rank=max_rank, tolerance=tolerance, seed=seed, **kwargs)
        check_choice("start", start, ["closed_form", "random"])
        self.start = start
        self.max_steps = check_integer("max_steps", max_steps, minimum=0)

    def _search(self, probed: ProbedRows, rank: int) -> tuple[np.ndarray, Probe, int]:
        if not rank or (self.start == "closed_form" and probed.concept_span.shape[1] <= rank):
            # Nothing here is cubic in the width, or needs a product of `x` with itself.
            probe = probed.probe(probed.concept_span, whiten=False)
            if probe.at_chance(self.tolerance):
                return probed.concept_span, probe, 0
        start = np.random.default_rng(self.seed).normal(size=(probed.white.shape[1], rank))
        if self.start == "closed_form":
            start = np.hstack([probed.strongest_directions(), start])
        start = orthonormal(start[:, :rank])
        best = probed.from_white(start)
        best_probe = probed.probe(best)
        _, given, target = probed.rows
        rounds = _play(probed.white_x, given, target, probed.categorical, start)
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

    def _warn(self, report: Report, needed: int) -> None:
        if self.rank and self.rank < needed:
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


def _play(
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


@keras.saving.register_keras_serializable(package="cmikeras")
class INLP(OrthogonalEraser):
    """Fit a linear probe, remove the directions of its weights, and repeat.

    A probe's weights need not point along the difference between the classes, so this can take
    many more directions than `RLACE`. It is the baseline, and `report` says what a low `rank`
    leaves. The layer is the identity until `adapt`.

    If the concept goes with your task, pass the task's labels to `adapt` as `given`. Without them,
    erasing removes part of the task too, and can be worse than doing nothing.

    Args:
        rank: How many directions to remove in all. By default it goes on until the probe is at
            chance. If room runs out first, its last step removes the classes' differences.
        max_rank: Without a `rank`, the room in the weights, as for `LEACE`.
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

    def _search(self, probed: ProbedRows, rank: int) -> tuple[np.ndarray, Probe, int]:
        width, span = len(probed.concept_span), probed.concept_span
        room = self.rank or max(min(self._room(width), width - 1) - rank, 0)
        directions, steps = np.zeros((width, 0)), 0
        while True:
            probe = probed.probe(directions, seed=self.seed)
            if self.rank is None and steps and probe.at_chance(self.tolerance):
                return directions, probe, steps
            # The weights of a softmax sum to zero over the classes, up to rounding.
            most = max(probe.weights.shape[1] - probed.categorical, 1)
            new = leading_directions(probe.weights)[:, : min(room - directions.shape[1], most)]
            if not new.size:
                break
            directions = np.hstack([directions, probed.normal_to(new)])
            steps += 1
        if self.rank:
            return directions, probe, steps
        directions = np.hstack([span, directions])
        return directions, probed.probe(directions, seed=self.seed), steps + 1
