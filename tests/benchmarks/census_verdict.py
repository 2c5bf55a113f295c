"""Whether the figures of `compare` are those of `predict`, on the census table (UCI Adult).

python tests/benchmarks/census_verdict.py adult.csv.gz OUT [METHODS]

The table needs the columns `income`, `sex` and `split`.
"""

import sys

import numpy as np
import pandas as pd

import cmikeras


def main(path, out, methods=None):
    people = pd.read_csv(path)
    result = cmikeras.compare(
        people,
        target="income",
        nuisance="sex",
        methods=methods and methods.split(","),
        out=out,
        overwrite=True,
    )
    row, test = result.table.loc[result.recommended], people[people.split == "test"]
    table = cmikeras.predict(result.model, test.drop(columns=["income", "sex"]), probabilities=True)
    right = test.income == table.income.to_numpy()
    groups = right.groupby([test.income, test.sex])
    chance, weights = table["income_probability_>50K"].to_numpy(), 0.25 / groups.transform("size")
    gaps = np.bincount((chance * 10).astype(int), weights * (chance - (test.income == ">50K")))
    print(
        f"{result}\n\nAs trained: {row.accuracy_as_trained:.4f}; predict: {right.mean():.4f}\n"
        f"Worst group: {row.test_worst_group:.4f}; predict: {groups.mean().min():.4f}\n"
        f"Calibration error in an even mix, 10 bins: {np.abs(gaps).sum():.4f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
