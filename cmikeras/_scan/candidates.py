"""Every candidate that the data offer."""

import numpy as np

from cmikeras._data.sources import Sources
from cmikeras._data.task import Task
from cmikeras._findings import clusters, pictures, terms
from cmikeras._findings.candidate import Candidate
from cmikeras._findings.columns import column_candidates
from cmikeras._findings.vectors import dense_vectors

_CLUSTER_COUNTS = (2, 8)


def given_candidates(
    task: Task, sources: Sources, embedded: np.ndarray | None, notes: list[str]
) -> list[Candidate]:
    """Those that need no predictions: all but the terms."""
    found = list(column_candidates(task, sources, notes))
    found += [terms.length_candidate(task, column) for column in terms.text_columns(task)]
    if pictures.are_pictures(task.inputs):
        found += pictures.property_candidates(task.inputs)
    vectors, train = dense_vectors(task, embedded), task.split["train"]
    if vectors is not None:
        components = clusters.main_components(vectors, train)
        found += [clusters.cluster_candidate(components, train, each) for each in _CLUSTER_COUNTS]
    return [each for each in found if len(each.levels) > 1]
