"""Rows of an array-like, in any order."""

import numpy as np

from cmikeras._core.types import ArrayLike


def rows_of(x: ArrayLike, rows: np.ndarray) -> ArrayLike:
    """`x[rows]`. An HDF5 array gives its rows only in increasing order, and each once."""
    if not type(x).__module__.startswith("h5py"):
        return x[rows]
    increasing, places = np.unique(rows, return_inverse=True)
    return x[increasing][places]
