"""A linear head fitted with every group weighted alike (Kirichenko et al., 2023)."""

import numpy as np

from cmikeras._core.attributes import Labels, is_labelled
from cmikeras._core.groups import group_numbers


def balanced_head(
    name: str,
    subspace: np.ndarray,
    target: np.ndarray,
    classes: int | None,
    groups: Labels,
    regularisation: float,
) -> list[np.ndarray]:
    """Return the kernel and bias of a head with `classes` outputs, or of a regression."""
    from sklearn.linear_model import LogisticRegression, Ridge

    usable = np.all([is_labelled(column) for column in (target, *groups.values())], axis=0)
    found = np.unique(target[usable])
    if not groups or len(found) < (classes or 2):
        raise ValueError(
            "`refit_heads` needs class attributes, and rows with all of their labels that cover "
            f"every class of '{name}'. Received: {usable.sum()} such rows, with {len(found)} "
            "distinct values."
        )
    sizes = {other: int(column.max()) + 1 for other, column in groups.items()}
    numbers = group_numbers(
        {other: c[usable].astype("int64") for other, c in groups.items()}, sizes
    )
    _, group, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    weights = len(group) / len(counts) / counts[group]
    features = subspace[usable].astype("float64")
    centre, spread = features.mean(axis=0), features.std(axis=0)
    spread[spread == 0] = 1
    head = (
        LogisticRegression(C=1 / regularisation, max_iter=1000)
        if classes
        else Ridge(regularisation)
    )
    head.fit((features - centre) / spread, target[usable], sample_weight=weights)
    kernel = (np.atleast_2d(head.coef_) / spread).T
    bias = np.atleast_1d(head.intercept_) - centre @ kernel
    if classes == 2:  # scikit-learn gives the difference of the two logits.
        kernel, bias = kernel * [-0.5, 0.5], bias * [-0.5, 0.5]
    return [kernel, bias]
