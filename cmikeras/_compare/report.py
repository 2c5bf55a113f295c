"""The files that a comparison leaves in its folder."""

import base64
import contextlib
import io
from importlib import resources
from pathlib import Path

import jinja2
import keras

from cmikeras import __version__
from cmikeras._compare.data import Data
from cmikeras._compare.figures import summary_figure
from cmikeras._compare.groups import correlations, group_counts
from cmikeras._compare.methods import METHODS
from cmikeras._compare.model_file import write_model
from cmikeras._compare.selection import Outcome
from cmikeras._compare.tables import csv_text
from cmikeras._compare.training import Budget
from cmikeras._core.files import atomic_path

OUTPUTS = ("report.html", "results.csv", "curves.csv", "groups.csv", "figure.png", "model.keras")


def check_folder(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"`out` (--out) must be a folder. Received: the file {folder}.")
    if not overwrite and (found := [name for name in OUTPUTS if (folder / name).exists()]):
        raise FileExistsError(
            f"{folder} already holds {', '.join(found)}. Choose another folder with `out` (--out), "
            "or replace them with `overwrite=True` (--overwrite), which reuses finished runs."
        )


def write_outputs(
    folder: Path, data: Data, outcome: Outcome, notes: list[str], encoder: str, budget: Budget
) -> None:
    """Everything is written under other names first, so that a kill leaves no half report."""
    picture = io.BytesIO()
    summary_figure(outcome).savefig(picture, format="png", dpi=150)
    contents = {
        "report.html": _render(data, outcome, notes, encoder, budget, picture.getvalue()).encode(),
        "figure.png": picture.getvalue(),
    }
    tables = {"results": outcome.table, "curves": outcome.curves, "groups": outcome.groups}
    for name, table in tables.items():  # Excel takes a file without the mark for Windows-1252.
        contents[f"{name}.csv"] = csv_text(table).encode("utf-8-sig")
    with contextlib.ExitStack() as stack:
        paths = {name: stack.enter_context(atomic_path(folder / name)) for name in OUTPUTS}
        write_model(outcome.chosen.model, paths["model.keras"], data, outcome.chosen.method)
        for name, content in contents.items():
            paths[name].write_bytes(content)


def _render(
    data: Data, outcome: Outcome, notes: list[str], encoder: str, budget: Budget, picture: bytes
) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["count"] = "{:,}".format
    template = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    training = data.rows(data.split["train"])[1]
    by_group = outcome.groups.pivot(index="group", columns="method", values="accuracy")
    return environment.from_string(template).render(
        data=data,
        outcome=outcome,
        notes=notes,
        encoder=encoder,
        budget=budget,
        methods=METHODS,
        rows=outcome.table.to_dict("records"),
        correlations=correlations(training, data.classes).to_dict("records"),
        counts=group_counts(data.labels, data.classes, data.split),
        labelled={name: int((column >= 0).sum()) for name, column in data.labels.items()},
        by_group=by_group.loc[outcome.groups.group.unique(), list(outcome.table.method)],
        picture=base64.b64encode(picture).decode(),
        software=f"cmikeras {__version__}, Keras {keras.__version__} on {keras.config.backend()}",
    )
