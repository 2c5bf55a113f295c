"""The learning-rate grid of Funke et al., for CMI on digit pairs."""

import itertools

import pandas as pd

from cmikeras.experiments._digits import describe, sweep_pairs
from cmikeras.experiments._mnist import HEADLINE, STEPS
from cmikeras.experiments._profile import Profile

RATES = (1e-5, 1e-4, 1e-3)
PLAYERS = ("encoder_rate", "head_rate", "adversary_rate")


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    """Plain Adam at each of the 27 combinations, ranked on validation pairs alone."""
    points = [
        {"method": "cmi", **HEADLINE, "seed": 0, "rates": list(rates)}
        for rates in itertools.product(RATES, repeat=len(PLAYERS))
    ]
    steps = STEPS[profile.name]
    table = sweep_pairs(points, profile, "learning_rates", steps=steps)
    table = table[table["split"] == "uncorrelated"]
    ranking = pd.DataFrame(table["rates"].tolist(), columns=PLAYERS)
    both = table[["left_accuracy", "right_accuracy"]]
    ranking["validation_accuracy"] = both.mean(axis=1).to_numpy()
    ranking = ranking.sort_values("validation_accuracy", ascending=False)
    return {"learning_rates": describe(ranking, profile, steps, "constant rates, seed 0")}
