"""Choosing rows, and hiding labels."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from cmikeras._core.attributes import CONTINUOUS, Labels, check_labels, check_names
from cmikeras._core.checks import check_number, check_seed
from cmikeras.datasets._groups import Groups, find_groups


def warn_of_unlabelled(groups: Groups) -> None:
    if groups.unlabelled:
        warnings.warn(
            f"{groups.unlabelled} rows lack a label. They belong to no group and are left out.",
            stacklevel=3,
        )


def subsample(
    labels: Mapping[str, Any], correlation: float, *, seed: int | None = None
) -> np.ndarray:
    """Return the sorted row numbers of the largest subset with this correlation.

    Every class is equally frequent in it, and no row occurs twice. Group sizes are whole numbers,
    so the correlation is exact up to one row a group.

    Args:
        labels: Attribute name to classes.
        correlation: Between the attributes. At 0 they are independent.
        seed: Fixes which rows are chosen.

    Returns:
        Positions in `labels`.

    Raises:
        ValueError: If a rare group would hold no row at this correlation.

    >>> labels = {"a": np.repeat([0, 0, 1, 1], 90), "b": np.repeat([0, 1, 0, 1], 90)}
    >>> rows = subsample(labels, 0.8, seed=0)
    >>> len(rows), round(float(np.corrcoef(labels["a"][rows], labels["b"][rows])[0, 1]), 6)
    (200, 0.8)
    """
    groups = find_groups(labels, correlation)
    warn_of_unlabelled(groups)
    needed = groups.shares > 0
    total = (groups.counts[needed] / groups.shares[needed]).min()
    sizes = np.rint(np.round(total * groups.shares, 6)).astype(int)
    if (sizes[needed] == 0).any():
        raise ValueError(
            f"Correlation {correlation} is out of reach: its rare groups would hold no row. "
            f"Received: groups of {groups.counts.min()} to {groups.counts.max()} rows. Use more "
            "rows, a weaker correlation, or `resample`."
        )
    random = np.random.default_rng(check_seed(seed))
    members = np.split(groups.rows, groups.starts[1:])
    chosen = [random.permutation(rows)[:size] for rows, size in zip(members, sizes, strict=True)]
    return np.sort(np.concatenate(chosen))


def hide_labels(
    labels: Mapping[str, Any],
    keep: float | None = None,
    *,
    exclusive: bool = False,
    seed: int | None = None,
) -> Labels:
    """Return a copy in which only the share `keep` of each attribute's rows has its label.

    Attributes are hidden independently. With `exclusive=True` no row keeps more than one label;
    `keep` can then be at most one over the number of attributes, which is its default. A hidden
    label is -1 in an integer column and NaN in a float column.

    Args:
        labels: Attribute name to integer classes or float values.
        keep: A share from 0 to 1.
        exclusive: Whether the attributes keep their labels on different rows.
        seed: Fixes which labels are hidden.

    Returns:
        New labels, with the same names and lengths.

    Raises:
        ValueError: If `keep` is too large, or is left out without `exclusive`.

    >>> hidden = hide_labels({"a": np.arange(10) % 2, "b": np.arange(10) % 3}, exclusive=True)
    >>> int((hidden["a"] >= 0).sum()), bool(((hidden["a"] >= 0) & (hidden["b"] >= 0)).any())
    (5, False)
    """
    check_names(labels, None, "labels")
    kinds: dict[str, int | str] = {
        name: CONTINUOUS if np.asarray(column).dtype.kind == "f" else 2**31
        for name, column in labels.items()
    }
    hidden = check_labels(labels, kinds)
    most = 1 / len(hidden) if exclusive else 1.0
    keep = check_number("keep", most if keep is None and exclusive else keep, high=most)
    rows = len(next(iter(hidden.values())))
    random = np.random.default_rng(check_seed(seed))
    rank = random.permutation(rows)
    for index, column in enumerate(hidden.values()):
        start = index * keep if exclusive else 0.0
        rank = rank if exclusive else random.permutation(rows)
        kept = (rank >= round(start * rows)) & (rank < round((start + keep) * rows))
        column[~kept] = np.nan if column.dtype.kind == "f" else -1
    return hidden
