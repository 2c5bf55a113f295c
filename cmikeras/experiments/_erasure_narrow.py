"""Anand and Xu's halves of two dimensions, with colours that rank 1 can hide."""

from itertools import product

import pandas as pd

from cmikeras.experiments._erasure import tables
from cmikeras.experiments._erasure_settings import CONFIGURATIONS
from cmikeras.experiments._profile import Profile

WITH_HUE = {"paper_hue": CONFIGURATIONS["paper"] | {"network": "shared_shape_and_hue"}}
FULL = list(product(WITH_HUE, [2], [0.0], range(3)))


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    runs = FULL if profile.full else FULL[:1]
    return {"erasure_narrow": tables(runs, WITH_HUE, profile)["erasure_runs"]}
