"""`monitor`: how the groups are mixed in new rows, what has drifted, and the accuracy there."""

import math
import warnings

import numpy as np
import pandas as pd

from cmikeras._core.calibration import Logits
from cmikeras._core.groups import group_labels, select
from cmikeras._core.types import ArrayLike, Config, FilePath
from cmikeras._data.labels import known_classes
from cmikeras._data.measures import read_numbers
from cmikeras._data.scoring import guesses
from cmikeras._serving import mixes
from cmikeras._serving.model_file import Card
from cmikeras._serving.new_rows import NewRows, read_new_rows
from cmikeras._serving.reference import Reference
from cmikeras._serving.served import Served
from cmikeras.evaluation._errors import Mixes
from cmikeras.evaluation._intervals import widen, wilson
from cmikeras.evaluation._mix_check import groups_differ, margins, votes
from cmikeras.evaluation._scorer import hits

_EVENING = 0.1  # Of the prior that the votes are cast under, so that no group's vanish.


def monitor_rows(served: Served, data: ArrayLike | FilePath, encoding: str | None) -> pd.DataFrame:
    if served.card.is_numeric:
        return _monitor_numbers(served, read_new_rows(data, served.card, encoding))
    card, reference = served.card, served.reference
    rows = read_new_rows(data, card, encoding)
    x = rows.prepared(card)
    logits = served.all_logits(x)
    mixes.warn_of_unseen_groups(reference, card)
    mix = mixes.estimate_mix(reference, logits)
    table = mix_table(reference, logits, mix, list(card.classes))
    classes = mixes.class_names(reference, card)
    table.index = pd.MultiIndex.from_product(list(classes.values()), names=list(classes))
    table.attrs["refuted"] = is_refuted(reference)
    if table.attrs["refuted"]:
        table.attrs["accuracy"] = {}
        warnings.warn(
            "This model's own test rows differ from its validation rows by more than their mix of "
            "groups. So the shares can be wrong, and no accuracy is promised. Label some new rows.",
            stacklevel=3,
        )
    outputs = {
        "even": served.own_logits(x),
        "training": mixes.under(reference, logits, reference.training_mix),
        "estimate": mixes.under(reference, logits, mix.shares),
    }
    table.attrs |= _true_accuracy(rows, card, outputs) | {"drift": _drift(rows, card)}
    return table


def _monitor_numbers(served: Served, rows: NewRows) -> pd.DataFrame:
    """Numbers form no groups, so the table is the drift of each column."""
    outputs = served.own_logits(rows.prepared(served.card))
    drift, true_errors = _drift(rows, served.card), {}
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


def is_refuted(reference: Reference) -> bool:
    """Whether the groups already look different in the test rows than in the validation rows."""
    parts = (reference.validation, reference.test)
    scores = [mixes.by_group(rows, len(reference.training_mix)) for rows in parts]
    chances = [reference.calibration.posteriors(rows.logits, reference.sizes) for rows in parts]
    return groups_differ(scores, chances)


def _drift(rows: NewRows, card: Card) -> dict[str, Config]:
    """The most drifted first. Empty for a model of an earlier release, which has no profiles."""
    profiles = card.preparation.profiles
    columns = card.preparation.by_column(rows.raw) if profiles else ()
    found = {name: profiles[name].drift(cells, feature) for name, cells, feature in columns}
    return dict(sorted(found.items(), key=lambda pair: -pair[1]["drift"]))


def _true_accuracy(rows: NewRows, card: Card, outputs: dict[str, Logits]) -> Config:
    """Over the rows that hold every target."""
    nothing = {"labelled": 0, "true_accuracy": {}}
    if rows.table is None or not all(map(rows.table.find, card.classes)):
        return nothing
    labels = {name: known_classes(rows.table, name, each) for name, each in card.classes.items()}
    held = np.all([column >= 0 for column in labels.values()], axis=0)
    if not held.any():
        return nothing
    accuracy = {}
    for mix, logits in outputs.items():
        share = hits(labels, [guesses({name: logits[name] for name in labels})])[..., held].mean()
        accuracy[mix] = (float(share), *map(float, wilson(share, held.sum(), 0.025)))
    return {"labelled": int(held.sum()), "true_accuracy": accuracy}


def mix_table(
    reference: Reference, logits: Logits, mix: mixes.EstimatedMix, targets: list[str]
) -> pd.DataFrame:
    shares, validation, test = mix.shares, reference.validation, reference.test
    rows = mixes.by_group(validation, len(shares))
    prior = (1 - _EVENING) * shares + _EVENING / len(shares)
    posteriors = reference.calibration.posteriors
    old, new = votes(
        rows, *(posteriors(each, reference.sizes, prior) for each in (validation.logits, logits))
    )

    def bounds(values: np.ndarray) -> np.ndarray:
        """For the mean over the new rows of `(groups, columns)`. They include EM's estimate."""
        centre, half = new.mean(axis=0) @ values, margins(rows, old @ values, new @ values, shares)
        return np.clip(
            [
                np.minimum(centre, shares @ values) - half,
                np.maximum(centre, shares @ values) + half,
            ],
            0,
            1,
        )

    low, high = bounds(np.eye(len(shares)))
    table = pd.DataFrame({"share": shares, "low": low, "high": high})
    table[~reference.calibration.seen] = math.nan
    table.insert(0, "training_share", reference.training_mix)
    guessed = {
        "even": test.logits,
        "training": mixes.under(reference, test.logits, reference.training_mix),
        "estimate": mixes.under(reference, test.logits, shares),
    }
    labels, accuracy = select(group_labels(reference.sizes), test.group), {}
    for name, found in guessed.items() if mix.explained else ():
        classes = guesses({target: found[target] for target in targets})
        if name == "even" and test.guesses is not None:
            classes = dict(zip(targets, test.guesses.T, strict=True))
        right = hits(labels, [classes])
        scores = mixes.by_group(test, len(shares), right)
        value, lowest, highest = scores.in_mix(shares)
        if math.isnan(value):  # A group that matters here had no test rows.
            break
        by_group = np.nan_to_num(scores.means(right[0].mean(axis=0)), nan=value)
        # Around 0.5, the bounds are not clipped and so show how much the mix leaves open.
        doubt = np.abs(bounds((by_group - value + 0.5)[:, None]) - 0.5).max()
        accuracy[name] = (value, *map(float, widen(value, lowest, highest, doubt)))
    table.attrs = {"rows": len(new), "explained": mix.explained, "accuracy": accuracy}
    return table
