"""The page and the table that a scan leaves in its folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from cmikeras import __version__
from cmikeras._core.files import atomic_path
from cmikeras._core.pages import render
from cmikeras._data.tables import csv_text
from cmikeras._data.task import Task
from cmikeras._findings.examples import Gallery
from cmikeras._scan.cards import make_card
from cmikeras._scan.predictions import Predictions
from cmikeras._scan.ranking import Finding
from cmikeras.plots._style import CLASS_COLOURS

PAGE, TABLE = "scan.html", "scan.csv"
_OURS = {PAGE: b'content="cmikeras scan"', TABLE: b'"candidate","kind","at_stake"'}
_CARDS, _LISTED, _NAMED = 5, 12, 3


def check_folder(folder: Path) -> None:
    """An earlier scan is replaced, but no other file of the same name."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"`out` (--out) must be a folder. Received: the file {folder}.")
    for name, mark in _OURS.items():
        if (folder / name).exists():
            with (folder / name).open("rb") as file:
                if mark not in file.read(1000):
                    raise FileExistsError(
                        f"{folder / name} is not from a scan, and would be replaced. Choose "
                        "another folder with `out` (--out)."
                    )


def amount(value: float, numeric: bool) -> str:
    """An error in the target's units, or points of AUC."""
    if numeric:
        text = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    else:
        text = f"{round(100 * value, 1) + 0:.1f}"
    return text


def summary(findings: Sequence[Finding], found: Predictions, score: float) -> str:
    numeric, flagged = found.is_numeric, [each for each in findings if each.flagged]
    standing = f"an error of {amount(score, True)}" if numeric else f"an AUC of {score:.3f}"
    subject = "Your model" if found.model == "your model" else f"An ordinary model, {found.model},"
    opening = f"{subject} has {standing}."
    if not flagged:
        most = amount(max(each.high for each in findings), numeric)
        return (
            f"{opening} No leaning shows on the {len(findings):,} candidates: each has at most "
            f"{most}{'' if numeric else ' points of AUC'} at stake. It may still lean on something "
            "that was no candidate."
        )
    first, *rest = flagged[:_NAMED]
    stake = amount(first.at_stake, numeric)
    loss = f"its error would rise by {stake}" if numeric else f"it would lose {stake} points of AUC"
    text = f"It leans most on {first.candidate.name!r}: without its link to the target, {loss}."
    if first.gives_away:
        text = f"{first.candidate.name!r} gives the target away, so all of that may rest on it."
    if rest:
        named = (f"{each.candidate.name!r} ({amount(each.at_stake, numeric)})" for each in rest)
        text += f" Next {'come' if len(rest) > 1 else 'comes'} {' and '.join(named)}."
    return f"{opening} {text}"


def write_outputs(
    folder: Path,
    task: Task,
    found: Predictions,
    findings: Sequence[Finding],
    table: pd.DataFrame,
    verdict: str,
    notes: Sequence[str],
    command: Callable[[str], str],
) -> None:
    gallery, listed = Gallery(task.inputs), findings[:_LISTED]
    flagged = [each for each in findings if each.flagged]
    page = render(
        "_scan/scan.html.jinja",
        task=task,
        target=next(iter(task.targets)),
        found=found,
        verdict=verdict,
        notes=notes,
        findings=findings,
        listed=listed,
        reach=max(each.high for each in listed) or 1.0,
        cards=[make_card(each, task, found, gallery) for each in flagged[:_CARDS]],
        command=command,
        amount=lambda value: amount(value, found.is_numeric).replace("-", "\u2212"),
        colours=CLASS_COLOURS,
        version=__version__,
    )
    # Excel takes a file without the mark for Windows-1252.
    contents = {PAGE: page.encode(), TABLE: csv_text(table.reset_index()).encode("utf-8-sig")}
    for name, content in contents.items():
        with atomic_path(folder / name) as temporary:
            temporary.write_bytes(content)
