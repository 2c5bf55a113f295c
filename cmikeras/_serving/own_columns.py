"""New rows for a user's own estimator. It imports no Keras, so that one can be served without."""

import os
from collections.abc import Sequence

import pandas as pd

from cmikeras._core.types import ArrayLike


def own_columns(data: ArrayLike, columns: Sequence[str] | None) -> ArrayLike:
    """The columns that it was trained on, from a DataFrame or a file. An array stays as it is."""
    if isinstance(data, str | os.PathLike):
        from cmikeras._data.sources import open_inputs
        from cmikeras._serving.user_model import typed_cells

        x, table = open_inputs(data)
        if table is None or columns is None:
            return x
        cells = {name: typed_cells(table, table.require(name, "The model")) for name in columns}
        return pd.DataFrame({name: each.array for name, each in cells.items()})
    return data[list(columns)] if columns and isinstance(data, pd.DataFrame) else data
