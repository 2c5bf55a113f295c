"""Lines for each method. Rows that differ only in other columns, such as seeds, are averaged."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cmikeras.plots._style import NEUTRAL, method_style, one_panel, panels, require_columns, words

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def shift_curves(
    table: pd.DataFrame,
    *,
    value: str = "accuracy",
    title: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot `value` against `test_correlation` for each `method`. A band spans the seeds.

    Args:
        table: With the columns `method`, `test_correlation` and `value`.
        value: The column on the vertical axis.
        title: Above the figure.
        ax: Where to draw. By default, in a new figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `table` lacks a column.

    >>> table = pd.DataFrame({"method": "cmi", "test_correlation": [-1, 1], "accuracy": 0.8})
    >>> shift_curves(table).get_xlabel()
    'Test correlation'
    """
    require_columns(table, "method", "test_correlation", value)
    ax = one_panel(ax)
    for method, rows in table.groupby("method", sort=False):
        line = rows.groupby("test_correlation")[value].agg(["mean", "min", "max"])
        style = method_style(method)
        ax.plot(line.index, line["mean"], marker="o", markersize=3, **style)
        ax.fill_between(line.index, line["min"], line["max"], color=style["color"], alpha=0.2, lw=0)
    ax.set(xlabel="Test correlation", ylabel=words(value), title=title)
    ax.locator_params(axis="x", nbins=5)
    ax.legend(frameon=False)
    return ax


def learning_curves(
    table: pd.DataFrame,
    *,
    values: Sequence[str] = ("loss",),
    by: str = "split",
    x: str = "step",
    title: str | None = None,
) -> np.ndarray:
    """Plot a column of panels for each `method` and a row for each of `values`, against `x`.

    Each panel has one line for each value of the column `by`.

    Args:
        table: With the columns `method`, `x`, `by` and `values`. Repeated rows are averaged.
        values: The columns on the vertical axes.
        by: The column that divides a panel's lines.
        x: The column on the horizontal axis.
        title: Above the figure.

    Returns:
        The axes, as a 2-D array.

    Raises:
        ValueError: If `table` lacks a column.

    >>> table = pd.DataFrame({"method": "cmi", "split": "train", "step": [1, 2], "loss": [7, 4]})
    >>> learning_curves(table)[0, 0].get_ylabel()
    'Loss'
    """
    require_columns(table, "method", x, by, *values)
    methods = table["method"].unique()
    axes = panels(len(values), len(methods), (2.9, 2.1), sharex=True, sharey="row")
    for column, method in zip(axes.T, methods, strict=True):
        style = method_style(method)
        column[0].set_title(style["label"])
        column[-1].set_xlabel(words(x))
        lines = table[table["method"] == method].groupby(by, sort=False)
        for index, (name, rows) in enumerate(lines):
            means = rows.groupby(x)[list(values)].mean()
            dashes = ("-", "--", ":", "-.")[index % 4]
            for ax, value in zip(column, values, strict=True):
                ax.plot(means[value], color=style["color"], linestyle=dashes, label=str(name))
    for ax, value in zip(axes[:, 0], values, strict=True):
        ax.set_ylabel(words(value))
    figure, entries = axes[0, 0].figure, axes[0, -1].get_legend_handles_labels()
    legend = figure.legend(
        *entries, loc="outside lower center", ncols=4, frameon=False, title=words(by)
    )
    for handle in legend.legend_handles:
        handle.set_color(NEUTRAL)
    figure.suptitle(title or "")
    return axes


def noise_grid(
    table: pd.DataFrame,
    *,
    value: str = "accuracy",
    noise: str = "noise",
    rows: str = "correlation",
    logarithmic: bool = False,
    title: str | None = None,
) -> np.ndarray:
    """Plot `value` against `noise`, with a column for each `method` and a row for each of `rows`.

    The band spans the values of `test_correlation`, so a thin band is a robust model. The dotted
    reference is the column `true_inverse`, or else Base trained at `correlation` 0.

    Args:
        table: With the columns `method`, `correlation`, `test_correlation` and those named here.
        value: The column on the vertical axis.
        noise: The column on the horizontal axis.
        rows: The column that divides the rows of panels.
        logarithmic: Whether the horizontal axis is.
        title: Above the figure.

    Returns:
        The axes, as a 2-D array.

    Raises:
        ValueError: If `table` lacks a column.

    >>> runs = {"noise": [0, 0, 1, 1], "test_correlation": [0, 0.8, 0, 0.8]}
    >>> scores = {"method": "base", "correlation": 0.8, "accuracy": [0.9, 0.95, 0.7, 0.85]}
    >>> noise_grid(pd.DataFrame(runs | scores)).shape
    (1, 1)
    """
    require_columns(table, "method", "correlation", "test_correlation", noise, rows, value)
    reference = table[table["test_correlation"] == 0]
    if "true_inverse" in table:
        ideal, ideal_name = reference.groupby(noise)["true_inverse"].mean(), "True inverse"
    else:
        reference = reference[(reference["method"] == "base") & (reference["correlation"] == 0)]
        ideal, ideal_name = reference.groupby(noise)[value].mean(), "Base, trained uncorrelated"
    levels, methods = table[rows].unique(), table["method"].unique()
    axes = panels(len(levels), len(methods), (2.9, 2.0), sharex=True, sharey=True)
    for line, level in zip(axes, levels, strict=True):
        for ax, method in zip(line, methods, strict=True):
            runs = table[(table[rows] == level) & (table["method"] == method)]
            wide = runs.pivot_table(value, noise, "test_correlation")
            colour = method_style(method)["color"]
            band = wide.min(axis=1), wide.max(axis=1)
            ax.fill_between(
                wide.index, *band, color=colour, alpha=0.25, lw=0, label="All test correlations"
            )
            ax.plot(wide[0], color=colour, label="Test correlation 0")
            seen = runs[runs["test_correlation"] == runs["correlation"]]
            ax.plot(seen.groupby(noise)[value].mean(), "--", color=colour, label="As in training")
            if len(ideal):
                ax.plot(ideal, ":", color="black", label=ideal_name)
            ax.set_xscale("log" if logarithmic else "linear")
            if len(wide) <= 6:
                ax.set_xticks(wide.index, [f"{tick:g}" for tick in wide.index])
                ax.minorticks_off()
        line[0].set_ylabel(f"{words(rows)} {level:g}\n{words(value)}")
    for column, method in zip(axes.T, methods, strict=True):
        column[0].set_title(method_style(method)["label"])
        column[-1].set_xlabel(words(noise))
    figure = axes[0, 0].figure
    entries = axes[0, 0].get_legend_handles_labels()
    legend = figure.legend(*entries, loc="outside lower center", ncols=4, frameon=False)
    for handle in legend.legend_handles[:3]:
        handle.set_color(NEUTRAL)
    figure.suptitle(title or "")
    return axes
