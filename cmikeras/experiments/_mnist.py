"""Occluded digit pairs: Figures 6 and 11 to 13 of Funke et al."""

import itertools
from typing import Any

import pandas as pd

from cmikeras.experiments._digits import describe, sweep_pairs
from cmikeras.experiments._profile import Profile

METHODS = ("cmi", "base", "mi")
HEADLINE = {"correlation": 0.9, "noise": 0.6}
STEPS = {"quick": 3000, "full": 6000}


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    """The headline setting with learning curves and, at full scale, the paper's 45 runs."""
    seeds = {"cmi": 5, "base": 3, "mi": 3} if profile.full else dict.fromkeys(METHODS, 1)
    points: list[dict[str, Any]] = [
        {"method": method, **HEADLINE, "seed": seed, "curves": seed == 0}
        for method in METHODS
        for seed in range(seeds[method])
    ]
    if profile.full:
        grid = itertools.product((0.9, 0.0, 0.6), (0.0, 0.2, 0.4, 0.6, 0.8), METHODS)
        points += [
            {"method": method, "correlation": c, "noise": noise, "seed": 0, "curves": False}
            for c, noise, method in grid
            if {"correlation": c, "noise": noise} != HEADLINE
        ]
    steps = STEPS[profile.name]
    table = sweep_pairs(points, profile, "mnist", steps=steps)
    order = table["method"].map(["base", "mi", "cmi"].index)
    table = table.assign(order=order).sort_values(["correlation", "noise", "order"], kind="stable")
    keys = ["method", "correlation", "noise", "seed"]
    tests = table.dropna(subset="accuracy")[[*keys, "test_correlation", "accuracy", "seconds"]]
    curves = table[table["curves"]].dropna(subset="step")
    tables = {
        "mnist_headline": tests.merge(pd.DataFrame([HEADLINE])),
        "mnist_curves": curves[[*keys, "split", "step", "loss", "left_accuracy", "right_accuracy"]],
    }
    if profile.full:
        tables["mnist_grid"] = tests[tests["seed"] == 0]
    return {title: describe(rows, profile, steps) for title, rows in tables.items()}
