"""The report's figure. It is drawn without pyplot, so it needs no screen and leaves no state."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cmikeras._compare.verdict import Verdict
from cmikeras._core.methods import BASELINE, METHODS
from cmikeras.evaluation._mixes import Shift
from cmikeras.plots._style import NEUTRAL

_MUTED = "#b4bac0"


def summary_figure(verdict: Verdict, *, narrow: bool = False) -> Figure:
    """The worst groups beside the average. The chosen method and Base stand out."""
    count = 2 if verdict.task.has_groups else 1
    height = max(2.4, 1.3 + 0.33 * len(verdict.table), 4.1 * bool(verdict.shift))
    size = (4.4, count * height * 0.92) if narrow else (10, height)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subfigures(*((count, 1) if narrow else (1, count)), squeeze=False).flat
    axes = [panel.subplots() for panel in panels]
    _dots(axes[0], verdict, "test_worst_group", f"Worst {verdict.unit}")
    if verdict.shift is not None:
        _curves(axes[1], verdict, verdict.shift)
    elif count == 2:
        _dots(axes[1], verdict, "accuracy_as_trained", "Average, as trained")
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def _colour(verdict: Verdict, method: str) -> str:
    return METHODS[method].colour if method in (verdict.chosen.method, BASELINE) else _MUTED


def _percent(value: float, _: object) -> str:
    return f"{round(100 * value, 2):g}%"


def _dots(ax: Axes, verdict: Verdict, column: str, title: str) -> None:
    table = verdict.table
    for place, (name, row) in enumerate(table.iterrows()):
        colour, star = _colour(verdict, name), name == verdict.chosen.method
        ax.hlines(place, row[f"{column}_low"], row[f"{column}_high"], color=colour)
        ax.plot(row[column], place, "*" if star else "o", color=colour, ms=14 if star else 6)
    ax.set_yticks(range(len(table)), [METHODS[name].title for name in table.index])
    ax.set(title=f"{title} (★ saved)", xlabel="Test accuracy", ylim=(len(table) - 0.5, -0.5))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(_percent)
    ax.grid(axis="x", alpha=0.3)


def _curves(ax: Axes, verdict: Verdict, shift: Shift) -> None:
    for name, rows in verdict.curves.groupby("method", sort=False):
        colour = _colour(verdict, name)
        if colour == _MUTED:
            ax.plot(rows.correlation, rows.accuracy, color=colour, lw=0.9, label="Other methods")
            continue
        label = METHODS[name].title
        ax.plot(rows.correlation, rows.accuracy, color=colour, lw=2.4, label=label, zorder=3)
        ax.fill_between(rows.correlation, rows.low, rows.high, color=colour, alpha=0.18, lw=0)
    ax.axvline(shift.trained, color=NEUTRAL, linestyle=":", label="As trained")
    kept = [at for at in shift.positions if shift.keeps_marginals(at)]
    for span in ((shift.positions[0], kept[0]), (kept[-1], shift.positions[-1])):
        if span[0] < span[1]:
            ax.axvspan(*span, color="#eff1f3", lw=0, zorder=0, label="Classes evened out")
    ax.set(title="Average, as the correlation shifts", ylabel="Test accuracy")
    ax.yaxis.set_major_formatter(_percent)
    ax.set_xlabel("Correlation between the labels" if shift.is_pearson else "Mix of groups")
    if shift.is_pearson:
        ax.set_xticks([-0.8, -0.4, 0, 0.4, 0.8])
    else:
        ax.set_xticks([-1, 0, 1], ["Reversed", "Uncorrelated", "As trained"])
    entries = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    ax.figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=2, frameon=False, fontsize=9
    )
