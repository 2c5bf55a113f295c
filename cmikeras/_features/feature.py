"""One column's part of the matrix."""

import abc
import dataclasses

import numpy as np
import pandas as pd

from cmikeras._data.columns import Column
from cmikeras._features.graph import Graph, Step


@dataclasses.dataclass(frozen=True)
class Feature(abc.ABC):
    """The fields are those of the model's card. Each kind of column uses some of them."""

    column: Column
    width: int = 1
    fill: float = 0.0  # What a gap becomes.
    flags_gaps: bool = False  # In one more value.
    vocabulary: list[str] = dataclasses.field(default_factory=list)
    embedded: int = 0  # How much of `width` is an embedding.
    edition: int = 1  # Of the rules that cut a text into words.
    masked: dict[str, list[str]] = dataclasses.field(
        default_factory=dict
    )  # Sets of a text's words.

    @abc.abstractmethod
    def transform(self, cells: pd.Series, out: np.ndarray) -> None:
        """Fill `out`, which is `(rows, width)` zeros, from cells as `read_column` gives them."""

    @abc.abstractmethod
    def in_graph(self, graph: Graph) -> Step:
        """`read_column` and `transform` for the export, from a vector of raw cells."""
