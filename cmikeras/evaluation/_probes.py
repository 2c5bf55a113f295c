"""What each subspace reveals about each attribute, on held-out rows."""

import itertools
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPClassifier, MLPRegressor

from cmikeras._core.attributes import CONTINUOUS, Labels, check_labels, check_names, is_labelled
from cmikeras._core.checks import check_choice, check_seed
from cmikeras._core.linalg import whitening
from cmikeras._core.types import ArrayLike

_PROBES = ("linear", "nonlinear")


def probe_table(
    codes: Mapping[str, ArrayLike],
    labels: Mapping[str, ArrayLike],
    test_codes: Mapping[str, ArrayLike],
    test_labels: Mapping[str, ArrayLike],
    *,
    probes: Sequence[str] = _PROBES,
    within: bool = True,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Probe every subspace for every attribute, fitting on some rows and scoring on others.

    The linear probe is logistic or ridge regression, and the nonlinear one a network with two
    hidden layers of 64. Both see whitened codes, so a leak cannot hide in a thin direction.

    Args:
        codes: Subspace name to `(rows, width)`, as from a model's `encode`.
        labels: Attribute name to integer classes or float values. Missing ones are left out.
        test_codes: The same subspaces for held-out rows.
        test_labels: Their labels.
        probes: Any of `"linear"` and `"nonlinear"`.
        within: Also fit a probe inside each class of each other attribute, and pool their
            answers. With correlated attributes, only this tells a leak from the correlation.
        seed: Fixes the nonlinear probe.

    Returns:
        A row for each `subspace`, `attribute`, `within` (an attribute, or `"overall"`) and
        `probe`. `score` is accuracy, or R^2 for floats. `chance` is the score of guessing the
        fitted rows' commonest class or mean, and `rows` counts the held-out rows.

    Raises:
        ValueError: If the two sets of codes differ in subspaces or widths, or an attribute has no
            labelled row.

    >>> rng = np.random.default_rng(0)
    >>> label = np.arange(200) % 2
    >>> codes = {"shape": rng.normal(size=(200, 2)) + 9 * label[:, None]}
    >>> first, second = ({"shape": part} for part in np.split(codes["shape"], 2))
    >>> labels = {"shape": label[:100]}
    >>> probe_table(first, labels, second, labels, probes=["linear"])
      subspace attribute   within   probe  score  chance  rows
    0    shape     shape  overall  linear    1.0     0.5   100
    """
    probes = [probes] if isinstance(probes, str) else list(probes)
    for probe in probes or [""]:
        check_choice("probes", probe, _PROBES)
    seed = check_seed(seed)
    codes, test_codes = _check_codes(codes, "codes"), _check_codes(test_codes, "test_codes")
    widths, test_widths = ({n: z.shape[1] for n, z in c.items()} for c in (codes, test_codes))
    if widths != test_widths:
        raise ValueError(
            f"`test_codes` must have the subspaces and widths of `codes`, {widths}. "
            f"Received: {test_widths}."
        )
    labels = _check_labels(labels, None, codes, "labels")
    test_labels = _check_labels(test_labels, labels, test_codes, "test_labels")
    classes = [name for name, column in labels.items() if within and column.dtype.kind != "f"]

    table = []
    for subspace, attribute in itertools.product(codes, labels):
        for given in [None, *(name for name in classes if name != attribute)]:
            fitted = _rows(codes[subspace], labels, attribute, given)
            held_out = _rows(test_codes[subspace], test_labels, attribute, given)
            if not (len(fitted[0]) and len(held_out[0])):
                if given:  # No row has both labels.
                    continue
                raise ValueError(
                    f"`labels` and `test_labels` must both have labelled rows for '{attribute}'. "
                    f"Received: {len(fitted[0])} and {len(held_out[0])}."
                )
            chance = _score(None, fitted, held_out, seed)
            for probe in probes:
                score = _score(probe, fitted, held_out, seed)
                row = subspace, attribute, given or "overall", probe, score, chance
                table.append((*row, len(held_out[0])))
    columns = ["subspace", "attribute", "within", "probe", "score", "chance", "rows"]
    return pd.DataFrame(table, columns=columns)


def _check_codes(codes: Mapping[str, ArrayLike], argument: str) -> dict[str, np.ndarray]:
    if not isinstance(codes, Mapping) or not codes:
        raise TypeError(
            f"`{argument}` must be a dict from subspace name to an array, as `encode` returns. "
            f"Received: {type(codes).__name__}."
        )
    checked = {name: np.asarray(z, "float64") for name, z in codes.items()}
    shapes = {name: z.shape for name, z in checked.items()}
    if any(len(s) != 2 or not s[1] for s in shapes.values()) or (
        len({s[0] for s in shapes.values()}) > 1
    ):
        raise ValueError(
            f"`{argument}` must hold arrays (rows, width) of the same length. Received: {shapes}."
        )
    bad = [name for name, z in checked.items() if not np.isfinite(z).all()]
    if bad:
        raise ValueError(f"`{argument}` must be finite. Received: NaN or infinity in {bad}.")
    return checked


def _check_labels(
    labels: Mapping[str, ArrayLike], like: Labels | None, codes: Labels, argument: str
) -> Labels:
    if hasattr(labels, "columns"):
        labels = dict(labels)
    check_names(labels, like, argument)
    rows = len(next(iter(codes.values())))
    checked: Labels = {}
    for name, column in (like or labels).items():
        kind = {name: CONTINUOUS} if np.asarray(column).dtype.kind == "f" else None
        checked |= check_labels({name: labels[name]}, kind, rows=rows, argument=argument)
    return checked


def _rows(z: np.ndarray, labels: Labels, attribute: str, given: str | None) -> tuple:
    groups = labels[given] if given else np.zeros(len(z), "int32")
    keep = is_labelled(labels[attribute]) & (groups >= 0)
    return z[keep], labels[attribute][keep], groups[keep]


def _score(probe: str | None, fitted: tuple, held_out: tuple, seed: int) -> float:
    (z, y, groups), (test_z, test_y, test_groups) = fitted, held_out
    predictions = np.empty_like(test_y)
    for group in np.unique(test_groups):
        rows, test_rows = groups == group, test_groups == group
        if rows.any():
            predictions[test_rows] = _predict(probe, z[rows], y[rows], test_z[test_rows], seed)
        else:
            predictions[test_rows] = _guess(y)
    if y.dtype.kind == "f":
        return float(r2_score(test_y, predictions))
    return float(np.mean(predictions == test_y))


def _guess(y: np.ndarray) -> ArrayLike:
    if y.dtype.kind == "f":
        return y.mean()
    classes, counts = np.unique(y, return_counts=True)
    return classes[counts.argmax()]


def _predict(
    probe: str | None, z: np.ndarray, y: np.ndarray, test_z: np.ndarray, seed: int
) -> ArrayLike:
    if probe is None or (y == y[0]).all() or (z == z[0]).all():
        return _guess(y)
    white = whitening(np.atleast_2d(np.cov(z - z[0], rowvar=False)))
    z, test_z = (z - z.mean(axis=0)) @ white, (test_z - z.mean(axis=0)) @ white
    continuous = y.dtype.kind == "f"
    if probe == "linear":
        model = Ridge() if continuous else LogisticRegression(C=10, max_iter=300)
    else:
        model = (MLPRegressor if continuous else MLPClassifier)(
            hidden_layer_sizes=(64, 64),
            learning_rate_init=5e-3,
            alpha=1e-2,
            max_iter=60,
            random_state=seed,
        )
        z, test_z = z.astype("float32"), test_z.astype("float32")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The epochs are a fixed budget.
        if continuous:
            return model.fit(z, (y - y.mean()) / y.std()).predict(test_z) * y.std() + y.mean()
        return model.fit(z, y).predict(test_z)
