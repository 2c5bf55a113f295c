"""Whatever the user brings, checked and assembled into one task."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from cmikeras._core.checks import Names, check_roles
from cmikeras._core.groups import Groups
from cmikeras._core.runs import fingerprint, run_key
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data import copies, feature_columns, images, measures
from cmikeras._data.cells import fold, spellings
from cmikeras._data.columns import Column
from cmikeras._data.feature_columns import use_notes
from cmikeras._data.images import ImageRows
from cmikeras._data.labels import check_learnable, check_sizes, encode_labels, own_values
from cmikeras._data.limits import MAX_ATTRIBUTES
from cmikeras._data.rows import check_inputs
from cmikeras._data.sources import LabelSource, Sources, open_sources, read_subjects
from cmikeras._data.tables import Table
from cmikeras._data.task import Inputs, Target, Task
from cmikeras.evaluation import _leaks
from cmikeras.evaluation._labelling import Labelling

_HASHED_ROWS = 10_000


def load_task(
    data: Sources | ArrayLike | FilePath,
    labels: LabelSource = None,
    *,
    target: Names = None,
    nuisance: Names = None,
    attributes: Names = None,
    subject: str | Literal[False] | None = None,
    split: ArrayLike | FilePath | None = None,
    ignore: Names = None,
    features: Names = None,
    text: Names = None,
    verbatim: Names = None,
    encoding: str | None = None,
    numeric: bool | None = None,
    image_shape: tuple[int, ...] = (64, 64, 3),
    progress: bool = False,
    needs_features: bool = True,
) -> Task:
    """Check the labels first, since that is quick, and then read the inputs."""
    if attributes is not None and (target is not None or nuisance is not None):
        raise ValueError(
            "`attributes` (--attributes) makes every label a target, so it cannot be combined with "
            "`target` or `nuisance`. Received: both. Keep one form."
        )
    if not isinstance(data, Sources):
        data = open_sources(data, labels, split, ignore, encoding)
    sources = data
    if target is None and attributes is None:
        target = sources.tables[0].target
    if text is not None and not sources.is_table:
        raise ValueError(f"`text` (--text) needs a table as `data`. Received: {sources.name}.")
    subject_column = sources.find("subject", None if subject is False else subject)
    uses = sources.uses | dict.fromkeys(subject_column, "subject")
    taken = [*uses, *sources.find("features", features)]
    targets, nuisances = _label_columns(sources, taken, target, nuisance, attributes)
    if len(subject_column) > 1 or subject_column.keys() & {*targets, *nuisances}:
        raise ValueError(f"`subject` must be one column, and no label. Received: {subject!r}.")
    uses |= dict.fromkeys(targets, "target") | dict.fromkeys(nuisances, "nuisance")

    as_written = sources.find("verbatim", verbatim)
    beside = _columns_beside(sources, features, as_written, uses)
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
            found = feature_columns.choose_features(own, prose, as_written, dict(uses), {})
            return measures.as_few_classes(
                cells for each, cells in found if each.kind not in ("text", "vector")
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
    check_sizes(encoded, targets | nuisances, targets)
    groups, subjects = Groups(encoded.labels, encoded.classes), None
    wanted = {
        name: Target(encoded.numbers[name], None)
        if name in encoded.numbers
        else Target(groups.labels[name], own_values(table, name, groups.classes[name]))
        for name, table in targets.items()
    }
    labelling = Labelling(groups, list(targets), encoded.numbers)
    if needs_features:
        check_learnable(labelling, sources.parts)
    for name, holder in subject_column.items():
        subjects = read_subjects(holder, name, sources.parts)
    notes += encoded.notes
    unlabelled = np.all([each < 0 for each in groups.labels.values()], axis=0).sum()
    notes += [f"Rows without any label were left out: {unlabelled:,}."] * bool(unlabelled)

    typed = beside
    if own:
        outcomes = {name: groups.labels[name] for name in targets}
        typed = list(feature_columns.choose_features(own, prose, as_written, uses, outcomes))
    found = _seek_subjects(sources, labelling, uses, typed) if subject is None else None
    if found:
        name, subjects, note = _as_subjects(*found, sources.parts)
        notes.append(note)
        if subjects is not None:
            typed, uses[name] = [each for each in typed if each[0].name != name], "subject"
    inputs = _table_inputs(own, typed, uses, needs_features) if own else read_array()
    if typed and not own:
        columns = _table_inputs(sources.tables[0], typed, uses, needs_features)
        inputs = dataclasses.replace(inputs, beside=columns)
    for column, cells in typed if needs_features else ():
        notes += feature_columns.suspicions(column, cells, labelling)
    same = copies.find_copies(inputs, groups.labels) if typed or not own else None
    if same is not None:
        subjects = copies.joined(same, subjects, sources.parts)
        notes += [
            f"{len(same) - len(np.unique(same)):,} rows repeat an earlier one's inputs. Identical "
            "rows stay in one fold, and count as one in the intervals."
        ] * (sources.parts is None)
    spare = [name for holder in sources.tables for name in holder.frame.columns if name not in uses]
    uses |= dict.fromkeys(spare, "left out: neither a feature nor a named label")
    return Task(
        inputs,
        wanted,
        groups,
        sources.parts,
        "your data" if sources.name == "`data`" else Path(sources.name).resolve().name,
        notes + use_notes(uses) * needs_features,
        subjects,
        uses,
        encoded.numbers,
        frozenset(as_written),
        same,
    )


def _columns_beside(
    sources: Sources, names: Names, as_written: Collection[str], uses: dict[str, str]
) -> list[tuple[Column, pd.Series]]:
    """The columns that `features` names, typed as a table's own are."""
    if names is not None and sources.is_table:
        raise ValueError(
            "`features` (--features) adds columns to images or an array. Received: a table, all of "
            "whose columns are features already. Leave some out with `ignore` (--ignore)."
        )
    found: list[tuple[Column, pd.Series]] = []
    for name, table in sources.find("features", names).items():
        fates = {other: "" for other in table.frame.columns if other != name}
        if name not in uses:
            found += feature_columns.choose_features(table, (), as_written, fates, {})
        use = uses.get(name) or fates.get(name, "left out: an index")
        if not use.startswith("feature"):
            raise ValueError(f"`features` must name usable columns. Received: {name!r} ({use}).")
        uses[name] = use
    return found


def _seek_subjects(
    sources: Sources,
    labelling: Labelling,
    uses: Mapping[str, str],
    features: list[tuple[Column, pd.Series]],
) -> tuple[Table, str] | None:
    """A column without a role whose values seem to mark subjects, be it a feature or not."""
    typed = {column.name: (column, cells) for column, cells in features}
    for table in sources.tables:
        for name in table.usable:
            if not uses.get(name, "left out").startswith(("left out", "feature")):
                continue
            column, cells = typed.get(name, (None, table[name]))
            if column is None:
                codes, texts = spellings(table[name])
                if len(texts) > len(codes) * 0.9:
                    continue
                cells = pd.Series(np.array([text or None for text in texts], object)[codes])
                numbers = measures.numbers_in(table, name)
                cells = cells if numbers is None else pd.Series(numbers)
            elif column.kind not in ("number", "category"):
                continue
            if _leaks.marks_subjects(cells.rename(name), labelling, is_feature=column is not None):
                return table, name
    return None


def _as_subjects(
    table: Table, name: str, parts: np.ndarray | None
) -> tuple[str, np.ndarray | None, str]:
    """The user's own split is followed even where it divides subjects."""
    subjects = read_subjects(table, name, None)
    seems = f"Rows that share {name!r} seem to come from one subject"
    if parts is not None and pd.Series(parts).groupby(subjects).nunique().max() > 1:
        return name, None, f"{seems}, and your split divides those. That flatters every method."
    note = f"{seems}, so they stay in one fold, and it is no feature."
    return name, subjects, f"{note} To overrule that, pass `subject=False` (--no-subject)."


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
    table: Table, features: list[tuple[Column, pd.Series]], uses: Mapping[str, str], needed: bool
) -> Inputs:
    if needed and not features:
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
