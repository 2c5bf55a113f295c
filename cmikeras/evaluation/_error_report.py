"""What `shift_report` gives for numeric targets."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from cmikeras._core.groups import is_complete, select
from cmikeras._core.levels import are_amounts
from cmikeras._core.types import ArrayLike
from cmikeras.evaluation._errors import MIN_SUPPORT, MIXES, Mixes
from cmikeras.evaluation._intervals import Estimate
from cmikeras.evaluation._user_labels import as_classes, as_column, as_numbers, as_ranges

_MAX_GROUPS = 256


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class ErrorReport:
    """Root mean squared errors, in each target's units.

    Attributes:
        errors: Indexed by target and mix: "as_trained" is that of the given rows, "uncorrelated"
            pairs targets and nuisances at random, and "reversed" mirrors the target's ranks. The
            columns are `error`, and its interval `low` to `high`.
        groups: For each target and combination of the other labels: `count`, `error`, and `bias`,
            the mean of prediction minus truth.
        supported: Whether enough rows go against the link to support the reversed figure.
        unlabelled: How many rows lack a label, and so play no part.

    >>> from cmikeras.evaluation import shift_report
    >>> price = np.random.default_rng(0).normal(size=400)
    >>> labels = {"price": price, "district": np.arange(400) % 2}
    >>> report = shift_report(labels, {"price": price + 0.5})  # Always 0.5 too high.
    >>> report.errors["error"].round(2).tolist()
    [0.5, 0.5, 0.5]
    """

    errors: pd.DataFrame
    groups: pd.DataFrame
    supported: bool
    unlabelled: int

    def __repr__(self) -> str:
        tables = [
            each.to_string(float_format="{:.4g}".format) for each in (self.groups, self.errors)
        ]
        if not self.supported:
            tables.append("Too few rows support the reversed figure.")
        return "\n\n".join(tables)


def error_report(
    columns: dict[str, pd.Series],
    predictions: Mapping[str, ArrayLike],
    amounts: Collection[str],
    confidence: float,
) -> ErrorReport:
    codes, names, values = {}, {}, {}
    ranges = [as_ranges(name, columns[name])[0] for name in predictions]
    for name, column in columns.items():
        many = column.dtype.kind in "iuf" and are_amounts(column.to_numpy(float), *ranges)
        if name in predictions or name in amounts or many:
            values[name] = as_numbers(column, f"`labels['{name}']`")
            codes[name], names[name] = as_ranges(name, column)
        else:
            codes[name], names[name] = as_classes(name, column, None)
            values[name] = codes[name]
    complete = is_complete(codes)
    if complete.sum() < 2 or np.prod([len(each) for each in names.values()]) > 4 * _MAX_GROUPS:
        raise ValueError(
            f"`labels` must hold rows with every label, in at most {_MAX_GROUPS} groups. Received: "
            f"{complete.sum()} such rows, and the classes {[len(each) for each in names.values()]}."
        )
    errors, groups, supports = dict[tuple[str, str], Estimate](), {}, []
    for name, output in predictions.items():
        where = f"`predictions['{name}']`"
        guesses = as_numbers(as_column(output, where, len(complete)).fillna(np.inf), where)
        others = select(values, complete)
        truth = others.pop(name)
        misses = guesses[complete] - truth
        scores = Mixes(truth, others).score(truth, others, misses)
        errors |= {(name, mix): scores.at(mix, (1 - confidence) / 2) for mix in MIXES}
        supports.append(scores.support)
        named = [
            pd.Series(pd.Categorical.from_codes(codes[other][complete], names[other]), name=other)
            for other in others
        ]
        by_group = pd.Series(misses).groupby(named or np.full(len(misses), "all"), observed=True)
        groups[name] = by_group.agg(
            count="size", error=lambda e: np.sqrt(np.mean(e**2)), bias="mean"
        )
    table = pd.DataFrame(errors, ["error", "low", "high"]).T.rename_axis(["target", "mix"])
    return ErrorReport(
        table,
        pd.concat(groups, names=["target"]),
        min(supports) >= MIN_SUPPORT,
        int(np.sum(~complete)),
    )
