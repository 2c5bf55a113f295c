"""A finding of `scan`, named as a nuisance, made into groups for `compare`."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cmikeras._core.checks import Names, as_names
from cmikeras._core.groups import Groups
from cmikeras._data import limits
from cmikeras._data.columns import Column, read_column
from cmikeras._data.labels import check_group_count, check_learnable
from cmikeras._data.sources import Sources
from cmikeras._data.task import Task
from cmikeras._findings import columns, pictures, terms
from cmikeras._findings.candidate import Candidate
from cmikeras._findings.vectors import CLUSTERS, cluster_candidates, dense_vectors

_PREFIXES = (columns.PREFIX, terms.TERM, terms.LENGTH, pictures.PREFIX, CLUSTERS)


def split_nuisances(nuisance: Names, sources: Sources) -> tuple[Names, list[str]]:
    """The nuisances that are columns, and those that are findings. A column's name wins.

    A column that a finding groups gets its use in `sources`, so that it is no feature.
    """
    names = as_names("nuisance", nuisance) or []
    findings = [
        name
        for name in names
        if name.startswith(_PREFIXES) and not any(table.find(name) for table in sources.tables)
    ]
    grouped = [
        name.removeprefix(columns.PREFIX) for name in findings if name.startswith(columns.PREFIX)
    ]
    sources.uses.update(dict.fromkeys(sources.find("nuisance", grouped), "nuisance"))
    return [name for name in names if name not in findings] if findings else nuisance, findings


def with_findings(task: Task, names: Sequence[str], sources: Sources) -> Task:
    """All but clusters, which must wait for the embeddings."""
    plain = [name for name in names if not name.startswith(CLUSTERS)]
    return with_nuisances(task, [_named(_read(name, task, sources), name) for name in plain])


def with_clusters(task: Task, names: Sequence[str], embeddings: np.ndarray | None) -> Task:
    found = []
    for name in [name for name in names if name.startswith(CLUSTERS)]:
        vectors = dense_vectors(task, embeddings)
        count = name.removeprefix(CLUSTERS)
        if vectors is None or not (count.isdecimal() and 2 <= int(count) <= limits.MAX_CLASSES):
            raise ValueError(
                f"A nuisance of clusters must count 2 to {limits.MAX_CLASSES} of them, among "
                f"images, an array, or texts with a pretrained `encoder`. Received: {name!r}."
            )
        found.append(_named(cluster_candidates(vectors, [int(count)])[0], name))
    return with_nuisances(task, found)


def with_nuisances(task: Task, found: Sequence[Candidate]) -> Task:
    """The task with those among its groups."""
    if not found:
        return task
    groups = Groups(
        task.groups.labels | {each.name: each.codes for each in found},
        task.groups.classes | {each.name: each.levels for each in found},
    )
    check_group_count(groups.sizes)
    numbers = {each.name: each.numbers for each in found if each.numbers is not None}
    task = dataclasses.replace(task, groups=groups, numbers=task.numbers | numbers)
    check_learnable(task.labelling, task.parts)
    return task


def _named(found: Candidate, name: str) -> Candidate:
    counts = np.bincount(found.codes[found.codes >= 0], minlength=2)
    if np.sum(counts >= limits.MIN_CLASS_ROWS) < 2:
        raise ValueError(
            f"The nuisance {name!r} must divide the rows into two groups of at least "
            f"{limits.MIN_CLASS_ROWS}. Received: groups of {counts.tolist()} rows."
        )
    return dataclasses.replace(found, name=name)


def _read(name: str, raw: Task, sources: Sources) -> Candidate:
    if name.startswith(columns.PREFIX):
        ((column, table),) = sources.find("nuisance", name.removeprefix(columns.PREFIX)).items()
        if column in raw.verbatim:
            written = read_column(table, Column(column, "category", "verbatim"))[0]
            raw = raw.with_inputs(x=pd.DataFrame({column: written}))
        return columns.column_candidate(raw, table, column)
    if name.startswith(terms.TERM):
        return terms.named_term(raw, name)
    known = [terms.length_candidate(raw, column) for column in terms.text_columns(raw)]
    if name.startswith(pictures.PREFIX) and pictures.are_pictures(raw.inputs):
        known += pictures.property_candidates(raw.inputs)
    for each in known:
        if each.name == name:
            return each
    raise ValueError(
        f"`nuisance` (--nuisance) must name a column, or a finding of `scan` on the same data. "
        f"Received: {name!r}. Findings of that sort here: {[each.name for each in known]}."
    )
