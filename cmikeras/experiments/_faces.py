"""The experiments of Funke et al. on correlated CelebA, with all labels and with few."""

import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from cmikeras._core.attributes import Labels
from cmikeras._core.files import cache_dir
from cmikeras._core.methods import METHODS
from cmikeras._core.runs import fingerprint
from cmikeras._core.types import Config
from cmikeras._encoders.networks import mlp
from cmikeras.callbacks import WorstGroupCheckpoint
from cmikeras.datasets import hide_labels, load_celeba, subsample, write_drawn_faces
from cmikeras.estimators._programs import Recipe
from cmikeras.estimators._training import train
from cmikeras.evaluation import audit, disentanglement_scores, shift_report
from cmikeras.experiments._catalogue import OBJECTIVES, Profile
from cmikeras.experiments._digits import curve_point, one_label_table
from cmikeras.experiments._sweep import sweep
from cmikeras.models import SubspaceModel

ATTRIBUTES = {"Male": 2, "Smiling": 2}
_DRAWN = 5000

Split = tuple[np.ndarray, Labels]

STRONGEST = 0.8
SIZE = 32
FULL_STEPS = 5000
_PENALTY_WEIGHT = 10.0
_WEIGHT_DECAY = 0.3
_WARMUP_STEPS = 100  # The loss on a few labels keeps falling, so the default would outlast a run.
_BATCH_SIZE = 100
_CHECKPOINTS = 10
_LATENT = 10

Row = dict[str, object]

_SIDE_STEPS = 3000  # For the weaker correlations, and for Table 6.
_QUICK_SIZE, _QUICK_STEPS = 16, 1500

# Figure 8. Every share has the same steps, of twice the usual batch.
_SHARES, _WEAK_STEPS = (1.0, 0.5, 0.25, 0.1, 0.05), FULL_STEPS // 2
_AUTHORS_RATES, _AUTHORS_STEPS = (1e-5, 1e-4, 1e-4), 2 * FULL_STEPS


@dataclass(frozen=True)
class Faces:
    """The three splits, and words that say which faces they are."""

    train: Split
    validation: Split
    test: Split
    description: str

    def digest(self) -> str:
        """Changes with any pixel or label, so that no run is resumed on other data."""
        splits = (self.train, self.validation, self.test)
        return fingerprint(*(array for x, labels in splits for array in (x, *labels.values())))


def load_faces(profile: Profile, size: int) -> Faces:
    """Real CelebA in the full profile, and drawings in the quick one."""
    profile._require_celeba()
    root = str(profile.celeba) if profile.full else _drawn_faces()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "CelebA: found")  # The description has the counts.
        train, validation, test = (
            load_celeba(root, split, attributes=list(ATTRIBUTES), size=size)
            for split in ("train", "validation", "test")
        )
    description = (
        f"{'real CelebA' if profile.full else 'drawn faces, not CelebA'}: {len(train[0]):,} "
        f"training, {len(validation[0]):,} validation and {len(test[0]):,} test images"
    )
    return Faces(train, validation, test, description)


def select(split: Split, rows: np.ndarray) -> Split:
    x, labels = split
    return np.asarray(x[rows]), {name: column[rows] for name, column in labels.items()}


def at_correlation(split: Split, correlation: float, seed: int) -> Split:
    return select(split, subsample(split[1], correlation, seed=seed))


def _drawn_faces() -> Path:
    root = cache_dir() / f"drawn-faces-{_DRAWN}"
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            write_drawn_faces(Path(scratch, "faces"), count=_DRAWN)
            if not root.exists():  # Another process may have drawn them meanwhile.
                Path(scratch, "faces").rename(root)
    return root


# A run trains on correlated faces, chooses a checkpoint on validation data, and tests it.


def run_all(profile: Profile, faces: Faces, points: Sequence[Config]) -> dict[str, pd.DataFrame]:
    """Run each point: `method`, `correlation`, `seed`, `steps`; maybe `share`, `latent`, `rates`.

    Every run gives rows of the table "accuracy". One without a `share` at the strongest correlation
    adds "curves", "groups", "confusion" and "audit", or "scores" if it has one code per attribute.
    """

    def one_run(
        method: str,
        correlation: float,
        seed: int,
        steps: int,
        share: float | None = None,
        latent: int = _LATENT,
        rates: str = "ours",
    ) -> list[Row]:
        return list(_run(faces, method, correlation, seed, steps, share, latent, rates))

    rows = sweep(
        one_run,
        points,
        directory=profile.runs("faces"),
        version=faces.digest(),
        progress=profile.full,
    )
    tables = {}
    for name, part in rows.groupby("table", sort=False):
        table = part.drop(columns="table").dropna(axis=1, how="all").reset_index(drop=True)
        table.attrs = {
            "data": faces.description,
            "settings": (
                f"{faces.train[0].shape[1]} pixels a side, and their mirror images; MLP 50-50; "
                f"batch {_BATCH_SIZE}, doubled for a `share` of labels; default optimizers on "
                f"a cosine, with weight decay {_WEIGHT_DECAY}; penalty weight {_PENALTY_WEIGHT:g} "
                f"after {_WARMUP_STEPS} steps of warm-up; of "
                f"{_CHECKPOINTS} checkpoints, those with the penalty at full strength; of them the "
                "one with the best worst group on the fully labelled validation split"
            ),
            "averages": (
                "an accuracy is the mean over attributes, with the groups reweighted to the "
                "training correlation, to 0, or to its negative; a row counts among a group's "
                "errors if either attribute is wrong; test split, unless the row says otherwise"
            ),
        }
        tables[str(name)] = table
    return tables


def _run(
    faces: Faces,
    method: str,
    correlation: float,
    seed: int,
    steps: int,
    share: float | None,
    latent: int,
    rates: str,
) -> Iterator[Row]:
    detailed = (correlation, share, latent) == (STRONGEST, None, _LATENT)
    subset = at_correlation(faces.train, correlation, seed)
    labelled, batch_size = len(subset[0]), _BATCH_SIZE
    if share:
        subset = subset[0], hide_labels(subset[1], share, seed=seed)
        labelled, batch_size = int((subset[1]["Male"] >= 0).sum()), 2 * _BATCH_SIZE
        # Rows without any label are skipped, and most others have one, so the batch doubles. A few
        # rows repeat to fill the last batch, which saves compiling the step a second time.
        known = np.flatnonzero(np.max(list(subset[1].values()), axis=0) >= 0)
        subset = select(subset, np.resize(known, len(known) + -len(known) % _BATCH_SIZE))

    period = steps // _CHECKPOINTS
    best, curves = WorstGroupCheckpoint(*faces.validation), _Curves(faces.validation, period)
    last = _LastStep(subset, faces.test, correlation)
    model = train(
        METHODS[method],
        lambda: mlp(subset[0].shape[1:], latent, scale=1 / 127.5, offset=-1, seed=seed),
        ATTRIBUTES,
        np.concatenate([subset[0], subset[0][:, :, ::-1]]),
        {name: np.tile(column, 2) for name, column in subset[1].items()},
        architecture="face mlp",
        recipe=Recipe(
            steps,
            batch_size,
            _CHECKPOINTS,
            weight_decay=_WEIGHT_DECAY,
            penalty_weight=_PENALTY_WEIGHT,
            warmup_steps=_WARMUP_STEPS,
            constant_rates=None if rates == "ours" else _AUTHORS_RATES,
        ),
        seed=seed,
        callbacks=[curves] * detailed + [last] * bool(share) + [best],
    )
    assert best.best_epoch is not None

    reports = {
        name: shift_report(labels, model.predict(x))
        for name, (x, labels) in (("validation", faces.validation), ("test", faces.test))
    }
    yield {
        "table": "accuracy",
        "labels": labelled,
        "chosen_step": (best.best_epoch + 1) * period,
        "validation": reports["validation"].accuracy_at(correlation),
        "correlated": reports["test"].accuracy_at(correlation),
        "uncorrelated": reports["test"].accuracy_at(0),
        "anticorrelated": reports["test"].accuracy_at(-correlation),
        "worst_group_errors": 1 - reports["test"].worst_group_accuracy,
        **last.found,
    }
    if latent == len(ATTRIBUTES):
        yield {"table": "scores", **_scores(model, faces, seed)}
    if detailed:
        yield from curves.rows
        for split, report in reports.items():
            groups = report.groups[[*ATTRIBUTES, "count", "errors"]].assign(
                error_rate=1 - report.groups["accuracy"],
                low=1 - report.groups["high"],
                high=1 - report.groups["low"],
            )
            yield from groups.assign(table="groups", split=split).to_dict("records")
            for (male, smiling), counts in report.confusion().iterrows():
                truth = {"table": "confusion", "split": split, "Male": male, "Smiling": smiling}
                for (a, b), count in counts.items():
                    yield {**truth, "predicted_Male": a, "predicted_Smiling": b, "count": count}
        x, labels = at_correlation(faces.test, correlation, seed)
        dependence = audit(model.encode(x), labels, permutations=99, seed=seed).reset_index()
        yield from dependence.assign(table="audit").to_dict("records")


def _scores(model: SubspaceModel, faces: Faces, seed: int) -> dict[str, float]:
    arrays = []
    for split in (faces.validation, faces.test):
        x, labels = at_correlation(split, 0, seed)
        arrays += [np.hstack([*model.encode(x).values()]), np.column_stack([*labels.values()])]
    return disentanglement_scores(*arrays, seed=seed)


class _LastStep(keras.callbacks.Callback):
    """The model before any checkpoint is put back: on the test split, and on its own labels."""

    def __init__(self, trained: Split, test: Split, correlation: float) -> None:
        super().__init__()
        self._trained, self._test, self._correlation = trained, test, correlation
        self.found: Row = {}

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        report = shift_report(self._test[1], self.model.predict(self._test[0]))
        logits, labels = self.model.predict(self._trained[0]), self._trained[1]
        right = [(logits[name].argmax(axis=1) == y)[y >= 0].mean() for name, y in labels.items()]
        self.found = {
            "last_uncorrelated": report.accuracy_at(0),
            "last_anticorrelated": report.accuracy_at(-self._correlation),
            "last_on_training_labels": np.mean(right),
        }


class _Curves(keras.callbacks.Callback):
    """Loss and accuracy on the training rows, and on the validation split at three correlations."""

    def __init__(self, validation: Split, period: int) -> None:
        super().__init__()
        self._validation, self._period = validation, period
        self.rows: list[Row] = []

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        keys = [f"{name}_{measure}" for measure in ("loss", "accuracy") for name in ATTRIBUTES]
        start = {"table": "curves", "step": (epoch + 1) * self._period}
        self.rows.append({**start, "split": "train", **{key: float(logs[key]) for key in keys}})

        x, labels = self._validation
        logits = self.model.predict(x)
        for split, sign in (("correlated", 1), ("uncorrelated", 0), ("anticorrelated", -1)):
            point = curve_point(labels, logits, sign * STRONGEST)
            self.rows.append({**start, "split": split, **point})


# The experiments


def run_celeba(profile: Profile) -> dict[str, pd.DataFrame]:
    """Figures 7 and 14 to 20, and Tables 3, 4 and 6."""
    faces = load_faces(profile, SIZE if profile.full else _QUICK_SIZE)
    steps = FULL_STEPS if profile.full else _QUICK_STEPS
    seeds = (0, 1, 2) if profile.full else (0,)
    weaker = (0.0, 0.2, 0.4, 0.6) if profile.full else ()

    def points(runs: list[tuple[float, int]], **more: int) -> list[dict[str, object]]:
        return [
            {"method": method, "correlation": correlation, "seed": seed, **more}
            for (correlation, seed), method in product(runs, OBJECTIVES)
        ]

    strongest = [(STRONGEST, seed) for seed in seeds]
    swept = points(strongest, steps=steps) + points([(c, 0) for c in weaker], steps=_SIDE_STEPS)
    tables = run_all(profile, faces, swept)
    if profile.full:
        narrow = points(strongest[:1], steps=_SIDE_STEPS, latent=len(ATTRIBUTES))
        tables["scores"] = run_all(profile, faces, narrow)["scores"]
    tables["counts"] = _counts(faces)
    curves = tables["curves"]
    curves["loss"] = curves[[f"{name}_loss" for name in ATTRIBUTES]].mean(axis=1)
    curves.attrs["averages"] = "training rows, or the validation split with its groups reweighted"
    for name in ("curves", "confusion"):  # One seed, as in the paper's figures.
        tables[name] = tables[name].query("seed == 0")
    return {f"celeba_{name}": table for name, table in tables.items()}


def _counts(faces: Faces) -> pd.DataFrame:
    subsets = {
        "train": (faces.train, STRONGEST),
        "validation": (faces.validation, STRONGEST),
        "anticorrelated_test": (faces.test, -STRONGEST),
        "uncorrelated_test": (faces.test, 0),
    }
    counts = {
        name: pd.DataFrame(labels).iloc[subsample(labels, correlation, seed=0)].value_counts()
        for name, ((_, labels), correlation) in subsets.items()
    }
    table = pd.concat({name: part.sort_index() for name, part in counts.items()}, names=["split"])
    table = table.reset_index()
    table.attrs = {
        "data": faces.description,
        "settings": f"the largest subsets at correlation {STRONGEST}, its negative, or 0",
    }
    return table


def run_weak_supervision(profile: Profile) -> dict[str, pd.DataFrame]:
    """Digit pairs with one label a row, and Figure 8, which needs the full profile's CelebA."""
    shares = run_weak_shares(profile) if profile.full else {}
    return {"weak_exclusive": one_label_table(profile)} | shares


def run_weak_shares(profile: Profile) -> dict[str, pd.DataFrame]:
    """Figure 8, and half of the labels again with the authors' rates."""
    faces = load_faces(profile, SIZE if profile.full else _QUICK_SIZE)
    seeds = range(3 if profile.full else 1)

    def table(shares: Sequence[float], methods: Sequence[str], **more: object) -> pd.DataFrame:
        points = [
            {"method": method, "correlation": STRONGEST, "seed": seed, "share": share, **more}
            for seed, share, method in product(seeds, shares, methods)
        ]
        return run_all(profile, faces, points)["accuracy"]

    ours = table(_SHARES, OBJECTIVES, steps=_WEAK_STEPS)
    theirs = table([0.5], ["mi", "cmi"], steps=_AUTHORS_STEPS, rates="theirs")
    theirs.attrs["settings"] += f"; but plain Adam, at the constant rates {_AUTHORS_RATES}"
    return {"weak_shares": ours, "weak_rates": theirs}
