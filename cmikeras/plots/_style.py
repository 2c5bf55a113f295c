"""What all figures share. Each method keeps its colour."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cmikeras._core.methods import METHODS
from cmikeras._core.types import Config

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

NEUTRAL = "#444444"
CLASS_COLOURS = ("#332288", "#DDCC77", "#CC6677", "#44AA99", "#88CCEE", "#882255", "#999933")


def method_style(method: str) -> Config:
    """The label, colour and dashes of a line. A combination, such as "cmi+dro", is dashed."""
    names = [method] if method in METHODS else str(method).split("+")
    return {
        "label": " + ".join(METHODS[name].title if name in METHODS else name for name in names),
        "color": METHODS[names[-1]].colour if names[-1] in METHODS else NEUTRAL,
        "linestyle": "-" if method in METHODS and "+" not in method else "--",
    }


def panels(rows: int, columns: int, size: tuple[float, float], **options: Any) -> np.ndarray:
    """A new figure with a 2-D array of axes, each of `size` inches."""
    import matplotlib.pyplot as plt

    figsize = (columns * size[0] + 0.6, rows * size[1] + 0.4)
    _, axes = plt.subplots(
        rows, columns, figsize=figsize, squeeze=False, layout="constrained", **options
    )
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def one_panel(ax: "Axes | None") -> "Axes":
    return panels(1, 1, (5.0, 3.2))[0, 0] if ax is None else ax


def words(column: str) -> str:
    return column.replace("_", " ").capitalize()


def require_columns(table: "pd.DataFrame", *columns: str) -> None:
    absent = [column for column in columns if column not in table]
    if absent:
        raise ValueError(f"`table` must have the columns {absent}. Received: {list(table)}.")
