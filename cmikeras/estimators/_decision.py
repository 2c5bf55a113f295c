"""From a model's logits to calibrated probabilities, and from those to decisions.

Both are fitted on rows that the model did not see. The rule that is tuned for the worst group
maximises a soft minimum of the groups' smoothed accuracies.
"""

import dataclasses
import functools
import math

import numpy as np
from scipy import linalg, optimize, special

from cmikeras._core.calibration import Calibration, Logits, calibrate
from cmikeras._core.groups import Sizes, group_labels, select
from cmikeras._core.prior import class_log_probabilities, class_scores
from cmikeras._core.types import Outputs
from cmikeras._core.weights import group_weights
from cmikeras.evaluation._folds import at_most
from cmikeras.evaluation._labelling import Labelling

MAX_GROUPS = 256  # Beyond them, groups are neither calibrated together nor tuned for.
_MAX_CELLS, _ROWS_A_GROUP = 400_000, (20, 3000)  # Rows times groups bound the time of a fit.
_FEWEST_ROWS = 10  # Held out in every group, to calibrate them together.
_SOFTNESS = 0.005  # Of the minimum, in accuracy.
_SHARPNESS = 20.0  # Of a decision, against a usual row's margin.
_RIDGE = 0.002  # It pulls the rule toward that for an even mix.
_FEW_ROWS = 50  # A group of so many rows counts its labels and the model's posteriors alike.
_LARGEST_SHIFT = 5.0


@dataclasses.dataclass(frozen=True)
class Decision:
    """It takes arrays and Keras tensors."""

    targets: list[str]
    sizes: Sizes  # Of the heads that it reads.
    calibration: Calibration
    prior: np.ndarray  # The shares of their groups, which the probabilities are for.
    shifts: Outputs = dataclasses.field(default_factory=dict)  # Of each class's log probability.
    tilted: np.ndarray | None = None  # Other shares of the groups, to decide under.

    def log_probabilities(self, logits: Outputs) -> Outputs:
        scores = self.calibration.scores(logits, self.sizes, self.prior)
        found = class_log_probabilities(scores, self.sizes)
        return {name: found[name] for name in self.targets}

    def votes(self, logits: Outputs) -> Outputs:
        """The highest is the decision."""
        prior = self.prior if self.tilted is None else self.tilted
        scores = self.calibration.scores(logits, self.sizes, prior)
        return {
            name: class_scores(scores, self.sizes, name) + np.float32(self.shifts.get(name, 0))
            for name in self.targets
        }

    def untuned(self) -> "Decision":
        return dataclasses.replace(self, shifts={}, tilted=None)


def tuning_rows(labelling: Labelling) -> np.ndarray:
    """Enough rows of each group for a calibration."""
    most = np.clip(_MAX_CELLS // math.prod(labelling.groups.sizes.values()) ** 2, *_ROWS_A_GROUP)
    return at_most(int(most), labelling.groups.numbers)


def can_calibrate_groups(held: Labelling) -> bool:
    counts = held.counts
    return (
        len(held.groups.labels) > 1 and len(counts) <= MAX_GROUPS and counts.min() >= _FEWEST_ROWS
    )


def by_groups(logits: Logits, held: Labelling, trained: Labelling) -> Decision:
    """The heads of all labels give each group's likelihood, and the labels become independent."""
    rows, sizes = tuning_rows(held), held.groups.sizes
    found = calibrate(select(logits, rows), held.groups.numbers[rows], sizes)
    if not found.seen.all():  # A group without rows is as its classes are in the other groups.
        members = _members(sizes).T
        effects = np.linalg.lstsq(members[found.seen], found.biases[found.seen])[0]
        biases = np.where(found.seen, found.biases, members @ effects)
        found = Calibration(found.matrix, biases.astype("float32"))
    return Decision(held.targets, sizes, found, _independent(trained, sizes))


def by_targets(logits: Logits, held: Labelling, trained: Labelling, *, unlinked: bool) -> Decision:
    """Each target's own head is calibrated: for rows without the link, or for rows as trained."""
    sizes = {name: held.groups.sizes[name] for name in held.targets}
    matrices, biases = [], []
    for name, size in sizes.items():
        classes, weights = held.groups.labels[name], np.ones(len(held))
        rows = at_most(max(_MAX_CELLS // size**2, 5), classes)
        others = [each[rows] for other, each in held.groups.labels.items() if other != name]
        if unlinked and others and len(rows):
            weights[rows] = group_weights(
                classes[rows], np.column_stack(others), keep_frequencies=True
            )
        slope, bias = _platt(logits[name][rows], classes[rows], weights[rows])
        matrices.append(slope * np.eye(size))
        biases.append(bias)
    together = functools.reduce(np.add.outer, biases).ravel()
    found = Calibration(linalg.block_diag(*matrices).astype("float32"), together.astype("float32"))
    return Decision(held.targets, sizes, found, _independent(trained, sizes))


def _independent(trained: Labelling, sizes: Sizes) -> np.ndarray:
    return functools.reduce(np.multiply.outer, map(trained.frequencies, sizes)).ravel()


def _platt(
    logits: np.ndarray, classes: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The slope and the biases that turn logits into the classes' log likelihoods."""
    size = logits.shape[1]
    if len(np.unique(classes)) < 2:
        return 1.0, np.zeros(size)
    x = np.ascontiguousarray(logits.T, float)  # NumPy is slow to reduce a short last axis.
    x -= x.mean(axis=0)
    unit = x.std() or 1.0
    x /= unit
    shares = (np.bincount(classes, weights, size) + 1) / (weights.sum() + size)
    doubt = 2 / (len(classes) + 2)  # It keeps rows that are all right from giving certainty.
    wanted = (1 - doubt) * (classes == np.arange(size)[:, None]) + doubt * shares[:, None]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        chances = special.log_softmax(values[0] * x + values[1:, None], axis=0)
        errors = (np.exp(chances) - wanted) * weights
        return -np.vdot(wanted * weights, chances), np.append(np.vdot(errors, x), errors.sum(1))

    floor = optimize.Bounds(np.append(0, np.full(size, -np.inf)))
    best = optimize.minimize(loss, np.append(1, np.log(shares)), jac=True, bounds=floor).x
    return best[0] / unit, best[1:] - np.log(shares)


def for_costs(decision: Decision, costs: np.ndarray) -> Decision:
    """The lowest expected cost is the highest product of a class's cost and its probability."""
    return dataclasses.replace(decision, shifts={decision.targets[0]: np.log(costs)})


def for_worst_group(
    decision: Decision, logits: Logits, held: Labelling, *, even_out: bool
) -> Decision:
    """A shift for each class, the same for every row. If `even_out`, one for each group instead."""
    sizes = {name: decision.sizes[name] for name in decision.targets}
    prior = decision.prior.reshape(*decision.sizes.values())
    axes = set(range(prior.ndim))
    even = {name: -np.log(prior.sum(tuple(axes - {at}))) for at, name in enumerate(sizes)}
    decision = dataclasses.replace(decision, shifts=even)
    if not held.has_groups or len(held.counts) > MAX_GROUPS:
        held = held.only(held.targets)
    if not held.has_groups or len(held.counts) > MAX_GROUPS:
        return decision
    rows = tuning_rows(held)
    logits, held = select(logits, rows), held.at(rows)
    knows_groups = decision.sizes == held.groups.sizes
    likelihoods = decision.calibration.posteriors(logits, decision.sizes)
    weights = _memberships(held, likelihoods if knows_groups else None)
    if even_out and knows_groups:
        tilt = _search(likelihoods, decision.sizes, np.eye(len(weights)), weights, held)
        return dataclasses.replace(decision, shifts={}, tilted=special.softmax(tilt))
    votes = [special.softmax(each, axis=1) for each in decision.votes(logits).values()]
    classes = group_labels(sizes)
    chances = np.prod([each[:, classes[name]] for name, each in zip(sizes, votes, strict=True)], 0)
    found = np.split(
        _search(chances, sizes, _members(sizes), weights, held), np.cumsum([*sizes.values()])[:-1]
    )
    shifts = {name: even[name] + each for name, each in zip(sizes, found, strict=True)}
    tuned = dataclasses.replace(decision, shifts=shifts)
    if len(held.groups.labels) == 1 and not _is_clear_gain(tuned, logits, held):
        return decision.untuned()
    return tuned


def _is_clear_gain(tuned: Decision, logits: Logits, held: Labelling) -> bool:
    """Whether the worst class gains two standard errors over deciding for the likeliest one."""
    ((name, classes),) = held.groups.labels.items()
    counts = held.counts.clip(1)
    before, after = (
        np.bincount(classes, each.votes(logits)[name].argmax(axis=1) == classes, len(counts))
        / counts
        for each in (tuned.untuned(), tuned)
    )
    middle = (before.min() + after.min()) / 2
    error = np.sqrt(middle * (1 - middle) / counts[before.argmin()])
    return bool(after.min() - before.min() > 2 * error)


def _members(sizes: Sizes) -> np.ndarray:
    """`(all labels' classes, groups)`: which classes make up each group."""
    return np.vstack([np.eye(sizes[name])[each].T for name, each in group_labels(sizes).items()])


def _memberships(held: Labelling, likelihoods: np.ndarray | None) -> np.ndarray:
    """`(groups, rows)`: each row's weight in a group's accuracy. A small one borrows other rows."""
    counts = held.counts[:, None]
    marks = held.groups.numbers == np.arange(len(counts))[:, None]
    if likelihoods is None:
        return marks / counts.clip(1)
    posteriors = likelihoods.T * counts / (likelihoods @ counts + 1e-300).T
    posteriors /= posteriors.sum(axis=1, keepdims=True).clip(1e-300)
    return (marks + _FEW_ROWS * posteriors) / (counts + _FEW_ROWS)


def _search(
    chances: np.ndarray, sizes: Sizes, basis: np.ndarray, weights: np.ndarray, held: Labelling
) -> np.ndarray:
    """The shifts that serve the worst group of `held` best.

    `chances` are `(rows, cells)`, for the combinations of `sizes`. The shifts times `basis` are
    added to their logarithms.
    """
    chances = np.ascontiguousarray(chances.T) + 1e-30
    cells, truths = group_labels(sizes), group_labels(held.groups.sizes)
    members = {name: np.eye(sizes[name])[cells[name]].T for name in held.targets}
    marks = {name: np.eye(sizes[name])[truths[name]].T for name in held.targets}
    sharpness = {name: _SHARPNESS / _usual_margin(each @ chances) for name, each in members.items()}
    seen = weights.any(axis=1)

    def loss(shifts: np.ndarray) -> tuple[float, np.ndarray]:
        scores = chances * np.exp(shifts @ basis)[:, None]
        totals, decided, right = {}, {}, weights
        for name in held.targets:
            totals[name] = members[name] @ scores
            decided[name] = special.softmax(sharpness[name] * np.log(totals[name]), axis=0)
            right = right * decided[name][truths[name]]
        shortfalls = np.where(seen, -right.sum(axis=1) / _SOFTNESS, -np.inf)
        right *= special.softmax(shortfalls)[:, None]
        slope = np.zeros(len(scores))
        for name in held.targets:
            pull = sharpness[name] * (marks[name] @ right - decided[name] * right.sum(axis=0))
            slope -= np.sum((pull / totals[name])[cells[name]] * scores, axis=1)
        value = _SOFTNESS * special.logsumexp(shortfalls) + _RIDGE * shifts @ shifts / 2
        return value, basis @ slope + _RIDGE * shifts

    bounds = optimize.Bounds(-_LARGEST_SHIFT, _LARGEST_SHIFT)
    options = {"maxiter": 60, "ftol": 1e-6}
    return optimize.minimize(loss, np.zeros(len(basis)), jac=True, bounds=bounds, options=options).x


def _usual_margin(chances: np.ndarray) -> float:
    ordered = np.sort(np.log(chances), axis=0)
    return max(float(np.mean(ordered[-1] - ordered[-2])), 1e-3)
