"""Whether the verdict holds after all its choices, on drawn outputs whose truth is known.

python tests/benchmarks/choice_accuracy.py [TRIALS]

No model is trained. Each trial draws labels and a few methods' outputs, and sends them through the
tuning, the choice and the verdict of `compare`.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from cmikeras._compare.choosing import choose, standings
from cmikeras._compare.finalists import finalist
from cmikeras._compare.leaning import find_leaning
from cmikeras._compare.runs import Run, scored_part
from cmikeras._data.errors import error_scores
from keras import ops
from scipy import optimize, stats

from cmikeras._compare.verdict import reach_verdict
from cmikeras._core.groups import quartiles, select
from cmikeras._data.sources import PARTS
from cmikeras._data.task import Groups, Inputs, Target, Task
from cmikeras.evaluation._errors import MIXES


def task_of(y, z, numbers=None):
    rows = np.arange(len(y))
    split = dict(zip(PARTS, np.split(rows, [len(y) * 3 // 5, len(y) * 4 // 5]), strict=True))
    groups = Groups({"y": y, "z": z}, {"y": [*range(y.max() + 1)], "z": [*range(z.max() + 1)]})
    target = Target(numbers["y"], None) if numbers else Target(y, [0, 1])
    return Task(
        Inputs(rows[:, None], ""), {"y": target}, groups, split, "", [], numbers=numbers or {}
    )


def run_of(task, method, outputs):
    by_part = {part: select(outputs, scored_part(task, part)) for part in PARTS}
    return Run(method, 0, by_part, [], 0, Path(), balances=method not in ("base", "balanced"))


def labels(random, rows, share, agree):
    y = (random.random(rows) < share).astype(int)
    return y, np.where(random.random(rows) < agree, y, 1 - y)


def logits(values):
    return np.column_stack([-values, values]).astype("float32") / 2


def true_stake(share, agree, pull):
    """For the score y + pull z + noise."""
    given = np.array([[agree, 1 - agree], [1 - agree, agree]])
    overall = (1 - share) * given[0] + share * given[1]
    wins = stats.norm.cdf((1 + pull * np.subtract.outer([0, 1], [0, 1])) / 2**0.5)
    return given[1] @ wins @ given[0] - overall @ wins @ overall


def leaning(random, trials):
    def found(share, agree, pull):
        y, z = labels(random, 5000, share, agree)
        task, score = task_of(y, z), y + pull * z + random.normal(size=5000)
        return find_leaning(task, run_of(task, "base", {"y": logits(score)})).leans

    records = []
    for share in (0.05, 0.1, 0.25, 0.5):
        cases = {"independent, unseen": (0.5, 0), "independent, seen": (0.5, 2)}
        cases["linked, unseen"] = (0.8, 0)
        for agree in (0.6, 0.7, 0.8, 0.9):
            pull = optimize.brentq(lambda p: true_stake(share, agree, p) - 0.03, 0, 1.5)  # noqa: B023
            cases[f"3 points, agree {agree}"] = (agree, pull)
        shares = {
            k: np.mean([found(share, *case) for _ in range(trials)]) for k, case in cases.items()
        }
        records.append({"class share": share, **shares})
    return pd.DataFrame(records).set_index("class share").T


def choice(random, rows):
    """Whether the saved model's intervals hold its true worst group and accuracy."""
    pulls = {"base": 1.0, "balanced": 1.0, "weights": 0.0, "dro": 0.1, "dfr": -0.1, "joint": 0.05}

    def outputs(y, z):
        evidence, nuisance = random.normal([(2 * y - 1) * (0.6 + 0.4 * z), 2 * z - 1])
        return {
            name: {
                "y": logits(evidence + pull * nuisance + random.normal(0, 0.3, len(y))),
                "z": logits(nuisance),
            }
            for name, pull in pulls.items()
        }

    y, z = labels(random, rows, 0.4, 0.85)
    task, drawn = task_of(y, z), outputs(y, z)
    finalists = {
        name: finalist(task, [run_of(task, name, drawn[name])], average=True) for name in pulls
    }
    runs = [each.run for each in finalists.values()]
    best = choose(task, standings(task, runs))
    row = reach_verdict(task, runs, best).table.loc[best]
    group = np.arange(80_000) % 4
    decided = finalists[best].decision(outputs(group // 2, group % 2)[best])["y"]
    truth = np.bincount(group, ops.convert_to_numpy(decided).argmax(1) == group // 2) / 20_000
    trained = truth @ task.groups.counts(task.split["train"]) / len(task.split["train"])
    return {
        "worst group": row.test_worst_group_low <= truth.min() <= row.test_worst_group_high,
        "as trained": row.accuracy_as_trained_low <= trained <= row.accuracy_as_trained_high,
    }


def numbers(random, rows, correlation, *, binary=False, skewed=False):
    """Whether the intervals hold the errors of a leaning model at each correlation."""

    def draw(count, at):
        y, other, noise = random.normal(size=(3, count))
        z = at * y + (1 - at**2) ** 0.5 * other
        z = (z > 0).astype(int) if binary else z
        guess = 0.6 * y + 0.3 * (z - 0.5 * binary) * (1 + binary) + 0.4 * noise
        return (np.exp(y / 2), z, np.exp(guess / 2)) if skewed else (y, z, guess)

    y, z, guess = draw(rows, correlation)
    task = task_of(
        quartiles(y), z if binary else quartiles(z), {"y": y} | ({} if binary else {"z": z})
    )
    scores, covered = error_scores(task, "test", {"y": guess[task.split["test"], None]}), {}
    for mix, sign in MIXES.items():
        y, _, guess = draw(100_000, sign * correlation)
        _, low, high = scores.at(mix)
        covered[mix] = low <= np.sqrt(np.mean((guess - y) ** 2)) <= high
    return covered


def main(trials):
    random = np.random.default_rng(0)
    print(
        "How often `leans` is true, on 5,000 rows", leaning(random, 2 * trials).round(3), sep="\n"
    )
    cases = {f"classes, {n:,} rows": (choice, (n,), {}) for n in (1500, 10_000)}
    for rows, at in ((1500, 0.5), (5000, 0.7)):
        for kind in ({}, {"binary": True}, {"skewed": True}):
            cases[f"numbers, {rows:,} rows at {at} {' '.join(kind)}"] = (numbers, (rows, at), kind)
    for name, (trial, arguments, options) in cases.items():
        covered = pd.DataFrame([trial(random, *arguments, **options) for _ in range(trials)])
        print(f"Coverage, {name}:", covered.mean().round(3).to_dict(), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
