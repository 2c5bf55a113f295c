"""Measure the dependence between a trained model's subspaces that the labels do not explain."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cmikeras._core.attributes import (
    CONTINUOUS,
    Labels,
    check_attributes,
    check_labels,
    check_names,
    is_labelled,
)
from cmikeras._core.checks import check_integer, check_seed
from cmikeras.evaluation._audit_critics import PAIRS_AT_ONCE, Critics, Half, shuffles

_MINIMUM_ROWS = 40
_MINIMUM_CLASS = 4  # Two rows to swap in each half.
_FEW_VALUES = 10
# An overfitted critic gives a better bound when it is scaled down, and 0 is the bound of 0 nats.
_SCALES = np.linspace(0, 1, 5)


def audit(
    subspaces: Mapping[str, ArrayLike],
    labels: Mapping[str, ArrayLike],
    *,
    attributes: Mapping[str, int | str] | None = None,
    permutations: int = 199,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Estimate, for each attribute, I(its subspace; the other subspaces | its label), in nats.

    This is what the CMI penalty drives to zero, measured by critics that the model has never
    met. They learn on half of the rows to tell true pairs of subspaces from pairs shuffled among
    rows with the same label, and are scored on the other half. The estimate is a lower bound up
    to sampling error: dependence that no critic finds is not counted.

    Pass distinct rows that the model was not trained on. A repeated row looks like dependence.

    Args:
        subspaces: A dict from name to a `(rows, dimensions)` array, as `model.encode(x)` returns.
        labels: A label column for each subspace to audit. Integers are classes, with -1 for
            missing; floats are continuous, with NaN for missing. A subspace without a column
            only counts among the others.
        attributes: Each label's class count or `"continuous"`, where its dtype would mislead.
        permutations: The number of shuffles. The smallest p-value is `1 / (permutations + 1)`.
        seed: For the split, the critics and the shuffles.

    Returns:
        A row per attribute: `nats` and its `standard_error`; the `p_value` for conditional
        independence; the `rows` used; and the rows left out because their label is `missing` or
        their class is too `rare` to shuffle (under four rows).

    Example:
        >>> import numpy as np
        >>> from cmikeras.evaluation import audit
        >>> rng = np.random.default_rng(0)
        >>> labels = {"a": rng.integers(2, size=600), "b": rng.integers(2, size=600)}
        >>> a = labels["a"] + rng.normal(size=600)
        >>> leaky = {"a": a, "b": labels["b"] + a + rng.normal(size=600)}
        >>> audit(leaky, labels)["p_value"].to_dict()
        {'a': 0.005, 'b': 0.005}
    """
    permutations = check_integer("permutations", permutations, minimum=19)
    seed = check_seed(seed)
    codes = _check_subspaces(subspaces)
    columns = _check_columns(labels, attributes, codes)
    usable = {name: _usable_rows(name, column) for name, column in columns.items()}

    results = {}
    for index, (name, column) in enumerate(columns.items()):
        rows, label = usable[name]
        others = np.hstack([code for other, code in codes.items() if other != name])
        rng = np.random.default_rng([seed, index])
        missing = int((~is_labelled(column)).sum())
        results[name] = {
            **_measure(codes[name][rows], others[rows], label, permutations, rng),
            "rows": len(rows),
            "missing": missing,
            "rare": len(column) - missing - len(rows),
        }
    return pd.DataFrame.from_dict(results, orient="index").rename_axis("attribute")


def _measure(
    own: np.ndarray,
    others: np.ndarray,
    label: np.ndarray,
    permutations: int,
    rng: np.random.Generator,
) -> dict[str, float]:
    # Dealing the sorted rows out in turn gives both halves the same labels.
    order = np.lexsort((rng.random(len(label)), label))
    first, second = (
        Half(own[rows], others[rows], label[rows]) for rows in (order[::2], order[1::2])
    )
    folds = [
        _held_out(Critics(train, rng), test, permutations, rng)
        for train, test in ((first, second), (second, first))
    ]
    # The Donsker-Varadhan bound, (critics, scales): E_true[T] - log E_shuffled[exp T].
    bounds = np.mean(
        [true.mean(axis=1)[:, None] * _SCALES - normaliser for true, _, normaliser in folds], axis=0
    )
    critic, scale = np.unravel_index(bounds.argmax(), bounds.shape)
    scores = np.concatenate([true[critic] for true, _, _ in folds])

    # The two folds depend on each other, so the test takes one, which keeps it exact.
    true, shuffled, _ = folds[0]
    means = np.column_stack([true.mean(axis=1), shuffled])
    spread = means.std(axis=1, keepdims=True) + 1e-9
    statistics = ((means - means.mean(axis=1, keepdims=True)) / spread).max(axis=0)
    return {
        "nats": max(0.0, float(bounds.max())),
        "standard_error": float(_SCALES[max(scale, 1)] * scores.std() / np.sqrt(len(scores))),
        "p_value": float(np.mean(statistics >= statistics[0] - 1e-4)),
    }


def _held_out(
    critics: Critics, half: Half, permutations: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Score the true pairs and the shuffled ones.

    Returns the true pairs' scores, (critics, rows); each shuffle's mean score, (critics,
    permutations); and log E_shuffled[exp(scale * score)], (critics, scales).
    """
    half = critics.standardise(half)
    groups = half.groups()
    rows, sizes = np.arange(len(groups)), np.bincount(groups)[groups]
    means, sums, total = [], 0.0, 0.0
    step = max(1, PAIRS_AT_ONCE // len(rows))
    for done in range(0, permutations, step):
        partners = shuffles(groups, min(step, permutations - done), rng)
        scores = critics.score(half, partners)
        means.append(scores.mean(axis=2))
        # A row that drew itself is a true pair. The other pairs of its group make up its weight.
        weights = ((partners != rows) * sizes / (sizes - 1)).ravel()
        total += weights.sum()
        sums += np.exp(scores.reshape(len(scores), 1, -1) * _SCALES[:, None]) @ weights
    true = critics.score(half, rows[None])[:, 0]
    return true, np.hstack(means), np.log(sums / total)


def _check_subspaces(subspaces: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    if not isinstance(subspaces, Mapping):
        raise TypeError(
            "`subspaces` must be a dict from name to array, as `model.encode(x)` returns. "
            f"Received: {type(subspaces).__name__}."
        )
    if len(subspaces) < 2:
        raise ValueError(f"`subspaces` must hold two or more. Received: {list(subspaces)}.")
    codes = {}
    for name, values in subspaces.items():
        code = np.asarray(values, dtype="float64")
        if code.ndim not in (1, 2) or not code.size:
            raise ValueError(
                f"`subspaces['{name}']` must be (rows, dimensions). Received: shape {code.shape}."
            )
        if not np.isfinite(code).all():
            raise ValueError(
                f"`subspaces['{name}']` must be finite. Received: NaN or inf. "
                "The model's training may have diverged."
            )
        codes[name] = code.reshape(len(code), -1)
    lengths = {name: len(code) for name, code in codes.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"`subspaces` must all have the same rows. Received: {lengths}.")
    return codes


def _check_columns(
    labels: Mapping[str, ArrayLike],
    attributes: Mapping[str, int | str] | None,
    codes: dict[str, np.ndarray],
) -> Labels:
    if isinstance(labels, pd.DataFrame):
        labels = {name: labels[name].to_numpy() for name in labels.columns}
    check_names(labels, None, "labels")
    unknown = [name for name in labels if name not in codes]
    if unknown:
        raise ValueError(
            f"`labels` must be named after the subspaces, {list(codes)}. Received: {unknown}."
        )
    rows = len(next(iter(codes.values())))
    if attributes is not None:
        return check_labels(labels, check_attributes(attributes), rows=rows)
    columns: dict[str, np.ndarray] = {}
    for name in filter(labels.__contains__, codes):
        kind = {name: CONTINUOUS} if np.asarray(labels[name]).dtype.kind == "f" else None
        columns |= check_labels({name: labels[name]}, kind, rows=rows)
    return columns


def _usable_rows(name: str, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that can be shuffled, and their labels: floats, or classes without gaps."""
    rows = np.flatnonzero(is_labelled(column))
    values, classes, counts = np.unique(column[rows], return_inverse=True, return_counts=True)
    if column.dtype.kind == "f" and len(values) > _FEW_VALUES:
        label = column[rows].astype("float64")
    else:
        rows = rows[counts[classes] >= _MINIMUM_CLASS]
        label = np.unique(column[rows], return_inverse=True)[1]
    if len(rows) < _MINIMUM_ROWS:
        raise ValueError(
            f"`labels['{name}']` must label at least {_MINIMUM_ROWS} rows, in classes of "
            f"{_MINIMUM_CLASS} or more. Received: {len(rows)} such rows of {len(column)}. Pass "
            "more rows, or floats if the attribute is continuous."
        )
    return rows, label
