"""The verdict in words: three questions, each with a few plain lines."""

import math

from cmikeras._compare.verdict import Lead, Verdict
from cmikeras._core.methods import BALANCED, BASELINE, METHODS
from cmikeras._data.limits import MIN_GROUP_ROWS
from cmikeras._data.task import Task


def recommendation(verdict: Verdict) -> str:
    return answers(verdict.task, _leaning(verdict), _cure(verdict), _advice(verdict))


def answers(task: Task, leaning: str, cure: list[str], advice: list[str]) -> str:
    nuisances = " or ".join(f"“{name}”" for name in task.nuisances) or "a nuisance"
    lines = [
        f"Does an ordinary model lean on {nuisances}? {leaning}",
        f"Which method does best, and at what cost? {' '.join(cure)}",
        f"What should you do? {' '.join(advice)}",
    ]
    return "\n\n".join(lines)


def unmeasured(task: Task, methods: list[str]) -> str:
    """Why it is unknown whether Base leans."""
    if not task.nuisances:
        return "No nuisance was named, so leaning on one was not measured."
    if BASELINE not in methods:
        return "Unknown, as Base was not trained."
    return "Unknown, as too few rows hold every label."


def _points(share: float) -> str:
    return f"{100 * abs(share):.1f} points"


def _leaning(verdict: Verdict) -> str:
    found = verdict.leaning
    if found is None:
        return unmeasured(verdict.task, list(verdict.table.index))
    stake, pair = found.stake, f"“{found.target}” and “{found.nuisance}”"
    low, high = (100 * end for end in stake.interval())
    doubt = f"(95% interval {low:.1f} to {high:.1f})"
    if found.leans and low <= 0:
        return (
            f"Yes: within each class, its scores follow “{found.nuisance}”. These rows are too few "
            f"to tell how much is at stake, but it is at most {high:.1f} points of AUC."
        )
    if found.leans:
        return (
            f"Yes. If the link between {pair} went away, its AUC would fall by "
            f"{_points(stake.value)} {doubt}."
        )
    if not found.is_linked:
        return f"No. The training rows show no link between {pair}, so there is none to lean on."
    return (
        f"No leaning shows. {pair} are linked, but within each class its scores follow "
        f"“{found.nuisance}” no more than chance would have it, or too little to matter."
    )


def _cure(verdict: Verdict) -> list[str]:
    title, row = METHODS[verdict.chosen.method].title, verdict.table.loc[verdict.chosen.method]
    if not verdict.task.has_groups:
        return [
            "There is no winner: too few rows hold every label to show which method is best. The "
            f"saved model is {title}, only because its worst class scored highest on the "
            "validation rows, which can reward leaning on the correlation; its robustness is not "
            "measured."
        ]
    if not verdict.beats_guessing:
        return [f"None is shown to work. The saved one, {title}, is not clearly above guessing."]
    if math.isnan(row.test_worst_group):
        return [f"For {title} the worst {verdict.unit} is unknown: none has {MIN_GROUP_ROWS} rows."]
    targets = list(verdict.task.targets)
    what = f"“{targets[0]}”" if len(targets) == 1 else "every target"
    unit, low, high = verdict.unit, row.test_worst_group_low, row.test_worst_group_high
    doubt = f" (95% interval {low:.1%} to {high:.1%})"
    if verdict.unknown["test"]:
        unit, doubt = f"measured {unit}", ", but the true worst is unknown, as some have too few"
    sentences = [
        f"In its worst {unit}, {title} gets {what} right in {row.test_worst_group:.1%} of the test "
        f"rows{doubt}."
    ]
    return sentences + (_against_base(verdict, verdict.lead) if verdict.lead else [])


def _against_base(verdict: Verdict, lead: Lead) -> list[str]:
    sentences = [
        f"That is {_points(lead.worst_group)} {'below' if lead.worst_group < 0 else 'above'} an "
        f"ordinary model (Base){'' if lead.is_clear else ', which could be chance'}."
    ]
    rest = verdict.leads.get(BALANCED)
    if verdict.chosen.method == BALANCED:
        sentences.append("All of that comes from balancing the classes.")
    elif rest and len(verdict.task.groups.labels) > 1:
        sentences.append(
            f"Balancing the classes gives {100 * (lead.worst_group - rest.worst_group):+.1f} of "
            f"them, and handling the nuisance {100 * rest.worst_group:+.1f}"
            f"{'' if rest.is_clear else ', which could be chance'}."
        )
    change = lead.as_trained.value
    if not math.isnan(change):
        sentences.append(
            f"With the groups mixed as in training, it is {_points(change)} "
            f"{'less' if change < 0 else 'more'} accurate than Base."
        )
    return sentences


def _advice(verdict: Verdict) -> list[str]:
    if not verdict.task.has_groups:
        return ["Label about 100 rows of each combination in full, and run again."]
    if not verdict.beats_guessing:
        return ["Do not rely on the saved model. Look for better features, or add rows."]
    sentences = _decision(verdict)
    for name, lead in verdict.leads.items():
        if name not in verdict.rivals and lead.is_clear and lead.worst_group < 0:
            sentences.append(
                f"But the entrant for reference, {METHODS[name].title}, is clearly ahead of it, by "
                f"{_points(lead.worst_group)}. If you need no Keras model, train that instead."
            )
    return sentences


def _decision(verdict: Verdict) -> list[str]:
    name, unit = verdict.chosen.method, verdict.unit
    title, unknown = METHODS[name].title, verdict.unknown["validation"]
    if not verdict.is_usable:
        return [f"Do not rely on the saved model: its worst {unit} is no better than guessing."]
    if not verdict.rivals:
        return [f"Only {title} was trained."]
    if unknown:
        return [
            f"There is no clear winner, as {unknown} of the {verdict.groups.group.nunique()} "
            f"{'groups' if verdict.shift else 'classes'} {'has' if unknown == 1 else 'have'} too "
            f"few validation rows to be measured. The saved model is {title}. Add rows of those."
        ]
    titles = ", ".join(METHODS[each].title for each in verdict.tied)
    tie = [f"It is a tie with {titles} on the validation rows."] if titles else []
    if not verdict.has_winner:
        sentences = [f"There is no clear winner. The saved model is {title}.", *tie]
        if BASELINE in (name, *verdict.tied):
            sentences.append("These data do not show that you need a robust method.")
        elif not verdict.tied:
            sentences.append("The test rows do not confirm its lead on the validation rows.")
        return sentences
    if _is_class_balance(verdict):
        return [
            "Balance the classes: these data do not show that the nuisance needs more. The saved "
            f"model, {title}, does that."
        ]
    return [f"Use {title}.", *(tie or ["On the validation rows it is clearly ahead of the rest."])]


def _is_class_balance(verdict: Verdict) -> bool:
    """Whether the gain over Base owes nothing to the nuisance, as far as the data show."""
    if verdict.leaning is None or verdict.leaning.leans or verdict.chosen.method == BASELINE:
        return False
    if BALANCED in verdict.leads:
        return BALANCED in verdict.tied or not verdict.leads[BALANCED].is_ahead
    return verdict.chosen.method == BALANCED or not verdict.leaning.is_linked
