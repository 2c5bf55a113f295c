"""The processor time of `scan`: against one fit of boosted trees, or against another checkout.

python tests/benchmarks/bench_scan.py
python tests/benchmarks/bench_scan.py OTHER_CHECKOUT

The data are drawn. Three quarters of a table's columns are numbers, and the others words.
"""

import json
import os
import subprocess
import sys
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


def kinds():
    """The seconds of each kind of scan without a `model`."""
    random = np.random.default_rng(0)
    table, y, score = draw(30_000, 20)
    amount = random.normal(3 * score)
    words = random.zipf(1.3, (6000, 25)) % 3000
    texts = pd.DataFrame({"text": [" ".join(f"w{n}" for n in row) for row in words]})
    pull = random.normal((words == 7).any(axis=1))
    texts["y"] = random.normal(pull) > 0.5
    images = random.integers(128, size=(1000, 32, 32, 3), dtype="uint8")
    images[y[:1000] ^ (random.random(1000) < 0.1)] += 60
    light = images.mean(axis=(1, 2, 3))
    calls = {
        "table, predictions": ([table.assign(y=y)], {"predictions": score}),
        "table, numbers, predictions": ([table.assign(y=amount)], {"predictions": 3 * score}),
        "table": ([table.assign(y=y)], {}),
        "table, numbers": ([table.assign(y=amount)], {}),
        "texts, predictions": ([texts], {"text": "text", "predictions": pull}),
        "texts": ([texts], {"text": "text"}),
        "images, predictions": ([images, {"y": y[:1000]}], {"predictions": light}),
        "images": ([images, {"y": y[:1000]}], {}),
    }

    def timed(data, options):
        with tempfile.TemporaryDirectory() as out:
            return seconds(lambda: scan(*data, target="y", out=out, progress=False, **options), 3)

    return {name: timed(*call) for name, call in calls.items()}


def against(checkout):
    command, env = [sys.executable, __file__, "--kinds"], os.environ | {"PYTHONPATH": checkout}
    theirs = json.loads(subprocess.check_output(command, env=env))
    for name, ours in kinds().items():
        print(f"{name}: {ours:.2f} s, {ours / theirs[name]:.2f} times {theirs[name]:.2f} s")


def growth():
    table, y, _ = draw(50_000, 20)
    table = table.astype(dict.fromkeys(table.columns[::4], "category"))
    fit = seconds(lambda: HistGradientBoostingClassifier(random_state=0).fit(table, y), 3)
    base = scanning(50_000, 20, 3)
    print(f"50,000 rows, 20 columns: {base:.2f} s, {base / fit:.1f} times a fit of {fit:.2f} s")
    print(f"Ten times the rows: {scanning(500_000, 20, 1) / base:.1f} times the time")
    print(f"Ten times the columns: {scanning(50_000, 200, 1) / base:.1f} times the time")


if __name__ == "__main__":
    if sys.argv[1:] == ["--kinds"]:
        print(json.dumps(kinds()))
    elif sys.argv[1:]:
        against(sys.argv[1])
    else:
        growth()
