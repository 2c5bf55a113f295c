"""Every method of `compare` on digit pairs and CelebA, with all labels and with one a row."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cmikeras import datasets
from cmikeras._compare.contest import fit_all
from cmikeras._compare.digits import NOISE, digit_task
from cmikeras._compare.verdict import reach_verdict
from cmikeras._core.groups import select
from cmikeras._core.methods import BALANCED
from cmikeras._data.loading import load_task
from cmikeras._data.splits import PARTS
from cmikeras._data.task import Task
from cmikeras._encoders.choice import make_encoder
from cmikeras._entrants.entry import choose_entrants
from cmikeras._entrants.setup import make_setup
from cmikeras.experiments._profile import Profile

CELEBA_STEPS = 2000


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    labels: str
    task: Task
    correlation: float  # Of training. The reference is tested at that of the other digit tasks.
    steps: int
    encoder: str = "mlp"
    methods: Sequence[str] | None = None
    batch_size: int = 100
    learning_rate: float | None = None
    seeds: int = 3


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    """The quick profile runs the digit tasks alone, briefly and with one seed."""
    return {"methods": measure_all(profile, _settings(profile))}


def measure_all(profile: Profile, settings: Iterator[Setting]) -> pd.DataFrame:
    if profile.full and profile.celeba is None:
        raise ValueError("Set CMIKERAS_CELEBA to the folder that holds CelebA.")
    parts, sizes = [], {}
    with tempfile.TemporaryDirectory() as scratch:
        for setting in settings:
            seeds = setting.seeds if profile.full else 1
            parts.append(measure(setting, seeds, profile.runs("methods") or Path(scratch)))
            sizes[setting.name] = " / ".join(
                f"{len(rows):,}" for rows in setting.task.split.values()
            )
            del setting  # Or two sets of digit pairs would be in memory at once.
    table = pd.concat(parts, ignore_index=True)
    table.attrs = {
        "settings": f"those of cmikeras.compare; seeds from 0; digit noise {NOISE}; means "
        "over seeds with 95% intervals; checkpoints and verdicts by the worst group on validation "
        "rows, which keep both labels in every task",
        "data": f"{profile} Training / validation / test rows: {sizes}",
    }
    return table


def measure(setting: Setting, seeds: int, directory: Path) -> pd.DataFrame:
    """A row for each method at the correlation of training, at 0 and at the opposite one."""
    encoder = make_encoder(setting.encoder, setting.task)
    setup = make_setup(
        setting.task, encoder, setting.steps, setting.batch_size, setting.learning_rate
    )
    entrants, _ = choose_entrants(setting.task, setup, setting.methods)
    entrants.pop(BALANCED, None)  # It is a way to decide, and these runs are scored as trained.
    runs = fit_all(setting.task, entrants, range(seeds), directory, progress=True)
    verdict = reach_verdict(setting.task, runs)
    curves = verdict.curves.rename(columns={"correlation": "test_correlation"})
    curves = curves[curves["test_correlation"].abs().isin([0, setting.correlation or 0.9])]
    curves = curves.drop(columns="keeps_marginals")
    worst = verdict.table.filter(regex="^(verdict|validation_worst_group$|test_worst|seeds)")
    about = {
        "data": setting.name,
        "encoder": setting.encoder,
        "labels": setting.labels,
        "correlation": setting.correlation,
        "steps": setup.recipe.steps,
        "batch_size": setup.recipe.batch_size,
        "learning_rate": setup.recipe.learning_rate,
    }
    return pd.DataFrame([about]).merge(worst.reset_index().merge(curves, on="method"), how="cross")


def one_label_a_row(task: Task) -> Task:
    """Hide all but one label of each training row."""
    train = task.split["train"]
    hidden = datasets.hide_labels(select(task.groups.labels, train), exclusive=True, seed=0)
    labels = {name: column.copy() for name, column in task.groups.labels.items()}
    for name, column in labels.items():
        column[train] = hidden[name]
    return dataclasses.replace(task, groups=dataclasses.replace(task.groups, labels=labels))


def _settings(profile: Profile) -> Iterator[Setting]:
    # Enough pairs that none is seen twice, as with the paper's endless stream.
    thousands, steps = ((300, 8, 40), 3000) if profile.full else ((100, 4, 8), 1000)
    task = digit_task(thousands, correlation=0.0, source=profile.mnist)
    yield Setting("digit pairs", "all", task, 0.0, steps, methods=["base"])
    task = digit_task(thousands, source=profile.mnist)
    yield Setting("digit pairs", "all", task, 0.9, steps)
    yield Setting("digit pairs", "one a row", one_label_a_row(task), 0.9, steps)
    if profile.celeba is not None:
        task = celeba_task(profile.celeba, 32)
        yield Setting("CelebA 32x32", "all", task, 0.8, CELEBA_STEPS)
        yield Setting("CelebA 32x32", "one a row", one_label_a_row(task), 0.8, CELEBA_STEPS)


def celeba_task(root: str, size: int) -> Task:
    """The largest training subset at correlation 0.8, with the official other splits."""
    parts = [datasets.load_celeba(root, part, size=size) for part in PARTS]
    x, labels = parts[0]
    rows = datasets.subsample(labels, 0.8, seed=0)
    parts[0] = x[rows], select(labels, rows)
    return load_task(
        np.concatenate([x for x, _ in parts]),
        {name: np.concatenate([each[name] for _, each in parts]) for name in labels},
        split=np.repeat(PARTS, [len(x) for x, _ in parts]),
    )
