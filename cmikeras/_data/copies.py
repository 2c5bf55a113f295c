"""Rows with identical inputs, which a model can learn by heart and then meet again in the test."""

import numpy as np
import pandas as pd
from scipy import sparse

from cmikeras._core.attributes import Labels
from cmikeras._data.images import ImageRows
from cmikeras._data.rows import chunks, row_digest, whole
from cmikeras._data.task import Inputs

_COMMON = 0.05  # An input that more of the rows share is a common value, and no copy.
_BY_CHANCE = 1e-4  # How often independent columns would give a table's row, at most.
_NEARLY_ALL, _IF_ALL_AGREE = 0.99, 0.1
_NARROW = 100  # An array with more columns holds pixels or an embedding.
_NEGLIGIBLE = 0.01  # Of a table's validation and test rows. Some rows agree by chance.


def find_copies(inputs: Inputs, labels: Labels) -> np.ndarray | None:
    """A number for each row, which its copies share. None if there are none."""
    frame = _as_frame(inputs)
    keys = _row_keys(inputs) if frame is None else _frame_keys(frame)
    codes = pd.factorize(keys)[0]
    is_copy = np.bincount(codes)[codes] > 1
    is_copy &= np.bincount(codes)[codes] <= max(_COMMON * len(codes), 2)
    if is_copy.any() and frame is not None and not _has_text(inputs):
        is_copy &= _beyond_chance(frame, codes, labels)
    if not is_copy.any():
        return None
    return pd.factorize(np.where(is_copy, codes, len(codes) + np.arange(len(codes))))[0]


def joined(copies: np.ndarray, subjects: np.ndarray | None, parts: np.ndarray | None) -> np.ndarray:
    """Subjects that hold all copies of their rows, within each of the user's `parts`."""
    if parts is not None:
        copies = pd.factorize(3 * copies + pd.factorize(parts)[0])[0]
    if subjects is None:
        return copies
    others = copies + subjects.max() + 1
    size = others.max() + 1
    links = sparse.coo_matrix((np.ones(len(copies)), (subjects, others)), (size, size))
    return sparse.csgraph.connected_components(links, directed=False)[1][subjects]


def leaked_rows(
    copies: np.ndarray | None, train: np.ndarray, held: np.ndarray, inputs: Inputs
) -> np.ndarray:
    """Which of the rows `held` have a copy in `train`. None, if so few could be chance."""
    leaked = np.zeros(len(held), bool) if copies is None else np.isin(copies[held], copies[train])
    is_plain_table = bool(inputs.features) and not _has_text(inputs)
    return leaked & (not is_plain_table or leaked.sum() >= _NEGLIGIBLE * len(held))


def _has_text(inputs: Inputs) -> bool:
    return any(column.kind in ("text", "vector") for column in inputs.features)


def _as_frame(inputs: Inputs) -> pd.DataFrame | None:
    if inputs.is_typed:
        return inputs.x
    is_narrow = len(inputs.x.shape) == 2 and inputs.x.shape[1] <= _NARROW
    return pd.DataFrame(whole(inputs.x), copy=False) if is_narrow else None


def _frame_keys(frame: pd.DataFrame) -> np.ndarray:
    keys = np.zeros(len(frame), "int64")
    for _, cells in frame.items():
        codes = pd.factorize(cells, use_na_sentinel=False)[0]
        keys, different = pd.factorize(keys * len(frame) + codes)
        if len(different) == len(frame):
            break
    return keys


def _row_keys(inputs: Inputs) -> np.ndarray:
    if isinstance(inputs.x, ImageRows):
        return np.array(inputs.x.digests, object)
    rows = (row for chunk in chunks(inputs.x) for row in chunk)
    return np.array([row_digest(row) for row in rows], object)


def _beyond_chance(frame: pd.DataFrame, codes: np.ndarray, labels: Labels) -> np.ndarray:
    """Columns of few values repeat by themselves, and such rows need not share their labels."""
    expected = np.full(len(frame), float(len(frame)))
    for _, cells in frame.items():
        values = pd.factorize(cells, use_na_sentinel=False)[0]
        # The row's own copies say nothing of how common its values are.
        others = np.bincount(values)[values] - np.bincount(codes)[codes]
        expected *= (others + 1) / len(frame)
    agree = pd.DataFrame(labels).groupby(codes).transform("nunique").eq(1).all(axis=1)
    # Where nearly all repeated rows agree, they are copies even if the columns are few.
    repeated = np.bincount(codes)[codes] > 1
    limit = _BY_CHANCE if agree[repeated].mean() < _NEARLY_ALL else _IF_ALL_AGREE
    return (expected < limit) & agree.to_numpy()
