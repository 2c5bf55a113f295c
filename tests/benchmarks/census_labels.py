"""Few nuisance labels, and new mixes of the groups, on the census table (UCI Adult).

python tests/benchmarks/census_labels.py adult.csv.gz RUNS [RESULTS]

The table needs the columns `income`, `sex` and `split`. The runs go to the folder RUNS.
census_labels.csv and census_mixes.csv go to the folder RESULTS.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import cmikeras
from cmikeras._core.groups import select
from cmikeras._serving.monitoring import mix_table
from cmikeras._serving.new_rows import read_new_rows
from cmikeras._serving.prediction import MIXES, estimate_mix
from cmikeras._serving.served import Served
from cmikeras.experiments._catalogue import store

SHARES = (0.01, 0.05, 0.25, 1.0)
ROWS, DRAWS = 500, 100
DATA = "UCI Adult (Becker and Kohavi, 1996; CC BY 4.0); target income, nuisance sex"


def worst_group(test, guesses):
    return (test.income == np.asarray(guesses)).groupby([test.income, test.sex]).mean().min()


def boosted(train, test, seed):
    """Trees with group weights, after other trees have imputed the missing nuisance labels."""
    both = pd.concat([train, test]).drop(columns=["sex", "split"])
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    x, known = both[: len(train)], train.sex.notna()
    imputer = HistGradientBoostingClassifier(random_state=seed).fit(x[known], train.sex[known])
    sex = train.sex.where(known, imputer.predict(x))
    weights = len(train) / 4 / train.groupby(["income", sex]).income.transform("size")
    trees = HistGradientBoostingClassifier(random_state=seed)
    trees.fit(x.drop(columns="income"), train.income, sample_weight=weights)
    return worst_group(test, trees.predict(both[len(train) :].drop(columns="income")))


def with_share(people, share, out):
    train, test = people.split == "train", people[people.split == "test"]
    hidden = train & ~people.index.isin(people[train].sample(frac=share, random_state=0).index)
    few = people.assign(sex=people.sex.mask(hidden))
    result = cmikeras.compare(few, target="income", nuisance="sex", out=out, overwrite=True)
    found = {
        "saved model": worst_group(test, cmikeras.predict(result.model, test).income),
        "boosted trees": np.mean([boosted(few[train], test, seed) for seed in range(3)]),
        **result.table.test_worst_group,
    }
    table = pd.DataFrame({"share": share, "method": list(found), "worst_group": found.values()})
    return table.assign(recommended=result.recommended)


def in_new_mixes(people, out):
    """Accuracy under each `mix`, and how often `monitor` is right, on rows kept from `compare`."""
    test = people[people.split == "test"].sample(frac=0.5, random_state=0)
    roles = {"target": "income", "nuisance": "sex", "methods": "joint"}
    model = cmikeras.compare(people.drop(test.index), out=out, overwrite=True, **roles).model
    served = Served.read(model)
    reference = served.reference
    x = read_new_rows(test, served.card).prepared(served.card)
    logits, own = served.all_logits(x), served.votes(served.own_logits(x))
    group, random = test.groupby(["income", "sex"]).ngroup().to_numpy(), np.random.default_rng(0)
    training = reference.training_mix
    kinds = {
        "as trained": lambda: training,
        "even": lambda: np.full(4, 0.25),
        "reversed": lambda: (1 / training) / np.sum(1 / training),
        "random": lambda: random.dirichlet(np.ones(4)),
    }
    trained, records = reference.under(logits, training), []
    for kind in np.repeat(list(kinds), DRAWS):
        shares = kinds[kind]()
        chances = (shares / np.bincount(group))[group]
        new = select(logits, random.choice(len(group), ROWS, p=chances))
        mix = estimate_mix(reference, new)
        table = mix_table(reference, new, mix, ["income"])
        outputs = (
            own,
            reference.under(logits, np.full(4, 0.25)),
            trained,
            reference.under(logits, mix.shares),
        )
        accuracy = [chances @ (each["income"].argmax(axis=1) == group // 2) for each in outputs]
        _, low, high = table.attrs["accuracy"].get("estimate", (np.nan,) * 3)
        records.append(
            {
                "mix": kind,
                **dict(zip(MIXES, accuracy, strict=True)),
                "share_error": np.abs(mix.shares - shares).mean(),
                "shares_covered": np.mean((table.low <= shares) & (shares <= table.high)),
                "width": np.mean(table.high - table.low),
                "accuracy_covered": low <= accuracy[-1] <= high,
                "false_alarms": not mix.explained,
            }
        )
    return pd.DataFrame(records).groupby("mix", sort=False).mean().reset_index()


def main(path, runs, results=None):
    people = pd.read_csv(path)
    curve = [with_share(people, share, Path(runs, f"{share}")) for share in SHARES]
    with warnings.catch_warnings(action="ignore"):
        mixed = in_new_mixes(people, Path(runs, "mixes"))
    settings = {
        "census_labels": "compare's defaults; the share is of the training rows that keep their "
        "sex; the worst group's test accuracy; `boosted trees` impute it (a mean of three seeds)",
        "census_mixes": f"the joint model with all labels; for each mix, {DRAWS} draws of {ROWS} "
        "from the half of the test rows that compare never saw; accuracy on that half, reweighted",
    }
    for (name, text), table in zip(settings.items(), (pd.concat(curve), mixed), strict=True):
        print(table.round(3).to_string(index=False))
        if results:
            table.attrs = {"data": DATA, "settings": text}
            command = "python tests/benchmarks/census_labels.py adult.csv.gz RUNS notebooks/results"
            store(table, Path(results, f"{name}.csv"), command)


if __name__ == "__main__":
    main(*sys.argv[1:])
