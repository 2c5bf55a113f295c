"""The chosen model under a prior other than its own, for `predict` and `monitor`."""

import dataclasses
import warnings

import numpy as np
from keras import ops

from cmikeras._core.calibration import Logits, estimate_prior
from cmikeras._core.prior import class_log_probabilities
from cmikeras._data.task import Groups
from cmikeras._serving.model_file import Card
from cmikeras._serving.reference import Reference, Rows
from cmikeras.evaluation._mix_check import is_mix
from cmikeras.evaluation._scorer import GroupScores

MIXES = ("even", "training", "estimate")
_NAMED = 5


@dataclasses.dataclass(frozen=True)
class EstimatedMix:
    shares: np.ndarray
    explained: bool  # Whether some mix of the known groups fits the rows.


def under(reference: Reference, logits: Logits, prior: np.ndarray) -> Logits:
    """Each label's log probabilities where the groups have these shares."""
    scores = reference.calibration.scores(logits, reference.sizes, prior)
    found = class_log_probabilities(scores, reference.sizes)
    return {name: ops.convert_to_numpy(each) for name, each in found.items()}


def by_group(rows: Rows, groups: int, right: np.ndarray | None = None) -> GroupScores:
    """`right` is `(1, targets, rows)`, where accuracy is wanted."""
    right = np.ones((1, 1, len(rows.group)), bool) if right is None else right
    subjects = rows.subjects if len(rows.subjects) else None
    return GroupScores(rows.group, right, groups, subjects=subjects)


def estimate_mix(reference: Reference, logits: Logits) -> EstimatedMix:
    """Warns if no mix explains the rows."""
    shares = estimate_prior(reference.calibration, logits, reference.sizes, "`data`")
    old, new = (
        np.hstack([each[name] - each[name].mean(axis=1, keepdims=True) for name in reference.sizes])
        for each in (reference.validation.logits, logits)
    )
    known = by_group(reference.validation, len(shares))
    explained = is_mix(known, old.astype(float), new.astype(float), shares)
    if not explained:
        warnings.warn(
            "No mix of the known groups explains these rows, so more has changed than the mix: a "
            "new kind of row, another source or other units. The estimated mix, and predictions "
            "that use it, cannot be trusted. Check the inputs, and label some of these rows.",
            stacklevel=3,
        )
    return EstimatedMix(shares, explained)


def class_names(reference: Reference, card: Card) -> dict[str, list]:
    return {name: (card.classes | card.nuisances)[name] for name in reference.sizes}


def warn_of_unseen_groups(reference: Reference, card: Card) -> None:
    names = np.array(Groups({}, class_names(reference, card)).names)[~reference.calibration.seen]
    if len(names):
        more = f"; and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        warnings.warn(
            "Calibration never saw these groups, so their shares are unknown, and any rows of "
            f"theirs are taken for other groups: ({'); ('.join(names[:_NAMED])}){more}. If they "
            "can occur, add validation rows of them and run `compare` again.",
            stacklevel=3,
        )
