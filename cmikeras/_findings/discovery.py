"""Groups without nuisance labels, and the checks that tell them from label noise.

The groups are a few clusters of the rows. A row is unusual if its class is rarer in its cluster
than among all rows. Such rows are a minority that a shortcut fails, or else just hard or
mislabelled, and then it does harm to give them more weight.
"""

import dataclasses

import numpy as np
from scipy import linalg
from scipy.stats.contingency import expected_freq
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from cmikeras._data.limits import MIN_GROUP_ROWS
from cmikeras._data.task import Task
from cmikeras._findings import clusters
from cmikeras._findings.candidate import Candidate, target_codes, target_levels
from cmikeras._findings.twins import easiest_guesses
from cmikeras.evaluation._stake import pair_counts

NAME = "inferred group"
_FITTED_CELLS, _FEWEST_FITTED = 8_000_000, 2000
_MOST_CLUSTERS = 4  # And no more than the classes: finer ones begin to show the target itself.
_AGREEMENT = 0.5  # A correlation, within the classes.
_MIN_UNUSUAL = 10  # Validation rows.
_ABOVE_GUESSING = 0.25  # Of the way from guessing to being always right.
_GAIN = 0.03  # Of accuracy on the unusual rows.
_PARALLEL = 0.85  # A cosine.
_RESTATED = 0.8  # The share of the groups' variance that one column explains.


@dataclasses.dataclass(frozen=True)
class Discovery:
    candidate: Candidate
    doubt: str | None  # Why the groups are not to be trained on.


@dataclasses.dataclass(frozen=True)
class _Rows:
    x: np.ndarray  # Standardised.
    target: np.ndarray
    codes: np.ndarray


def discover(task: Task, vectors: np.ndarray) -> Discovery:
    """Only the target's labels are used, and none of the test rows'."""
    target, classes = target_codes(task), target_levels(task)
    train, validation = (task.split[part] for part in ("train", "validation"))
    train, validation = train[target[train] >= 0], validation[target[validation] >= 0]
    most = max(_FITTED_CELLS // vectors.shape[1], _FEWEST_FITTED)
    fitted = np.random.default_rng(0).permutation(train)[:most]
    scaler = StandardScaler().fit(vectors[fitted])
    x = scaler.transform(vectors[fitted]).astype("float32")
    guesses = easiest_guesses(x, target[fitted], len(classes))

    options = clusters.cluster_candidates(vectors, range(2, min(len(classes), _MOST_CLUSTERS) + 1))
    wrong = guesses != target[fitted]
    agreements = [_agreement(wrong, each.codes[fitted], target[fitted]) for each in options]
    found, agreement = options[np.argmax(agreements)], max(agreements)

    trained = _Rows(x, target[fitted], found.codes[fitted])
    held_out = _Rows(
        scaler.transform(vectors[validation]), target[validation], found.codes[validation]
    )
    doubt = (
        _scattered(agreement)
        or _restated(task, found.codes, train)
        or _unlearnable(trained, held_out)
        or _same_as_target(trained)
    )
    return Discovery(dataclasses.replace(found, name=NAME), doubt)


def _explained(values: np.ndarray, codes: np.ndarray) -> float:
    """The share of the variance that lies between the codes, less what chance would give."""
    means = np.bincount(codes, values) / np.bincount(codes).clip(1)
    if not values.var():
        return 0.0
    return max(means[codes].var() / values.var() - (len(np.unique(codes)) - 1) / len(codes), 0.0)


def _agreement(wrong: np.ndarray, codes: np.ndarray, target: np.ndarray) -> float:
    shares = [_explained(wrong[target == y], codes[target == y]) for y in np.unique(target)]
    return float(np.sqrt(shares).mean())


def _scattered(agreement: float) -> str | None:
    if agreement >= _AGREEMENT:
        return None
    return (
        "The rows that the easiest pattern gets wrong do not lie in a cluster of their own "
        f"(agreement {agreement:.2f}, where {_AGREEMENT} is needed). So they are more likely hard "
        "or mislabelled rows than a group that a shortcut fails."
    )


def _restated(task: Task, codes: np.ndarray, rows: np.ndarray) -> str | None:
    """A category has a name, so its user can judge it better than we can."""
    columns = [each.name for each in task.inputs.features if each.kind == "category"]
    for name in columns if task.inputs.is_typed else ():
        cells = task.inputs.x[name].cat.codes.to_numpy("int64")[rows] + 1
        if _explained(codes[rows] == codes[rows[0]], cells) >= _RESTATED:
            return (
                f"The groups only restate the column {name!r}, which may be a true cause. If it "
                "is a shortcut, name it as the `nuisance` (--nuisance)."
            )
    return None


def _unlearnable(train: _Rows, validation: _Rows) -> str | None:
    """Wrong labels can be got right only by getting as many right ones wrong."""
    counts = pair_counts(train.target, train.codes)
    known = (validation.target < counts.shape[0]) & (validation.codes < counts.shape[1])
    target, codes = validation.target[known], validation.codes[known]
    unusual = (counts < expected_freq(counts))[target, codes]
    if min(unusual.sum(), (~unusual).sum()) < _MIN_UNUSUAL:
        return (
            f"Only {unusual.sum()} validation rows differ from the usual look of their class. That "
            "is too few to learn from, or to tell from wrong labels."
        )

    def accuracies(groups: np.ndarray) -> np.ndarray:
        """On the usual rows and on the unusual ones, with the classes counting alike."""
        head = LogisticRegression(C=1 / train.x.shape[1], tol=1e-3, max_iter=500)
        head.fit(train.x, train.target, sample_weight=compute_sample_weight("balanced", groups))
        right = head.predict(validation.x[known]) == target
        sizes = np.bincount(2 * target + unusual)[2 * target + unusual]
        weights = 1 / np.maximum(sizes, MIN_GROUP_ROWS)
        return np.bincount(unusual, weights * right) / np.bincount(unusual, weights)

    before = accuracies(train.target)
    after = accuracies(train.target * counts.shape[1] + train.codes)
    guessing = 1 / len(counts)
    margin = max(_ABOVE_GUESSING * (1 - guessing), 0.5 / np.sqrt(unusual.sum()))
    if after.mean() < guessing + margin:
        return (
            "Within each group, a linear model can hardly tell the classes apart. So the rows that "
            "stand out there are probably mislabelled, and balancing them would teach that noise."
        )
    if after[1] < before[1] + _GAIN:
        return (
            "A class-balanced linear model does about as well on the unusual rows as one that "
            "balances the groups, so there is nothing to gain from them."
        )
    return None


def _same_as_target(rows: _Rows) -> str | None:
    """A shortcut differs from what tells the classes apart within each of its groups."""
    halves = [_effects(rows, slice(start, None, 2)) for start in (0, 1)]
    (first, between), (second, _) = halves
    axes = linalg.orth(between.T, rcond=1e-6)
    # A product of two halves' estimates is free of the noise that a square would gather.
    whole, along = np.vdot(first, second), np.vdot(first @ axes, second @ axes)
    if along < _PARALLEL**2 * whole:
        return None
    return (
        "The groups differ in the same way as the classes do within them. So they show the target "
        "itself, and the rows that stand out are hard or mislabelled ones."
    )


def _effects(rows: _Rows, some: slice) -> tuple[np.ndarray, np.ndarray]:
    """What each class, and each group, adds to a row when the other is held fixed."""
    classes, groups = rows.target.max() + 1, rows.codes.max() + 1
    target, codes = rows.target[some], rows.codes[some]
    design = np.hstack([np.eye(classes)[target], np.eye(groups)[codes]])
    weighted = design.T / pair_counts(target, codes).clip(MIN_GROUP_ROWS)[target, codes]
    effects = np.linalg.lstsq(weighted @ design, weighted @ rows.x[some], rcond=1e-9)[0]
    by_class, by_group = effects[:classes], effects[classes:]
    return by_class - by_class.mean(axis=0), by_group - by_group.mean(axis=0)
