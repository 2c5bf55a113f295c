"""The rows as vectors, for the linear models that look for shortcuts, and their clusters."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.extmath import randomized_svd

from cmikeras._core.types import Config
from cmikeras._data.columns import vector_matrix
from cmikeras._data.rows import whole
from cmikeras._data.task import Task
from cmikeras._findings import pictures
from cmikeras._findings.candidate import Candidate, of_codes
from cmikeras._findings.columns import as_numbers
from cmikeras._findings.terms import term_matrix

CLUSTERS = "clusters:"
_COMPONENTS, _FITTED_ROWS = 16, 10_000
_RANGES = 16
_TERM_AXES = 128


def dense_vectors(raw: Task, embedded: np.ndarray | None) -> np.ndarray | None:
    """Embeddings if there are some, and else thumbnails or the array itself. None for a table."""
    if embedded is not None:
        return embedded
    if raw.inputs.is_typed:
        columns = [each for each in raw.inputs.features if each.kind == "vector"]
        parts = [vector_matrix(raw.inputs.x[each.name], each.size) for each in columns]
        return np.hstack(parts) if parts else None
    if pictures.are_pictures(raw.inputs):
        return pictures.thumbnails(raw.inputs.x)
    return whole(raw.inputs.x).reshape(len(raw.inputs.x), -1).astype("float32", copy=False)


def views(raw: Task, embedded: np.ndarray | None) -> Config:
    """The rows as `discover` takes them: its arguments, but for the target."""
    vectors, inputs = dense_vectors(raw, embedded), raw.inputs
    names = [each.name for each in inputs.features if each.kind in ("category", "boolean")]
    has_pixels = embedded is None and pictures.are_pictures(inputs)
    return {
        "vectors": _table_vectors(raw) if vectors is None else vectors,
        "subjects": raw.subjects,
        "images": inputs.x if has_pixels else None,
        "categories": {name: pd.factorize(inputs.x[name])[0] for name in names if inputs.is_typed},
    }


def _table_vectors(raw: Task) -> np.ndarray:
    """A table's numbers as they are, its categories one-hot, and the main axes of its terms."""
    parts = []
    for column in raw.inputs.features:
        cells = raw.inputs.x[column.name]
        if column.kind == "text":
            terms = _tf_idf(cells)
            count = min(_TERM_AXES, *terms.shape)
            parts += [randomized_svd(terms, count, random_state=0)[0]] if count else []
        elif column.kind == "vector":
            parts.append(vector_matrix(cells, column.size))
        elif column.kind == "category":
            marks = OneHotEncoder(max_categories=_RANGES, sparse_output=False)
            parts.append(marks.fit_transform(cells.cat.codes.to_numpy()[:, None]))
        else:
            numbers = pd.Series(as_numbers(cells))
            parts.append(numbers.fillna(numbers.median()).to_numpy()[:, None])
    return np.hstack(parts or [np.zeros((len(raw.inputs.x), 1))], dtype="float32")


def sparse_vectors(raw: Task) -> sparse.csr_matrix:
    """A table with its texts as TF-IDF, and its categories and ranges of numbers one-hot."""
    parts = []
    for column in raw.inputs.features:
        cells = raw.inputs.x[column.name]
        if column.kind == "text":
            parts.append(_tf_idf(cells))
            continue
        if column.kind == "vector":
            scaled = StandardScaler().fit_transform(vector_matrix(cells, column.size))
            parts.append(sparse.csr_matrix(scaled / np.sqrt(column.size)))
            continue
        if column.kind == "category":
            codes = cells.cat.codes
        else:
            ranks = pd.Series(as_numbers(cells)).rank(pct=True)
            codes = np.ceil(ranks * _RANGES).fillna(0)
        parts.append(OneHotEncoder(dtype="float32").fit_transform(codes.to_numpy()[:, None]))
    return sparse.hstack(parts, format="csr", dtype="float32")


def _tf_idf(texts: pd.Series) -> sparse.csr_matrix:
    held = term_matrix(texts, 2)[0]
    return TfidfTransformer().fit_transform(held) if held.shape[1] else held


def cluster_candidates(vectors: np.ndarray, counts: Iterable[int]) -> list[Candidate]:
    """k-means along the directions in which the rows differ most. No label is used."""
    components = _main_components(vectors)
    return [_clusters(components, count) for count in counts]


def _main_components(vectors: np.ndarray) -> np.ndarray:
    some = vectors[:: 1 + len(vectors) // _FITTED_ROWS]
    mean, spread = some.mean(axis=0), some.std(axis=0)
    spread[spread == 0] = 1
    count = min(_COMPONENTS, *some.shape)
    axes = randomized_svd((some - mean) / spread, count, random_state=0)[2] / spread
    return vectors @ axes.T - mean @ axes.T


def _clusters(components: np.ndarray, count: int) -> Candidate:
    """Cluster 1 is the largest."""
    some = components[:: 1 + len(components) // _FITTED_ROWS]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Fewer different rows than clusters.
        means = KMeans(min(count, len(some)), n_init=5, random_state=0).fit(some)
    by_size = np.argsort(np.argsort(-np.bincount(means.labels_, minlength=count), kind="stable"))
    codes = by_size[means.predict(components)]
    names = np.array([f"cluster {number + 1}" for number in range(count)])
    return of_codes(f"{CLUSTERS}{count}", "clusters", codes, pd.Series(names[codes]))
