"""`monitor`: how the groups are mixed in new rows, what has drifted, and the accuracy there."""

import dataclasses
import math
import warnings

import numpy as np
import pandas as pd
from scipy import stats

from cmikeras._core.attributes import Labels
from cmikeras._core.calibration import Logits
from cmikeras._core.groups import group_labels, select
from cmikeras._core.types import Config
from cmikeras._data.labels import known_classes
from cmikeras._data.measures import read_numbers
from cmikeras._features.feature import Feature
from cmikeras._serving.model_file import Card
from cmikeras._serving.new_rows import NewRows
from cmikeras._serving.prediction import (
    UNEXPLAINED,
    EstimatedMix,
    class_names,
    estimate_mix,
    warn_of_unseen_groups,
)
from cmikeras._serving.reference import Reference, likeliest
from cmikeras._serving.served import Served
from cmikeras.evaluation._errors import Mixes
from cmikeras.evaluation._intervals import widen, wilson
from cmikeras.evaluation._scorer import PRIOR_SQUARES, hits

_Columns = list[tuple[str, pd.Series, Feature | None]]

_NOTABLE = 0.1  # Of the rows.
_MAX_WEIGHT = 10  # By which a group's rows may be scaled up to its share in training.
_ROWS_FOR_GAINS = 5000


def monitor_rows(served: Served, rows: NewRows) -> pd.DataFrame:
    card = served.card
    if card.is_numeric:
        return _monitor_numbers(served, rows)
    reference, targets = served.reference, list(card.classes)
    x = rows.prepared(card)
    logits, columns = served.all_logits(x), _columns(rows, card)
    warn_of_unseen_groups(reference, card)
    mix = estimate_mix(reference, logits)
    drift, strangers = _drift(columns, card), _strangers(rows, card)
    drifted = [each for each in columns if drift[each[0]]["drifted"]]
    changed, impossible = _beyond_the_mix(drifted, card, reference, mix)
    if impossible or (strangers or 0) > _NOTABLE:
        mix = dataclasses.replace(mix, explained=False)
    elif strangers is not None:  # The rows say that they are of known groups, and could be.
        changed = []
    if not mix.explained:
        warnings.warn(UNEXPLAINED, stacklevel=3)
    if reference.refuted:
        warnings.warn(
            "This model's own test rows differ from its validation rows by more than their mix of "
            "groups. So the shares can be wrong, and no accuracy is promised. Label some new rows.",
            stacklevel=3,
        )
    table = mix_table(reference, logits, mix, targets)
    if changed:
        table.attrs["accuracy"] = {}
    classes = class_names(reference, card)
    table.index = pd.MultiIndex.from_product(list(classes.values()), names=list(classes))
    own = likeliest(served.votes(served.own_logits(x)), targets)
    decisions = {
        "default": own,
        "even": likeliest(reference.under(logits, served.prior("even")), targets),
        "training": likeliest(reference.under(logits, reference.training_mix), targets),
        "estimate": likeliest(reference.under(logits, mix.shares), targets),
    }
    if served.is_own("even"):
        decisions["even"] = own
        if table.attrs["accuracy"]:
            table.attrs["accuracy"]["even"] = table.attrs["accuracy"]["default"]
    table.attrs |= _true_accuracy(rows, card, decisions) | {"drift": drift, "changed": changed}
    return table


def _monitor_numbers(served: Served, rows: NewRows) -> pd.DataFrame:
    """Numbers form no groups, so the table is the drift of each column."""
    outputs = served.own_logits(rows.prepared(served.card))
    drift, true_errors = _drift(_columns(rows, served.card), served.card), {}
    for name in served.card.classes:
        if rows.table is None or not rows.table.find(name):
            continue
        truth = read_numbers(rows.table, rows.table.require(name, "The model"))
        known = ~np.isnan(truth)
        if known.sum() > 1:
            errors = outputs[name][known, 0] - truth[known]
            true_errors[name] = (
                Mixes(truth[known], {}).score(truth[known], {}, errors).at("as_trained")
            )
    table = pd.DataFrame.from_dict(drift, orient="index").rename_axis("column")
    table.attrs = {
        "rows": len(rows.origin),
        "drift": drift,
        "error": {
            name: {mix: tuple(each) for mix, each in by_mix.items()}
            for name, by_mix in served.card.errors.items()
        },
        "true_error": {name: tuple(each) for name, each in true_errors.items()},
    }
    return table


def _columns(rows: NewRows, card: Card) -> _Columns:
    """None for a model of an earlier release, which has no profiles."""
    steps = card.preparation
    return list(steps.by_column(rows.raw, rows.images)) if steps.profiles else []


def _drift(columns: _Columns, card: Card) -> dict[str, Config]:
    """The most drifted first."""
    profiles = card.preparation.profiles
    found = {name: profiles[name].drift(cells, feature) for name, cells, feature in columns}
    return dict(sorted(found.items(), key=lambda pair: -pair[1]["drift"]))


def _beyond_the_mix(
    drifted: _Columns, card: Card, reference: Reference, mix: EstimatedMix
) -> tuple[list[str], bool]:
    """The columns whose drift stays when the rows are weighted back to the training mix.

    Groups that are absent now may account for that. So the second result is whether some column
    has values that training's rows of the other groups cannot have had.
    """
    present = np.minimum(reference.training_mix, _MAX_WEIGHT * mix.shares)
    weights = mix.posteriors @ (present / np.where(mix.shares > 0, mix.shares, 1))
    changed, impossible = [], False
    for name, cells, feature in drifted:
        if cells.dtype.kind == "M":  # All new rows are later than training's.
            continue
        profile = card.preparation.profiles[name]
        if profile.is_exceeded(cells, feature, weights, 1.0):
            changed.append(name)
            impossible |= profile.is_exceeded(cells, feature, weights, present.sum())
    return changed, impossible


def _strangers(rows: NewRows, card: Card) -> float | None:
    """The share of the rows whose nuisance has a level that training lacked, if they tell."""
    table, found = rows.table, []
    for name, levels in card.nuisances.items():
        are_ranges = any(" to " in level or level.startswith("pool 1 (") for level in levels)
        if table is not None and table.find(name) and not are_ranges:
            with warnings.catch_warnings(action="ignore"):  # It would take them for errors.
                places = known_classes(table, name, levels)
            if np.mean(places >= 0) > 0.5:
                found.append(float(np.mean(places == len(levels))))
    return max(found, default=None)


def _true_accuracy(rows: NewRows, card: Card, decisions: dict[str, Labels]) -> Config:
    """Over the rows that hold every target."""
    nothing = {"labelled": 0, "true_accuracy": {}}
    if rows.table is None or not all(map(rows.table.find, card.classes)):
        return nothing
    labels = {name: known_classes(rows.table, name, each) for name, each in card.classes.items()}
    held = np.all([column >= 0 for column in labels.values()], axis=0)
    if not held.any():
        return nothing
    accuracy = {}
    for mix, decided in decisions.items():
        share = hits(labels, [decided])[..., held].mean()
        accuracy[mix] = (float(share), *map(float, wilson(share, held.sum(), 0.025)))
    return {"labelled": int(held.sum()), "true_accuracy": accuracy}


def mix_table(
    reference: Reference, logits: Logits, mix: EstimatedMix, targets: list[str]
) -> pd.DataFrame:
    shares, known = mix.shares, reference.accuracies
    votes = mix.looks.votes(reference.calibration.posteriors(logits, reference.sizes))
    voted, half = votes.mean(axis=0), mix.looks.margins(votes, mix.posteriors, shares)
    table = pd.DataFrame(
        {  # The interval takes in EM's estimate too.
            "share": shares,
            "low": (np.minimum(voted, shares) - half).clip(0, 1),
            "high": (np.maximum(voted, shares) + half).clip(0, 1),
        }
    )
    table[~reference.calibration.seen] = math.nan
    table.insert(0, "training_share", reference.training_mix)
    accuracy = {}
    if mix.explained and not reference.refuted and shares[known.rows == 0].sum() <= _NOTABLE:
        nearest, gain = _nearest_prior(reference, logits, mix, targets)
        accuracy = {
            "default": _expected(known.own, known.rows, mix, votes),
            "even": _expected(known.adapted[1], known.rows, mix, votes),
            "training": _expected(known.adapted[0], known.rows, mix, votes),
            "estimate": _expected(known.adapted[nearest], known.rows, mix, votes, gain),
        }
    table.attrs = {
        "rows": len(votes),
        "explained": mix.explained,
        "refuted": reference.refuted,
        "accuracy": accuracy,
    }
    return table


def _nearest_prior(
    reference: Reference, logits: Logits, mix: EstimatedMix, targets: list[str]
) -> tuple[int, float]:
    """The measured prior that suits the rows best, and what their own mix should gain over it."""
    some = np.arange(0, len(mix.posteriors), 1 + len(mix.posteriors) // _ROWS_FOR_GAINS)
    logits, classes = select(logits, some), group_labels(reference.sizes)
    hoped = []
    for prior in [*reference.accuracies.priors, mix.shares]:
        decided = likeliest(reference.under(logits, prior), targets)
        right = np.mean([decided[name][:, None] == classes[name] for name in targets], axis=0)
        hoped.append(np.vdot(right, mix.posteriors[some]) / len(some))
    return int(np.argmax(hoped[:-1])), hoped[-1] - max(hoped[:-1])


def _expected(
    by_group: np.ndarray, rows: np.ndarray, mix: EstimatedMix, votes: np.ndarray, gain: float = 0.0
) -> tuple[float, float, float]:
    """The accuracy in the mix, from that of each group's `rows`, with its interval.

    A group without rows could score anything. `gain` rests on the calibration, so it is doubted.
    """
    known = rows > 0
    shares, right, rows = mix.shares[known], by_group[known], rows[known]
    total, unknown = shares @ right, mix.shares[~known].sum()
    value = total / (1 - unknown)
    variance = shares**2 @ ((right * (1 - right) + PRIOR_SQUARES / rows) / rows)
    half = math.hypot(stats.norm.isf(0.025) * math.sqrt(variance), gain / 2)
    leads = votes @ np.nan_to_num(by_group - value)  # Their mean is 0 if the shares are right.
    doubt = abs(leads.mean()) + mix.looks.margins(leads[:, None], mix.posteriors, mix.shares)[0]
    low, high = widen(value + gain, total + gain - half, total + gain + half + unknown, doubt)
    return float(min(value + gain, 1)), float(low), float(high)
