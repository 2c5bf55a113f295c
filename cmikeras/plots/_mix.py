"""The mix of groups in new rows."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cmikeras._core.methods import METHODS
from cmikeras.plots._style import one_panel, require_columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_GROUPS = 30


def group_mix(table: pd.DataFrame, *, ax: "Axes | None" = None) -> "Axes":
    """Plot what `cmikeras.monitor` returns. Of over 30 groups, those that changed most are shown.

    Args:
        table: A row for each group, with `training_share`, `share`, `low` and `high`.
        ax: Where to draw. By default, in a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `table` lacks a column.

    >>> shares = {"training_share": [0.9, 0.1], "share": 0.5, "low": 0.4, "high": 0.6}
    >>> group_mix(pd.DataFrame(shares, pd.Index(["no", "yes"], name="ripe"))).get_xlabel()
    'Share of the rows'
    """
    from matplotlib.ticker import PercentFormatter

    require_columns(table, "training_share", "share", "low", "high")
    change = (table["share"] - table["training_share"]).abs().fillna(0).to_numpy()
    shown = table.iloc[np.sort(np.argsort(-change, kind="stable")[:_MAX_GROUPS])]
    ax, places, colour = one_panel(ax), np.arange(len(shown)), METHODS["joint"].colour
    ax.barh(places, shown["training_share"], 0.6, color="#d5d9dd", label="In training")
    ax.hlines(places, shown["low"], shown["high"], color=colour)
    ax.plot(shown["share"], places, "o", color=colour, label="Now, with 95% interval")
    for place in places[shown["share"].isna()]:
        ax.text(0, place, " unknown", va="center", color=colour)
    names = [
        ", ".join(textwrap.shorten(f"{name}: {value!s:.30}", 50) for name, value in row.items())
        for row in shown.index.to_frame().to_dict("records")
    ]
    ax.set_yticks(places, names, parse_math=False)
    ax.set(xlabel="Share of the rows", xlim=(0, None), ylim=(len(shown) - 0.5, -0.5))
    ax.set_title(_title(table, len(shown)), fontsize=10)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=None))
    ax.spines[["top", "right"]].set_visible(False)
    ax.figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return ax


def _title(table: pd.DataFrame, shown: int) -> str:
    lines = ["The mix of groups"]
    if shown < len(table):
        lines = [f"The {shown} of {len(table)} groups that changed most"]
    accuracy = table.attrs.get("accuracy")
    if not table.attrs.get("explained", True):
        lines.append("No mix explains these rows: do not trust it")
    elif accuracy:
        lines.append(
            f"Expected accuracy {accuracy['even'][0]:.1%}; adapted, {accuracy['estimate'][0]:.1%}"
        )
    return "\n".join(lines)
