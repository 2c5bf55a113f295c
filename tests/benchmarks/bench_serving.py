"""How long a loaded model takes to answer, against boosted trees on the same DataFrame.

python tests/benchmarks/bench_serving.py adult.csv.gz RUN

RUN is the folder of `cmikeras compare adult.csv.gz --target income --nuisance sex`. The rivals take
turns, and each figure is a median over the turns.
"""

import sys
import time

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import cmikeras

TURNS = 41


def seconds(call, rows):
    start = time.perf_counter()
    call(rows)
    return time.perf_counter() - start


def main(path, run):
    people, model = pd.read_csv(path), cmikeras.load(run)
    plain = people[model.columns]
    typed = plain.astype(dict.fromkeys(plain.select_dtypes(exclude="number"), "category"))
    train = people.split == "train"
    trees = HistGradientBoostingClassifier(random_state=0).fit(typed[train], people.income[train])
    for count in (1, 16_000):
        # Ours gets the words as they were read, and the trees get categories.
        times = pd.DataFrame(
            (seconds(model.predict, plain[:count]), seconds(trees.predict_proba, typed[:count]))
            for _ in range(TURNS)
        )
        ours, theirs = 1000 * times.median()
        ratio = (times[0] / times[1]).median()
        print(f"{count:,} rows: {ours:.1f} ms against {theirs:.1f} ms; ratio {ratio:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
