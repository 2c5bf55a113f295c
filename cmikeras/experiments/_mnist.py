"""Occluded digit pairs: Figures 6 and 11 to 13 of Funke et al."""

import itertools

import pandas as pd

from cmikeras.experiments._digits import describe, sweep_pairs
from cmikeras.experiments._profile import Profile

METHODS = ("base", "mi", "cmi")
HEADLINE = {"correlation": 0.9, "noise": 0.6}
STEPS = {"quick": 4000, "full": 8000}
_KEYS = ["method", "correlation", "noise", "seed"]


def _tests(table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(subset="accuracy")[[*_KEYS, "test_correlation", "accuracy", "seconds"]]


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    """The hardest setting with learning curves and, at full scale, the paper's 45 runs."""
    seeds = {"cmi": 5, "base": 3, "mi": 3} if profile.full else dict.fromkeys(METHODS, 1)
    points = [
        {"method": method, **HEADLINE, "seed": seed, "curves": seed == 0}
        for method in seeds
        for seed in range(seeds[method])
    ]
    steps = STEPS[profile.name]
    table = sweep_pairs(points, profile, "mnist", steps=steps)
    table = table.sort_values("method", key=lambda names: names.map(METHODS.index), kind="stable")
    curves = table[table["curves"]].dropna(subset="step")
    curves = curves[[*_KEYS, "split", "step", "loss", "left_accuracy", "right_accuracy"]]
    tables = {
        "mnist_headline": describe(_tests(table), profile, steps),
        "mnist_curves": describe(curves, profile, steps),
    }
    if profile.full:
        grid = itertools.product((0.0, 0.6, 0.9), (0.0, 0.2, 0.4, 0.6, 0.8), METHODS)
        points = [{"method": m, "correlation": c, "noise": n, "seed": 0} for c, n, m in grid]
        table = sweep_pairs(points, profile, "mnist", steps=steps)
        tables["mnist_grid"] = describe(_tests(table), profile, steps)
    return tables
