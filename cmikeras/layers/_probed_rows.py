"""Rows held in memory, and the linear probe that judges a projection of them."""

import warnings
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cmikeras._core.linalg import (
    complete,
    inverse_scale,
    leading_directions,
    orthonormal,
    whitening,
)
from cmikeras.layers._batches import Batch, Design

_NO_GAIN = 1e-6


class Rows(NamedTuple):
    x: np.ndarray  # (rows, width) in float32: standardised, less what `given` explains.
    given: np.ndarray  # (rows, columns), whitened, with a constant.
    target: np.ndarray  # (rows, classes) one-hot, or (rows, values) standardised.


class Probe(NamedTuple):
    score: float  # Accuracy, or R^2 for floats.
    chance: float  # The score without the features.
    gain: float  # The share of the loss that the features remove.
    weights: np.ndarray  # (width, outputs)

    def at_chance(self, tolerance: float) -> bool:
        # Accuracy alone is blind to a rare class, so the loss must agree.
        return max(self.score - self.chance, self.gain) <= tolerance

    def weaker_than(self, other: "Probe") -> bool:
        return self.gain < other.gain and self.score <= max(other.score, other.chance)


class ProbedRows:
    """What R-LACE and INLP work on.

    A linear predictor of projected features is a predictor whose weights are orthogonal to the
    removed directions. That stays true in whitened coordinates, so the search runs there, where
    one step size suits any data, and `to_features` maps its result back.
    """

    def __init__(self, batches: Iterable[Batch], validation: Iterable[Batch] | None = None) -> None:
        design = Design()
        x, labels = _collect(design, batches)
        self.categorical = design.categorical
        self._concept_columns, self._given_columns = design.concept, design.given
        self._label_mean = labels.mean(axis=0)
        centred = labels - self._label_mean
        covariance = centred.T @ centred / len(x)
        unexplained = centred @ design.unexplained(covariance)
        self._target_scale = inverse_scale(np.diag(covariance)[design.concept])
        self._given_white = np.zeros((0, 0))
        if design.given:
            self._given_white = whitening(covariance[np.ix_(design.given, design.given)])

        self._origin = x[0].astype("float64")
        x = x - self._origin
        given = self._given(labels)
        self._explained = given.T @ x / len(x)
        variance = np.einsum("ij,ij->j", x, x) / len(x) - self._explained[0] ** 2
        self._deviation, self._scale = np.sqrt(variance.clip(0)), inverse_scale(variance)
        # The concept's correlations with the features; removing their span hides it.
        self._cross = self._scale[:, None] * (x.T @ unexplained) / len(x)
        self.rows = self._rows(x, labels)
        self._held_out = None
        if validation is not None:
            held_x, held_labels = _collect(design, validation)
            if held_x.shape[1] != x.shape[1] or held_labels.shape[1] != labels.shape[1]:
                raise ValueError(
                    "`validation_data` must have the width of `x` and no class that the adapted "
                    f"rows lack. Received: width {held_x.shape[1]} against {x.shape[1]}, and "
                    f"{held_labels.shape[1] - labels.shape[1]} new classes or labels."
                )
            self._held_out = self._rows(held_x - self._origin, held_labels)
        self._baseline = self._fit(self.rows, self._held_out)[:2]

    def _given(self, labels: np.ndarray) -> np.ndarray:
        white = (labels - self._label_mean)[:, self._given_columns] @ self._given_white
        return np.hstack([np.ones((len(labels), 1)), white])

    def _rows(self, x: np.ndarray, labels: np.ndarray) -> Rows:
        """Overwrites `x`, which is measured from the origin."""
        given, target = self._given(labels), labels[:, self._concept_columns]
        if not self.categorical:
            target = (target - self._label_mean[self._concept_columns]) * self._target_scale
        x -= given @ self._explained
        x *= self._scale
        return Rows(*(part.astype("float32") for part in (x, given, target)))

    @cached_property
    def _correlation(self) -> np.ndarray:
        x = self.rows.x.astype("float64")
        return x.T @ x / len(x)

    @cached_property
    def white(self) -> np.ndarray:
        """From standardised to whitened coordinates."""
        return whitening(self._correlation, np.ones(len(self._scale)))

    @cached_property
    def white_x(self) -> np.ndarray:
        return self.rows.x @ self.white.astype("float32")

    @cached_property
    def concept_span(self) -> np.ndarray:
        """The directions whose removal hides the concept, in standardised coordinates."""
        return leading_directions(self._cross)

    def strongest_directions(self) -> np.ndarray:
        """The same span in whitened coordinates, ordered by canonical correlation."""
        return leading_directions(self.white.T @ self._cross)

    def from_white(self, basis: np.ndarray) -> np.ndarray:
        """Standardised directions whose removal hides what the whitened `basis` hides."""
        return self._correlation @ (self.white @ basis)

    def to_features(self, directions: np.ndarray, rank: int) -> np.ndarray:
        """An orthonormal basis in the units of `x`. Spare rank goes where `x` varies least."""
        # Constant features are kept out of the arithmetic. Its rounding errors would copy the
        # concept into them, faintly, and a probe that standardises its input would read it there.
        varying, constant = np.flatnonzero(self._deviation), np.flatnonzero(self._deviation == 0)
        constant = constant[: rank - directions.shape[1]]
        found = orthonormal((self._deviation[:, None] * directions)[varying])
        if found.shape[1] + len(constant) < rank:
            within = self._correlation * self._deviation * self._deviation[:, None]
            covariance = within + self._explained[1:].T @ self._explained[1:]
            found = complete(found, rank - len(constant), covariance[np.ix_(varying, varying)])
        basis = np.zeros((len(directions), rank))
        basis[varying, : found.shape[1]] = found
        basis[constant, found.shape[1] + np.arange(len(constant))] = 1
        return basis

    def normal_to(self, weights: np.ndarray) -> np.ndarray:
        """Standardised directions that equal whitened probe `weights` in the units of `x`."""
        return self._scale[:, None] ** 2 * (self.white @ weights)

    def probe(self, directions: np.ndarray, *, whiten: bool = True, seed: int = 0) -> Probe:
        """Fit a fresh probe on what is left after removing standardised `directions`."""
        white = self.white.astype("float32") if whiten else None
        basis = orthonormal(self.white.T @ directions if whiten else directions).astype("float32")

        def erase(rows: Rows | None) -> np.ndarray | None:
            if rows is None:
                return None
            x = rows.x if white is None else self.white_x if rows is self.rows else rows.x @ white
            return x - (x @ basis) @ basis.T

        score, loss, weights = self._fit(
            self.rows, self._held_out, erase(self.rows), erase(self._held_out), seed
        )
        chance, chance_loss = self._baseline
        gain = 1 - loss / chance_loss
        # A probe that learns nothing breaks ties between equal classes by rounding errors.
        return Probe(chance if abs(gain) < _NO_GAIN else score, chance, gain, weights)

    def _fit(
        self, rows: Rows, held_out: Rows | None, x: Any = None, held_x: Any = None, seed: int = 0
    ) -> tuple[float, float, np.ndarray]:
        """Score, loss and feature weights of a linear model of `given` and `x`."""
        from scipy.special import log_softmax
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression, Ridge

        inputs = rows.given if x is None else np.hstack([rows.given, x])
        if self.categorical:
            model = LogisticRegression(max_iter=200, random_state=seed)
            with warnings.catch_warnings():
                # Only separable classes stop it early, and then the score is settled.
                warnings.simplefilter("ignore", ConvergenceWarning)
                model.fit(inputs, rows.target.argmax(axis=1))
        else:
            model = Ridge(alpha=1e-4 * len(inputs), solver="lsqr").fit(inputs, rows.target)
        weights = np.atleast_2d(model.coef_)[:, rows.given.shape[1] :].T.astype("float64")
        if held_out is not None:
            rows = held_out
            inputs = rows.given if x is None else np.hstack([rows.given, held_x])
        target = rows.target.astype("float64")
        if not self.categorical:
            loss = np.mean((model.predict(inputs).reshape(target.shape) - target) ** 2)
            return float(1 - loss / target.var(axis=0).mean()), float(loss), weights
        logits = model.decision_function(inputs).astype("float64")
        if logits.ndim == 1:
            logits = np.stack([np.zeros_like(logits), logits], axis=1)
        loss = -np.mean(np.sum(target * log_softmax(logits, axis=1), axis=1))
        return float(np.mean(logits.argmax(axis=1) == target.argmax(axis=1))), float(loss), weights


def _collect(design: Design, batches: Iterable[Batch]) -> tuple[np.ndarray, np.ndarray]:
    # A generator may refill the buffer that it yielded, so each batch is copied.
    parts = [(x.copy(), labels) for x, labels in design.encode(batches)]
    if not parts:
        raise ValueError("`validation_data` must have labelled rows. Received: none.")
    columns = parts[-1][1].shape[1]
    labels = [np.pad(part, ((0, 0), (0, columns - part.shape[1]))) for _, part in parts]
    return np.concatenate([x for x, _ in parts]), np.concatenate(labels)
