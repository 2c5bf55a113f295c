"""A verdict's figures: by method, by correlation, by group and by site."""

import itertools

import numpy as np
import pandas as pd
from scipy.stats.contingency import association

from cmikeras._compare.verdict import Verdict
from cmikeras._core.groups import group_labels
from cmikeras._core.types import Config
from cmikeras.evaluation._labelling import MIN_GROUP_ROWS, Labelling
from cmikeras.evaluation._measures import Accuracy, Cost, Predictions, group_names, group_scores
from cmikeras.evaluation._stake import pair_counts

_MAX_LISTED = 5000  # More groups are listed as they were pooled.


def by_method(verdict: Verdict) -> pd.DataFrame:
    standing = dict.fromkeys(verdict.references, "reference") | dict.fromkeys(verdict.tied, "tied")
    best = "best" if verdict.is_pretrained else "saved"
    standing[verdict.chosen] = "recommended" if verdict.has_winner else best
    records = {}
    for name, score in verdict.tested.items():
        chose = verdict.validated[name]
        record: Config = {"verdict": standing.get(name, "")}
        record |= chose.worst().as_columns(f"validation_{score.worst_column}")
        record |= verdict.worst(name).as_columns(f"test_{score.worst_column}")
        accuracy = score.accuracy if isinstance(score, Cost) else score
        if isinstance(score, Cost) and isinstance(chose, Cost):
            record |= chose.accuracy.worst().as_columns("validation_worst_group")
            record |= accuracy.worst().as_columns("test_worst_group")
        if isinstance(accuracy, Accuracy):
            record["worst_group"] = accuracy.worst_name
        record |= score.columns()
        if isinstance(accuracy, Accuracy):
            record["auc"] = verdict.auc(verdict.predictions[name])
        if name in verdict.at_known_sites:
            known = _at_a_site(verdict, verdict.at_known_sites[name], verdict.test)
            record |= {f"{key}_at_known_sites": value for key, value in known.items()}
        records[name] = record
    return pd.DataFrame.from_dict(records, orient="index").rename_axis("method")


def curves(verdict: Verdict) -> pd.DataFrame:
    points = [{"method": name} | at for name, each in verdict.tested.items() for at in each.curve()]
    noun = verdict.tested[verdict.chosen].noun
    return pd.DataFrame(
        points or None, columns=None if points else ["method", "correlation", noun, "low", "high"]
    )


def by_group(verdict: Verdict, *, judged: bool = False) -> pd.DataFrame:
    """For the groups as the labels form them, or as they were `judged`."""
    labelling = verdict.labelling
    is_long = np.prod(list(labelling.groups.sizes.values()), dtype=float) > _MAX_LISTED
    rows = (verdict.judged if judged or is_long else labelling).at(verdict.test)
    describe = _errors if rows.is_numeric else _accuracies
    parts = {
        name: describe(rows, each.at(verdict.test)) for name, each in verdict.predictions.items()
    }
    return pd.concat(parts, names=["method", None]).reset_index("method").reset_index(drop=True)


def _accuracies(rows: Labelling, found: Predictions) -> pd.DataFrame:
    scores = group_scores(rows, found.decisions)
    columns = dict(zip(("accuracy", "low", "high"), scores.by_group(), strict=True))
    table = pd.DataFrame({"group": group_names(rows), "rows": scores.count} | columns)
    name, *others = rows.targets
    if others or not rows.has_groups:
        return table
    sizes = rows.groups.sizes
    if sizes[name] == 2:  # The second class is the positive one.
        is_positive = group_labels(sizes)[name] == 1
        table["false_positive_rate"] = 1 - table.accuracy.mask(is_positive)
        table["false_negative_rate"] = 1 - table.accuracy.where(is_positive)
    # The rest is of the group's class, among all rows at its level of the nuisances.
    complete, levels = rows.groups.numbers >= 0, len(table) // sizes[name]
    level = rows.groups.numbers[complete] % levels
    totals = np.tile(np.bincount(level, minlength=levels), sizes[name])
    totals = np.where(totals >= MIN_GROUP_ROWS, totals, np.nan)
    decided = found.decisions[name][:, complete] * levels + level
    table["true_rate"] = scores.count / totals
    table["selection_rate"] = np.bincount(decided.ravel(), None, len(table)) / len(decided) / totals
    if name in found.chances and np.allclose(found.chances[name][complete].sum(axis=1), 1, 0.03):
        sums = [np.bincount(level, each, levels) for each in found.chances[name][complete].T]
        table["mean_probability"] = np.concatenate(sums) / totals
        table["calibration_error"] = table.mean_probability - table.true_rate
    return table


def _errors(rows: Labelling, found: Predictions) -> pd.DataFrame:
    group, names = (rows if rows.has_groups else rows.only(rows.targets)).crossed()
    records = []
    for target in rows.targets:
        errors = pd.Series(found.decisions[target][0] - rows.numbers[target])
        for at, own in errors.mask(group < 0).dropna().groupby(pd.Series(group)):
            records.append((target, names[at], len(own), np.sqrt(np.mean(own**2)), own.mean()))
    return pd.DataFrame(records, columns=["target", "group", "rows", "error", "bias"])


def by_site(verdict: Verdict) -> pd.DataFrame | None:
    """Each site as a new one, and as a known one, whose other rows the model has learned."""
    if verdict.sites is None:
        return None
    records, scored = [], verdict.test[verdict.labelling.has_target[verdict.test]]
    for site, rows in pd.Series(scored).groupby(verdict.sites.codes[scored]):
        for name, found in verdict.predictions.items():
            record = {"site": verdict.sites.names[site], "method": name, "rows": len(rows)}
            record |= _at_a_site(verdict, found, rows.to_numpy())
            if name in verdict.at_known_sites:
                known = _at_a_site(verdict, verdict.at_known_sites[name], rows.to_numpy())
                record |= {f"{key}_at_known_sites": value for key, value in known.items()}
            records.append(record)
    return pd.DataFrame(records)


def _at_a_site(verdict: Verdict, found: Predictions, rows: np.ndarray) -> Config:
    scored = verdict.labelling.at(rows).only(verdict.labelling.targets)
    decisions = found.at(rows).decisions
    if scored.is_numeric:
        errors = [each[0] - scored.numbers[name] for name, each in decisions.items()]
        return {"error": np.sqrt(np.nanmean(np.square(errors))), "bias": np.nanmean(errors)}
    scores = group_scores(scored, decisions)
    return {
        "accuracy": scores.right.mean(),
        "worst_class": scores.worst().value,
        "auc": verdict.auc(found, rows),
    }


def correlations(labelling: Labelling) -> list[Config]:
    """Each pair's dependence, over the rows that have both labels. NaN where it is undefined."""
    labels, records = labelling.groups.labels, []
    for first, second in itertools.combinations(labels, 2):
        counts = pair_counts(labels[first], labels[second])
        counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
        value = association(counts) if min(counts.shape) > 1 else np.nan
        if counts.shape == (2, 2):
            value *= np.sign(np.linalg.det(counts))
        measure = "Pearson" if counts.shape == (2, 2) else "Cramér's V"
        pair = {"first": first, "second": second, "rows": int(counts.sum())}
        records.append(pair | {"measure": measure, "correlation": value})
    return records
