"""How often the verdict's intervals cover the truth, and how often it finds leaning by chance.

python tests/benchmarks/evidence_accuracy.py [TRIALS]

Each trial draws a table, and cross-validates a logistic regression on the folds that `compare`
would use. The truth is that of the model of all rows, on 100,000 fresh rows from new sites.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression

from cmikeras._compare.planning import Sites, make_plan
from cmikeras._compare.verdict import Verdict
from cmikeras._core.groups import Groups, quartiles
from cmikeras._core.methods import METHODS
from cmikeras._data.task import Task
from cmikeras.evaluation._measures import Predictions

FRESH_ROWS, FRESH_SITES = 100_000, 2000


def draw(random, rows, levels, sites, *, link=0.25, numeric=False):
    """The target goes with the level. Sites differ in how well the marker shows it."""
    level, site = random.integers(levels, size=rows), random.integers(sites or 1, size=rows)
    lean = np.linspace(-1, 1, levels)[level]
    clarity = random.normal(1.5, 0.5 * bool(sites), sites or 1)[site]
    y = random.normal(4 * link * lean) if numeric else random.random(rows) < 0.5 + link * lean
    x = random.normal(np.column_stack([clarity * (y - 0.5 * (not numeric)), lean]))
    return x, y if numeric else y.astype(int), level, site


def judged(x, y, level, site, seed):
    numeric, levels = y.dtype.kind == "f", level.max() + 1
    classes = quartiles(y) if numeric else y
    names = {"y": list("abcd"[: classes.max() + 1]), "z": list(map(str, range(levels)))}
    numbers = {"y": y} if numeric else {}
    task = Task(
        None, {"y": None}, Groups({"y": classes, "z": level}, names), None, "", [], numbers=numbers
    )
    sites = Sites("site", site, list(map(str, range(site.max() + 1)))) if site.any() else None
    options = {"cv": None, "times": None, "is_slow": False, "keep_copies": True}
    plan, model = (
        make_plan(task, seed=seed, sites=sites, **options),
        LinearRegression if numeric else LogisticRegression,
    )
    decisions, chances = (
        np.zeros((plan.folds[-1].repeat + 1, len(y)), y.dtype),
        np.zeros((len(y), 2)),
    )
    for fold in plan.folds:
        fitted, held = model().fit(x[fold.train], y[fold.train]), np.r_[fold.test, fold.validation]
        decisions[fold.repeat, held] = fitted.predict(x[held])
        if not numeric and not fold.repeat:
            chances[held] = fitted.predict_proba(x[held])
    found = {"base": Predictions({"y": decisions}, {} if numeric else {"y": chances})}
    rows = plan.rows("train"), plan.rows("test")
    return Verdict(task.labelling, METHODS, found, "base", *rows, sites=sites), model().fit(x, y)


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def coverage(trials, rows, levels, sites, numeric=False):
    random, records = np.random.default_rng(0), []
    x, y, level, _ = draw(random, FRESH_ROWS, levels, sites and FRESH_SITES, numeric=numeric)
    for trial in range(trials):
        table = draw(random, rows, levels, sites, numeric=numeric)
        verdict, model = judged(*table, trial)
        score, guesses = verdict.tested["base"], model.predict(x)
        if numeric:
            records.append({"as trained": covers(score.at("as_trained"), np.std(guesses - y))})
            continue
        # The groups may pool levels, and the worst case may be a tenth of them.
        pools = np.zeros(levels, int)
        pools[table[2]] = verdict.judged.groups.labels[verdict.judged.nuisances[0]]
        truths = pd.Series(guesses == y).groupby(y * (pools.max() + 1) + pools[level]).mean()
        hard = score._hard
        worst = truths.min() if hard is None else truths[score.groups.group[hard]].mean()
        records.append(
            {
                "worst case": covers(verdict.worst("base"), worst),
                "as trained": covers(score.at("as_trained"), np.mean(guesses == y)),
            }
        )
    return pd.DataFrame(records).mean()


def leaning(trials, rows, levels, link):
    random = np.random.default_rng(1)
    tables = (draw(random, rows, levels, 0, link=link) for _ in range(trials))
    return np.mean([judged(*each, 0)[0].leans for each in tables])


def main(trials=400):
    cases = {
        "random folds, 4 groups of 1,000 rows": (1000, 2, 0),
        "random folds, 100 groups of 2,000 rows": (2000, 50, 0),
        "random folds, 100 groups of 8,000 rows": (8000, 50, 0),
        "17 sites, 4 groups of 1,000 rows": (1000, 2, 17),
        "17 sites, 100 groups of 2,000 rows": (2000, 50, 17),
        "17 sites, 100 groups of 8,000 rows": (8000, 50, 17),
        "4 sites, 4 groups of 1,000 rows": (1000, 2, 4),
        "numbers, random folds": (1000, 2, 0, True),
        "numbers, 17 sites": (1000, 2, 17, True),
    }
    for name, case in cases.items():
        print(f"{name}:", coverage(trials, *case).round(3).to_dict(), flush=True)
    for name, case in {
        "a coin flip": (1000, 2, 0),
        "50 unlinked levels": (2000, 50, 0),
        "a link": (1000, 2, 0.25),
    }.items():
        print(f"`leans` with {name}: {leaning(trials, *case):.3f}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
