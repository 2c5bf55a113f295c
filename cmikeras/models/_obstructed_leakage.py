"""A kernel measure of what a subspace reveals about a label, beyond its own (conditional HSIC)."""

from keras import ops

from cmikeras._core.devices import known_rows, one_hot
from cmikeras._core.types import Tensor

_RIDGE = 1e-4
_NEAR = 0.25  # Values of a continuous label count as alike within this many deviations.


def label_columns(label: Tensor, classes: int | None) -> tuple[Tensor, Tensor]:
    """One-hot classes or values standardised over the batch, and 1.0 for each labelled row."""
    if classes:
        columns = one_hot(label, classes)
        return columns, ops.sum(columns, axis=1)
    known = known_rows(label, None)
    values, count = ops.where(known > 0, label, 0.0), ops.maximum(ops.sum(known), 1.0)
    values = (values - ops.sum(values) / count) * known
    return values[:, None] * ops.rsqrt(ops.sum(ops.square(values)) / count + 1e-30), known


def alike(columns: Tensor, known: Tensor, classes: int | None) -> Tensor:
    """How far each two rows share a label, from 0 to 1."""
    if classes:
        return columns @ ops.transpose(columns)
    distance = (columns - ops.transpose(columns)) / _NEAR
    return ops.exp(-ops.square(distance)) * known * known[:, None]


def similarity(subspace: Tensor, weights: Tensor | None = None) -> Tensor:
    """A linear kernel plus Gaussian ones of three widths, between each two rows.

    The subspace is whitened first, so that shrinking a direction hides nothing. Rows whose
    `weights` are zero play no part in that.
    """
    width = subspace.shape[1]
    present = ops.ones_like(subspace[:, :1]) if weights is None else ops.sign(weights)[:, None]
    count = ops.maximum(ops.sum(present), 1.0)
    centred = (subspace - ops.sum(subspace * present, axis=0) / count) * present
    covariance = ops.transpose(centred) @ centred / count
    ridge = _RIDGE * ops.trace(covariance) / width + 1e-12
    inverse = ops.inv(covariance + ridge * ops.eye(width, dtype="float32"))
    scaled = centred @ inverse / width
    linear, lengths = scaled @ ops.transpose(centred), ops.sum(scaled * centred, axis=1)
    wide = ops.exp(2 * linear - lengths - lengths[:, None])
    medium = ops.square(ops.square(wide))
    return 0.25 * linear + wide + 2 * medium + 2 * ops.square(ops.square(medium))


def leakage(kernel: Tensor, pairs: Tensor, columns: Tensor, known: Tensor) -> Tensor:
    """Among `pairs` of rows, how much more alike the codes are where the label `columns` agree.

    Its mean over all conditional shuffles of the label is subtracted in closed form. So it is
    zero on average without a leak, and the encoder gains nothing by bunching its codes.
    """
    pairs = pairs * known * known[:, None]
    sizes = ops.sum(pairs, axis=1, keepdims=True)
    residual = columns - pairs @ columns / ops.maximum(sizes, 1.0)
    rows = ops.arange(ops.shape(known)[0], dtype="int32")
    others = pairs * ops.cast(ops.not_equal(rows, rows[:, None]), "float32")
    agreement = others * (residual @ ops.transpose(residual))
    totals = pairs @ ops.sum(agreement, axis=1, keepdims=True)
    counts = pairs @ ops.sum(others, axis=1, keepdims=True)
    shuffled = others * totals / ops.maximum(counts, 1.0)
    return ops.sum(kernel * (agreement - shuffled)) / ops.maximum(ops.sum(sizes), 1.0)
