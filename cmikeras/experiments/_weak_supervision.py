"""Training with few labels: Figure 8 of Funke et al., and digit pairs with one label a row."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from cmikeras._networks import mlp
from cmikeras._runs import fingerprint
from cmikeras.datasets import digit_pairs, hide_labels, load_mnist, take
from cmikeras.distribute import default_strategy
from cmikeras.experiments._digits import TEST_CORRELATIONS, _held_out, describe
from cmikeras.experiments._faces import load_faces
from cmikeras.experiments._faces_runs import FULL_STEPS, OBJECTIVES, SIZE, STRONGEST, run_all
from cmikeras.experiments._measures import accuracies
from cmikeras.experiments._profile import Profile
from cmikeras.experiments._sweep import sweep
from cmikeras.models import SubspaceModel
from cmikeras.penalties import CMI, MI

# Fewer labels are learned by heart sooner, and need fewer steps.
_STEPS_BY_SHARE = {1.0: FULL_STEPS, 0.5: 1500, 0.25: 1500, 0.1: 1000, 0.05: 1000}
_CORRELATION, _NOISE = 0.9, 0.6
_QUICK_PAIRS = 20_000


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    """Figure 8 is on CelebA in the full profile, and on digit pairs in the quick one."""
    faces = load_faces(profile, SIZE) if profile.full else None
    exclusive = _one_label_a_row(profile)
    if faces is None:
        return {"weak_exclusive": exclusive, "weak_shares": _shares_of_digits()}
    points = [
        {"method": method, "correlation": STRONGEST, "seed": seed, "steps": steps, "share": share}
        for seed, (share, steps), method in product(range(3), _STEPS_BY_SHARE.items(), OBJECTIVES)
    ]
    return {"weak_exclusive": exclusive, "weak_shares": run_all(profile, faces, points)["accuracy"]}


def _one_label_a_row(profile: Profile) -> pd.DataFrame:
    steps = 6000 if profile.full else 2500
    seeds = {"base": 1, "cmi": 3 if profile.full else 1, "uncorrelated": 1}
    table = sweep(
        _train_on_stream,
        [{"method": method, "seed": seed} for method in seeds for seed in range(seeds[method])],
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
) -> list[dict[str, Any]]:
    digits = load_mnist("train", source=source)
    if method == "uncorrelated":
        pairs = digit_pairs(*digits, 0, noise=_NOISE, seed=seed)
    else:
        # Rows are drawn independently, so hiding by position is hiding at random.
        even = np.arange(200, dtype="int32") % 2
        keep = {"left": even, "right": 1 - even}
        pairs = digit_pairs(*digits, _CORRELATION, noise=_NOISE, batch_size=200, seed=seed).map(
            lambda x, labels: (x, {name: (labels[name] + 1) * keep[name] - 1 for name in keep})
        )
    model = _model("cmi" if method == "cmi" else None, steps, seed)
    model.fit(pairs, steps_per_epoch=steps, verbose=0)
    x, labels = _held_out(source, "test", _NOISE)
    return accuracies(labels, model.predict(x), TEST_CORRELATIONS)


def _shares_of_digits() -> pd.DataFrame:
    steps = 1000
    pairs = digit_pairs(*load_mnist("train"), _CORRELATION, noise=_NOISE, seed=0)
    x, all_labels = take(pairs, _QUICK_PAIRS)
    test_x, test_labels = _held_out(None, "test", _NOISE)

    def train(share: float, method: str) -> dict[str, float]:
        penalty = {"mi": MI, "cmi": CMI}.get(method)
        model = _model(penalty(warmup_steps=100) if penalty else None, steps, seed=0)
        labels = hide_labels(all_labels, share, seed=0)
        model.fit(x, labels, batch_size=round(50 / share), steps_per_epoch=steps, verbose=0)
        signs = {"correlated": 1, "uncorrelated": 0, "anticorrelated": -1}
        rows = accuracies(
            test_labels, model.predict(test_x), [sign * _CORRELATION for sign in signs.values()]
        )
        return {name: row["accuracy"] for name, row in zip(signs, rows, strict=True)}

    return sweep(train, {"share": [1.0, 0.25], "method": OBJECTIVES}, progress=False)


def _model(penalty: Any, steps: int, seed: int) -> SubspaceModel:
    with default_strategy().scope():
        encoder = mlp((32, 64, 1), scale=1.0, offset=-0.5, seed=seed)
        model = SubspaceModel(encoder, {"left": 2, "right": 2}, penalty=penalty, seed=seed)
        model.compile(decay_steps=steps)
    return model
