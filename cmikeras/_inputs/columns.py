"""The kind of each feature column, and its cells read as that kind."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from cmikeras._inputs.features import read_features
from cmikeras._inputs.labels import as_text, class_key
from cmikeras._inputs.tables import Table


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "boolean", "category", "date", "text"]
    format: str = ""


def describe(table: Table, name: str) -> Column:
    cells = as_text(table.frame[name]).map(class_key).replace("", None).dropna()
    numeric = pd.to_numeric(cells, errors="coerce").notna().all()
    return Column(name, "number" if numeric else "category")


def read_columns(table: Table, columns: Sequence[Column]) -> pd.DataFrame:
    frame = {}
    for column in columns:
        cells = as_text(table.frame[table.require(column.name, "The model")])
        if column.kind != "text":
            cells = cells.map({text: class_key(text) or None for text in cells.unique()})
            cells = cells.astype("float32" if column.kind == "number" else "category")
        frame[column.name] = cells
    return pd.DataFrame(frame).reset_index(drop=True)


def read_matrix(table: Table, names: Sequence[str]) -> np.ndarray:
    return read_features(table, [table.require(name, "The model") for name in names])
