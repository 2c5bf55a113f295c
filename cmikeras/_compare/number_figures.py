"""The figure of a comparison on numbers: the lean itself, and each method's errors."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmikeras._compare.number_verdict import NumberVerdict, nuisance_groups
from cmikeras._core.methods import BASELINE, METHODS
from cmikeras._data.errors import scored_rows
from cmikeras.evaluation._errors import MIXES, fences
from cmikeras.plots._style import NEUTRAL

_GROUP_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_POINTS, _RANGES, _ROWS_A_RANGE = 1500, 8, 5


def number_figure(verdict: NumberVerdict, *, narrow: bool = False) -> Figure:
    shown = [
        name for name in dict.fromkeys([BASELINE, verdict.chosen.method]) if name in verdict.runs
    ]
    count = len(shown) + 1
    figure = Figure(
        figsize=(4.4, 3.9 * count) if narrow else (3.7 * count, 4.2), layout="constrained"
    )
    *panels, last = figure.subplots(*((count, 1) if narrow else (1, count)))
    for ax, name in zip(panels, shown, strict=True):
        _predictions(ax, verdict, name)
    if verdict.task.nuisances:
        legend = panels[0].legend(frameon=False, fontsize=8, loc="upper left")
        for text in legend.get_texts():
            text.set_parse_math(False)
    _errors(last, verdict)
    for ax in (*panels, last):
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def _predictions(ax: Axes, verdict: NumberVerdict, method: str) -> None:
    """Lines that lie apart at the same true value are the lean."""
    task, name = verdict.task, next(iter(verdict.task.targets))
    places = scored_rows(task, "test", name)
    rows = task.measured("test")[places]
    group, names = nuisance_groups(task, rows)
    truth, guess = task.targets[name].values[rows], verdict.runs[method].at(task, "test")[name]
    frame = pd.DataFrame({"truth": truth, "guess": guess[places, 0], "group": group})
    frame["range"] = pd.qcut(frame.truth.rank(method="first"), _RANGES, labels=False)
    dots = frame.sample(min(len(frame), _POINTS), random_state=0)
    largest = np.sort(frame.group.value_counts().index[: len(_GROUP_COLOURS)])
    for number, colour in zip(largest, _GROUP_COLOURS, strict=False):
        own = dots[dots.group == number]
        ax.scatter(own.truth, own.guess, s=5, color=colour, alpha=0.2, linewidths=0)
        ranges = frame[frame.group == number].groupby("range")
        means = ranges.mean()[ranges.size() >= _ROWS_A_RANGE]
        label = textwrap.shorten(names[number], 40)
        ax.plot(means.truth, means.guess, "o-", color=colour, ms=3.5, lw=2, label=label)
    low, high = np.quantile(truth.clip(*fences(truth)), [0.005, 0.995])
    ends = low - (high - low) / 20, high + (high - low) / 20
    ax.plot(ends, ends, ":", color=NEUTRAL, lw=1)
    saved = " (saved)" if method == verdict.chosen.method else ""
    ax.set(title=METHODS[method].title + saved, xlim=ends, ylim=ends)
    ax.set_xlabel(f"True {name:.40}", parse_math=False)
    ax.set_ylabel(f"Predicted {name:.40}", parse_math=False)


def _errors(ax: Axes, verdict: NumberVerdict) -> None:
    mixes = list(MIXES)[: 3 if verdict.shifts else 1]
    for index, (name, scores) in enumerate(verdict.test.items()):
        value, low, high = np.array([scores.at(mix) for mix in mixes]).T
        places = np.arange(len(mixes)) + 0.05 * (index - len(verdict.test) / 2)
        method, width = METHODS[name], 2.4 if name == verdict.chosen.method else 1.1
        ax.plot(places, value, "o-", color=method.colour, lw=width, ms=4, label=method.title)
        ax.vlines(places, low, high, color=method.colour, lw=0.9)
    ax.set_xticks(range(len(mixes)), [mix.replace("_", " ").capitalize() for mix in mixes])
    ax.set(
        title="As the link shifts",
        ylabel="Root mean squared test error",
        xlim=(-0.4, len(mixes) - 0.6),
    )
    ax.legend(frameon=False, fontsize=8, loc="upper left")
