"""Linear heads with a ridge penalty, solved for any smooth loss of their outputs."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from cmikeras._core.attributes import split
from cmikeras._core.groups import Sizes
from cmikeras._core.types import ArrayLike, Outputs
from cmikeras._data.rows import chunks
from cmikeras._features.design import Blocks, Design
from cmikeras.estimators._cure import Fit, trained_rows
from cmikeras.evaluation._folds import Pair
from cmikeras.evaluation._labelling import Labelling

# From `(outputs, rows)`, which NumPy reduces faster, to the mean loss and its gradient.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]

_PENALTIES = 10.0 ** -np.arange(1.5, 7.6, 0.5)  # On the mean loss, for rows of about length 1.
_STRONGEST = 100.0  # On the summed loss. With many rows, the path starts further down.
_PATIENCE = 2
_ENOUGH_ROWS = 300  # Held out in every group. Further folds would add little.
_CHEAP = 3_000_000  # Values in a design on which further folds are worth their time.
_OPTIONS = {"maxiter": 200, "ftol": 1e-5, "gtol": 1e-5, "maxcor": 20}


class Objective(NamedTuple):
    loss: Loss
    # Some outputs, and the `(rows, count)` columns that they must be uncorrelated with.
    constraints: Sequence[tuple[slice, np.ndarray]] = ()
    curvature: float = 0.1  # About that of a cross-entropy. It only scales the solver's steps.


@dataclasses.dataclass(frozen=True)
class LinearHeads:
    blocks: Callable[[ArrayLike], Blocks]
    kernel: np.ndarray
    bias: np.ndarray
    sizes: Sizes

    def outputs(self, x: ArrayLike) -> Outputs:
        parts = []
        for dense, sparse_part in map(self.blocks, chunks(x) if isinstance(x, np.ndarray) else [x]):
            first, second = np.split(self.kernel.astype(float), [dense.shape[1]])
            parts.append(dense @ first + sparse_part @ second + self.bias)
        return _by_label(np.vstack(parts), self.sizes)


def places(sizes: Sizes) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values()))
    return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


def _by_label(outputs: np.ndarray, sizes: Sizes) -> Outputs:
    return dict(zip(sizes, split(outputs, list(sizes.values())), strict=True))


def solve(
    blocks: Callable[[ArrayLike], Blocks],
    x: ArrayLike,
    labelling: Labelling,
    folds: list[Pair],
    sizes: Sizes,
    objective: Callable[[Labelling], Objective],
    judge: Callable[[Labelling], Callable[[Outputs], float]],
) -> Fit:
    """Weaken the penalty while the held-out rows' loss, by `judge`, falls. Then fit all rows."""
    design, everything = Design.of(blocks(x)), trained_rows(folds)
    folds = _enough(folds if design.size <= _CHEAP else folds[:1], labelling)
    width, rows = sum(sizes.values()), np.concatenate([held for _, held in folds])
    solvers = [_Solver(design.at(train), objective(labelling.at(train))) for train, _ in folds]
    held_out, loss = [design.at(held) for _, held in folds], judge(labelling.at(rows))
    found = [np.zeros((len(design.variances) + 1, width))] * len(folds)
    lowest, worse = math.inf, 0
    for penalty in _PENALTIES[_PENALTIES * len(folds[0][0]) <= _STRONGEST]:
        found = [each.solve(penalty, start) for each, start in zip(solvers, found, strict=True)]
        parts = [each.times(at[:-1]) + at[-1] for each, at in zip(held_out, found, strict=True)]
        outputs = _by_label(np.vstack(parts), sizes)
        value, worse = loss(outputs), worse + 1
        if value < lowest:
            lowest, worse, best = value, 0, (found[0], penalty, outputs)
        if worse == _PATIENCE:
            break
    if lowest == math.inf:
        raise FloatingPointError("The solver found no finite solution. Check the inputs' scale.")
    solution, penalty, outputs = best
    if len(folds[0][0]) < len(everything):
        solver = _Solver(design.at(everything), objective(labelling.at(everything)))
        solution = solver.solve(penalty, solution)  # The same penalty keeps the outputs' scale.
    kernel, bias = design.unrotated(solution[:-1], solution[-1])
    return Fit(LinearHeads(blocks, kernel, bias, sizes), rows, outputs)


def _enough(folds: list[Pair], labelling: Labelling) -> list[Pair]:
    counts = np.cumsum([labelling.at(held).counts for _, held in folds], axis=0)
    return folds[: 1 + np.count_nonzero(counts.min(axis=1) < _ENOUGH_ROWS)]


class _Solver:
    """A solution is a kernel, with the bias as its last row."""

    def __init__(self, design: Design, objective: Objective) -> None:
        self._design, self._objective = design, objective
        self._directions = [
            (outputs, design.transposed_times(columns))
            for outputs, columns in objective.constraints
        ]

    def solve(self, penalty: float, start: np.ndarray) -> np.ndarray:
        design, (loss, _, curvature) = self._design, self._objective
        # In these units the objective is about equally curved in every direction.
        scales = np.append(curvature * design.variances + penalty, curvature)[:, None] ** -0.5
        bases = [(outputs, _basis(each * scales[:-1])) for outputs, each in self._directions]

        def allowed(values: np.ndarray) -> np.ndarray:
            values = values.reshape(start.shape).copy()
            for outputs, basis in bases:
                values[:-1, outputs] -= basis @ (basis.T @ values[:-1, outputs])
            return values

        def problem(values: np.ndarray) -> tuple[float, np.ndarray]:
            solution = allowed(values) * scales
            kernel, bias = solution[:-1], solution[-1:].astype("float32")
            value, slopes = loss(np.ascontiguousarray(design.times(kernel).T) + bias.T)
            by_kernel = design.transposed_times(slopes.T) + penalty * kernel
            gradient = allowed(np.vstack([by_kernel, slopes.sum(axis=1)]) * scales)
            return value + penalty * np.sum(kernel**2) / 2, gradient.ravel()

        first = (start / scales).ravel()
        best = optimize.minimize(problem, first, jac=True, method="L-BFGS-B", options=_OPTIONS)
        return allowed(best.x) * scales


def _basis(directions: np.ndarray) -> np.ndarray:
    vectors, sizes, _ = np.linalg.svd(directions, full_matrices=False)
    return vectors[:, sizes > 1e-5 * sizes.max(initial=0)]
