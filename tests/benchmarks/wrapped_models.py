"""The cures around a user's own model, beside group weights and OxonFair, on the same folds.

python tests/benchmarks/wrapped_models.py DATA RUNS [TASK ...] [--store notebooks/results]

`real_tasks.py` says what the folder DATA must hold. Figures are pooled over five folds, and each
group's accuracy is averaged over three seeds of the folds on the smaller tables. OxonFair gets what
`JointClassifier` has: held-out outputs of three copies for the target, and three for the nuisance.
"""

import contextlib
import io
import time

import numpy as np
import pandas as pd
from oxonfair import DataDict, FairPredictor, group_metrics
from real_tasks import TABLES, run_all
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from cmikeras.estimators import JointClassifier, ThresholdClassifier

FITS = {}
MISSED = 5  # What it costs to miss the rarest class. The others cost 1.
COLUMNS = make_column_transformer(
    (
        make_pipeline(SimpleImputer(), StandardScaler()),
        make_column_selector(dtype_include="number"),
    ),
    remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
)
MODELS = {
    "trees": HistGradientBoostingClassifier(max_leaf_nodes=8, random_state=0),
    "logistic": LogisticRegression(max_iter=500),
}


def oxonfair(model, x, y, nuisance, new):
    folds = list(StratifiedKFold(3, shuffle=True, random_state=0).split(x, 100 * y + nuisance))
    held, later = [], []
    for label in (y, nuisance):
        copies = [clone(model).fit(x[train], label[train]) for train, _ in folds]
        outputs = [
            each.predict_proba(x[rows]) for each, (_, rows) in zip(copies, folds, strict=True)
        ]
        held.append(np.vstack(outputs))
        later.append(np.mean([each.predict_proba(new) for each in copies], axis=0))
    order = np.concatenate([rows for _, rows in folds])
    data = DataDict(y[order], np.hstack(held), nuisance[order])
    inferred = np.where(held[1].max(axis=1) > 2 / 3, held[1].argmax(axis=1) + 1, 0)
    # OxonFair raises an error if it is never that sure of one group. It then takes the likeliest.
    options = {"threshold": 0} if len(set(inferred)) <= inferred.max() else {}
    options["inferred_groups"] = lambda rows: rows[:, 2:].copy()
    with contextlib.redirect_stdout(io.StringIO()):
        fair = FairPredictor(lambda rows: rows[:, :2].copy(), data, **options)
        fair.fit(group_metrics.min_accuracy.min)
    fair.offset = np.append(fair.offset, [fair.offset[0]] * 3)  # For groups that only new rows get.
    return np.asarray(fair.predict(np.hstack(later)))


class Remembered(ClassifierMixin, BaseEstimator):
    """It is fitted once for the same rows, so that the three decisions share their models."""

    def __init__(self, estimator):
        self.estimator = estimator

    def fit(self, x, y):
        key = (x.shape, x[::7].sum(), y.tobytes())
        if key not in FITS:
            FITS[key] = clone(self.estimator).fit(x, y)
        self.model_, self.classes_ = FITS[key], FITS[key].classes_
        return self

    def predict_proba(self, x):
        return self.model_.predict_proba(x)


def one_fold(model, x, y, nuisance, new, costs):
    """Each method's decisions, and the probabilities of the default one."""
    FITS.clear()
    weights = compute_sample_weight("balanced", 100 * y + nuisance)
    weighted, start = clone(model).fit(x, y, sample_weight=weights), time.process_time()
    plain, middle = clone(model).fit(x, y), time.process_time()
    model = Remembered(model)
    joint = JointClassifier(model).fit(x, y, nuisance=nuisance)
    seconds = middle - start, time.process_time() - middle
    fitted = {
        "plain": plain,
        "weights": weighted,
        "threshold": ThresholdClassifier(model).fit(x, y, nuisance=nuisance),
        "joint": joint,
        "even_out": JointClassifier(model, even_out=True).fit(x, y, nuisance=nuisance),
        "costs": JointClassifier(model, costs=dict(enumerate(costs))).fit(x, y, nuisance=nuisance),
    }
    found = {name: each.predict(new) for name, each in fitted.items()}
    if y.max() == 1:
        found["oxonfair"] = oxonfair(model, x, y, nuisance, new)
    return found, joint.predict_proba(new), seconds


def one_model(model, frame, y, nuisance):
    counts = np.bincount(y)
    costs = np.where(counts == counts.min(), MISSED, 1)
    rounds, seconds = [], []
    for seed in range(3 if len(y) < 10_000 else 1):
        for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(
            frame, 100 * y + nuisance
        ):
            columns = clone(COLUMNS).fit(frame.iloc[train])
            x, new = (columns.transform(frame.iloc[rows]) for rows in (train, test))
            found, chances, taken = one_fold(model, x, y[train], nuisance[train], new, costs)
            rounds.append((test, pd.DataFrame(found), chances))
            seconds.append(taken)
    rows, decisions, chances = zip(*rounds, strict=True)
    rows, decisions, chances = np.concatenate(rows), pd.concat(decisions), np.vstack(chances)
    truth, marks = y[rows], np.eye(len(counts))[y[rows]]
    right = decisions.drop(columns="costs").eq(truth, axis=0)
    textbook = (chances * costs).argmax(axis=1)
    return right.groupby([truth, nuisance[rows]]).mean().min().to_dict() | {
        "rate_gap": np.abs(chances.mean(axis=0) - marks.mean(axis=0)).max(),
        "brier": np.square(chances - marks).sum(axis=1).mean() / 2,
        "brier_constant": marks.var(axis=0).sum() / 2,
        "cost": np.mean(costs[truth] * (decisions.costs != truth)),
        "cost_textbook": np.mean(costs[truth] * (textbook != truth)),
        "plain_fits": np.divide(*np.sum(seconds, axis=0)[::-1]),
    }


def measure(name, folder, _):
    frame, roles = TABLES[name].make(folder)
    y, nuisance = (pd.factorize(frame[each], sort=True)[0] for each in roles.values())
    frame = frame.drop(columns=[*roles.values(), "split"], errors="ignore")
    about = {
        "task": name,
        "chose_defaults": TABLES[name].chose_defaults,
        "classes": int(y.max()) + 1,
    }
    return [
        about | {"model": kind} | one_model(model, frame, y, nuisance)
        for kind, model in MODELS.items()
    ]


if __name__ == "__main__":
    about = "the worst group's accuracy, pooled over five folds; the rest is of the default cure"
    table = run_all(TABLES, measure, "wrapped_models", about)
    methods = ["plain", "weights", "threshold", "joint", "even_out", "oxonfair"]
    print(table[table.classes == 2].groupby("model")[methods].mean().round(3))
