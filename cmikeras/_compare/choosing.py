"""The one rule that picks a model. It sees the validation rows alone."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from cmikeras._compare.runs import Run, advice, by_method
from cmikeras._core.methods import BALANCED, BASELINE
from cmikeras._data.errors import error_scores
from cmikeras._data.scoring import is_linked, score
from cmikeras._data.task import Task
from cmikeras.evaluation._paired import is_ahead

CLEARLY, ONE_ERROR = 0.025, 0.16  # The chance of such a lead between equals.
_TINY = 25  # Rows. A smaller group must not hide any lead whatever.
_USUALLY_BEST = {True: "constraint", False: "joint"}  # For numeric targets, and for classes.


@dataclasses.dataclass(frozen=True)
class Standings:
    merits: dict[str, float]  # Of the methods that can be saved. Higher is better.
    is_ahead: Callable[[str, str, float], bool]
    # The standard error of the smallest group. A method can gain that much in the other groups at
    # its cost, and the validation rows would not show it.
    luck: float = 0.0

    @property
    def highest(self) -> str:
        return max(self.merits, key=self.merits.__getitem__)

    def clearly_out(self) -> set[str]:
        return {name for name in self.merits if self.is_ahead(self.highest, name, CLEARLY)}


def standings(task: Task, runs: Sequence[Run]) -> Standings:
    saveable = by_method([run for run in runs if run.model])
    if not saveable:
        raise FloatingPointError(f"Every run broke down. {advice(runs)[0]}")
    outputs = {
        name: [run.at(task, "validation") for run in each] for name, each in saveable.items()
    }
    if task.is_numeric:
        errors = {
            name: error_scores(task, "validation", each[0], robust=True)
            for name, each in outputs.items()
        }
        merits = {name: -each.worst().value for name, each in errors.items()}
        return Standings(merits, lambda a, b, tail: errors[a].is_ahead(errors[b], tail))
    scores = {name: score(task, "validation", each) for name, each in outputs.items()}
    merits = {name: float(each.standing().mean()) for name, each in scores.items()}
    best, counts = max(merits.values()), next(iter(scores.values())).count
    luck = math.sqrt(max(best * (1 - best), 0) / max(counts[counts > 0].min(), _TINY))
    return Standings(merits, lambda a, b, tail: is_ahead(scores[a], scores[b], tail), luck)


def choose(task: Task, found: Standings) -> str:
    """The best worst case, but a lead that could well be luck does not displace the usual choice.

    That is the method that ignores the nuisance where no label is linked to another, and otherwise
    the one that is best in the benchmark.
    """
    unlinked = task.has_groups and not is_linked(task)
    if unlinked and task.is_numeric and BASELINE in found.merits:
        return BASELINE  # No shift of a link can happen, so the others could only differ by luck.
    if unlinked and BALANCED in found.merits:
        usual, tail = BALANCED, CLEARLY
    else:
        usual, tail = _USUALLY_BEST[task.is_numeric], ONE_ERROR
    if task.is_numeric and found.merits.get(BASELINE, -math.inf) > found.merits.get(
        usual, math.inf
    ):
        usual = BASELINE
    if usual not in found.merits:
        return found.highest
    lead = found.merits[found.highest] - found.merits[usual]
    is_real = lead > found.luck and found.is_ahead(found.highest, usual, tail)
    return found.highest if is_real else usual
