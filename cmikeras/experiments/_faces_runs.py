"""Train on correlated faces, choose a checkpoint on validation data, and test it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
from scipy.special import log_softmax

from cmikeras._core.joint import joint
from cmikeras._inputs.mlp import mlp
from cmikeras.callbacks import WorstGroupCheckpoint
from cmikeras.datasets import hide_labels
from cmikeras.distribute import default_strategy
from cmikeras.evaluation import audit, disentanglement_scores, shift_report
from cmikeras.experiments._faces import ATTRIBUTES, Faces, Split, at_correlation, select
from cmikeras.experiments._profile import Profile
from cmikeras.experiments._sweep import sweep
from cmikeras.models import SubspaceModel
from cmikeras.penalties._information import BY_NAME

OBJECTIVES = ("base", "mi", "cmi")
STRONGEST = 0.8
SIZE = 32
FULL_STEPS = 5000
_PENALTY_WEIGHT = 10.0
_WEIGHT_DECAY = 0.3
_WARMUP_STEPS = 100
_BATCH_SIZE = 100
_CHECKPOINTS = 10
_LATENT = 10

Row = dict[str, Any]


def run_all(
    profile: Profile, faces: Faces, points: Sequence[Mapping[str, Any]]
) -> dict[str, pd.DataFrame]:
    """Run each point: `method`, `correlation`, `seed` and `steps`; maybe `share` and `latent`.

    Every run gives rows of the table "accuracy". One with all labels at the strongest correlation
    adds "curves", "groups", "confusion" and "audit", or "scores" if it has one code per attribute.
    """

    def one_run(
        method: str,
        correlation: float,
        seed: int,
        steps: int,
        share: float = 1.0,
        latent: int = _LATENT,
    ) -> list[Row]:
        return list(_run(faces, method, correlation, seed, steps, share, latent))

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
                f"batch {_BATCH_SIZE}, doubled if labels are hidden; default optimizers on "
                f"a cosine, with weight decay {_WEIGHT_DECAY}; penalty weight {_PENALTY_WEIGHT:g} "
                f"after {_WARMUP_STEPS} steps of warm-up; of "
                f"{_CHECKPOINTS} checkpoints, the one with the best worst group on the fully "
                "labelled validation split"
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
    faces: Faces, method: str, correlation: float, seed: int, steps: int, share: float, latent: int
) -> Iterator[Row]:
    detailed = (correlation, share, latent) == (STRONGEST, 1, _LATENT)
    train = at_correlation(faces.train, correlation, seed)
    labelled, batch_size = len(train[0]), _BATCH_SIZE
    if share < 1:
        train = train[0], hide_labels(train[1], share, seed=seed)
        labelled, batch_size = int((train[1]["Male"] >= 0).sum()), 2 * _BATCH_SIZE
        # Rows without any label are skipped, and most others have one, so the batch doubles. A few
        # rows repeat to fill the last batch, which saves compiling the step a second time.
        known = np.flatnonzero(np.max(list(train[1].values()), axis=0) >= 0)
        train = select(train, np.resize(known, len(known) + -len(known) % _BATCH_SIZE))

    model = _model(method, train[0].shape[1:], latent, steps, seed)
    period = steps // _CHECKPOINTS
    best, curves = WorstGroupCheckpoint(*faces.validation), _Curves(faces.validation, period)
    model.fit(
        np.concatenate([train[0], train[0][:, :, ::-1]]),
        {name: np.tile(column, 2) for name, column in train[1].items()},
        batch_size=batch_size,
        epochs=_CHECKPOINTS,
        steps_per_epoch=period,
        callbacks=[curves, best] if detailed else [best],
        verbose=0,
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


def _model(
    method: str, shape: tuple[int, ...], latent: int, steps: int, seed: int
) -> SubspaceModel:
    # The loss on a few labels keeps falling, so the default warm-up would outlast a short run.
    penalty = BY_NAME.get(method)
    with default_strategy().scope():
        model = SubspaceModel(
            mlp(shape, latent, scale=1 / 127.5, offset=-1, seed=seed),
            ATTRIBUTES,
            penalty=penalty(warmup_steps=_WARMUP_STEPS) if penalty else None,
            penalty_weight=_PENALTY_WEIGHT,
            seed=seed,
        )
        model.compile(decay_steps=steps, weight_decay=_WEIGHT_DECAY)
    return model


def _scores(model: SubspaceModel, faces: Faces, seed: int) -> dict[str, float]:
    arrays = []
    for split in (faces.validation, faces.test):
        x, labels = at_correlation(split, 0, seed)
        arrays += [np.hstack([*model.encode(x).values()]), np.column_stack([*labels.values()])]
    return disentanglement_scores(*arrays, seed=seed)


class _Curves(keras.callbacks.Callback):
    """Loss and accuracy on the training rows, and on the validation split at three correlations."""

    def __init__(self, validation: Split, period: int) -> None:
        super().__init__()
        self._validation, self._period = validation, period
        self.rows: list[Row] = []

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        keys = [f"{name}_{measure}" for measure in ("loss", "accuracy") for name in ATTRIBUTES]
        start = {"table": "curves", "step": (epoch + 1) * self._period}
        self.rows.append({**start, "split": "train", **{key: float(logs[key]) for key in keys}})

        x, labels = self._validation
        rows = {}
        for name, logits in self.model.predict(x).items():
            rows[f"{name}_loss"] = -log_softmax(logits, axis=1)[np.arange(len(x)), labels[name]]
            rows[f"{name}_accuracy"] = logits.argmax(axis=1) == labels[name]
        groups = pd.DataFrame(rows).groupby(list(labels.values())).mean()
        for split, sign in (("correlated", 1), ("uncorrelated", 0), ("anticorrelated", -1)):
            weights = joint(list(ATTRIBUTES.values()), sign * STRONGEST).ravel()
            self.rows.append({**start, "split": split, **(weights @ groups).to_dict()})
