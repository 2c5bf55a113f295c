"""`monitor`: how the groups are mixed in new, unlabelled rows, and what accuracy to expect."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cmikeras._compare import mixes
from cmikeras._compare.model_file import model_path, read_model
from cmikeras._compare.new_rows import read_new_rows
from cmikeras._compare.prediction import free_path, write_csv
from cmikeras._core.calibration import Logits
from cmikeras._core.checks import check_choice
from cmikeras._core.files import atomic_path
from cmikeras._core.groups import group_labels, select
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._methods.classifier import guesses
from cmikeras._methods.reference import Reference
from cmikeras.evaluation._intervals import widen
from cmikeras.evaluation._mix_check import margins, votes
from cmikeras.evaluation._scorer import hits
from cmikeras.plots._mix import group_mix

_EVENING = 0.1  # Of the prior that the votes are cast under, so that no group's vanish.


def monitor(
    model: FilePath,
    data: ArrayLike | FilePath,
    *,
    out: FilePath | None = None,
    chart: FilePath | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Estimate how the groups are mixed in unlabelled rows, and what accuracy to expect there.

    It assumes that each group looks as it did, and warns if no mix of them explains the rows.

    Args:
        model: The model.keras that `compare` wrote, or its folder.
        data: New rows, as `predict` takes them. A few hundred give a useful estimate.
        out: A CSV file to write the table to.
        chart: A .png, .svg or .pdf file to draw it in, as `plots.group_mix` does.
        overwrite: Whether those files may be replaced.

    Returns:
        A row for each group, indexed by its classes: its `training_share`, its estimated `share`,
        and a 95% interval from `low` to `high`. They are NaN for a group that calibration never
        saw. `attrs["accuracy"]` maps each `mix` of `predict` to the targets' expected mean
        accuracy and its interval, `(value, low, high)`, from the test rows of `compare`. It is
        empty unless `attrs["explained"]`, and those rows hold every group that matters here.

    >>> monitor("no-report/model.keras", "new.csv")
    Traceback (most recent call last):
    FileNotFoundError: `model` is 'no-report/model.keras', which does not exist.
    """
    table_path, chart_path = free_path(out, overwrite), free_path(chart, overwrite)
    if chart_path:
        check_choice("chart.suffix", chart_path.suffix.lower(), [".png", ".svg", ".pdf"])
    network, card = read_model(model)
    reference = Reference.read(model_path(model))
    logits = mixes.all_logits(network, reference, read_new_rows(data, card)[0])
    mixes.warn_of_unseen_groups(reference, card)
    table = mix_table(reference, logits, mixes.estimate_mix(reference, logits), list(card.classes))
    classes = mixes.class_names(reference, card)
    table.index = pd.MultiIndex.from_product(list(classes.values()), names=list(classes))
    if table_path:
        write_csv(table.reset_index(allow_duplicates=True), table_path)
    if chart_path:
        figure = Figure(figsize=(7.5, 1.9 + 0.3 * min(len(table), 30)), layout="constrained")
        group_mix(table, ax=figure.subplots())
        with atomic_path(chart_path) as temporary:
            figure.savefig(temporary, dpi=150)
    return table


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
        right = hits(labels, [guesses({target: found[target] for target in targets})])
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


def mix_text(table: pd.DataFrame) -> str:
    """What `monitor` found, for a terminal."""
    shown = table.to_string(float_format="{:.3f}".format, na_rep="unknown", sparsify=False)
    lines = [f"The groups among {table.attrs['rows']:,} rows, with 95% intervals:", shown, ""]
    if not table.attrs["explained"]:
        lines.append("No mix of the known groups explains these rows. Do not trust these shares.")
    elif not table.attrs["accuracy"]:
        lines.append("The accuracy here is unknown, since one of these groups had no test rows.")
    for name, (value, low, high) in table.attrs["accuracy"].items():
        option = f"--mix {name}{' (the default)' if name == 'even' else ''}:"
        lines.append(
            f"Expected accuracy of predict {option:26}{value:.1%} ({low:.1%} to {high:.1%})"
        )
    return "\n".join(lines)
