"""Charts of tables. Rows that differ only in other columns, such as seeds, are averaged."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import stats

from cmikeras._core.checks import check_number
from cmikeras._core.methods import METHODS
from cmikeras.plots._style import (
    CLASS_COLOURS,
    NEUTRAL,
    method_style,
    one_panel,
    panels,
    require_columns,
    words,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_GROUPS = 30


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
    ax.set_title(_mix_title(table, len(shown)), fontsize=10)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=None))
    ax.spines[["top", "right"]].set_visible(False)
    ax.figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return ax


def _mix_title(table: pd.DataFrame, shown: int) -> str:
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
