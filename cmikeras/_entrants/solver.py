"""Linear heads with a ridge penalty, solved for any smooth loss of their outputs."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import optimize

from cmikeras._encoders.linear import Design

# From `(outputs, rows)`, which NumPy reduces faster, to the mean loss and its gradient.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]

_CURVATURE = 0.1  # About that of a cross-entropy. It only scales the solver's steps.
_OPTIONS = {"maxiter": 200, "ftol": 1e-5, "gtol": 1e-5, "maxcor": 20}


@dataclasses.dataclass(frozen=True)
class Barred:
    """The kernel's `columns` must be orthogonal to these `(features, count)` directions."""

    columns: slice
    directions: np.ndarray


def solve(
    design: Design,
    loss: Loss,
    width: int,
    penalties: np.ndarray,
    barred: Sequence[Barred] = (),
    *,
    curvature: float = _CURVATURE,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A kernel and a bias on `design` for each penalty. Each starts from the one before."""
    kernel, bias = np.zeros((len(design.variances), width)), np.zeros(width)
    for penalty in penalties:
        scales = (curvature * design.variances + penalty)[:, None] ** -0.5
        bases = [(each.columns, _basis(each.directions * scales)) for each in barred]
        problem = _Problem(design, loss, penalty, scales, curvature**-0.5, bases)
        start = np.vstack([kernel / scales, bias / problem.bias_scale]).ravel()
        best = optimize.minimize(problem, start, jac=True, method="L-BFGS-B", options=_OPTIONS)
        kernel, bias = problem.unpack(best.x)
        yield kernel, bias


def _basis(directions: np.ndarray) -> np.ndarray:
    vectors, sizes, _ = np.linalg.svd(directions, full_matrices=False)
    return vectors[:, sizes > 1e-5 * sizes.max(initial=0)]


@dataclasses.dataclass(frozen=True)
class _Problem:
    """In units where the objective is about equally curved in every direction."""

    design: Design
    loss: Loss
    penalty: float
    scales: np.ndarray
    bias_scale: float
    bases: list[tuple[slice, np.ndarray]]

    def unpack(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = values.reshape(len(self.scales) + 1, -1)
        return self._allowed(table[:-1]) * self.scales, table[-1] * self.bias_scale

    def _allowed(self, kernel: np.ndarray) -> np.ndarray:
        kernel = kernel.copy()
        for columns, basis in self.bases:
            kernel[:, columns] -= basis @ (basis.T @ kernel[:, columns])
        return kernel

    def __call__(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, bias = self.unpack(values)
        value, slopes = self.loss(np.ascontiguousarray(self.design.times(kernel).T) + bias[:, None])
        gradient = self.design.transposed_times(slopes.T) + self.penalty * kernel
        parts = [self._allowed(gradient * self.scales), slopes.sum(axis=1) * self.bias_scale]
        return value + self.penalty * np.sum(kernel**2) / 2, np.vstack(parts).ravel()
