"""Which methods enter a contest."""

import pkgutil
from collections.abc import Sequence

from cmikeras._core.methods import METHODS
from cmikeras._data.task import Task
from cmikeras._entrants.entrant import Entrant
from cmikeras._entrants.setup import Setup


def choose_entrants(
    task: Task, setup: Setup, wanted: Sequence[str] | None
) -> tuple[dict[str, Entrant], list[str]]:
    """The entrants by name, and notes on those that the labels rule out."""
    chosen, unfit = {}, dict[str, list[str]]()
    for name, method in METHODS.items():
        kind = method.for_numbers if task.is_numeric else method.entrant
        if not kind and name in (wanted or ()):
            takes = "classes" if task.is_numeric else "a `numeric` target"
            raise ValueError(f"`methods` asks for {name!r}, which needs {takes}. Leave it out.")
        if not kind:
            continue
        entrant = pkgutil.resolve_name(kind)(method, setup)
        if not (name in wanted if wanted else entrant.applies(task)):
            continue
        reason = entrant.obstacle(task)
        if reason and wanted:
            raise ValueError(f"`methods` asks for {name!r}, but {reason}. Leave it out.")
        if not wanted:
            reason = reason or entrant.misfit(task)
        if reason:
            unfit.setdefault(reason, []).append(method.title)
        else:
            chosen[name] = entrant.quickest(task)
    if not any(entrant.saves for entrant in chosen.values()):
        raise ValueError(
            f"`methods` must hold one whose model can be saved. Received: {list(chosen)}, which "
            "is shown for reference only. Add 'base' or 'joint'."
        )
    return chosen, [f"Not run: {', '.join(titles)}, as {why}." for why, titles in unfit.items()]
