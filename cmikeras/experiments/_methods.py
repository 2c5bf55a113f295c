"""Every method of `compare` on digit pairs and CelebA, with all labels and with one a row."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cmikeras import datasets
from cmikeras._compare.data import Data, load_data
from cmikeras._compare.digits import NOISE, digit_data
from cmikeras._compare.encoders import make_encoder
from cmikeras._compare.methods import choose_methods
from cmikeras._compare.selection import judge
from cmikeras._compare.splits import PARTS, select
from cmikeras._compare.training import make_budget, train_all
from cmikeras._core.runs import fingerprint
from cmikeras.experiments._profile import Profile


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    labels: str
    data: Data
    correlation: float  # Of training. The reference is tested at that of the other digit tasks.
    steps: int
    encoder: str = "mlp"
    methods: Sequence[str] | None = None
    batch_size: int = 100
    learning_rate: float | None = None
    seeds: int = 3


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    """The quick profile runs the digit tasks alone, briefly and with one seed."""
    if profile.full and profile.celeba is None:
        raise ValueError("Set CMIKERAS_CELEBA to the folder that holds CelebA.")
    parts, sizes = [], {}
    with tempfile.TemporaryDirectory() as scratch:
        for task in _tasks(profile):
            seeds = task.seeds if profile.full else 1
            parts.append(measure(task, seeds, profile.runs("methods") or Path(scratch)))
            sizes[task.name] = " / ".join(f"{len(rows):,}" for rows in task.data.split.values())
            del task  # Or two sets of digit pairs would be in memory at once.
    table = pd.concat(parts, ignore_index=True)
    table.attrs = {
        "settings": f"those of cmikeras.compare; seeds from 0; digit noise {NOISE}; means "
        "over seeds with 95% intervals; checkpoints and verdicts by the worst group on validation "
        "rows, which keep both labels in every task",
        "data": f"{profile} Training / validation / test rows: {sizes}",
    }
    return {"methods": table}


def measure(task: Task, seeds: int, directory: Path) -> pd.DataFrame:
    """A row for each method at the correlation of training, at 0 and at the opposite one."""
    encoder = make_encoder(task.encoder, task.data)
    budget = make_budget(task.data, encoder, seeds, task.steps, task.batch_size, task.learning_rate)
    methods, _ = choose_methods(task.data, task.methods)
    outcome = judge(
        task.data, train_all(task.data, encoder, methods, budget, directory, progress=True)
    )
    curves = outcome.curves.rename(columns={"correlation": "test_correlation"})
    curves = curves[curves["test_correlation"].abs().isin([0, task.correlation or 0.9])]
    worst = outcome.table.filter(regex="^(method|verdict|validation_worst_group$|test_worst|seeds)")
    about = {
        "data": task.name,
        "encoder": task.encoder,
        "labels": task.labels,
        "correlation": task.correlation,
        "steps": budget.steps,
        "batch_size": budget.batch_size,
        "learning_rate": budget.learning_rate,
    }
    return pd.DataFrame([about]).merge(worst.merge(curves, on="method"), how="cross")


def one_label_a_row(data: Data) -> Data:
    """Hide all but one label of each training row."""
    train = data.split["train"]
    hidden = datasets.hide_labels(select(data.labels, train), exclusive=True, seed=0)
    labels = {name: column.copy() for name, column in data.labels.items()}
    for name, column in labels.items():
        column[train] = hidden[name]
    digest = data.digest + fingerprint(*labels.values())
    return dataclasses.replace(data, labels=labels, digest=digest)


def _tasks(profile: Profile) -> Iterator[Task]:
    if profile.celeba is not None:
        data = _celeba(profile.celeba, 64)
        yield Task("CelebA 64x64", "all", data, 0.8, 2000, "convnet-flip", ["logits"], seeds=1)
    if profile.full:  # The recommended method and the reference, given time to level off. 7 GB.
        long: dict[str, Any] = {"batch_size": 400, "learning_rate": 4e-3, "seeds": 1}
        for correlation, method in ((0.9, "logits"), (0.0, "base")):
            data = digit_data((2400, 20, 60), correlation=correlation, source=profile.mnist)
            yield Task("digit pairs, long", "all", data, correlation, 9000, "mlp", [method], **long)
            del data
    # Enough pairs that none is seen twice, as with the paper's endless stream.
    thousands, steps = ((300, 8, 40), 3000) if profile.full else ((100, 4, 8), 1000)
    data = digit_data(thousands, correlation=0.0, source=profile.mnist)
    yield Task("digit pairs", "all", data, 0.0, steps, methods=["base"])
    data = digit_data(thousands, source=profile.mnist)
    yield Task("digit pairs", "all", data, 0.9, steps)
    yield Task("digit pairs", "one a row", one_label_a_row(data), 0.9, steps)
    if profile.celeba is not None:
        data = _celeba(profile.celeba, 32)
        yield Task("CelebA 32x32", "all", data, 0.8, 2000)
        yield Task("CelebA 32x32", "one a row", one_label_a_row(data), 0.8, 2000)


def _celeba(root: str, size: int) -> Data:
    """The largest training subset at correlation 0.8, with the official other splits."""
    parts = [datasets.load_celeba(root, part, size=size) for part in PARTS]
    x, labels = parts[0]
    rows = datasets.subsample(labels, 0.8, seed=0)
    parts[0] = x[rows], select(labels, rows)
    return load_data(
        np.concatenate([x for x, _ in parts]),
        {name: np.concatenate([each[name] for _, each in parts]) for name in labels},
        split=np.repeat(PARTS, [len(x) for x, _ in parts]),
    )
