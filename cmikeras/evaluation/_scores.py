"""The disentanglement scores of Funke et al.'s Tables 5 and 6, on plain arrays."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from cmikeras._core.checks import check_seed
from cmikeras.evaluation import _scores_classifiers as classifiers
from cmikeras.evaluation import _scores_closed_form as closed_form


def disentanglement_scores(
    codes: ArrayLike,
    factors: ArrayLike,
    test_codes: ArrayLike,
    test_factors: ArrayLike,
    *,
    seed: int | None = 0,
) -> dict[str, float]:
    """Score how well single codes line up with single factors, as disentanglement_lib does.

    The scores assume independent factors: on correlated ones even a perfect code looks
    entangled, so pass uncorrelated rows (`datasets.subsample(labels, 0)`).

    Args:
        codes: The representation, `(rows, codes)`.
        factors: The true factors, `(rows, factors)`. Each distinct value is a class. A factor
            with fractions and more than 20 values is cut into 20 equal-width bins.
        test_codes: Other rows, on which the scores' classifiers are tested.
        test_factors: Their factors.
        seed: For the classifiers and for the batches of BetaVAE and FactorVAE.

    Returns:
        Higher is better, up to 1: `mig`, `sap`, `irs`, `beta_vae`, `factor_vae`,
        `dci_disentanglement`, `dci_completeness` and `dci_informativeness`. Lower is better, down
        to 0: `gaussian_total_correlation`, `gaussian_wasserstein_correlation`,
        `gaussian_wasserstein_correlation_norm` and `mutual_info_score`.

    Example:
        >>> import numpy as np
        >>> from cmikeras.evaluation import disentanglement_scores
        >>> rng = np.random.default_rng(0)
        >>> factors = rng.integers(2, size=(400, 2))
        >>> codes = factors + rng.normal(0, 0.05, (400, 2))
        >>> scores = disentanglement_scores(codes[:200], factors[:200], codes[200:], factors[200:])
        >>> scores["mig"] > 0.9, scores["factor_vae"]
        (True, 1.0)
    """
    seed = check_seed(seed)
    z, y = _matrix("codes", codes), _matrix("factors", factors)
    test_z, test_y = _matrix("test_codes", test_codes), _matrix("test_factors", test_factors)
    _check_same(0, "rows", codes=z, factors=y)
    _check_same(0, "rows", test_codes=test_z, test_factors=test_y)
    _check_same(1, "columns", codes=z, test_codes=test_z)
    _check_same(1, "columns", factors=y, test_factors=test_y)
    y, test_y = _classes(y, test_y)

    train, test = (z, y), (test_z, test_y)
    rng = np.random.default_rng(seed)
    scores = {
        "mig": closed_form.mutual_information_gap(z, y),
        "sap": classifiers.separated_attribute_predictability(train, test, seed),
        **classifiers.dci(train, test, seed),
        "irs": closed_form.interventional_robustness(z, y),
        "beta_vae": classifiers.beta_vae(train, test, rng),
        "factor_vae": classifiers.factor_vae(train, test, rng),
        **closed_form.dependence_between_codes(z),
    }
    return {name: float(score) for name, score in scores.items()}


def _matrix(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"`{name}` must be an array of numbers. Received: {type(values).__name__} of "
            f"{array.dtype}. Join the values of a dict with `numpy.column_stack`."
        )
    if array.ndim != 2 or len(array) < 2 or array.shape[1] < 1:
        raise ValueError(
            f"`{name}` must be 2-D, with two or more rows, one an example, and at least one "
            f"column. Received: shape {array.shape}."
        )
    bad = int((~np.isfinite(array)).any(axis=1).sum())
    if bad:
        raise ValueError(
            f"`{name}` must be finite. Received: NaN or inf in {bad} of {len(array)} rows. "
            "Remove those rows."
        )
    return array.astype("float64")


def _check_same(axis: int, unit: str, **arrays: np.ndarray) -> None:
    (first, a), (second, b) = arrays.items()
    if a.shape[axis] != b.shape[axis]:
        raise ValueError(
            f"`{first}` and `{second}` must have the same number of {unit}. Received: shapes "
            f"{a.shape} and {b.shape}. Rows are examples; disentanglement_lib's arrays need `.T`."
        )


def _classes(factors: np.ndarray, test_factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number each factor's values 0, 1, ..., alike in both sets."""
    rows, columns = len(factors), []
    for index, column in enumerate(np.concatenate([factors, test_factors]).T):
        values = np.unique(column)
        if len(values) > closed_form.BINS and (values != np.round(values)).any():
            column = closed_form.binned(column[:, None])[:, 0]
        elif values[0] == -1 and 0 in values:
            warnings.warn(
                f"Column {index} of the factors holds -1 in {(column == -1).sum()} rows, and it "
                "is scored as a class. If it means missing, remove those rows.",
                stacklevel=3,
            )
        classes = np.unique(column, return_inverse=True)[1]
        for name, part in (("factors", classes[:rows]), ("test_factors", classes[rows:])):
            counts = np.bincount(part)
            if np.count_nonzero(counts) < 2 or counts.max() < 2:
                raise ValueError(
                    f"Column {index} of `{name}` must take two or more values, and repeat some. "
                    f"Received: {np.count_nonzero(counts)} value(s) in {len(part)} rows. "
                    "Remove the column, or pass more rows."
                )
        columns.append(classes)
    joined = np.column_stack(columns)
    return joined[:rows], joined[rows:]
