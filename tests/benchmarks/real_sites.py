"""`compare(holdout=)` on heart disease and ABIDE, beside a plain loop over the sites and ComBat.

python tests/benchmarks/real_sites.py DATA RUNS [TASK ...] [--store notebooks/results]

DATA holds heart/processed.*.data (UCI), and in abide/ the FreeSurfer tables
[lr]h.aparc_table_thickness.tsv with Phenotypic_V1_0b_preprocessed1.csv. The plain model is a
standardised logistic or ridge regression with its penalty cross-validated. ComBat gives each site,
the new one too, the training rows' mean and spread in every feature, shrunk by empirical Bayes.
"""

import numpy as np
import pandas as pd
from real_tasks import RealTask, run_all
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cmikeras

HEART = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal ill"


def heart(folder):
    parts = {
        path.name.split(".")[1]: pd.read_csv(path, names=HEART.split(), na_values="?")
        for path in sorted(folder.glob("heart/processed.*.data"))
    }
    frame = pd.concat(parts, names=["site", None]).reset_index("site").reset_index(drop=True)
    return frame.assign(ill=(frame.ill > 0).astype(int)), "ill"


def abide(folder, target):
    halves = [
        pd.read_csv(folder / f"abide/{side}h.aparc_table_thickness.tsv", sep="\t", index_col=0)
        for side in "lr"
    ]
    brains = pd.concat([each.filter(like="_thickness") for each in halves], axis=1)
    people = pd.read_csv(folder / "abide/Phenotypic_V1_0b_preprocessed1.csv", index_col="FILE_ID")
    people = people.loc[brains.index]
    labels = {"age": people.AGE_AT_SCAN, "autism": (people.DX_GROUP == 1).astype(int)}
    site = people.SITE_ID.str.replace(r"_\d", "", regex=True)
    return brains.assign(site=site, **{target: labels[target]}).reset_index(drop=True), target


TASKS = {
    "heart": RealTask(heart, False),
    "ABIDE age": RealTask(lambda folder: abide(folder, "age"), False),
    "ABIDE autism": RealTask(lambda folder: abide(folder, "autism"), False),
}


def combat(x, site, train):
    """Johnson, Li and Rabinovic (2007), without covariates."""
    x = x.fillna(x[train].mean())
    within = x[train] - x[train].groupby(site[train]).transform("mean")
    z = (x - x[train].mean()) / within.std()
    for rows in z.groupby(site).groups.values():
        own = z.loc[rows]
        means, variances, count = own.mean(), own.var().clip(1e-3), len(own)
        shape = 2 + variances.mean() ** 2 / variances.var()
        scale, spread = variances.mean() * (shape - 1), variances
        for _ in range(20):
            shift = (count * means.var() * means + spread * means.mean()) / (
                count * means.var() + spread
            )
            spread = (scale + ((own - shift) ** 2).sum() / 2) / (count / 2 + shape - 1)
        z.loc[rows] = (own - shift) / np.sqrt(spread)
    return z


def by_site(model, frame, target, harmonise):
    x, y, found = frame.drop(columns=["site", target]), frame[target], np.zeros(len(frame))
    for site in frame.site.unique():
        train = frame.site != site
        rows = combat(x, frame.site, train) if harmonise else x
        fitted = clone(model).fit(rows[train], y[train])
        new = rows[~train]
        found[~train] = fitted.predict(new) if target == "age" else fitted.predict_proba(new)[:, 1]
    return (root_mean_squared_error if target == "age" else roc_auc_score)(y, found)


def measure(name, folder, out):
    frame, target = TASKS[name].make(folder)
    column, strengths = "error_as_trained" if target == "age" else "auc", np.logspace(-3, 3, 7)
    head = (
        RidgeCV(10 * strengths)
        if target == "age"
        else LogisticRegressionCV(Cs=strengths[:5], cv=3, scoring="neg_log_loss")
    )
    model = make_pipeline(SimpleImputer(), StandardScaler(), head)
    roles = {"target": target, "nuisance": "site", "holdout": "site"}
    roles |= {"overwrite": True, "progress": False}
    result = cmikeras.compare(frame, out=out, **roles)
    print(f"\n{name}\n{result}", flush=True)
    own = cmikeras.compare(frame, estimator=model, methods="base", out=out / "own", **roles)
    figures, figure = result.table[column], column.removesuffix("_as_trained")
    return [
        {
            "task": name,
            "sites": frame.site.nunique(),
            "figure": figure,
            "known_sites": result.table.loc["base", f"{figure}_at_known_sites"],
            "base": figures["base"],
            "cure": figures.iloc[-1],
            "method": result.recommended,
            "recommended": figures[result.recommended],
            "plain_in_compare": own.table.loc["base", column],
            "plain_loop": by_site(model, frame, target, harmonise=False),
            "combat": by_site(model, frame, target, harmonise=True),
        }
    ]


if __name__ == "__main__":
    run_all(TASKS, measure, "real_sites", "each site is held out in turn; pooled over all rows")
