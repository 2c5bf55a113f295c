"""Measure the dependence between a trained model's subspaces that the labels do not explain."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import SplineTransformer

from cmikeras._core.attributes import (
    CONTINUOUS,
    Labels,
    check_attributes,
    check_labels,
    check_names,
    is_labelled,
)
from cmikeras._core.checks import check_integer, check_seed

_MINIMUM_ROWS = 40
_MINIMUM_CLASS = 4  # Two rows to swap in each half.
_FEW_VALUES = 10
# An overfitted critic gives a better bound when it is scaled down, and 0 is the bound of 0 nats.
_SCALES = np.linspace(0, 1, 5)

PAIRS_AT_ONCE = 20_000
_NEIGHBOURS = 4
_LIMIT = 30  # On a score, so that one outlier cannot decide a mean.
_EPOCHS, _MAXIMUM_STEPS, _BATCH = 30, 2000, 200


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
    critics: "Critics", half: "Half", permutations: int, rng: np.random.Generator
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


# The critics: estimates of log p(own, others | label) / p(own | .) p(others | .)


class Half(NamedTuple):
    """Rows of one subspace, of the other subspaces and of the label, sorted by the label."""

    own: np.ndarray
    others: np.ndarray
    label: np.ndarray

    @property
    def continuous(self) -> bool:
        return self.label.dtype.kind == "f"

    def groups(self) -> np.ndarray:
        """The sets of rows that may be exchanged: classes, or runs of neighbouring values."""
        if not self.continuous:
            return self.label
        rows = len(self.label)
        return np.arange(rows) * (rows // _NEIGHBOURS) // rows


def shuffles(groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` uniform permutations within sorted `groups`, as (count, rows)."""
    return np.argsort(groups + rng.random((count, len(groups))), axis=1)


class Critics:
    """A Gaussian critic shared by all labels, one for each class, and a small network.

    The first needs the fewest rows, the second sees dependence that differs between classes, and
    the third sees dependence that is not linear.
    """

    def __init__(self, half: Half, rng: np.random.Generator) -> None:
        self._spline = None
        if half.continuous:
            knots = np.quantile(
                half.label, np.linspace(0, 1, np.clip(len(half.label) // 100, 3, 9))
            )
            knots = np.unique(knots) if knots[0] < knots[-1] else knots[0] + np.arange(2.0)
            self._spline = SplineTransformer(knots=knots[:, None], extrapolation="linear")
            self._spline.fit(half.label[:, None])
        self._own = _Standardiser(half.own, self._basis(half.label))
        self._others = _Standardiser(half.others, self._basis(half.label))
        half = self.standardise(half)
        self._shared = _Gaussian(half.own, half.others)
        classes = [] if half.continuous else [half.label == c for c in np.unique(half.label)]
        self._by_class = [_Gaussian(half.own[rows], half.others[rows]) for rows in classes]
        self._network = self._fit_network(half, rng)

    def standardise(self, half: Half) -> Half:
        """Remove what the label predicts, and whiten. Neither changes the conditional dependence.

        Neighbours in a continuous label then differ far less, so that they can be exchanged.
        """
        basis = self._basis(half.label)
        return Half(self._own(half.own, basis), self._others(half.others, basis), half.label)

    def score(self, half: Half, partners: np.ndarray) -> np.ndarray:
        """Score each standardised row with its partner's `others`, as (critics, *partners)."""
        others = half.others[partners]
        scores = np.empty((3, *partners.shape))
        scores[:2] = self._shared(half.own, others)
        for index, critic in enumerate(self._by_class):
            rows = half.label == index
            scores[1][:, rows] = critic(half.own[rows], others[:, rows])
        chance = self._network.predict_proba(self._inputs(half, partners))[:, 1]
        scores[2] = logit(chance.clip(1e-6, 1 - 1e-6)).reshape(partners.shape)
        # A subspace that the label determines leaves nothing to depend on.
        return scores.clip(-_LIMIT, _LIMIT) * bool(half.own.size and half.others.size)

    def _basis(self, label: np.ndarray) -> np.ndarray:
        if self._spline is None:
            return (label[:, None] == np.arange(label.max() + 1)).astype("float64")
        return self._spline.transform(label[:, None])

    def _inputs(self, half: Half, partners: np.ndarray) -> np.ndarray:
        fixed = np.tile(np.hstack([half.own, self._basis(half.label)]), (len(partners), 1))
        return np.hstack([fixed, half.others[partners.ravel()]], dtype="float32")

    def _fit_network(self, half: Half, rng: np.random.Generator) -> MLPClassifier:
        rows = len(half.label)
        network = MLPClassifier(
            (64, 32),
            batch_size=min(_BATCH, 2 * rows),
            learning_rate_init=5e-3,
            random_state=np.random.RandomState(rng.integers(2**31)),
        )
        epochs = np.clip(_MAXIMUM_STEPS * _BATCH // (2 * rows), 1, _EPOCHS)
        # Each epoch has its own shuffle. Small ones share a call, which costs more than they do.
        step = np.clip(PAIRS_AT_ONCE // (2 * rows), 1, epochs)
        true, targets = np.tile(np.arange(rows), (step, 1)), np.repeat([1, 0], step * rows)
        for _ in range(0, epochs, step):
            partners = np.vstack([true, shuffles(half.groups(), step, rng)])
            network.partial_fit(self._inputs(half, partners), targets, classes=[0, 1])
        return network


class _Standardiser:
    """Least-squares residuals on a basis of the label, whitened, without constant directions."""

    def __init__(self, codes: np.ndarray, basis: np.ndarray) -> None:
        self._centre = codes.mean(axis=0)
        self._scale = np.where(np.ptp(codes, axis=0) > 0, codes.std(axis=0), 1)
        scaled = (codes - self._centre) / self._scale
        self._fit = np.linalg.lstsq(basis, scaled, rcond=1e-6)[0]
        self._whitener = _whitener(scaled - basis @ self._fit)

    def __call__(self, codes: np.ndarray, basis: np.ndarray) -> np.ndarray:
        return ((codes - self._centre) / self._scale - basis @ self._fit) @ self._whitener


class _Gaussian:
    """The log density ratio of centred, jointly Gaussian rows, from canonical correlations."""

    def __init__(self, own: np.ndarray, others: np.ndarray) -> None:
        left, right = _whitener(own), _whitener(others)
        cross = (own @ left).T @ (others @ right) / len(own)
        u, correlations, vt = np.linalg.svd(cross, full_matrices=False)
        # Below this edge lie the correlations of independent noise. The test needs at least one.
        edge = np.sqrt(np.array(cross.shape) / len(own)).sum()
        keep = max(1, int((correlations > edge).sum())) if len(own) > 2 * sum(cross.shape) else 0
        self._left, self._right = left @ u[:, :keep], right @ vt[:keep].T
        self._correlations = correlations[:keep].clip(max=0.9995)

    def __call__(self, own: np.ndarray, others: np.ndarray) -> np.ndarray:
        a, b, r = own @ self._left, others @ self._right, self._correlations
        unexplained = 1 - r**2
        quadratic = (a * b) @ (r / unexplained) - (a**2 + b**2) @ (r**2 / unexplained / 2)
        return quadratic - np.log(unexplained).sum() / 2


def _whitener(centred: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    real = variances > 1e-10  # The codes have unit variance, and may come from float32.
    return directions[:, real] / np.sqrt(variances[real])
