"""Groups without nuisance labels: the clusters that `scan` flags, if they are no label noise.

A row is unusual if its class is rarer in its cluster than among all rows. Such rows are a minority
that a shortcut fails, or else just hard or mislabelled, and then more weight for them does harm.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
from scipy import linalg
from scipy.stats.contingency import expected_freq
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import scale
from sklearn.utils.class_weight import compute_sample_weight

from cmikeras._core.types import ArrayLike
from cmikeras._data.rows import Subset
from cmikeras._findings import pictures
from cmikeras._findings.candidate import Candidate
from cmikeras._findings.vectors import cluster_candidates
from cmikeras.evaluation._leaning import measure_leaning
from cmikeras.evaluation._stake import pair_counts

NAME = "inferred group"
_FITTED_CELLS, _FEWEST_FITTED = 8_000_000, 2000
_FOLDS = 3
_MOST_CLUSTERS = 4  # And no more than the classes: finer ones begin to show the target itself.
_STAKE = 0.02  # Of AUC.
_MIN_UNUSUAL, _MIN_GROUP_ROWS = 30, 10
_ABOVE_GUESSING = 0.15  # Of the way from guessing to being always right.
_PARALLEL = 0.85  # A cosine.
_GAIN = 0.03  # Of accuracy on the unusual rows.
_RESTATED, _RESTATING = 0.7, 3  # The share of the groups' variance that so many columns explain.


@dataclasses.dataclass(frozen=True)
class Discovery:
    candidate: Candidate  # With a group for every row.
    doubt: str | None  # Why the groups are not to be trained on.


def discover(
    vectors: np.ndarray,
    target: np.ndarray,
    *,
    subjects: np.ndarray | None = None,
    images: ArrayLike = None,
    categories: Mapping[str, np.ndarray] | None = None,
) -> Discovery:
    """The clusters of `vectors` with the most at stake for a cross-validated linear model.

    Args:
        vectors: `(rows, features)`. No label shapes their clusters.
        target: Class numbers, with -1 for rows whose label must play no part.
        subjects: A number for each row. Rows that share one stay in one fold.
        images: The pixels, if `vectors` are only their thumbnails, which show little of a class.
        categories: The codes of a table's category columns, by name.
    """
    most = max(_FITTED_CELLS // vectors.shape[1], _FEWEST_FITTED)
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(target >= 0))[:most])
    units = rows if subjects is None else subjects[rows]
    x = (
        vectors[rows]
        if images is None
        else np.hstack([vectors[rows], pictures.outlines(Subset(images, rows))])
    )
    model = _Linear(scale(x.astype("float64")).astype("float32"), target[rows], units)
    counts = range(2, np.clip(target.max() + 1, 2, _MOST_CLUSTERS) + 1)
    options = {each.name: each for each in cluster_candidates(vectors, counts)}
    codes = {name: each.codes[rows] for name, each in options.items()}
    ordinary = model.chances(model.target)
    leanings = measure_leaning(ordinary, model.target, codes, subjects=units)
    name = max(leanings, key=lambda name: np.nan_to_num(leanings[name].stake.low))
    found, stake = dataclasses.replace(options[name], name=NAME), leanings[name].stake.value
    if not leanings[name].costs or stake < _STAKE:
        doubt = "No clusters of the rows put two points of AUC at stake, beyond chance."
        return Discovery(found, doubt)
    reason = _restated(found.codes, categories or {}) or _noise(model, codes[name], ordinary)
    reason = reason or _same_as_target(model, codes[name])
    opening = f"An ordinary model has {100 * stake:.0f} points of AUC at stake on some clusters."
    return Discovery(found, reason and f"{opening} {reason}")


@dataclasses.dataclass(frozen=True)
class _Linear:
    x: np.ndarray  # Standardised.
    target: np.ndarray
    units: np.ndarray

    def chances(self, groups: np.ndarray) -> np.ndarray:
        """Each row's, from a model that did not see it, and for which the `groups` count alike."""
        chances = np.zeros((len(self.x), self.target.max() + 1))
        folds = GroupKFold(_FOLDS, shuffle=True, random_state=0).split(self.x, groups=self.units)
        for train, unseen in folds:
            head = LogisticRegression(C=1 / self.x.shape[1], tol=1e-3, max_iter=500)
            weights = compute_sample_weight("balanced", groups[train])
            head.fit(self.x[train], self.target[train], sample_weight=weights)
            chances[np.ix_(unseen, head.classes_)] = head.predict_proba(self.x[unseen])
        return chances


def _restated(codes: np.ndarray, categories: Mapping[str, np.ndarray]) -> str | None:
    """A category has a name, so its user can judge it better than we can."""
    rest, names = scale(1.0 * (codes == codes[0])), []
    levels = {name: np.unique(cells, return_inverse=True)[1] for name, cells in categories.items()}
    for _ in range(min(_RESTATING, len(levels))):
        means = {name: (np.bincount(at, rest) / np.bincount(at))[at] for name, at in levels.items()}
        names.append(max(means, key=lambda name: means[name].var()))
        rest = rest - means[names[-1]]
        if rest.var() <= 1 - _RESTATED:
            return (
                f"They only restate the column {' with '.join(map(repr, dict.fromkeys(names)))}, "
                "which may be a true cause. If it is a shortcut, name it as the `nuisance` "
                "(--nuisance)."
            )
    return None


def _noise(model: _Linear, codes: np.ndarray, ordinary: np.ndarray) -> str | None:
    """Wrong labels can be got right only by getting as many right ones wrong."""
    target = model.target
    counts = pair_counts(target, codes)
    unusual = (counts < expected_freq(counts))[target, codes]
    if min(unusual.sum(), (~unusual).sum()) < _MIN_UNUSUAL:
        return (
            f"Only {unusual.sum()} rows differ from the usual look of their class. That is too few "
            "to learn from, or to tell from wrong labels."
        )

    def accuracies(chances: np.ndarray) -> np.ndarray:
        """On the usual rows and on the unusual ones, with the classes counting alike."""
        cells = 2 * target + unusual
        weights = 1 / np.bincount(cells)[cells].clip(_MIN_GROUP_ROWS)
        right = chances.argmax(axis=1) == target
        return np.bincount(unusual, weights * right) / np.bincount(unusual, weights)

    # Clusters that show the target itself leave nothing of it once their own directions are gone.
    means = np.array([model.x[codes == each].mean(axis=0) for each in np.unique(codes)])
    axes = linalg.orth((means[1:] - means[0]).T)
    apart = dataclasses.replace(model, x=model.x - model.x @ axes @ axes.T)
    groups, guessing = target * counts.shape[1] + codes, 1 / np.count_nonzero(counts.any(axis=1))
    margin = max(_ABOVE_GUESSING * (1 - guessing), 1 / np.sqrt(2 * unusual.sum()))
    if accuracies(apart.chances(groups)).mean() < guessing + margin:
        return (
            "But nothing else tells the classes apart within them. So they may show the target "
            "itself, and the rows that stand out be mislabelled: balancing would teach that noise."
        )
    if accuracies(model.chances(groups))[1] < accuracies(ordinary)[1] + _GAIN:
        return (
            "But balancing the classes does about as well on the unusual rows as balancing these "
            "groups, so there is nothing to gain from them."
        )
    return None


def _same_as_target(model: _Linear, codes: np.ndarray) -> str | None:
    """A shortcut differs from what tells the classes apart within each of its groups."""
    classes = model.target.max() + 1
    design = np.hstack([np.eye(classes)[model.target], np.eye(codes.max() + 1)[codes]])
    weights = 1 / pair_counts(model.target, codes).clip(_MIN_GROUP_ROWS)[model.target, codes]
    # What each class, and each group, adds to a row when the other is held fixed.
    first, second = (
        LinearRegression().fit(design[half], model.x[half], weights[half]).coef_.T
        for half in (slice(0, None, 2), slice(1, None, 2))
    )
    axes = linalg.orth(first[classes:].T, rcond=1e-4)
    # A product of two halves' estimates is free of the noise that a square would gather.
    along = np.vdot(first[:classes] @ axes, second[:classes] @ axes)
    if along < _PARALLEL**2 * np.vdot(first[:classes], second[:classes]):
        return None
    return (
        "But they differ in the same way as the classes do within them. So they show the target "
        "itself, and the rows that stand out are hard or mislabelled ones."
    )
