"""Pictures of data and of counts."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cmikeras.plots._style import CLASS_COLOURS, NEUTRAL, one_panel, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def image_grid(rows: Mapping[str, Any], *, title: str | None = None) -> np.ndarray:
    """Show one labelled row for each batch of images, given as uint8 or in [0, 1].

    Args:
        rows: A row's name to its images, grey or in colour.
        title: Above the figure.

    Returns:
        The axes, as a 2-D array.

    >>> image_grid({"blank": np.zeros((3, 8, 8))}).shape
    (1, 3)
    """
    batches = {name: np.asarray(images) for name, images in rows.items()}
    height, width = next(iter(batches.values())).shape[1:3]
    columns = max(map(len, batches.values()))
    axes = panels(len(batches), columns, (0.8 * width / height, 0.85))
    for line, (name, images) in zip(axes, batches.items(), strict=True):
        for ax in line:
            ax.set(xticks=[], yticks=[], frame_on=False)
        for ax, image in zip(line, images, strict=False):
            ax.imshow(image / 255 if image.dtype == "uint8" else image, "gray", vmin=0, vmax=1)
        line[0].set_ylabel(name, rotation=0, ha="right", va="center")
    axes[0, 0].figure.suptitle(title or "")
    return axes


def scatter_grid(
    rows: Mapping[str, Mapping[str, Any]],
    *,
    classes: Mapping[str, Mapping[str, Any]] | None = None,
    axis_names: Sequence[str] = ("First", "Second"),
    title: str | None = None,
) -> np.ndarray:
    """Scatter 2-D points `rows[row][column]`, and note each cloud's correlation.

    `classes[row][column]` gives each point a class, shown as a colour.

    Args:
        rows: A row's name to a dict from a column's name to points `(n, 2)`.
        classes: Nested as `rows` is.
        axis_names: For the two coordinates.
        title: Above the figure.

    Returns:
        The axes, as a 2-D array.

    >>> points = np.random.default_rng(0).normal(size=(100, 2))
    >>> scatter_grid({"Base": {"Training": points, "Test": -points}}).shape
    (1, 2)
    """
    columns = list(next(iter(rows.values())))
    axes = panels(len(rows), len(columns), (1.9, 1.9), sharex=True, sharey=True)
    for line, (row, clouds) in zip(axes, rows.items(), strict=True):
        for ax, column in zip(line, columns, strict=True):
            points = np.asarray(clouds[column])
            colours = NEUTRAL
            if classes is not None:
                colours = np.take(CLASS_COLOURS, classes[row][column], mode="wrap")
            ax.scatter(*points.T, s=3, c=colours, alpha=0.5, linewidths=0)
            correlation = np.corrcoef(points.T)[0, 1]
            ax.text(0.04, 0.97, f"r = {correlation:.2f}", transform=ax.transAxes, va="top")
            ax.set_aspect("equal")
        line[0].set_ylabel(f"{row}\n{axis_names[1]}".strip())
    for top, bottom, column in zip(axes[0], axes[-1], columns, strict=True):
        top.set_title(column, fontsize="medium")
        bottom.set_xlabel(axis_names[0])
    axes[0, 0].figure.suptitle(title or "")
    return axes


def confusion(table: pd.DataFrame, *, title: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Show `ShiftReport.confusion()` as the share of each true group, in per cent.

    Args:
        table: Counts, with the true groups as rows and the predicted ones as columns.
        title: Above the figure.
        ax: Where to draw. By default, in a new figure.

    Returns:
        The axes.

    >>> from cmikeras.evaluation import shift_report
    >>> report = shift_report({"ripe": [0, 0, 1, 1]}, {"ripe": [0, 1, 1, 1]})
    >>> confusion(report.confusion()).get_xlabel()
    'Predicted ripe'
    """
    ax = one_panel(ax)
    shares = table.div(table.sum(axis=1), axis=0).to_numpy(dtype=float)
    ax.imshow(shares, cmap="Greys", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares):
        text = "" if np.isnan(share) else f"{100 * share:.0f}"
        ax.text(column, row, text, ha="center", va="center", color="w" if share > 0.5 else "k")
    ticks = [", ".join(map(str, np.atleast_1d(key))) for key in table.index]
    names = ", ".join(str(name) for name in table.index.names if name)
    ax.set_xticks(range(len(ticks)), ticks)
    ax.set_yticks(range(len(ticks)), ticks)
    ax.set(xlabel=f"Predicted {names}", ylabel=f"True {names}", title=title)
    return ax
