"""`predict`: the chosen model on new data, under its own mix of the groups or another."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
from scipy.special import softmax

from cmikeras._core.calibration import Logits, estimate_prior
from cmikeras._core.checks import check_choice
from cmikeras._core.groups import Groups
from cmikeras._serving.model_file import Card
from cmikeras._serving.new_rows import NewRows
from cmikeras._serving.reference import Reference, centred
from cmikeras._serving.served import Served
from cmikeras.evaluation._mix_check import Looks

MIXES = ("default", "even", "training", "estimate")
UNEXPLAINED = (
    "No mix of the known groups explains these rows, so more has changed than the mix: a new kind "
    "of row, another source or other units. The estimated mix, and predictions that use it, cannot "
    "be trusted. Check the inputs, and label some of these rows."
)
_NAMED = 5


@dataclasses.dataclass(frozen=True)
class EstimatedMix:
    shares: np.ndarray
    posteriors: np.ndarray  # `(rows, groups)`, under those shares.
    looks: Looks  # Of every group that calibration saw.
    explained: bool  # Whether some mix of the known groups fits the rows.


def estimate_mix(reference: Reference, logits: Logits) -> EstimatedMix:
    calibration, sizes = reference.calibration, reference.sizes
    shares = estimate_prior(calibration, logits, sizes, "`data`")
    even, posteriors = (calibration.posteriors(logits, sizes, prior) for prior in (1.0, shares))
    points = centred(logits, sizes)
    looks = reference.looks.filled(points, even, posteriors)
    return EstimatedMix(shares, posteriors, looks, looks.is_mix(points, shares))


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


def predict_rows(served: Served, rows: NewRows, probabilities: bool, mix: str) -> pd.DataFrame:
    check_choice("mix", mix, MIXES)
    card = served.card
    if probabilities and card.is_numeric:
        raise ValueError("`probabilities` needs a model of classes. Received: one of numbers.")
    reference = None if served.is_own(mix) else served.reference
    x = rows.prepared(card)
    if probabilities and card.calibrated_for is None:
        warnings.warn("This model predates calibration. Run `compare` again for it.", stacklevel=3)
    if reference is None:
        logits = served.own_logits(x)
    else:
        logits, prior = served.all_logits(x), served.prior(mix)
        warn_of_unseen_groups(reference, card)
        if mix == "estimate":
            estimated = estimate_mix(reference, logits)
            prior = estimated.shares
            if not estimated.explained:
                warnings.warn(UNEXPLAINED, stacklevel=3)
        logits = reference.under(logits, prior)
    columns = [(rows.origin.name, rows.origin.array)]
    for name, classes in card.classes.items():
        if card.is_numeric:
            columns.append((name, logits[name][:, 0].astype(float)))
            continue
        chances = softmax(logits[name].astype(float), axis=1)
        decided = served.votes(logits)[name].argmax(axis=1)
        columns.append((name, pd.Index(classes).take(decided).array))
        columns.append((f"{name}_probability", chances[np.arange(len(chances)), decided]))
        if probabilities:
            names = [f"{name}_probability_{each}" for each in classes]
            columns += zip(names, chances.T, strict=True)
    # By position, since a target may itself be called "row".
    table = pd.DataFrame({at: values for at, (_, values) in enumerate(columns)}, rows.index)
    return table.set_axis([name for name, _ in columns], axis=1)


def has_classes(predictions: pd.DataFrame) -> bool:
    """Probabilities are rounded when they are written, and predicted numbers are not."""
    return f"{predictions.columns[1]}_probability" in predictions
