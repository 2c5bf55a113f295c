"""Every method of `compare` on digit pairs and CelebA, with all labels and with one a row."""

import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cmikeras import datasets
from cmikeras._compare.digits import NOISE, digit_task
from cmikeras._core.groups import Groups, select
from cmikeras._core.methods import METHODS
from cmikeras._core.types import Config, Outputs
from cmikeras._data.loading import load_task
from cmikeras._data.rows import Subset
from cmikeras._data.sources import PARTS
from cmikeras._data.task import Task
from cmikeras._encoders.choice import make_encoder
from cmikeras.estimators._steps import Trainer, make_recipe
from cmikeras.estimators._training import place
from cmikeras.evaluation._mixes import Shift
from cmikeras.evaluation._paired import is_ahead
from cmikeras.evaluation._scorer import GroupScores, hits
from cmikeras.experiments._catalogue import Profile

CELEBA_STEPS = 2000
_ANY_LABELS = ("base", "mi", "cmi", "joint", "cmi+joint")
_ALL_LABELS = (*_ANY_LABELS[:3], "weights", "logits", "dro", "dfr", "cmi+logits", *_ANY_LABELS[3:])


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str
    labels: str
    task: Task
    correlation: float  # Of training. The reference is tested at that of the other digit tasks.
    steps: int
    encoder: str = "mlp"
    methods: Sequence[str] = _ALL_LABELS
    batch_size: int = 100
    learning_rate: float | None = None
    seeds: int = 3


def run_methods(profile: Profile) -> dict[str, pd.DataFrame]:
    """The quick profile runs the digit tasks alone, briefly and with one seed."""
    return {"methods": measure_all(profile, _settings(profile))}


def measure_all(profile: Profile, settings: Iterator[Setting]) -> pd.DataFrame:
    profile._require_celeba()
    parts, sizes = [], {}
    with tempfile.TemporaryDirectory() as scratch:
        for setting in settings:
            seeds = setting.seeds if profile.full else 1
            parts.append(measure(setting, seeds, profile.runs("methods") or Path(scratch)))
            sizes[setting.name] = " / ".join(
                f"{len(rows):,}" for rows in rows_by_part(setting.task)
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


def rows_by_part(task: Task) -> list[np.ndarray]:
    return [np.flatnonzero(task.parts == part) for part in PARTS]


def trained(setting: Setting, method: str, seed: int, directory: Path) -> list[Outputs]:
    """A network's logits for the validation and the test rows, before any calibration."""
    task, x = setting.task, setting.task.inputs.x
    train, *held = rows_by_part(task)
    encoder = make_encoder(setting.encoder, Subset(x, train), is_image=task.inputs.is_image)
    store = directory / task.digest
    encoder, placement = dataclasses.replace(encoder, store=store), place(encoder)
    budget = setting.steps, setting.batch_size, setting.learning_rate
    recipe = make_recipe(encoder, placement, task.labelling.at(train), *budget)
    print(f"{setting.name}: {METHODS[method].title}, seed {seed}", flush=True)
    parts = task.labelling, (train, held[0]), METHODS[method], encoder, recipe, placement
    network = Trainer(x, *parts).fit(range(seed, seed + 1))
    return [network.outputs(Subset(x, rows)) for rows in held]


def measure(setting: Setting, seeds: int, directory: Path) -> pd.DataFrame:
    """A row for each method at the correlation of training, at 0 and at the opposite one."""
    train, *held = map(setting.task.labelling.at, rows_by_part(setting.task))
    validation, test = dict[str, GroupScores](), dict[str, GroupScores]()
    for method in setting.methods:
        runs = [trained(setting, method, seed, directory) for seed in range(seeds)]
        for scores, rows, *outputs in zip((validation, test), held, *runs, strict=True):
            guesses = [{name: each.argmax(axis=1) for name, each in run.items()} for run in outputs]
            right = hits(rows.groups.labels, guesses)
            scores[method] = GroupScores(rows.groups.numbers, right, len(rows.counts))
    best = max(validation, key=lambda method: validation[method].standing().mean())
    shift, records = Shift(train.mix(None if train.shows_mix else setting.task.labelling)), []
    about = {"data": setting.name, "encoder": setting.encoder, "labels": setting.labels}
    budget = {"steps": setting.steps, "batch_size": setting.batch_size}
    for method, scores in test.items():
        standing = "" if is_ahead(validation[best], validation[method]) else "tied"
        row = (
            about
            | {"correlation": setting.correlation}
            | budget
            | {
                "learning_rate": setting.learning_rate or "default",
                "method": method,
                "verdict": "recommended" if method == best else standing,
                "validation_worst_group": validation[method].worst().value,
                **scores.worst().as_columns("test_worst_group"),
                "seeds": seeds,
            }
        )
        for at in (setting.correlation or 0.9) * np.array([-1, 0, 1]):
            found = zip(("accuracy", "low", "high"), scores.in_mix(shift.shares(at)), strict=True)
            records.append(row | {"test_correlation": at} | dict(found))
    return pd.DataFrame(records)


def one_label_a_row(task: Task) -> Task:
    """Hide all but one label of each training row."""
    train = rows_by_part(task)[0]
    hidden = datasets.hide_labels(select(task.groups.labels, train), exclusive=True, seed=0)
    labels = {name: column.copy() for name, column in task.groups.labels.items()}
    for name, column in labels.items():
        column[train] = hidden[name]
    return dataclasses.replace(task, groups=Groups(labels, task.groups.classes))


def _settings(profile: Profile) -> Iterator[Setting]:
    # Enough pairs that none is seen twice, as with the paper's endless stream.
    thousands, steps = ((300, 8, 40), 3000) if profile.full else ((100, 4, 8), 1000)
    task = digit_task(thousands, correlation=0.0, source=profile.mnist)
    yield Setting("digit pairs", "all", task, 0.0, steps, methods=["base"])
    task = digit_task(thousands, source=profile.mnist)
    yield Setting("digit pairs", "all", task, 0.9, steps)
    yield Setting(
        "digit pairs", "one a row", one_label_a_row(task), 0.9, steps, methods=_ANY_LABELS
    )
    if profile.celeba is not None:
        task = celeba_task(profile.celeba, 32)
        yield Setting("CelebA 32x32", "all", task, 0.8, CELEBA_STEPS)
        task = one_label_a_row(task)
        yield Setting("CelebA 32x32", "one a row", task, 0.8, CELEBA_STEPS, methods=_ANY_LABELS)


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


def run_methods_long(profile: Profile) -> dict[str, pd.DataFrame]:
    """Logit adjustment with more time or a better encoder, at full scale only. It needs 7 GB."""
    return {"methods_long": measure_all(profile, _long_settings(profile))} if profile.full else {}


def _long_settings(profile: Profile) -> Iterator[Setting]:
    task = celeba_task(str(profile.celeba), 64)
    yield Setting(
        "CelebA 64x64", "all", task, 0.8, CELEBA_STEPS, "convnet-flip", ["logits"], seeds=1
    )
    long: Config = {"batch_size": 400, "learning_rate": 4e-3, "seeds": 1}
    for correlation, method in ((0.9, "logits"), (0.0, "base")):
        task = digit_task((2400, 20, 60), correlation=correlation, source=profile.mnist)
        yield Setting("digit pairs, long", "all", task, correlation, 9000, "mlp", [method], **long)
        del task
