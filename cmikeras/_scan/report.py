"""A scan in words, and the page and the table that it leaves in its folder."""

import itertools
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cmikeras import __version__
from cmikeras._core.files import atomic_files
from cmikeras._core.pages import render
from cmikeras._core.types import Config
from cmikeras._data.tables import csv_text
from cmikeras._scan.ranking import Finding, Scored
from cmikeras.plots._style import CLASS_COLOURS

_OURS = {".html": b'content="cmikeras scan"', ".csv": b'"candidate","kind","at_stake"'}
_LISTED, _NAMED = 12, 3
_POSITIONAL = ("data", "labels")


def check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"`out` (--out) must be a folder. Received: the file {folder}.")
    for suffix, mark in _OURS.items():
        path = folder / f"scan{suffix}"
        if path.exists() and not _holds(path, mark):
            raise FileExistsError(
                f"{path} is not from a scan, and would be replaced. Choose another folder with "
                "`out` (--out)."
            )


def page_path(folder: Path, key: str) -> Path:
    """That of an earlier scan of the data with this `key`, or else the first that is free."""
    for page in sorted(folder.glob("scan*.html")):
        table = page.with_suffix(".csv")
        is_whole = page.stem.rstrip("-0123456789") == "scan" and _holds(page, key.encode())
        if is_whole and (not table.exists() or _holds(table, _OURS[".csv"])):
            return page
    stems = itertools.chain(["scan"], (f"scan-{number}" for number in itertools.count(2)))
    free = (stem for stem in stems if not any((folder / (stem + s)).exists() for s in _OURS))
    return folder / f"{next(free)}.html"


def _holds(path: Path, mark: bytes) -> bool:
    with path.open("rb") as file:
        return mark in file.read(1000)


def amount(value: float, numeric: bool) -> str:
    """An error in the target's units, or points of AUC."""
    if np.isnan(value):
        return "unknown"
    if numeric:
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{round(100 * value, 1) + 0:.1f}"


def summary(findings: Sequence[Finding], scored: Scored, score: float, memorised: bool) -> str:
    """It tells two findings apart: the model uses something, and that costs something here."""
    numeric = scored.is_numeric
    standing = f"an error of {amount(score, True)}" if numeric else f"an AUC of {score:.3f}"
    subject = f"An ordinary model, {scored.ordinary}," if scored.ordinary else "Your model"
    parts = [f"{subject} has {standing}."]
    if memorised:
        parts.append("These rows cannot clear it: it seems to have learned them by heart.")
    unfair = [each for each in findings if each.effect.is_unfair]
    costly = [each for each in findings if each.costs][:_NAMED]
    used = [each for each in findings if each.uses and not (each.costs or each.effect.is_unfair)]
    for each in unfair[:_NAMED]:
        parts.append(
            f"Swapping the words of {each.candidate.name!r} alone moves its output by "
            f"{each.effect.value:.2g}."
        )
    if costly:
        parts.append(_costs(costly, numeric))
    if used:
        named = (f"{e.candidate.name!r} ({e.dependence.value:.2f})" for e in used[:_NAMED])
        parts.append(
            f"Among rows with the same truth, its output {'also ' * bool(costly)}depends on "
            f"{', '.join(named)}. That shows no cost in these rows, but may have one where the "
            "link to the target differs."
        )
    first = findings[0]
    if first.flagged and first.effect.value == 0:
        parts.append(
            f"Changing {first.candidate.name!r} alone has no effect: it goes with something else "
            "that the model takes."
        )
    if not (first.flagged or memorised):
        most = amount(pd.Series([each.stake.high for each in findings]).max(), numeric)
        parts.append(
            f"No leaning shows on the {len(findings):,} candidates: each has at most "
            f"{most}{'' if numeric else ' points of AUC'} at stake. It may still lean on something "
            "that was no candidate."
        )
    return " ".join(parts)


def _costs(findings: Sequence[Finding], numeric: bool) -> str:
    first, *rest = sorted(findings, key=lambda each: -each.stake.value)
    stake = amount(first.stake.value, numeric)
    loss = f"its error would rise by {stake}" if numeric else f"it would lose {stake} points of AUC"
    text = f"It leans most on {first.candidate.name!r}: without its link to the target, {loss}."
    if first.gives_away:
        text = f"{first.candidate.name!r} gives the target away, so all of that may rest on it."
    if rest:
        named = (f"{each.candidate.name!r} ({amount(each.stake.value, numeric)})" for each in rest)
        text += f" Next {'come' if len(rest) > 1 else 'comes'} {' and '.join(named)}."
    return text


def write_outputs(
    page: Path,
    table: pd.DataFrame,
    findings: Sequence[Finding],
    scored: Scored,
    options: Config,
    **shown: object,
) -> None:
    """`options` are those that `compare` would need, and `shown` is for the template."""

    def cure(finding: Finding) -> str:
        if finding.candidate.kind == "terms":
            return compare_command(options)
        rest = [each for each in options["features"] or () if each != finding.candidate.name]
        cured = {"nuisance": finding.candidate.nuisance, "features": rest or None}
        return compare_command(options | cured)

    listed = findings[:_LISTED]
    text = render(
        "_scan/scan.html.jinja",
        findings=findings,
        listed=listed,
        scored=scored,
        table_name=page.with_suffix(".csv").name,
        has_effects=table["effect"].notna().any(),
        reach=table[["at_stake", "at_stake_high"]].head(_LISTED).fillna(0).max(axis=None) or 1.0,
        cure=cure,
        amount=lambda value: amount(value, scored.is_numeric).replace("-", "\u2212"),
        colours=CLASS_COLOURS,
        version=__version__,
        **shown,
    )
    names = [page.name, page.with_suffix(".csv").name]
    is_ours = page.exists() and _holds(page, str(shown["key"]).encode())
    with atomic_files(page.parent, names, overwrite=is_ours) as paths:
        paths[names[0]].write_bytes(text.encode())
        # Excel takes a file without the mark for Windows-1252.
        paths[names[1]].write_bytes(csv_text(table.reset_index()).encode("utf-8-sig"))


def compare_command(options: Config) -> str:
    """A shell command if all the options can be typed, and else Python.

    >>> compare_command({"data": "my rows.csv", "target": "ill", "nuisance": "term:no one"})
    "cmikeras compare 'my rows.csv' --target ill --nuisance 'term:no one'"
    >>> compare_command({"data": [[0.5]], "labels": {"ill": [1]}, "target": "ill", "text": None})
    "cmikeras.compare(data, labels, target='ill')"
    """
    given = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in options.items()
        if value is not None
    }
    words = {name: _as_word(name, value) for name, value in given.items()}
    if None in words.values():
        return f"cmikeras.compare({', '.join(_in_python(*each) for each in given.items())})"
    parts = ["cmikeras compare"]
    for name, word in words.items():
        flag, word = "--" + name.replace("_", "-"), str(word)
        if name == "data":
            parts.append(shlex.quote("./" * word.startswith("-") + word))
        elif isinstance(given[name], bool):
            parts.append(flag if given[name] else flag.replace("--", "--no-"))
        else:
            parts.append(flag + ("=" if word.startswith("-") else " ") + shlex.quote(word))
    return " ".join(parts)


def _is_names(name: str, value: object) -> bool:
    is_list = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    return is_list and name not in (*_POSITIONAL, "split")


def _as_word(name: str, value: Any) -> str | None:
    """None for what the command cannot take. It splits lists of columns at their commas."""
    if name in ("target", "nuisance", "features", "text", "ignore", "verbatim"):
        names = [value] if isinstance(value, str) else list(value)
        return None if any("," in each for each in names) else ",".join(names)
    return str(value) if isinstance(value, str | int) else None


def _in_python(name: str, value: object) -> str:
    shown = repr(value) if isinstance(value, str | int) or _is_names(name, value) else name
    return shown if name in _POSITIONAL else f"{name}={shown}"
