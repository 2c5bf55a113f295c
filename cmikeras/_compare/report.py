"""The files that a comparison leaves in its folder."""

import base64
import contextlib
import io
from collections.abc import Callable
from pathlib import Path

import keras
from matplotlib.figure import Figure

from cmikeras import __version__
from cmikeras._compare.figures import summary_figure
from cmikeras._compare.inferred import Inferred, inferred_recommendation
from cmikeras._compare.number_figures import number_figure
from cmikeras._compare.number_verdict import NumberVerdict
from cmikeras._compare.number_wording import amount, number_recommendation
from cmikeras._compare.verdict import Verdict
from cmikeras._compare.wording import recommendation
from cmikeras._core.files import atomic_path
from cmikeras._core.groups import select
from cmikeras._core.methods import METHODS
from cmikeras._core.pages import render
from cmikeras._data.diagnosis import correlations, count_table
from cmikeras._data.limits import MIN_GROUP_ROWS
from cmikeras._data.tables import csv_text
from cmikeras._entrants.setup import Setup

OUTPUTS = ("report.html", "results.csv", "curves.csv", "groups.csv", "figure.png", "model.keras")

AnyVerdict = Verdict | NumberVerdict


def check_folder(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"`out` (--out) must be a folder. Received: the file {folder}.")
    found = [name for name in OUTPUTS if (folder / name).exists()]
    if found and not overwrite:
        raise FileExistsError(
            f"{folder} already holds {', '.join(found)}. Choose another folder with `out` (--out), "
            "or replace them with `overwrite=True` (--overwrite), which reuses finished runs."
        )


def in_words(verdict: AnyVerdict, inferred: Inferred | None = None) -> str:
    if isinstance(verdict, NumberVerdict):
        return number_recommendation(verdict)
    return inferred_recommendation(verdict, inferred) if inferred else recommendation(verdict)


def draw(verdict: AnyVerdict, *, narrow: bool = False) -> Figure:
    if isinstance(verdict, NumberVerdict):
        return number_figure(verdict, narrow=narrow)
    return summary_figure(verdict, narrow=narrow)


def write_outputs(
    folder: Path,
    verdict: AnyVerdict,
    notes: list[str],
    setup: Setup,
    write_model: Callable[[Path], None],
    inferred: Inferred | None = None,
) -> None:
    """Everything is written under other names first, so that a kill leaves no half report."""
    pictures = [_png(verdict, narrow=False), _png(verdict, narrow=True)]
    page = _render(verdict, notes, setup, pictures, inferred)
    contents = {"report.html": page.encode(), "figure.png": pictures[0]}
    results = verdict.table.reset_index()
    tables = {"results": results, "curves": verdict.curves, "groups": verdict.groups}
    for name, table in tables.items():  # Excel takes a file without the mark for Windows-1252.
        contents[f"{name}.csv"] = csv_text(table, rounded=not verdict.task.is_numeric).encode(
            "utf-8-sig"
        )
    with contextlib.ExitStack() as stack:
        paths = {name: stack.enter_context(atomic_path(folder / name)) for name in OUTPUTS}
        write_model(paths["model.keras"])
        for name, content in contents.items():
            paths[name].write_bytes(content)


def _png(verdict: AnyVerdict, *, narrow: bool) -> bytes:
    picture = io.BytesIO()
    draw(verdict, narrow=narrow).savefig(picture, format="png", dpi=150)
    return picture.getvalue()


def _render(
    verdict: AnyVerdict,
    notes: list[str],
    setup: Setup,
    pictures: list[bytes],
    inferred: Inferred | None,
) -> str:
    task = verdict.task
    kind = "numbers" if task.is_numeric else "classes"
    training = select(task.groups.labels, task.split["train"])
    return render(
        f"_compare/templates/{kind}.html.jinja",
        task=task,
        verdict=verdict,
        inferred=inferred,
        amount=amount,
        recommendation=in_words(verdict, inferred),
        notes=notes,
        encoder=setup.encoder.name,
        solved=setup.solves,
        recipe=setup.recipe,
        methods=METHODS,
        min_rows=MIN_GROUP_ROWS,
        rows=verdict.table.to_dict("index"),
        correlations=correlations(training, task.groups.classes).to_dict("records"),
        counts=count_table(task.groups, task.split),
        labelled={name: int((column >= 0).sum()) for name, column in task.groups.labels.items()},
        pictures=[base64.b64encode(picture).decode() for picture in pictures],
        software=f"cmikeras {__version__}, Keras {keras.__version__} on {keras.config.backend()}",
    )
