"""What a comparison returns, and the files that it leaves in its folder."""

import base64
import dataclasses
import io
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator

from cmikeras import __version__
from cmikeras._compare import figures, tables, wording
from cmikeras._compare.verdict import Verdict
from cmikeras._core.files import atomic_files, refuse_inputs
from cmikeras._core.pages import render
from cmikeras._data.tables import csv_text
from cmikeras._data.task import Task
from cmikeras.evaluation._labelling import MIN_GROUP_ROWS
from cmikeras.evaluation._measures import amount

MODEL = "model.keras"
_OUTPUTS = (
    "report.html",
    "results.csv",
    "curves.csv",
    "groups.csv",
    "sites.csv",
    "figure.png",
    MODEL,
)
_LISTED_GROUPS = 60


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` or `evaluate` found. Printing it gives the table and the recommendation.

    Attributes:
        table: A row for each method, as in results.csv, pooled over the held-out rows.
        curves: Accuracy, cost or error by method and correlation, as in curves.csv.
        groups: The same by method and group, with selection rates and calibration.
        sites: With `holdout`, a row for each site and method. Else None.
        recommended: The name of the chosen method.
        recommendation: The verdict in words: whether an ordinary model leans, which method does
            best, and what to do.
        leans: Whether an ordinary model leans on the nuisance beyond chance. A rare class alone is
            no leaning. None without a nuisance, or if Base was not among the methods.
        notes: What was done with the data, and what limits the result.
        report: The path of the HTML report.
        model: The path of the saved model. None if the winner is an estimator of yours.
        estimator: The fitted winner: a Pipeline from rows as `compare` took them, without the
            labels. Its last step is the cure.

    >>> import tempfile, numpy as np, cmikeras
    >>> ill, site = np.random.default_rng(0).integers(2, size=(2, 400))
    >>> with tempfile.TemporaryDirectory() as out:
    ...     rows = pd.DataFrame({"ill": ill, "site": site})
    ...     result = cmikeras.evaluate({"a": site, "b": ill}, rows, target="ill", out=out)
    >>> result.recommended, result.table.test_worst_group.round(1).tolist()
    ('b', [0.5, 1.0])
    """

    table: pd.DataFrame
    curves: pd.DataFrame
    groups: pd.DataFrame
    sites: pd.DataFrame | None
    recommended: str
    recommendation: str
    leans: bool | None
    notes: list[str]
    report: Path
    model: Path | None
    estimator: BaseEstimator | None
    _verdict: Verdict

    def figure(self) -> Figure:
        """Draw the report's figure."""
        return figures.draw(self._verdict, self.curves, self.sites)

    def __repr__(self) -> str:
        verdict, score = self._verdict, self._verdict.tested[self.recommended]
        worst = score.worst_column.replace("_", " ")
        names = {f"test_{score.worst_column}": worst}
        if verdict.validation is not None:
            names = {f"validation_{score.worst_column}": f"{worst} (val)"} | names
        names |= {f"{score.noun}_{mix}": mix.replace("_", " ") for mix in score.mixes}
        names |= {"auc": "AUC", "verdict": "verdict"}
        shown = self.table.filter(names).dropna(axis=1, how="all").rename(columns=names)
        shown.index = [verdict.methods[name].title for name in shown.index]
        spell = "{:.3f}".format if score.noun == "accuracy" else amount
        return f"{shown.to_string(float_format=spell, na_rep='unknown')}\n\n{self.recommendation}"


def summarise(verdict: Verdict, folder: Path, notes: Sequence[str]) -> Comparison:
    """Without a model. Nothing is written yet."""
    table = tables.by_method(verdict)
    return Comparison(
        table,
        tables.curves(verdict),
        tables.by_group(verdict),
        tables.by_site(verdict),
        verdict.chosen,
        wording.recommendation(verdict, table),
        verdict.leans,
        [*notes, *wording.limits(verdict)],
        folder / "report.html",
        None,
        None,
        verdict,
    )


def check_folder(folder: Path, overwrite: bool, *inputs: object) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"`out` (--out) must be a folder. Received: the file {folder}.")
    refuse_inputs([folder / name for name in _OUTPUTS], *inputs)
    found = [name for name in _OUTPUTS if (folder / name).exists()]
    if found and not overwrite:
        raise FileExistsError(
            f"{folder} already holds {', '.join(found)}. Choose another folder with `out` (--out), "
            "or replace them with `overwrite=True` (--overwrite), which reuses finished runs."
        )


def write_outputs(
    result: Comparison,
    task: Task,
    overwrite: bool,
    method: Sequence[str],
    write_model: Callable[[Path], None] | None = None,
    inferred: object = None,
) -> None:
    """`method` says how the figures came about. A kill leaves no half report."""
    verdict, folder = result._verdict, result.report.parent
    pictures = [_png(result, narrow=False), _png(result, narrow=True)]
    judged = tables.by_group(verdict, judged=True)
    page = render(
        "_compare/report.html.jinja",
        task=task,
        result=result,
        verdict=verdict,
        score=verdict.tested[verdict.chosen],
        groups=_hardest(judged, verdict.chosen),
        group_count=judged.group.nunique(),
        correlations=tables.correlations(verdict.labelling.at(verdict.train)),
        inferred=inferred,
        method=method,
        amount=amount,
        min_rows=MIN_GROUP_ROWS,
        pictures=[base64.b64encode(picture).decode() for picture in pictures],
        version=__version__,
    )
    contents = {"report.html": page.encode(), "figure.png": pictures[0]}
    frames = {"results": result.table.reset_index(), "curves": result.curves}
    for name, table in (frames | {"groups": result.groups, "sites": result.sites}).items():
        if table is not None:  # Excel takes a file without the mark for Windows-1252.
            text = csv_text(table, rounded=not task.is_numeric)
            contents[f"{name}.csv"] = text.encode("utf-8-sig")
    names = [*contents, *[MODEL] * bool(write_model)]
    with atomic_files(folder, names, overwrite=overwrite) as paths:
        if write_model:
            write_model(paths[MODEL])
        for name, content in contents.items():
            paths[name].write_bytes(content)
    for name in set(_OUTPUTS) - set(names) if overwrite else ():
        (folder / name).unlink(missing_ok=True)  # It belongs to the report that was replaced.


def _hardest(groups: pd.DataFrame, chosen: str) -> pd.DataFrame:
    """Of many groups, those where the chosen method does worst."""
    own = groups[groups.method == chosen]
    if len(own) <= _LISTED_GROUPS:
        return groups
    order = own.accuracy if "accuracy" in own else -own.error
    return groups[groups.group.isin(own.group[order.nsmallest(_LISTED_GROUPS).index])]


def _png(result: Comparison, *, narrow: bool) -> bytes:
    picture = io.BytesIO()
    figure = figures.draw(result._verdict, result.curves, result.sites, narrow=narrow)
    figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()
