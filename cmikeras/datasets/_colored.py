"""MNIST in red, green and blue, as in Anand and Xu."""

import os

import numpy as np

from cmikeras._core.checks import check_number, check_seed
from cmikeras.datasets._mnist import load_mnist


def colored_mnist(
    split: str,
    *,
    correlation: float = 0.0,
    source: str | os.PathLike[str] | None = None,
    seed: int | None = None,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return float32 images `(rows, 28, 28, 3)` in [0, 1], labelled "digit" and "color".

    Colours 0, 1 and 2 are red, green and blue. All of MNIST's training split takes 470 MB.

    Args:
        split: "train", "validation" or "test".
        correlation: The share of images that take the colour `digit % 3`. The rest take a random
            one, which may be the same. At 0, digit and colour are independent.
        source: Where the digits come from, as for `load_mnist`.
        seed: Fixes the colours.

    Returns:
        The images, and a dict of their two labels.

    Raises:
        ValueError: If `split` is unknown, or `correlation` is not between 0 and 1.

    >>> images, labels = colored_mnist("validation", correlation=1.0, seed=0)
    >>> images.shape, labels["digit"][:5].tolist(), labels["color"][:5].tolist()
    ((500, 28, 28, 3), [0, 1, 2, 3, 4], [0, 1, 2, 0, 1])
    """
    correlation, seed = check_number("correlation", correlation, high=1.0), check_seed(seed)
    gray, digit = load_mnist(split, source=source)
    rng = np.random.default_rng([seed, *split.encode()])  # One seed, other draws for each split.
    rows = len(digit)
    color = np.where(rng.random(rows) < correlation, digit % 3, rng.integers(3, size=rows))
    images = np.zeros((*gray.shape, 3), "float32")
    images[np.arange(rows), :, :, color] = gray / np.float32(255)
    return images, {"digit": digit, "color": color.astype("int32")}
