"""`compare` with its defaults on real data, beside OxonFair and group weights on the same folds.

python tests/benchmarks/real_data.py DATA RUNS [TASK ...] [--store notebooks/results]

`real_tasks.py` says what the folder DATA must hold. Finished tasks are kept in the folder RUNS.
The peers get the same features, in a logistic regression whose penalty is cross-validated.
"""

import numpy as np
import pandas as pd
from real_tasks import CLASSES, run_all
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.utils.class_weight import compute_sample_weight
from wrapped_models import oxonfair

import cmikeras

SEEDS, MORTGAGE_SEEDS = 3, 20


class Peer(BaseEstimator):
    def __init__(self, kind):
        self.kind = kind

    def fit(self, x, y, *, nuisance):
        known = nuisance.notna().to_numpy()
        y, self.classes_ = pd.factorize(y[known], sort=True)
        self.rows_ = x, y, levels = x[known], y, pd.factorize(nuisance[known])[0]
        some = slice(None, None, 1 + len(y) // 5000)
        search = LogisticRegressionCV(Cs=[0.1, 1, 10], cv=2, scoring="neg_log_loss", max_iter=300)
        strength = np.ravel(search.fit(x[some], y[some]).C_)[0]
        self.model_ = LogisticRegression(C=strength, max_iter=300)
        if self.kind == "weights":
            self.model_.fit(x, y, compute_sample_weight("balanced", 100 * y + levels))
        return self

    def predict(self, x):
        if self.kind == "weights":
            return self.classes_[self.model_.predict(x)]
        return self.classes_[oxonfair(clone(self.model_), *self.rows_, x)]


def measure(name, folder, out):
    data, options = CLASSES[name].make(folder)
    options |= {"out": out, "overwrite": True, "progress": False}
    is_fixed = "split" in options.get("labels", data)
    seeds = 1 if is_fixed else MORTGAGE_SEEDS if name == "mortgages" else SEEDS
    results = [cmikeras.compare(data, seed=seed, **options) for seed in range(seeds)]
    first, methods = results[0], pd.Series([each.recommended for each in results])
    print(f"\n{name}\n{first}", flush=True)
    peers = [("peer weights", Peer("weights")), ("oxonfair", Peer("oxonfair"))]
    peers = peers if "false_positive_rate" in first.groups else peers[:1]
    rivals = cmikeras.compare(data, methods=["joint", *peers], even_out=True, **options)
    saved = [each.table.test_worst_group[each.recommended] for each in results]
    advice = pd.Series(
        [(each.leans, each.recommendation.split("do? ")[-1][:12]) for each in results]
    )
    row = first.table.loc[first.recommended]
    worst = rivals.groups.groupby("method").accuracy.min()  # Their own, whichever was chosen.
    return [
        {
            "task": name,
            "chose_defaults": CLASSES[name].chose_defaults,
            "leans": first.leans,
            **first.table.test_worst_group[["base", "balanced", "joint"]],
            "method": first.recommended,
            "saved": row.test_worst_group,
            "low": row.test_worst_group_low,
            "high": row.test_worst_group_high,
            "seeds": seeds,
            "deviation": np.std(saved, ddof=1) if seeds > 1 else np.nan,
            "same_method": int(methods.value_counts().max()),
            "same_verdict": int(advice.value_counts().max()),
            **worst.rename({"joint": "even_out", "peer weights": "weights"}),
        }
    ]


if __name__ == "__main__":
    about = "compare's defaults with seed 0; the worst group's held-out accuracy"
    found = run_all(CLASSES, measure, "real_data", about)
    for peer in ("weights", "oxonfair"):
        leads = 100 * found[["saved", "even_out"]].sub(found[peer], axis=0)
        print(f"Lead over {peer}, in points:", leads.agg(["mean", "min"]).round(1).to_dict())
