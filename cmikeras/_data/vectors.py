"""A column whose cells are lists of numbers, such as embeddings.

Once read, a cell is the bytes of its float32 values, which pandas can hash and compare.
"""

import numpy as np
import pandas as pd

from cmikeras._data import limits
from cmikeras._data.cells import NO_VALUE, cell_text, fold
from cmikeras._data.tables import Table, refuse


def vector_size(sample: list[object]) -> int:
    """The length that nearly all of these cells have as lists of numbers, or 0."""
    sizes = [len(_numbers(cell)) for cell in sample]
    size = max(set(sizes), key=sizes.count, default=0)
    is_range = size < 3 and any(isinstance(cell, str) for cell in sample)  # Such as "[0, 10]".
    return size if sizes.count(size) > 0.9 * len(sizes) and not is_range else 0


def read_vectors(table: Table, name: str, size: int) -> pd.Series:
    limits.check_table(table.source, rows=len(table.frame), columns=size)
    cells = table[name].tolist()
    found: list[bytes | None] = [None] * len(cells)
    wrong = np.zeros(len(cells), bool)
    for row, cell in enumerate(cells):
        numbers = _numbers(cell)
        if len(numbers) == size and np.isfinite(numbers).all():
            found[row] = numbers.tobytes()
        else:
            wrong[row] = fold(cell_text(cell)) not in {*NO_VALUE, "[]"}
    refuse(table, name, wrong, f"be a list of {size} finite numbers")
    return pd.Series(found, dtype=object)


def vector_matrix(cells: pd.Series, size: int) -> np.ndarray:
    """`(rows, size)`, with zeros for a gap."""
    joined = b"".join(cell or bytes(4 * size) for cell in cells)
    return np.frombuffer(joined, "float32").reshape(len(cells), size)


def _numbers(cell: object) -> np.ndarray:
    """Empty for anything but a flat list of numbers, or such a list as text."""
    nothing = np.empty(0, "float32")
    is_text = isinstance(cell, str) and cell.startswith("[") and cell.endswith("]")
    if not (is_text or isinstance(cell, list | tuple | np.ndarray)):
        return nothing
    try:
        given = np.asarray(str(cell)[1:-1].replace(",", " ").split() if is_text else cell)
        with np.errstate(over="ignore"):
            numbers = given.astype("float32")
    except (ValueError, TypeError):
        return nothing
    holds_codes = not is_text and given.size and isinstance(given.flat[0], str)  # Such as "01".
    return numbers if numbers.ndim == 1 and not holds_codes else nothing
