"""The report's figure. It is drawn without pyplot, so it needs no screen and leaves no state."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmikeras._compare.methods import METHODS
from cmikeras._compare.selection import Outcome
from cmikeras.plots._style import NEUTRAL, method_style


def summary_figure(outcome: Outcome) -> Figure:
    """Accuracy across correlations, where there are groups, beside the worst groups."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    if outcome.shift is None:
        _worst_groups(figure.subplots(), outcome, "Worst class")
    else:
        left, right = figure.subplots(1, 2, width_ratios=(3, 2))
        _curves(left, outcome)
        _worst_groups(right, outcome, "Worst group")
        figure.legend(loc="outside lower center", ncols=5, frameon=False)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def _percent(value: float, _: object) -> str:
    return f"{round(100 * value, 2):g}%"


def _curves(ax: Axes, outcome: Outcome) -> None:
    assert outcome.shift is not None
    for name, rows in outcome.curves.groupby("method", sort=False):
        style = {**method_style(name), "label": METHODS[name].title}
        width = 2.8 if name == outcome.chosen.method else 1.4
        ax.plot(rows.correlation, rows.accuracy, linewidth=width, **style)
        ax.fill_between(
            rows.correlation, rows.low, rows.high, color=style["color"], alpha=0.1, lw=0
        )
    ax.axvline(outcome.shift.trained, color=NEUTRAL, linestyle=":", label="Training correlation")
    ax.set(title="Accuracy as the correlation shifts", ylabel="Test accuracy, mean of attributes")
    ax.yaxis.set_major_formatter(_percent)
    if outcome.shift.is_pearson:
        ax.set_xlabel("Correlation between the labels")
    else:
        ax.set_xlabel("Mix of groups")
        ax.set_xticks([-1, 0, 1], ["Reversed", "Even", "As trained"])


def _worst_groups(ax: Axes, outcome: Outcome, title: str) -> None:
    table = outcome.table
    for place, row in enumerate(table.itertuples()):
        colour = method_style(row.method)["color"]
        ax.hlines(place, row.test_worst_group_low, row.test_worst_group_high, color=colour)
        star = row.verdict == "recommended"
        ax.plot(
            row.test_worst_group, place, "*" if star else "o", color=colour, ms=14 if star else 6
        )
    ax.set_yticks(np.arange(len(table)), [METHODS[name].title for name in table.method])
    label = "Test accuracy" if outcome.shift is None else "Test rows with every attribute right"
    ax.set(title=f"{title} (★ recommended)", xlabel=label, ylim=(len(table) - 0.5, -0.5))
    ax.xaxis.set_major_formatter(_percent)
    ax.grid(axis="x", alpha=0.3)
