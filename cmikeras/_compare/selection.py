"""The tables of a comparison, the one rule that picks a model, and the verdict in words."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cmikeras._compare.data import Data
from cmikeras._compare.methods import METHODS
from cmikeras._compare.scores import Estimate, GroupScores, Shift, find_shift, score_groups
from cmikeras._compare.training import Run


@dataclasses.dataclass(frozen=True)
class Outcome:
    table: pd.DataFrame  # A row for each method.
    curves: pd.DataFrame
    groups: pd.DataFrame
    shift: Shift | None
    chosen: Run
    chosen_worst: Estimate  # On the test rows.
    recommendation: str
    notes: list[str]


def judge(data: Data, runs: Sequence[Run]) -> Outcome:
    """Choose the method, then the seed, with the best worst group on the validation rows."""
    notes = list(
        dict.fromkeys(
            f"{METHODS[run.method].title}: {text}" for run in runs for text in run.warnings
        )
    )
    finished: dict[str, list[Run]] = {}
    for run in runs:
        if run.predictions:
            finished.setdefault(run.method, []).append(run)
    if not finished:
        raise FloatingPointError(f"Every run broke down. {notes[0]}")

    def score(part: str, chosen: Sequence[Run]) -> GroupScores:
        return score_groups(data, part, [run.predictions[part] for run in chosen])

    validation = {name: score("validation", each) for name, each in finished.items()}
    test = {name: score("test", each) for name, each in finished.items()}
    worst = {name: scores.worst() for name, scores in validation.items()}
    # Equal worst groups are told apart by the other groups.
    best = max(worst, key=lambda name: (worst[name][0], validation[name].all_right.mean()))
    if not data.has_groups and "cmi" in worst:
        best = "cmi"  # Class accuracies reward leaning on the correlation, so they cannot choose.
    chosen = finished[best][int(validation[best].all_right.min(axis=1).argmax())]
    shift = find_shift(data)

    records = []
    for name, scores in test.items():
        verdict = "tied" if data.has_groups and _tied(worst[best], worst[name]) else ""
        record = {
            "method": name,
            "verdict": "recommended" if name == best else verdict,
            **_columns("validation_worst_group", worst[name]),
            **_columns("test_worst_group", scores.worst()),
            "worst_group": scores.names[scores.all_right.mean(axis=0).argmin()],
        }
        if shift is not None:
            for column, at in {"as_trained": 1, "uncorrelated": 0, "reversed": -1}.items():
                estimate = scores.reweighted(shift.shares(at * shift.trained))
                record |= _columns(f"accuracy_{column}", estimate)
        seconds = np.mean([run.seconds for run in finished[name]])
        records.append({**record, "seeds": len(finished[name]), "seconds_a_run": round(seconds, 1)})
    table = pd.DataFrame(records)
    groups = pd.DataFrame(
        [
            (name, group, rows, *estimate)
            for name, scores in test.items()
            for group, rows, estimate in zip(
                scores.names, scores.rows, scores.by_group(), strict=True
            )
        ],
        columns=["method", "group", "rows", "accuracy", "low", "high"],
    )
    curves = pd.DataFrame(columns=["method", "correlation", "accuracy", "low", "high"])
    if shift is not None:
        parts = [shift.curve(scores).assign(method=name) for name, scores in test.items()]
        curves = pd.concat(parts, ignore_index=True)[curves.columns]
    words = _recommend(table.set_index("method"), best, data)
    return Outcome(
        table, curves, groups, shift, chosen, score("test", [chosen]).worst(), words, notes
    )


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _tied(best: Estimate, other: Estimate) -> bool:
    """Whether the 95% interval of the difference reaches zero."""
    return bool(best[0] - other[0] <= np.hypot(best[0] - best[1], other[2] - other[0]))


def _recommend(table: pd.DataFrame, best: str, data: Data) -> str:
    title, row = METHODS[best].title, table.loc[best]
    if not data.has_groups:
        reason = "it needs no groups" if best == "cmi" else "its worst class is the best"
        return (
            "These labels cannot show which method is best, because too few rows hold all of "
            f"them. The saved model is {title}, as {reason}; its robustness is not measured. "
            "To measure it, label about 100 rows of each combination in full, and run again."
        )
    lead = f"Use {title}." if len(table) > 1 else f"Only {title} was trained."
    sentences = [
        f"{lead} In its worst group it gets every attribute right in {row.test_worst_group:.1%} of "
        f"the test rows (95% interval {row.test_worst_group_low:.1%} to "
        f"{row.test_worst_group_high:.1%})."
    ]
    if best != "base" and "base" in table.index:
        base = table.loc["base"]
        change = 100 * (row.accuracy_as_trained - base.accuracy_as_trained)
        sentences.append(
            f"An ordinary classifier (Base) gets {base.test_worst_group:.1%} in its own. While the "
            f"correlation stays as in training, {title} is {abs(change):.1f} points "
            f"{'less' if change < 0 else 'more'} accurate than Base."
        )
    if tied := [METHODS[name].title for name in table.index[table.verdict == "tied"]]:
        sentences.append(
            f"It is a tie with {', '.join(tied)}: the validation rows cannot tell them apart."
        )
    elif len(table) > 1:
        sentences.append("On the validation rows it is clearly ahead of every other method.")
    if "Base" in tied:
        sentences.append("So these data do not show that you need a robust method.")
    if row.test_worst_group <= 1 / np.prod(list(data.attributes.values())):
        sentences.append(
            "Even so, that group is no better than guessing: do not rely on the model."
        )
    if row.seeds == 1:
        sentences.append("With one seed, the intervals leave out the luck of training.")
    return " ".join(sentences)
