"""How often `monitor`'s intervals hold the truth, and how often it warns, on simulated logits.

python tests/benchmarks/monitor_coverage.py [TRIALS]

Each trial draws new validation and test rows, a new mix and new rows. The model is miscalibrated on
purpose: overconfident, biased, and with each attribute leaking into the other.
"""

import math
import sys
import warnings

import numpy as np
import pandas as pd

from cmikeras._core.calibration import calibrate
from cmikeras._core.groups import group_labels
from cmikeras._serving.monitoring import mix_table
from cmikeras._serving.prediction import estimate_mix
from cmikeras._serving.reference import Reference, Rows, likeliest

# Classes; how far apart each attribute's lie, in units of the noise; calibration rows; new rows.
CASES = {
    "2 x 2": ((2, 2), (1.5, 1.5), 2000, 500),
    "few new rows": ((2, 2), (1.5, 1.5), 2000, 50),
    "many new rows": ((2, 2), (1.5, 1.5), 2000, 10_000),
    "few calibration rows": ((2, 2), (1.5, 1.5), 200, 500),
    "a nearly perfect model": ((2, 2), (5, 5), 2000, 500),
    "an invisible nuisance": ((2, 2), (1.5, 0), 2000, 500),
    "3 x 4": ((3, 4), (2, 2), 3000, 1000),
}


def draw(random, sizes, gaps, group, odd=0.0):
    """`odd` is the share of the rows that are of a new kind."""
    labels = {name: column[group] for name, column in group_labels(sizes).items()}
    a, b = (
        gap * np.eye(size)[labels[name]] + random.normal(size=(len(group), size))
        for (name, size), gap in zip(sizes.items(), gaps, strict=True)
    )
    a[random.random(len(a)) < odd, 0] += 8
    logits = {
        "a": 3 * np.sinh(a / 2) + 0.5 * b[:, :1] * np.eye(sizes["a"])[0],
        "b": b + a[:, :1] ** 2 / 9 * np.eye(sizes["b"])[1],
    }
    return {name: each.astype("float32") for name, each in logits.items()}, labels


def trial(random, classes, gaps, old_rows, new_rows):
    sizes, groups = dict(zip("ab", classes, strict=True)), math.prod(classes)
    training = np.where(np.arange(groups) % 3 == 0, 9.0, 1.0)
    training /= training.sum()

    def held_out(group):
        logits = draw(random, sizes, gaps, group)[0]
        return Rows(logits, group, likeliest(logits, ["a"]))

    validation, test = map(held_out, random.choice(groups, (2, old_rows), p=training))
    heads = {name: [None, np.zeros(size)] for name, size in sizes.items()}
    calibration = calibrate(validation.logits, validation.group, sizes)
    reference = Reference.of(heads, calibration, training, validation, test)
    mix = random.dirichlet(np.ones(groups))
    new = draw(random, sizes, gaps, random.choice(groups, new_rows, p=mix))[0]
    table = mix_table(reference, new, estimate_mix(reference, new), ["a"])
    many, truth = draw(random, sizes, gaps, random.choice(groups, 20_000, p=mix))
    right = reference.under(many, table.share.fillna(0).to_numpy())["a"].argmax(1) == truth["a"]
    _, low, high = table.attrs["accuracy"].get("estimate", (np.nan,) * 3)
    odd = draw(random, sizes, gaps, random.choice(groups, new_rows, p=mix), odd=0.4)[0]
    return {
        "shares covered": np.mean((table.low <= mix) & (mix <= table.high)),
        "width": np.mean(table.high - table.low),
        "accuracy covered": np.nan if np.isnan(low) else float(low <= right.mean() <= high),
        "accuracy promised": not np.isnan(low),
        "accuracy's width": high - low,
        "false alarms": not table.attrs["explained"],
        "alarms, 40% new kind": not estimate_mix(reference, odd).explained,
    }


def main(trials="200"):
    warnings.simplefilter("ignore")
    random = np.random.default_rng(0)
    found = {
        name: pd.DataFrame([trial(random, *case) for _ in range(int(trials))]).mean()
        for name, case in CASES.items()
    }
    print(pd.DataFrame(found).T.round(3).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
