"""Whatever the user brings, checked and assembled into one task."""

import functools
import os
import warnings
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cmikeras._core.roles import Names, check_roles
from cmikeras._core.runs import fingerprint, run_key
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data import copies, feature_columns, images, leaks, measures, splits
from cmikeras._data.cells import fold
from cmikeras._data.columns import Column
from cmikeras._data.diagnosis import diagnose, use_notes
from cmikeras._data.image_rows import ImageRows
from cmikeras._data.labels import check_sizes, encode_labels, own_values
from cmikeras._data.limits import MAX_ATTRIBUTES
from cmikeras._data.rows import check_inputs
from cmikeras._data.sources import LabelSource, Sources, open_sources
from cmikeras._data.tables import Table
from cmikeras._data.task import Groups, Inputs, Target, Task

_HASHED_ROWS = 10_000


def load_task(
    data: ArrayLike | FilePath,
    labels: LabelSource = None,
    *,
    target: Names = None,
    nuisance: Names = None,
    attributes: Names = None,
    subject: str | None = None,
    split: ArrayLike | FilePath | None = None,
    ignore: Names = None,
    text: Names = None,
    verbatim: Names = None,
    encoding: str | None = None,
    numeric: bool | None = None,
    image_shape: tuple[int, ...] = (64, 64, 3),
    progress: bool = False,
    sources: Sources | None = None,
) -> Task:
    """Check the labels first, since that is quick, and then read the inputs.

    `sources` are those of `data`, for a caller that has opened them already.
    """
    if attributes is not None and (target is not None or nuisance is not None):
        raise ValueError(
            "`attributes` (--attributes) makes every label a target, so it cannot be combined with "
            "`target` or `nuisance`. Received: both. Keep one form."
        )
    sources = sources or open_sources(data, labels, split, ignore, encoding)
    if target is None and attributes is None:
        target = sources.tables[0].target
    if text is not None and not sources.is_table:
        raise ValueError(f"`text` (--text) needs a table as `data`. Received: {sources.name}.")
    subject_column = sources.find("subject", subject)
    uses = sources.uses | dict.fromkeys(subject_column, "subject")
    targets, nuisances = _label_columns(sources, uses, target, nuisance, attributes)
    if len(subject_column) > 1 or subject_column.keys() & {*targets, *nuisances}:
        raise ValueError(f"`subject` must be one column, and no label. Received: {subject!r}.")
    uses |= dict.fromkeys(targets, "target") | dict.fromkeys(nuisances, "nuisance")

    as_written = sources.find("verbatim", verbatim)
    notes = list(sources.notes)
    own = sources.own if sources.is_table else None
    prose = _text_columns(sources, own, text, uses) if own else []

    @functools.cache
    def read_array() -> Inputs:
        if sources.paths:
            return _image_inputs(sources, image_shape, notes, progress)
        return Inputs(sources.array, check_inputs(sources.array, sources.name))

    def witnesses() -> Iterator[np.ndarray]:
        if own:
            features = feature_columns.choose_features(own, prose, as_written, dict(uses), {})
            return measures.as_few_classes(
                cells for each, cells in features if each.kind not in ("text", "vector")
            )
        return measures.as_few_classes(measures.some_columns(read_array().x))

    encoded = encode_labels(
        targets,
        nuisances,
        verbatim=as_written,
        arrays=[name for name in targets | nuisances if name in sources.array_labels],
        numeric=numeric,
        witnesses=witnesses,
    )
    check_sizes(encoded, targets | nuisances)
    groups, subjects = Groups(encoded.labels, encoded.classes), None
    wanted = {
        name: Target(encoded.numbers[name], None)
        if name in encoded.numbers
        else Target(groups.labels[name], own_values(table, name, groups.classes[name]))
        for name, table in targets.items()
    }
    for name, holder in subject_column.items():
        subjects = splits.read_subjects(holder, name, sources.parts)
    parts, split_notes = _split(groups, wanted, sources.parts, subjects)
    notes += encoded.notes

    if own:
        outcomes = {name: groups.labels[name] for name in targets}
        features = feature_columns.choose_features(own, prose, as_written, uses, outcomes)
        inputs = _table_inputs(own, list(features), uses)
        for column in inputs.features:
            notes += feature_columns.suspicions(column, inputs.x[column.name], groups.labels)
    else:
        inputs = read_array()
    same = copies.find_copies(inputs, groups.labels)
    if same is not None:
        subjects = copies.joined(same, subjects, sources.parts)
        parts, split_notes = _split(groups, wanted, sources.parts, subjects)
        split_notes += _copy_notes(same, parts, inputs, is_drawn=sources.parts is None)
    notes += split_notes + _leak_notes(inputs, wanted, notes, is_drawn=sources.parts is None)
    spare = [name for holder in sources.tables for name in holder.frame.columns if name not in uses]
    uses |= dict.fromkeys(spare, "left out: neither a feature nor a named label")
    is_file = isinstance(data, str | os.PathLike)
    return Task(
        inputs,
        wanted,
        groups,
        parts,
        Path(sources.name).resolve().name if is_file else "your data",
        notes + use_notes(uses),
        subjects,
        uses,
        numbers=encoded.numbers,
        verbatim=frozenset(as_written),
    )


def _split(
    groups: Groups,
    targets: dict[str, Target],
    given: np.ndarray | None,
    subjects: np.ndarray | None,
) -> tuple[splits.Split, list[str]]:
    notes: list[str] = []
    parts = splits.make_split(groups.labels, given, subjects, notes)
    return parts, notes + diagnose(groups, targets, parts, subjects)


def _copy_notes(
    same: np.ndarray, parts: splits.Split, inputs: Inputs, *, is_drawn: bool
) -> list[str]:
    if is_drawn:
        count = len(same) - len(np.unique(same))
        return [
            f"{count:,} rows repeat an earlier one's inputs. Identical rows stay in one part of "
            "the split, and count as one in the intervals."
        ]
    count = copies.leaked_rows(same, parts, inputs)
    if not count:
        return []
    note = (
        f"In your split, {count:,} validation or test rows have inputs identical to a training "
        "row's. If they are copies, every score is too high: remove them, or leave the split to us."
    )
    warnings.warn(note, stacklevel=4)
    return [note]


def _leak_notes(
    inputs: Inputs, targets: dict[str, Target], said: list[str], *, is_drawn: bool
) -> list[str]:
    notes = []
    for name, target in targets.items():
        for column, note in leaks.near_leaks(inputs, name, target):
            if not any(f"{column!r} predicts {name!r} perfectly" in each for each in said):
                notes.append(note)
        if is_drawn:
            notes += filter(None, [leaks.runs_in_time(inputs, name, target)])
    return notes


def _label_columns(
    sources: Sources, taken: Collection[str], target: Names, nuisance: Names, attributes: Names
) -> tuple[dict[str, Table], dict[str, Table]]:
    """The targets and the nuisances, each with its table."""
    table, nuisances = sources.tables[0], sources.find("nuisance", nuisance)
    if target is not None or nuisance is not None:
        targets = sources.find("target", target)
        check_roles(list(targets), list(nuisances))
    elif attributes is not None:
        targets = sources.find("attributes", attributes)
    elif sources.is_table and table is sources.own:
        raise ValueError(
            f"Say which columns of {sources.name} are labels, with `target` and `nuisance` "
            f"(--target, --nuisance). It has {list(table.frame.columns)[:50]}."
        )
    else:
        targets = {name: table for name in table.frame.columns if name not in taken}
    names = [*targets, *nuisances]
    if not (2 if target is None else 1) <= len(names) <= MAX_ATTRIBUTES:
        raise ValueError(
            f"A comparison takes 2 to {MAX_ATTRIBUTES} attributes, or one as `target` (--target). "
            f"Received: {len(names)} from {table.source}, {names[:50]}."
        )
    return targets, nuisances


def _text_columns(sources: Sources, own: Table, text: Names, uses: dict[str, str]) -> list[str]:
    folded = {fold(name): use for name, use in uses.items()}  # As either table spells them.
    uses |= {own.names[name]: use for name, use in folded.items() if name in own.names}
    names = [own.require(name, "`text` (--text)") for name in sources.find("text", text)]
    for name in names:
        if name in uses:
            raise ValueError(f"`text` must name features. Received: {name!r} ({uses[name]}).")
    return names


def _image_inputs(
    sources: Sources, shape: tuple[int, ...], notes: list[str], progress: bool
) -> Inputs:
    white = images.white_level(sources.paths)
    if white:
        notes.append(f"Pixels of more than 8 bits were read as 0 to {white:g}.")
    x = ImageRows(sources.paths, shape, white, progress)
    return Inputs(x, x.digest, is_image=True, paths=sources.paths, pixel_max=white)


def _table_inputs(
    table: Table, features: list[tuple[Column, pd.Series]], uses: Mapping[str, str]
) -> Inputs:
    if not features:
        raise ValueError(
            f"{table.source} has no column of features besides {list(uses)}. "
            f"{' '.join(use_notes(uses))} If it labels images or arrays, give those as the data, "
            "and this file as `labels` (--labels)."
        )
    columns = [column for column, _ in features]
    frame = {column.name: values for column, values in features}
    hashes = [fingerprint(_row_hashes(values)) for values in frame.values()]
    digest = run_key({"cells": hashes, "columns": [[c.name, c.kind] for c in columns]})
    return Inputs(pd.DataFrame(frame, copy=False), digest, columns)


def _row_hashes(values: pd.Series) -> np.ndarray:
    """In parts, since pandas makes a Python string of every cell that it hashes."""
    parts = (values.iloc[at : at + _HASHED_ROWS] for at in range(0, len(values), _HASHED_ROWS))
    return np.concatenate([pd.util.hash_pandas_object(part, index=False) for part in parts])
