"""What R-LACE and INLP share: an orthogonal projection of a chosen rank, judged by a probe."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from cmikeras._core.checks import check_integer, check_number
from cmikeras.layers._batches import Batch
from cmikeras.layers._eraser import Eraser
from cmikeras.layers._probed_rows import Probe, ProbedRows


class Report(NamedTuple):
    """How a fresh linear probe does on the projection that the layer holds."""

    score: float  # Accuracy; R^2 for several concepts, or if any label is a float.
    chance: float  # The score from `given` alone, or from nothing.
    converged: bool
    steps: int


class OrthogonalEraser(Eraser):
    def __init__(
        self, rank: int = 1, *, tolerance: float = 0.0015, seed: int | None = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.rank = check_integer("rank", rank)
        self.tolerance = check_number("tolerance", tolerance, high=1.0)
        # A seed drawn at random would differ between workers, and so would their projections.
        self.seed = 0 if seed is None else check_integer("seed", seed, minimum=0) % 2**31

    def _room(self, width: int) -> int:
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
        directions, probe, rounds = self._search(probed)
        basis = probed.to_features(directions, self.rank)
        report = Report(probe.score, probe.chance, probe.at_chance(self.tolerance), rounds)
        if not report.converged:
            # Before storing, since a filter may turn the warning into an error.
            self._warn(report, needed=probed.concept_span().shape[1])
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

    def _search(self, probed: ProbedRows) -> tuple[np.ndarray, Probe, int]:
        """At most `rank` standardised directions, their probe, and the steps taken."""
        raise NotImplementedError

    def _warn(self, report: Report, needed: int) -> None:
        """Say that the concept is still visible."""

    def get_config(self) -> dict[str, Any]:
        own = {"rank": self.rank, "tolerance": self.tolerance, "seed": self.seed}
        return {**super().get_config(), **own}
