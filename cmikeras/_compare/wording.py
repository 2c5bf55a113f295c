"""The verdict in words. It names a winner only where the validation rows show one."""

import math

import numpy as np

from cmikeras._compare.verdict import Verdict
from cmikeras._core.methods import BASELINE, METHODS
from cmikeras._data.limits import MIN_GROUP_ROWS


def recommendation(verdict: Verdict) -> str:
    """The decision, what it gains and costs, and how far it can be trusted."""
    if not verdict.task.has_groups:
        return (
            "There is no winner: too few rows hold every label to show which method is best. The "
            f"saved model is {METHODS[verdict.chosen.method].title}, only because its worst class "
            "scored highest on the validation rows, which can reward leaning on the correlation; "
            "its robustness is not measured. To measure it, label about 100 rows of each "
            "combination in full, and run again."
        )
    return " ".join([_decision(verdict), *_figures(verdict), *_doubts(verdict)])


def _tied(verdict: Verdict) -> list[str]:
    return list(verdict.table.index[verdict.table.verdict == "tied"])


def _rivals(verdict: Verdict) -> int:
    return int(np.sum(verdict.table.verdict != "reference"))


def _decision(verdict: Verdict) -> str:
    title, tied, unit = METHODS[verdict.chosen.method].title, _tied(verdict), verdict.unit
    if _rivals(verdict) == 1:
        return f"Only {title} was trained."
    if unknown := verdict.unknown["validation"]:
        return (
            f"There is no clear winner, as {unknown} of the {len(verdict.chosen_scores.count)} "
            f"{'groups' if verdict.shift else 'classes'} "
            f"{'has' if unknown == 1 else 'have'} too few validation rows to be measured. "
            f"The saved model is {title}, because it scored highest on the rows that there are."
        )
    # Beating Base is a result, even if other robust methods do as well.
    if not tied or (verdict.lead and BASELINE not in tied):
        return f"Use {title}."
    return (
        f"There is no clear winner. The saved model is {title}, because its worst {unit} scored "
        "highest on the validation rows."
    )


def _figures(verdict: Verdict) -> list[str]:
    row, lead = verdict.table.loc[verdict.chosen.method], verdict.lead
    if math.isnan(row.test_worst_group):
        return [f"Its worst {verdict.unit} is unknown: none has {MIN_GROUP_ROWS} test rows."]
    targets = list(verdict.task.targets)
    what = f"“{targets[0]}”" if len(targets) == 1 else "every target"
    unit, low, high = verdict.unit, row.test_worst_group_low, row.test_worst_group_high
    doubt = f" (95% interval {low:.1%} to {high:.1%})"
    if verdict.unknown["test"]:
        unit, doubt = f"measured {unit}", ", but the true worst is unknown, as some have too few"
    sentences = [
        f"In its worst {unit} it gets {what} right in {row.test_worst_group:.1%} of the test "
        f"rows{doubt}."
    ]
    if lead:
        sentences.append(
            f"That is {100 * abs(lead.worst_group):.1f} points "
            f"{'below' if lead.worst_group < 0 else 'above'} an ordinary classifier (Base)"
            f"{'' if lead.is_clear else ', which could be chance'}."
        )
    if lead and not math.isnan(change := 100 * lead.as_trained.value):
        sentences.append(
            f"On average, with the groups mixed as in training, it is {abs(change):.1f} points "
            f"{'less' if change < 0 else 'more'} accurate than Base."
        )
    return sentences


def _doubts(verdict: Verdict) -> list[str]:
    task, row, tied = verdict.task, verdict.table.loc[verdict.chosen.method], _tied(verdict)
    measured = _rivals(verdict) > 1 and not verdict.unknown["validation"]
    titles = ", ".join(METHODS[name].title for name in tied)
    chance = 1 / math.prod(task.groups.sizes[name] for name in task.targets)
    doubts = {
        f"It is a tie with {titles}: the validation rows cannot tell them apart.": bool(tied),
        "On the validation rows it is clearly ahead of every other method.": measured and not tied,
        "So these data do not show that you need a robust method.": measured and BASELINE in tied,
        f"Its worst {verdict.unit} is no better than guessing: do not rely on the model.": (
            row.test_worst_group <= chance
        ),
        "No nuisance was named, so leaning on one was not measured.": len(task.groups.labels) == 1,
        "With one seed, the intervals leave out the luck of training.": row.seeds == 1,
    }
    return [text for text, applies in doubts.items() if applies]
