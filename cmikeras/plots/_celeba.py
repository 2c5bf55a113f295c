"""Group sizes, and accuracy against a swept setting."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from cmikeras._core.checks import check_number
from cmikeras.plots._style import CLASS_COLOURS, method_style, panels, require_columns, words

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def group_counts(
    table: pd.DataFrame,
    attributes: Sequence[str],
    *,
    by: str = "split",
    title: str | None = None,
) -> np.ndarray:
    """Draw the `count` of each combination of `attributes`, with a panel for each value of `by`.

    Args:
        table: With the columns `count`, `by` and `attributes`.
        attributes: The columns that define a group.
        by: The column that divides the panels.
        title: Above the figure.

    Returns:
        The axes, as a 2-D array.

    Raises:
        ValueError: If `table` lacks a column.

    >>> table = pd.DataFrame({"split": "train", "a": [0, 1], "b": [0, 1], "count": [9, 7]})
    >>> group_counts(table, ["a", "b"]).shape
    (1, 1)
    """
    require_columns(table, by, "count", *attributes)
    counts = table.groupby([by, *attributes])["count"].sum().unstack(by, fill_value=0)
    names = table[by].unique()
    ticks = [", ".join(map(str, np.atleast_1d(group))) for group in counts.index]
    axes = panels(1, len(names), (2.4, 2.4))
    ax: Axes
    for ax, name in zip(axes[0], names, strict=True):
        ax.bar_label(ax.bar(ticks, counts[name], color=CLASS_COLOURS[0]), fmt="{:,.0f}")
        ax.set(title=words(str(name)), xlabel=", ".join(attributes), ymargin=0.12)
    axes[0, 0].set_ylabel("Rows")
    axes[0, 0].figure.suptitle(title or "")
    return axes


def accuracy_by(
    table: pd.DataFrame,
    setting: str,
    *,
    values: Sequence[str] = ("accuracy",),
    confidence: float = 0.68,
    logarithmic: bool = False,
    title: str | None = None,
) -> np.ndarray:
    """Plot each `method`'s mean accuracy against `setting`, with a panel for each of `values`.

    Rows that share a method and a setting are repeats. Their bar is Student's interval for the
    mean at the level `confidence`; a single run has none.

    Args:
        table: A row for each run, with the columns `method`, `setting` and `values`.
        setting: The column on the horizontal axis.
        values: The columns that hold accuracies.
        confidence: The level of the bars.
        logarithmic: Whether the horizontal axis is.
        title: Above the figure.

    Returns:
        The axes, as a 2-D array.

    Raises:
        ValueError: If `table` lacks a column.

    >>> table = pd.DataFrame({"method": "cmi", "noise": [0, 0, 1], "accuracy": [0.9, 0.8, 0.7]})
    >>> accuracy_by(table, "noise")[0, 0].get_xlabel()
    'Noise'
    """
    require_columns(table, "method", setting, *values)
    confidence = check_number("confidence", confidence, low=0.01, high=0.9999)
    ticks = np.unique(table[setting])
    axes = panels(1, len(values), (3.0, 2.9), sharex=True, sharey=True)
    for ax, value in zip(axes[0], values, strict=True):
        for method, runs in table.groupby("method", sort=False):
            line = runs.groupby(setting)[value].agg(["mean", "sem", "count"])
            half = line["sem"] * stats.t.ppf((1 + confidence) / 2, line["count"] - 1)
            style = method_style(method)
            ax.errorbar(line.index, line["mean"], half, marker="o", ms=3, capsize=3, **style)
        ax.set(xscale="log" if logarithmic else "linear", xlabel=words(setting))
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.minorticks_off()
        ax.set_title(words(value), fontsize="medium")
    repeated = table.duplicated(["method", setting]).any()
    axes[0, 0].set_ylabel(f"Accuracy, {confidence:.0%} interval" if repeated else "Accuracy")
    axes[0, 0].legend(frameon=False)
    axes[0, 0].figure.suptitle(title or "")
    return axes
