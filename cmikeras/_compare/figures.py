"""The report's figure. It is drawn without pyplot, so it needs no screen and leaves no state."""

import functools
import textwrap
from collections.abc import Callable

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cmikeras._compare.verdict import Verdict
from cmikeras.evaluation._errors import fences
from cmikeras.evaluation._measures import Accuracy
from cmikeras.plots._style import NEUTRAL

_MUTED = "#b4bac0"
_GROUP_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_POINTS, _RANGES, _ROWS_A_RANGE = 1500, 8, 5
_SITES = 25


def draw(
    verdict: Verdict, curves: pd.DataFrame, sites: pd.DataFrame | None, *, narrow: bool = False
) -> Figure:
    """The worst case, and then whichever apply: the curve, the predictions and the sites."""
    panels: list[Callable[[Axes], None]] = [functools.partial(_worst, verdict)]
    if len(curves):
        panels.append(functools.partial(_curves, verdict, curves))
    if verdict.labelling.is_numeric:
        panels += [functools.partial(_predictions, verdict, name) for name in _shown(verdict)]
    if sites is not None:
        panels.append(functools.partial(_sites, verdict, sites))
    columns = 1 if narrow else min(len(panels), 2)
    rows = -(-len(panels) // columns)
    height = max(4.1 if len(panels) > 1 else 2.4, 1.3 + 0.33 * len(verdict.tested))
    height = height if sites is None else max(height, 1.8 + 0.2 * min(sites.site.nunique(), _SITES))
    with matplotlib.rc_context({"text.parse_math": False}):  # A name may hold a dollar sign.
        figure = Figure(figsize=(4.4 if narrow else 10, rows * height), layout="constrained")
        places = figure.subfigures(rows, columns, squeeze=False).flat
        for panel, place in zip(panels, places, strict=False):
            panel(ax := place.subplots())
            ax.spines[["top", "right"]].set_visible(False)
    return figure


def _shown(verdict: Verdict) -> list[str]:
    return list(dict.fromkeys(filter(None, [verdict.baseline, verdict.chosen])))


def _colour(verdict: Verdict, name: str) -> str:
    return verdict.methods[name].colour if name in _shown(verdict) else _MUTED


def _title(verdict: Verdict, name: str) -> str:
    return textwrap.shorten(verdict.methods[name].title, 28) or name[:28]


def _percent(value: float, _: object) -> str:
    return f"{round(100 * value, 2):g}%"


def _legend(ax: Axes) -> None:
    entries = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
    ax.figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=2, frameon=False, fontsize=9
    )


def _worst(verdict: Verdict, ax: Axes) -> None:
    score = verdict.tested[verdict.chosen]
    for place, name in enumerate(verdict.tested):
        (value, low, high), colour = verdict.worst(name), _colour(verdict, name)
        star = name == verdict.chosen
        ax.hlines(place, low, high, color=colour)
        ax.plot(value, place, "*" if star else "o", color=colour, ms=14 if star else 6)
    ax.set_yticks(range(len(verdict.tested)), [_title(verdict, name) for name in verdict.tested])
    ax.set(
        title=f"{score.worst_case.capitalize()} (★ {'best' if verdict.is_pretrained else 'saved'})",
        xlabel=f"Held-out {score.noun}",
        ylim=(len(verdict.tested) - 0.5, -0.5),
    )
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if isinstance(score, Accuracy):
        ax.xaxis.set_major_formatter(_percent)
    ax.grid(axis="x", alpha=0.3)


def _curves(verdict: Verdict, curves: pd.DataFrame, ax: Axes) -> None:
    score = verdict.tested[verdict.chosen]
    for name, rows in curves.groupby("method", sort=False):
        colour, line = _colour(verdict, name), (rows.correlation, rows[score.noun])
        if colour == _MUTED:
            ax.plot(*line, color=colour, lw=0.9, label="Others")
            continue
        ax.plot(*line, color=colour, lw=2.4, label=_title(verdict, name), zorder=3)
        ax.fill_between(rows.correlation, rows.low, rows.high, color=colour, alpha=0.18, lw=0)
    ax.set(title="Average, as the link shifts", ylabel=f"Held-out {score.noun}")
    ax.set_xticks([-1, 0, 1], ["Reversed", "Uncorrelated", "As trained"])
    if isinstance(score, Accuracy):
        ax.yaxis.set_major_formatter(_percent)
    if isinstance(score, Accuracy) and score.shift.is_pearson:
        ax.set_xticks([-0.8, -0.4, 0, 0.4, 0.8], ["\u22120.8", "\u22120.4", "0", "0.4", "0.8"])
        ax.set_xlabel("Correlation between the labels")
        ax.axvline(score.shift.trained, color=NEUTRAL, linestyle=":", label="As trained")
        kept = curves.correlation[curves.keeps_marginals]
        for span in (
            (curves.correlation.min(), kept.min()),
            (kept.max(), curves.correlation.max()),
        ):
            if span[0] < span[1]:
                ax.axvspan(*span, color="#eff1f3", lw=0, zorder=0, label="Classes evened out")
    _legend(ax)


def _predictions(verdict: Verdict, method: str, ax: Axes) -> None:
    """Lines that lie apart at the same true value are the lean."""
    score = verdict.tested[method]
    name, rows = score.rows.targets[0], score.rows
    group, names = (rows if rows.has_groups else rows.only(rows.targets)).crossed()
    guess = score.predictions.decisions[name][0]
    frame = pd.DataFrame({"truth": rows.numbers[name], "guess": guess, "group": group})
    frame = frame[frame.group >= 0].dropna()
    frame["range"] = frame.truth.rank(method="first").sub(1) * _RANGES // len(frame)
    dots = frame.sample(min(len(frame), _POINTS), random_state=0)
    largest = np.sort(frame.group.value_counts().index[: len(_GROUP_COLOURS)])
    for number, colour in zip(largest, _GROUP_COLOURS, strict=False):
        own = dots[dots.group == number]
        ax.scatter(own.truth, own.guess, s=5, color=colour, alpha=0.2, linewidths=0)
        ranges = frame[frame.group == number].groupby("range")
        means = ranges.mean()[ranges.size() >= _ROWS_A_RANGE]
        label = textwrap.shorten(names[number], 40)
        ax.plot(means.truth, means.guess, "o-", color=colour, ms=3.5, lw=2, label=label)
    low, high = np.quantile(frame.truth.clip(*fences(frame.truth)), [0.005, 0.995])
    ends = low - (high - low) / 20, high + (high - low) / 20
    ax.plot(ends, ends, ":", color=NEUTRAL, lw=1)
    ax.set(title=_title(verdict, method), xlim=ends, ylim=ends)
    ax.set(xlabel=f"True {name:.40}", ylabel=f"Predicted {name:.40}")
    if len(names) > 1:
        ax.legend(frameon=False, fontsize=8, loc="upper left")


def _sites(verdict: Verdict, sites: pd.DataFrame, ax: Axes) -> None:
    """The chosen method at the largest sites. The gap is what a new site costs."""
    noun = "error" if verdict.labelling.is_numeric else "accuracy"
    rows = sites[sites.method == verdict.chosen].nlargest(_SITES, "rows").sort_values(noun)
    places, colour = np.arange(len(rows)), _colour(verdict, verdict.chosen)
    known = rows.get(f"{noun}_at_known_sites", rows[noun])
    ax.hlines(places, rows[noun], known, color=_MUTED)
    ax.plot(known, places, "o", color=NEUTRAL, mfc="white", label="As a known site")
    ax.plot(rows[noun], places, "o", color=colour, label="As a new site")
    ax.set_yticks(places, [f"{each.site:.20} ({each.rows:,})" for each in rows.itertuples()])
    ax.set(title=f"{_title(verdict, verdict.chosen)} at each site (rows)", xlabel=noun.capitalize())
    if noun == "accuracy":
        ax.xaxis.set_major_formatter(_percent)
    ax.grid(axis="x", alpha=0.3)
    _legend(ax)
