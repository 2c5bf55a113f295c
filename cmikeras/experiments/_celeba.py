"""Correlated CelebA: Figures 7 and 14 to 20, and Tables 3, 4 and 6 of Funke et al."""

from itertools import product

import pandas as pd

from cmikeras.datasets import subsample
from cmikeras.experiments._faces import ATTRIBUTES, Faces, load_faces
from cmikeras.experiments._faces_runs import FULL_STEPS, OBJECTIVES, SIZE, STRONGEST, run_all
from cmikeras.experiments._profile import Profile

_SIDE_STEPS = 3000  # For the weaker correlations, and for Table 6.
_QUICK_SIZE, _QUICK_STEPS = 16, 1500


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    faces = load_faces(profile, SIZE if profile.full else _QUICK_SIZE)
    steps = FULL_STEPS if profile.full else _QUICK_STEPS
    seeds = (0, 1, 2) if profile.full else (0,)
    weaker = (0.0, 0.2, 0.4, 0.6) if profile.full else ()

    def points(runs: list[tuple[float, int]], **more: int) -> list[dict[str, object]]:
        return [
            {"method": method, "correlation": correlation, "seed": seed, **more}
            for (correlation, seed), method in product(runs, OBJECTIVES)
        ]

    strongest = [(STRONGEST, seed) for seed in seeds]
    swept = points(strongest, steps=steps) + points([(c, 0) for c in weaker], steps=_SIDE_STEPS)
    tables = run_all(profile, faces, swept)
    if profile.full:
        narrow = points(strongest[:1], steps=_SIDE_STEPS, latent=len(ATTRIBUTES))
        tables["scores"] = run_all(profile, faces, narrow)["scores"]
    tables["counts"] = _counts(faces)
    curves = tables["curves"]
    curves["loss"] = curves[[f"{name}_loss" for name in ATTRIBUTES]].mean(axis=1)
    curves.attrs["averages"] = "training rows, or the validation split with its groups reweighted"
    for name in ("curves", "confusion"):  # One seed, as in the paper's figures.
        tables[name] = tables[name].query("seed == 0")
    return {f"celeba_{name}": table for name, table in tables.items()}


def _counts(faces: Faces) -> pd.DataFrame:
    subsets = {
        "train": (faces.train, STRONGEST),
        "validation": (faces.validation, STRONGEST),
        "anticorrelated_test": (faces.test, -STRONGEST),
        "uncorrelated_test": (faces.test, 0),
    }
    counts = {
        name: pd.DataFrame(labels).iloc[subsample(labels, correlation, seed=0)].value_counts()
        for name, ((_, labels), correlation) in subsets.items()
    }
    table = pd.concat({name: part.sort_index() for name, part in counts.items()}, names=["split"])
    table = table.reset_index()
    table.attrs = {
        "data": faces.description,
        "settings": f"the largest subsets at correlation {STRONGEST}, its negative, or 0",
    }
    return table
