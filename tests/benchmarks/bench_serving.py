"""How long a loaded model takes to answer, against boosted trees on the same DataFrame.

python tests/benchmarks/bench_serving.py [adult.csv.gz RUN]

RUN is the folder of `cmikeras compare adult.csv.gz --target income --nuisance sex`. Without them,
the table is 500 columns of drawn numbers. The rivals take turns, and each figure is a median.
"""

import sys
import tempfile
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import cmikeras

TURNS = 41


def seconds(call, rows):
    start = time.perf_counter()
    call(rows)
    return time.perf_counter() - start


def race(model, plain, trees, typed):
    for count in (1, 16_000):
        times = pd.DataFrame(
            (seconds(model.predict, plain[:count]), seconds(trees.predict_proba, typed[:count]))
            for _ in range(TURNS)
        )
        ours, theirs = 1000 * times.median()
        ratio = (times[0] / times[1]).median()
        print(f"{count:,} rows: {ours:.1f} ms against {theirs:.1f} ms; ratio {ratio:.2f}")


def census(path, run):
    people, model = pd.read_csv(path), cmikeras.load(run)
    plain = people[model.columns]
    # Ours gets the words as they were read, and the trees get categories.
    typed = plain.astype(dict.fromkeys(plain.select_dtypes(exclude="number"), "category"))
    train = people.split == "train"
    trees = HistGradientBoostingClassifier(random_state=0).fit(typed[train], people.income[train])
    race(model, plain, trees, typed)


def wide():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.normal(size=(17_000, 500))).add_prefix("x")
    old, new = x[:1000], x[1000:]
    y = random.normal(old.x0 + old.x1) > 0
    with tempfile.TemporaryDirectory() as out:
        cmikeras.compare(old.assign(y=y), target="y", methods="base", out=out, progress=False)
        model = cmikeras.load(out)
    race(model, new, HistGradientBoostingClassifier(random_state=0).fit(old, y), new)


if __name__ == "__main__":
    census(*sys.argv[1:]) if sys.argv[1:] else wide()
