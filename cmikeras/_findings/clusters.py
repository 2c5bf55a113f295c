"""Clusters of the rows' vectors as candidates."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from cmikeras._findings.candidate import Candidate, of_codes

PREFIX = "clusters:"
_COMPONENTS = 16
_FITTED_ROWS = 10_000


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
    return of_codes(f"{PREFIX}{count}", "clusters", codes, pd.Series(names[codes]))
