"""Joint distributions of class labels with even marginals and a chosen correlation."""

from collections.abc import Sequence

import numpy as np

from cmikeras._core.checks import check_number

MAX_GROUPS = 2**20


def joint(sizes: Sequence[int], correlation: float) -> np.ndarray:
    """The probability of each label combination, as an array of shape `sizes`.

    With probability `|correlation|` one uniform number sets every attribute, and otherwise they
    are independent. A negative value reverses the second of two attributes. When the class counts
    are equal, `correlation` is the Pearson correlation of every pair.
    """
    correlation = check_number("correlation", correlation, low=-1, high=1)
    if len(sizes) < 2 or np.prod(sizes, dtype=float) > MAX_GROUPS:
        raise ValueError(
            f"A correlation needs two or more attributes, with at most {MAX_GROUPS} label "
            f"combinations. Received: class counts {list(sizes)}."
        )
    if correlation < 0 and len(sizes) > 2:
        raise ValueError(
            f"`correlation` must be between 0 and 1 for {len(sizes)} attributes, as they cannot "
            f"all oppose each other. Received: {correlation}."
        )
    edges = np.unique(np.concatenate([np.arange(size + 1) / size for size in sizes]))
    middles = (edges[:-1] + edges[1:]) / 2
    tied = np.zeros(sizes)
    np.add.at(tied, tuple((middles * size).astype(int) for size in sizes), np.diff(edges))
    if correlation < 0:
        tied = tied[:, ::-1]
    return abs(correlation) * tied + (1 - abs(correlation)) / tied.size
