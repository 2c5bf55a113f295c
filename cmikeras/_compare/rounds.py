"""How a comparison spends its time: a pilot for the encoder, one seed each, and then the rest."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from cmikeras._compare.choosing import standings
from cmikeras._compare.contest import fit_all
from cmikeras._compare.finalists import Finalist, finalist
from cmikeras._compare.runs import Run
from cmikeras._core.methods import BALANCED, BASELINE
from cmikeras._data.errors import plain_error
from cmikeras._data.scoring import validation_loss
from cmikeras._data.task import Task
from cmikeras._entrants.entrant import Entrant, too_few_to_balance
from cmikeras._entrants.entry import choose_entrants
from cmikeras._entrants.setup import Setup

SEEDS = 3
_NETWORK_LEAD = 0.99  # Of the linear model's loss. A network that does no better is not worth it.


def pilot(task: Task, setup: Setup, directory: Path, *, progress: bool) -> tuple[Setup, list[str]]:
    """Take the linear model in place of the default network, unless that is ahead on validation."""
    encoder = setup.encoder
    if encoder.is_linear or not encoder.linear or too_few_to_balance(task):
        return setup, []
    flat = dataclasses.replace(encoder, name="linear", is_linear=True)
    setups = {"network": setup, "linear": dataclasses.replace(setup, encoder=flat)}
    method = BASELINE if task.is_numeric else "joint"
    rivals = {
        kind: choose_entrants(task, each, [method])[0][method] for kind, each in setups.items()
    }
    if progress:
        print("Pilot: a small network against a linear model", flush=True)
    runs = fit_all(task, rivals, range(1), directory, progress=False)

    def loss(run: Run) -> float:
        if not run.outputs:
            return float("inf")
        outputs = run.at(task, "validation")
        return (
            plain_error(task, outputs)
            if task.is_numeric
            else validation_loss(task, outputs, even=True)
        )

    network, linear = map(loss, runs)
    if network < _NETWORK_LEAD * linear:
        return setup, []
    note = (
        "A small network did no better on the validation rows than a linear model, so every method "
        "was solved on that, and needs no seeds. For the network, pass `encoder='mlp'` (--encoder)."
    )
    return setups["linear"], [note]


def run_rounds(
    task: Task,
    entrants: Mapping[str, Entrant],
    seeds: int | None,
    directory: Path,
    *,
    progress: bool,
) -> dict[str, Finalist]:
    """Unless `seeds` is given, a method that is clearly out after one seed gets no more."""
    average = all(entrant.setup.placement.is_small for entrant in entrants.values())

    def finish(runs: list[Run], wanted: Callable[[str], bool]) -> dict[str, Finalist]:
        return {
            name: finalist(task, [run for run in runs if run.method == name], average=average)
            for name in filter(wanted, entrants)
        }

    first = range(seeds or 1)
    runs = fit_all(task, entrants, first, directory, progress=progress, total=seeds or SEEDS)
    finalists = finish(runs, entrants.__contains__)
    if seeds or not any(entrant.seeded for entrant in entrants.values()):
        return finalists
    out = standings(task, [each.run for each in finalists.values()]).clearly_out()
    going_on = {
        name: entrant
        for name, entrant in entrants.items()
        if entrant.seeded and (name in (BASELINE, BALANCED) or name not in out)
    }
    runs += fit_all(task, going_on, range(1, SEEDS), directory, progress=progress)
    return finalists | finish(runs, going_on.__contains__)
