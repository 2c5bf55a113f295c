"""What all figures share. Each method keeps one of Okabe and Ito's colour-blind-safe colours."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

METHODS = {
    "base": ("Base", "#E69F00"),
    "mi": ("MI", "#CC79A7"),
    "cmi": ("CMI", "#0072B2"),
    "weights": ("Group weights", "#009E73"),
    "logits": ("Logit adjustment", "#D55E00"),
    "dro": ("GroupDRO", "#56B4E9"),
    "dfr": ("DFR", "#8C7A00"),
}
NEUTRAL = "#444444"
CLASS_COLOURS = ("#332288", "#DDCC77", "#CC6677", "#44AA99", "#88CCEE", "#882255", "#999933")


def method_style(method: str) -> dict[str, Any]:
    """The label, colour and dashes of a line. "cmi+logits" is dashed, in its last part's colour."""
    parts = [METHODS.get(part, (part, NEUTRAL)) for part in str(method).split("+")]
    return {
        "label": " + ".join(label for label, _ in parts),
        "color": parts[-1][1],
        "linestyle": "-" if method in METHODS else "--",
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
    if absent := [column for column in columns if column not in table]:
        raise ValueError(f"`table` must have the columns {absent}. Received: {list(table)}.")
