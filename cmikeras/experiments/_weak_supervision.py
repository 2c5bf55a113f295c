"""Training with few labels: Figure 8 of Funke et al., and digit pairs with one label a row."""

from itertools import product

import numpy as np
import pandas as pd

from cmikeras._core.runs import fingerprint
from cmikeras._core.types import Batches
from cmikeras.datasets import digit_pairs, load_mnist
from cmikeras.estimators._programs import Recipe
from cmikeras.experiments._digits import TEST_CORRELATIONS, describe, held_out, pair_model
from cmikeras.experiments._faces import load_faces
from cmikeras.experiments._faces_runs import FULL_STEPS, OBJECTIVES, SIZE, STRONGEST, run_all
from cmikeras.experiments._measures import accuracies
from cmikeras.experiments._profile import Profile
from cmikeras.experiments._sweep import sweep

# With all labels, these are the runs of the CelebA experiment. The others have batches of twice the
# size, so every run sees as many rows.
_STEPS_BY_SHARE = {1.0: FULL_STEPS} | dict.fromkeys((0.5, 0.25, 0.1, 0.05), FULL_STEPS // 2)
_CORRELATION, _NOISE = 0.9, 0.6


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    """Figure 8 needs CelebA, so only the full profile has it."""
    faces = load_faces(profile, SIZE) if profile.full else None
    exclusive = _one_label_a_row(profile)
    if faces is None:
        return {"weak_exclusive": exclusive}
    points = [
        {"method": method, "correlation": STRONGEST, "seed": seed, "steps": steps, "share": share}
        for seed, (share, steps), method in product(range(3), _STEPS_BY_SHARE.items(), OBJECTIVES)
    ]
    return {"weak_exclusive": exclusive, "weak_shares": run_all(profile, faces, points)["accuracy"]}


def _one_label_a_row(profile: Profile) -> pd.DataFrame:
    steps, seeds = (12_000, 3) if profile.full else (2000, 1)
    table = sweep(
        _train_on_stream,
        {"seed": range(seeds), "method": ["base", "cmi", "uncorrelated"]},
        fixed={"source": profile.mnist, "steps": steps},
        directory=profile.runs("weak_supervision"),
        version=fingerprint(*load_mnist("train", source=profile.mnist)),
        progress=profile.full,
    )
    table = describe(table, profile, steps)
    table.attrs["labels"] = (
        f"noise {_NOISE}; base and cmi: correlation {_CORRELATION}, one label a row, and so "
        "batches of 200; uncorrelated: Base at correlation 0 with both labels"
    )
    return table


def _train_on_stream(
    seed: int, method: str, source: str | None, steps: int
) -> list[dict[str, float]]:
    digits = load_mnist("train", source=source)
    if method == "uncorrelated":
        pairs = digit_pairs(*digits, 0, noise=_NOISE, seed=seed)
    else:
        pairs = one_label_pairs(digits, seed)
    model = pair_model("cmi" if method == "cmi" else "base", pairs, Recipe(steps), seed)
    x, labels = held_out(source, "test", _NOISE)
    return accuracies(labels, model.predict(x), TEST_CORRELATIONS)


def one_label_pairs(digits: tuple[np.ndarray, np.ndarray], seed: int) -> Batches:
    """Rows are drawn independently, so hiding by position is hiding at random."""
    even = np.arange(200, dtype="int32") % 2
    keep = {"left": even, "right": 1 - even}
    return digit_pairs(*digits, _CORRELATION, noise=_NOISE, batch_size=200, seed=seed).map(
        lambda x, labels: (x, {name: (labels[name] + 1) * keep[name] - 1 for name in keep})
    )
