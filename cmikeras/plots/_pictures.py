"""Pictures of data, of counts, of erased features and of an autoencoder's subspaces."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cmikeras._core.attributes import check_labels
from cmikeras._core.checks import check_choice
from cmikeras._core.linalg import whitening
from cmikeras.plots._style import CLASS_COLOURS, NEUTRAL, one_panel, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PALETTE = (*CLASS_COLOURS, "#117733", "#AA4499", "#000000")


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


def erasure_geometry(clouds: Mapping[str, Any], concept: Any) -> np.ndarray:
    """Show the same 2-D points after each erasure, with a cross on each class's mean.

    Args:
        clouds: A panel's title to its points `(rows, 2)`.
        concept: The class of each row.

    Returns:
        The axes, as a 2-D array.

    Raises:
        ValueError: If a cloud lacks two coordinates for each row of `concept`.

    >>> x = np.random.default_rng(0).normal(size=(20, 2))
    >>> erasure_geometry({"Before": x, "After": x * [0, 1]}, np.arange(20) % 2).shape
    (1, 2)
    """
    concept = check_labels({"concept": concept})["concept"]
    points = {title: np.asarray(cloud) for title, cloud in clouds.items()}
    if {cloud.shape for cloud in points.values()} != {(len(concept), 2)}:
        raise ValueError(
            f"`clouds` must hold arrays of shape ({len(concept)}, 2), a row for each in `concept`. "
            f"Received: {[cloud.shape for cloud in points.values()]}."
        )
    axes = panels(1, len(points), (2.5, 2.5), sharex=True, sharey=True)
    for ax, (title, cloud) in zip(axes[0], points.items(), strict=True):
        _scatter(ax, cloud, concept, _PALETTE)
        for label in np.unique(concept[concept >= 0]):
            color = _PALETTE[label % len(_PALETTE)]
            ax.plot(*cloud[concept == label].mean(axis=0), "X", c=color, ms=11, mec="k")
        ax.set(title=title, xlabel="Feature 1", aspect="equal")
    axes[0, 0].set_ylabel("Feature 2")
    _legend(axes[0, -1], "Concept", concept, _PALETTE)
    return axes


def latent_scatter(
    codes: Mapping[str, Any],
    labels: Mapping[str, Any],
    *,
    palettes: Mapping[str, Sequence[str]] | None = None,
    title: str | None = None,
) -> np.ndarray:
    """Show each subspace (columns) coloured by each class attribute (rows).

    A panel shows the two directions that separate its classes best, so a linear leak cannot hide
    in a direction that is not drawn.

    Args:
        codes: Subspace name to `(rows, width)`, as from a model's `encode`.
        labels: Attribute name to classes.
        palettes: For any attribute, the colour of each class.
        title: Above the figure.

    Returns:
        The axes, as a 2-D array.

    Raises:
        ValueError: If the labels and the codes differ in length.

    >>> codes = {"a": np.random.default_rng(0).normal(size=(30, 4))}
    >>> latent_scatter(codes, {"a": np.arange(30) % 2, "b": np.arange(30) % 3}).shape
    (2, 1)
    """
    labels = check_labels(labels, rows=len(next(iter(codes.values()))))
    axes = panels(len(labels), len(codes), (3.2, 2.7))
    for line, (attribute, classes) in zip(axes, labels.items(), strict=True):
        palette, known = (palettes or {}).get(attribute, _PALETTE), classes >= 0
        for ax, (subspace, code) in zip(line, codes.items(), strict=True):
            points = _best_view(np.asarray(code, "float64")[known], classes[known])
            ax.set(xlabel="Most telling direction", ylabel="Second direction")
            if not points[:, 1].any():  # On one line the points would hide each other.
                points[:, 1] = np.random.default_rng(0).random(len(points))
                ax.set(ylabel="No second direction: spread at random", yticks=[])
                ax.yaxis.label.set_fontsize("small")
            _scatter(ax, points, classes[known], palette)
            ax.set_title(f"The {subspace} subspace, by {attribute}", fontsize="medium")
        _legend(line[-1], attribute, classes, palette)
    axes[0, 0].figure.suptitle(title or "")
    return axes


def swap_grid(model: Any, images: Any, donors: Any, swap: str, *, title: str | None = None) -> Any:
    """Decode each of `images` (top row) with the subspace `swap` of each of `donors` (left).

    Args:
        model: An `ObstructedAutoencoder` of images in [0, 1].
        images: They give every subspace but `swap`.
        donors: They give the subspace `swap`.
        swap: An attribute's name.
        title: Above the figure.

    Returns:
        The axes, `(1 + len(donors), 1 + len(images))`.

    >>> import keras
    >>> from cmikeras.models import ObstructedAutoencoder
    >>> from keras.layers import Dense, Flatten, Reshape
    >>> encoder = keras.Sequential([keras.Input((4, 4, 3)), Flatten(), Dense(4)])
    >>> decoder = keras.Sequential([keras.Input((4,)), Dense(48), Reshape((4, 4, 3))])
    >>> model = ObstructedAutoencoder(encoder, decoder, {"digit": 2, "color": 2})  # Then fit it.
    >>> images = np.random.default_rng(0).random((3, 4, 4, 3), "float32")
    >>> swap_grid(model, images[:2], images[2:], "color").shape
    (2, 3)
    """
    images, donors = np.asarray(images), np.asarray(donors)
    codes, count = model.encode(np.concatenate([images, donors])), len(images)
    check_choice("swap", swap, codes)
    mixed = {name: np.tile(code[:count], (len(donors), 1)) for name, code in codes.items()}
    mixed[swap] = np.repeat(codes[swap][count:], count, axis=0)
    decoded = np.asarray(model.decode(mixed), "float32")
    axes = panels(1 + len(donors), 1 + count, (0.65, 0.72))
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[], frame_on=False)
    for cells, pictures in (axes[0, 1:], images), (axes[1:, 0], donors), (axes[1:, 1:], decoded):
        for ax, picture in zip(cells.flat, pictures, strict=True):
            ax.imshow(picture.clip(0, 1), "gray", vmin=0, vmax=1)
    note = f"Top row: originals. Left column: donors of the {swap} subspace."
    axes[0, 0].figure.supxlabel(note, fontsize="medium")
    axes[0, 0].figure.suptitle(title or "")
    return axes


def _best_view(code: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The first two linear discriminants, with zeros where the code has fewer dimensions."""
    code = code - code.mean(axis=0)
    code = code @ whitening(code.T @ code / len(code))
    means = [code[classes == c].sum(0) / np.sqrt(np.sum(classes == c)) for c in np.unique(classes)]
    view = code @ np.linalg.svd(means)[2][:2].T if code.size else code
    return np.pad(view, ((0, 0), (0, 2 - view.shape[1])))


def _scatter(ax: Any, points: np.ndarray, classes: np.ndarray, palette: Sequence[str]) -> None:
    colours = np.take(palette, classes[classes >= 0], mode="wrap")
    ax.scatter(*points[classes >= 0].T, c=colours, s=7, alpha=0.6, linewidths=0)


def _legend(ax: Any, title: str, classes: np.ndarray, palette: Sequence[str]) -> None:
    for label in np.unique(classes[classes >= 0]):
        ax.plot([], [], "o", color=palette[label % len(palette)], label=str(label))
    ax.legend(
        title=title, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, labelspacing=0.1
    )
