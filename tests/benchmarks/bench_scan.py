"""The processor time of `scan` with given predictions, against one fit of boosted trees.

python tests/benchmarks/bench_scan.py

The table is drawn: three quarters of its columns are numbers, and the others words.
"""

import tempfile
import time

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier

from cmikeras import scan


def draw(rows, columns):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, columns))
    chances = expit(x[:, :20] @ random.normal(0, 0.7, 20))
    table = pd.DataFrame(x).add_prefix("x")
    for name in table.columns[::4]:
        table[name] = pd.qcut(table[name], 6, labels=list("abcdef")).astype(str)
    return table, random.random(rows) < chances, chances


def seconds(job, repeats):
    found = []
    for _ in range(repeats):
        start = time.process_time()
        job()
        found.append(time.process_time() - start)
    return min(found)


def scanning(rows, columns, repeats):
    table, y, score = draw(rows, columns)
    table["y"] = y
    with tempfile.TemporaryDirectory() as out:
        options = {"target": "y", "predictions": score, "out": out, "progress": False}
        return seconds(lambda: scan(table, **options), repeats)


if __name__ == "__main__":
    table, y, _ = draw(50_000, 20)
    table = table.astype(dict.fromkeys(table.columns[::4], "category"))
    fit = seconds(lambda: HistGradientBoostingClassifier(random_state=0).fit(table, y), 3)
    base = scanning(50_000, 20, 3)
    print(f"50,000 rows, 20 columns: {base:.2f} s, {base / fit:.1f} times a fit of {fit:.2f} s")
    print(f"Ten times the rows: {scanning(500_000, 20, 1) / base:.1f} times the time")
    print(f"Ten times the columns: {scanning(50_000, 200, 1) / base:.1f} times the time")
