"""The verdict on numbers in words, as `wording` gives that on classes."""

from cmikeras._compare.choosing import CLEARLY
from cmikeras._compare.number_verdict import NumberVerdict
from cmikeras._compare.wording import answers, unmeasured
from cmikeras._core.methods import BASELINE, METHODS
from cmikeras._data.scoring import is_linked
from cmikeras.evaluation._intervals import Estimate


def amount(value: float) -> str:
    """With four digits, and without an exponent where that is short."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def number_recommendation(verdict: NumberVerdict) -> str:
    return answers(verdict.task, _leaning(verdict), _cure(verdict), _advice(verdict))


def _with_interval(error: Estimate) -> str:
    return f"{amount(error.value)} (95% interval {amount(error.low)} to {amount(error.high)})"


def _leaning(verdict: NumberVerdict) -> str:
    if verdict.leans is None:
        return unmeasured(verdict.task, list(verdict.table.index))
    if not is_linked(verdict.task):
        return "No. The training rows show no link to the target, so there is none to lean on."
    base = verdict.test[BASELINE]
    figures = (
        f"Its error is {amount(base.at('as_trained').value)} as trained, "
        f"{amount(base.at('uncorrelated').value)} if the link goes away, and "
        f"{amount(base.at('reversed').value)} if it is reversed."
    )
    return f"{'Yes' if verdict.leans else 'No leaning shows beyond chance'}. {figures}"


def _cure(verdict: NumberVerdict) -> list[str]:
    name = verdict.chosen.method
    title, scores = METHODS[name].title, verdict.test[name]
    if not verdict.beats_guessing:
        return [f"None is shown to work. The saved one, {title}, is not clearly above guessing."]
    trained = scores.at("as_trained")
    sentences = [f"As trained, {title} has a root mean squared error of {_with_interval(trained)}."]
    if verdict.shifts:
        sentences.append(f"With the link reversed it has {_with_interval(scores.at('reversed'))}.")
    if name != BASELINE and BASELINE in verdict.test:
        gain, cost = (
            scores.at(mix).value / verdict.test[BASELINE].at(mix).value - 1
            for mix in ("reversed", "as_trained")
        )
        sentences.append(f"Against Base, that is {gain:+.1%} reversed, and {cost:+.1%} as trained.")
    return sentences


def _advice(verdict: NumberVerdict) -> list[str]:
    name = verdict.chosen.method
    title = METHODS[name].title
    if not verdict.beats_guessing:
        return ["Do not rely on the saved model. Look for better features, or add rows."]
    if verdict.has_winner:
        sentences = [f"Use {title}, unless the link is sure to hold. Then Base is the better one."]
        if not verdict.test[BASELINE].is_ahead(verdict.test[name], 0.5, "as_trained"):
            sentences = [f"Use {title}."]
    elif name == BASELINE:
        sentences = ["Keep the ordinary model, which is the saved one."]
    elif BASELINE in verdict.test:
        sentences = [f"There is no clear winner over Base. The saved model is {title}."]
    else:
        sentences = [f"The saved model is {title}. Add base to `methods` to see what it gains."]
    for other, run in verdict.runs.items():
        if not run.model and verdict.test[other].is_ahead(verdict.test[name], CLEARLY):
            sentences.append(
                f"But the entrant for reference, {METHODS[other].title}, is clearly ahead of it, "
                f"with a worst error of {amount(verdict.test[other].worst().value)}."
            )
    return sentences
