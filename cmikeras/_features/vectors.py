"""A column of embeddings, as its numbers. A gap is zeros."""

from typing import Self

import numpy as np
import pandas as pd

from cmikeras._data.columns import Column
from cmikeras._data.vectors import vector_matrix
from cmikeras._features.feature import Feature
from cmikeras._features.graph import Graph, Step


class Vector(Feature):
    @classmethod
    def fit(cls, column: Column) -> Self:
        return cls(column, column.size)

    def transform(self, cells: pd.Series, out: np.ndarray) -> None:
        out[:] = vector_matrix(cells, self.width)

    def in_graph(self, graph: Graph) -> Step:
        import tensorflow as tf

        return lambda cells: tf.where(tf.math.is_nan(cells), 0.0, cells)
