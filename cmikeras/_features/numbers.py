"""Numbers and booleans. A gap gets the median, and a flag if training rows had gaps."""

from typing import Self

import numpy as np
import pandas as pd

from cmikeras._core.types import Tensor
from cmikeras._data.columns import Column
from cmikeras._features.feature import Feature
from cmikeras._features.graph import Graph, Step


class Number(Feature):
    @classmethod
    def fit(cls, column: Column, cells: pd.Series, *, flag_gaps: bool) -> Self:
        values = as_numbers(cells)
        known = values[~np.isnan(values)]
        gaps = flag_gaps and len(known) < len(values)
        fill = float(np.median(known)) if len(known) else 0.0
        return cls(column, len(cls.parts(0.0)) + gaps, fill, gaps)

    @staticmethod
    def parts(values: Tensor) -> list[Tensor]:
        """Of arrays and tensors alike."""
        return [values]

    def transform(self, cells: pd.Series, out: np.ndarray) -> None:
        values = as_numbers(cells)
        gaps = np.isnan(values)
        parts = self.parts(np.where(gaps, self.fill, values))
        for index, part in enumerate(parts + [gaps] * self.flags_gaps):
            out[:, index] = part

    def in_graph(self, graph: Graph) -> Step:
        import tensorflow as tf

        def step(cells: Tensor) -> Tensor:
            values = tf.cast(cells, "float64")
            gaps = tf.math.is_nan(values)
            parts = self.parts(tf.where(gaps, tf.constant(self.fill, "float64"), values))
            return tf.stack(parts + [tf.cast(gaps, "float64")] * self.flags_gaps, axis=1)

        return step


def as_numbers(cells: pd.Series) -> np.ndarray:
    """Dates count in days since 1970. A gap is NaN."""
    values = cells.to_numpy()
    if values.dtype.kind == "M":
        return (values - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    return values.astype("float64")
