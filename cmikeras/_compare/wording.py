"""The verdict in words: three questions, each with a few plain lines, and what limits it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cmikeras._compare.verdict import Verdict
from cmikeras._core.methods import BALANCED
from cmikeras.evaluation._errors import MIN_SUPPORT
from cmikeras.evaluation._intervals import Estimate
from cmikeras.evaluation._labelling import MIN_GROUP_ROWS, SMALL_GROUP
from cmikeras.evaluation._leaning import is_usual
from cmikeras.evaluation._measures import CLEARLY, Accuracy, Error, Score, amount

_NAMED = 5
_FEW_SUBJECTS = 20


def recommendation(verdict: Verdict, table: pd.DataFrame) -> str:
    """`table` is that of the methods."""
    nuisances = " or ".join(f"“{name}”" for name in verdict.labelling.nuisances) or "a nuisance"
    model = f"“{verdict.baseline}”" if verdict.is_pretrained else "an ordinary model"
    what = "model" if verdict.is_pretrained else "method"
    answers = {
        f"Does {model} lean on {nuisances}?": [_leaning(verdict)],
        "Does it work at a new site?": _at_new_sites(verdict, table),
        f"Which {what} does best, and at what cost?": _cure(verdict),
        "What should you do?": _advice(verdict),
    }
    return "\n\n".join(" ".join([question, *lines]) for question, lines in answers.items() if lines)


def _title(verdict: Verdict, name: str | None) -> str:
    return verdict.methods[name or ""].title


def _points(share: float) -> str:
    return f"{100 * abs(share):.1f} points"


def _with_interval(score: Score, found: Estimate) -> str:
    value, low, high = map(score.spell, found)
    return f"{value} (95% interval {low} to {high})"


def _leaning(verdict: Verdict) -> str:
    if not verdict.labelling.nuisances:
        return "No nuisance was named, so leaning on one was not measured."
    if verdict.leaning is None:
        why = "too few rows hold every label" if verdict.baseline else "Base was not trained"
        return f"Unknown, as {why}."
    target, nuisance, found = verdict.leaning
    pair = f"“{target}” and “{nuisance}”"
    within = "at one true value" if verdict.labelling.is_numeric else "within each class"
    if verdict.leans and found.costs:
        value, low, high = found.stake
        loss = f"AUC would fall by {_points(value)}"
        span = f"{100 * low:.1f} to {100 * high:.1f}"
        if verdict.labelling.is_numeric:
            loss, span = f"error would rise by {amount(value)}", f"{amount(low)} to {amount(high)}"
        return f"Yes. If the link between {pair} went away, its {loss} (95% interval {span})."
    if verdict.leans:
        return (
            f"Yes: {within}, its outputs follow “{nuisance}”. These rows cannot show how much is "
            "at stake."
        )
    if not verdict.is_linked:
        if verdict.labelling.counts.mean() < SMALL_GROUP:
            return f"No leaning shows, but these rows are too few to show a link between {pair}."
        return f"No. The rows show no link between {pair}, so there is none to lean on."
    return (
        f"No leaning shows. {pair} are linked, but it would lose no more than chance without "
        "that link."
    )


def _at_new_sites(verdict: Verdict, table: pd.DataFrame) -> list[str]:
    if verdict.sites is None:
        return []
    name = verdict.baseline or verdict.chosen
    row, count = table.loc[name], len(verdict.sites.names)
    if verdict.labelling.is_numeric:
        what, new, known = "error", row.error_as_trained, row.get("error_at_known_sites", np.nan)
    else:
        what, new, known = "AUC", row.auc, row.get("auc_at_known_sites", np.nan)
    spell = amount if verdict.labelling.is_numeric else "{:.3f}".format
    return [
        f"At a “{verdict.sites.column}” that it has not seen, {_title(verdict, name)} has an "
        f"{what} of {spell(new)}, against {spell(known)} at known ones.",
        f"All other figures are for new sites, and their intervals count the {count} sites.",
    ]


def _cure(verdict: Verdict) -> list[str]:
    name, title = verdict.chosen, _title(verdict, verdict.chosen)
    score, worst = verdict.tested[name], verdict.worst(name)
    if not (score.rows.has_groups or verdict.labelling.is_numeric):
        return [
            "There is no winner: too few rows hold every label to show which method is best. "
            f"{title} was taken for its worst class, which can reward leaning on the correlation; "
            "its robustness is not measured."
        ]
    if not verdict.beats_guessing:
        return [f"None is shown to work. The best one, {title}, is not clearly above guessing."]
    if math.isnan(worst.value):
        return [f"For {title} the worst group is unknown: none has {MIN_GROUP_ROWS} rows."]
    if isinstance(score, Accuracy):
        targets = verdict.labelling.targets
        what = f"“{targets[0]}”" if len(targets) == 1 else "every target"
        figure = _with_interval(score, worst)
        if score.unknown:
            figure = f"{score.spell(worst.value)}, but the true worst is unknown"
        lines = [f"In its {score.worst_case}, {title} gets {what} right in {figure}."]
    else:
        lines = [f"For {title}, the {score.worst_case} is {_with_interval(score, worst)}."]
    return lines + (_against_baseline(verdict) if verdict.baseline not in (None, name) else [])


def _against_baseline(verdict: Verdict) -> list[str]:
    ours, base = verdict.tested[verdict.chosen], verdict.tested[verdict.baseline or ""]
    title = _title(verdict, verdict.baseline)

    def doubt(other: Score) -> str:
        is_clear = ours.is_ahead(other, CLEARLY) or other.is_ahead(ours, CLEARLY)
        return "" if is_clear else ", which could be chance"

    worst, trained = verdict.worst(verdict.chosen).value, ours.at("as_trained").value
    if not isinstance(ours, Accuracy):
        gain, cost = worst / base.worst().value - 1, trained / base.at("as_trained").value - 1
        return [f"Against {title} that is {gain:+.1%}{doubt(base)}, and as trained {cost:+.1%}."]
    lead, change = worst - base.worst().value, trained - base.at("as_trained").value
    lines = [f"That is {_points(lead)} {'below' if lead < 0 else 'above'} {title}{doubt(base)}."]
    if BALANCED in verdict.tested and verdict.chosen != BALANCED:
        rest = worst - verdict.tested[BALANCED].worst().value
        lines.append(
            f"Tuning the threshold gives {100 * (lead - rest):+.1f} of them, and handling the "
            f"nuisance {100 * rest:+.1f}{doubt(verdict.tested[BALANCED])}."
        )
    if not math.isnan(change):
        mixed = "as in these rows" if verdict.is_pretrained else "as in training"
        lines.append(
            f"With the groups mixed {mixed}, it is {_points(change)} "
            f"{'less' if change < 0 else 'more'} accurate than {title}."
        )
    return lines


def _advice(verdict: Verdict) -> list[str]:
    ours = verdict.tested[verdict.chosen]
    if not (ours.rows.has_groups or verdict.labelling.is_numeric):
        return ["Label about 100 rows of each combination in full, and run again."]
    lines = _decision(verdict)
    for name in verdict.references:
        if name in verdict.tested and verdict.tested[name].is_ahead(ours, CLEARLY):
            lines.append(
                f"But {_title(verdict, name)}, shown for reference, is clearly ahead of it. If you "
                "need no Keras model, pass such a model as `estimator`."
            )
    return lines


def _decision(verdict: Verdict) -> list[str]:
    name, title = verdict.chosen, _title(verdict, verdict.chosen)
    taken = "The best of them" if verdict.is_pretrained else "The saved model"
    rivals = verdict.tested.keys() - {name, *verdict.references}
    lines = []
    if verdict.sites and rivals and name == verdict.baseline:
        lines = ["No cure is shown to help at new sites, so the ordinary model is kept."]
    if not verdict.beats_guessing:
        return [*lines, f"Do not rely on {taken.lower()}. Look for better features, or add rows."]
    if not verdict.is_usable:
        case = verdict.tested[name].worst_case
        return [*lines, f"Do not rely on {taken.lower()}: its {case} is no better than guessing."]
    if lines or not rivals:
        return lines or [f"Only {title} was {'scored' if verdict.is_pretrained else 'trained'}."]
    if verdict.unknown:
        return [
            f"There is no clear winner, as too few rows measure {verdict.unknown} of the groups. "
            f"{taken} is {title}. Add rows of those."
        ]
    if name == verdict.baseline:
        kept = title if verdict.is_pretrained else "the ordinary model, which is the saved one"
        return [f"Keep {kept}: these data do not show that another does better."]
    titles = ", ".join(_title(verdict, each) for each in verdict.tied)
    tie = [f"Its lead over {titles} could be chance."] if titles else []
    if not verdict.has_winner:
        unconfirmed = ["The test rows do not confirm its lead on the validation rows."]
        return [f"There is no clear winner. {taken} is {title}.", *(tie or unconfirmed)]
    if name != BALANCED:
        return [f"Use {title}.", *tie]
    if verdict.leans:
        return [f"Use {title}: no cure is clearly ahead of it. Its probabilities still lean."]
    return [
        "Balance the classes: these data do not show that the nuisance needs more. The saved "
        f"model, {title}, does that."
    ]


def limits(verdict: Verdict) -> Iterator[str]:
    """Notes on what the figures rest on."""
    score, labelling, judged = verdict.tested[verdict.chosen], verdict.labelling, verdict.judged
    if not (labelling.nuisances or labelling.is_numeric or len(labelling.targets) > 1):
        yield (
            "No nuisance was named, so the groups are the classes. Whether the model leans on "
            "anything else was not measured: find that with `scan`, or name it with `nuisance`."
        )
    yield from _regrouping(verdict)
    if isinstance(score, Error):
        yield from _on_numbers(verdict, score)
    elif not score.rows.has_groups:
        yield "Too few rows hold every label to form groups, so each class is scored alone."
    else:
        yield from _on_groups(verdict, score.accuracy)
    subjects = judged.subjects
    if verdict.sites is None and subjects is not None:
        count = len(np.unique(subjects[verdict.test]))
        if count < _FEW_SUBJECTS:
            yield f"The scored rows come from only {count} subjects, so the intervals are wide."
    if verdict.optimism >= 0.0005:
        yield (
            f"Other parts of the rows would have chosen another method, so the winner's test "
            f"figure for its {score.worst_case} is {_points(verdict.optimism)} worse than its own."
        )


def _regrouping(verdict: Verdict) -> Iterator[str]:
    given, judged = verdict.labelling.groups.classes, verdict.judged.groups.classes
    for name in verdict.judged.nuisances:
        if not set(judged[name]) <= set(given.get(name, ())):
            yield (
                f"The levels of {name!r} are too many or too small to judge one by one. So they "
                f"form {len(judged[name])} pools, by how they go with the target, and those "
                "stand in for the levels. groups.csv lists the single ones."
            )
        elif len(judged[name]) < len(given[name]):
            rare = _listed([repr(each) for each in given[name] if each not in judged[name]])
            yield f"These levels of {name!r} have too few rows to form groups: {rare}."


def _on_groups(verdict: Verdict, score: Accuracy) -> Iterator[str]:
    names, counts = np.array(score.rows.groups.names), score.groups.count
    if "tenth" in score.worst_case:
        yield (
            f"The lowest of {len(names):,} small groups would be noise. So the worst case is the "
            "accuracy in the worst tenth of them, which are picked on other rows than they are "
            "scored on."
        )
        return
    trained = score.trained.counts
    findings = {
        "have no training rows, and a model can get them right only by generalising": (
            (trained == 0) & score.trained.shows_mix & (not verdict.is_pretrained)
        ),
        f"have under {MIN_GROUP_ROWS} scored rows, so their accuracy is unknown": (
            counts < MIN_GROUP_ROWS
        ),
        f"have under {SMALL_GROUP} scored rows, so their figures are rough": (
            (counts >= MIN_GROUP_ROWS) & (counts < SMALL_GROUP)
        ),
    }
    for text, affected in findings.items():
        if affected.any():
            yield f"These groups {text}: {_listed([f'({each})' for each in names[affected]])}."
    if len(score.mixes) > 1 and not score.trained.shows_mix:
        yield (
            "Too few training rows hold every label to show how the labels go together. “As "
            "trained” takes that from the scored rows, and is wrong if they differ."
        )
    if len(score.mixes) > 1 and not score.shift.keeps_marginals(-score.shift.trained):
        yield (
            f"Classes as uneven as yours cannot have the correlation {-score.shift.trained:.2f}, "
            "so for “reversed” they were evened out as far as needed."
        )


def _on_numbers(verdict: Verdict, score: Error) -> Iterator[str]:
    if len(score.mixes) > 1 and score.full.support < MIN_SUPPORT and verdict.sites is None:
        yield (
            f"Too few rows support the reversed figure: it rests on about {score.full.support:.0f} "
            "rows' worth, so it is largely extrapolated. Add rows that go against the link."
        )
    if len(verdict.labelling.targets) > 1:
        yield "The errors pool the targets, so those with large units weigh most."
    for name in verdict.labelling.targets:
        values = verdict.labelling.numbers[name]
        far = np.count_nonzero(~is_usual(values) & ~np.isnan(values))
        if far:
            yield (
                f"{far:,} values of {name!r} lie far outside the rest. They play no part in the "
                "worst case and the choice, but the errors under each mix count them."
            )


def _listed(names: Sequence[str]) -> str:
    more = f"; and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return "; ".join(names[:_NAMED]) + more
