"""Anand and Xu's autoencoder on coloured MNIST, a stronger one, and the erasers on their own."""

import math
import warnings
from typing import Any

import keras
import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

from cmikeras.datasets import colored_mnist
from cmikeras.distribute import default_strategy
from cmikeras.evaluation import probe_table
from cmikeras.experiments import _erasure_linear, _erasure_networks
from cmikeras.experiments._profile import Profile
from cmikeras.experiments._sweep import sweep
from cmikeras.layers._rlace import LeakWarning
from cmikeras.models import ObstructedAutoencoder

_ATTRIBUTES = {"digit": 10, "color": 3}
_PROBE_ROWS, _SWAPS = 10_000, 2000
_CONVOLUTIONAL = {"network": "convolutional", "epochs": 11, "batch_size": 128, "rate": 3e-3}
_CONFIGURATIONS: dict[str, dict[str, Any]] = {
    "vanilla": {**_CONVOLUTIONAL, "decay": False, "model": {"eraser": None}},
    # The last two epochs let the decoder learn the last projection.
    "paper": {**_CONVOLUTIONAL, "decay": False, "model": {"eraser": "rlace", "erase_every": 3}},
    "strong": {
        "network": "dense",
        "epochs": 20,
        "batch_size": 256,
        "rate": 5e-3,
        "decay": True,
        "model": {"eraser": None, "head_weight": 5e-3, "penalty_weight": 0.1, "balance": "weights"},
    },
}
_RUN = ["configuration", "n", "correlation", "seed"]
_FULL = [
    *(("strong", 5, 0.0, seed) for seed in range(3)),
    ("strong", 5, 0.9, 0),
    *(("paper", n, 0.0, 0) for n in (5, 3, 2, 1)),
    ("paper", 5, 0.9, 0),
    ("vanilla", 2, 0.0, 0),
]
_QUICK = [("strong", 5, 0.0, 0), ("paper", 5, 0.0, 0)]

# Tables 1 to 3 of the paper. "x_from_y" is a linear probe of attribute x on subspace y.
_PUBLISHED = pd.DataFrame(
    [
        ("vanilla", 2, 0.009, 0.93, 1.00, None, None, None, None),
        ("paper", 1, 0.03, 0.55, 0.33, 0.12, 0.32, 0.12, 0.32),
        ("paper", 2, 0.02, 0.51, 0.95, 0.42, 0.31, 0.10, 0.66),
        ("paper", 3, 0.009, 0.89, 0.92, 0.42, 0.38, 0.32, 0.94),
        ("paper", 5, 0.006, 0.89, 0.97, 0.74, 0.48, 0.39, 0.99),
    ],
    columns=["configuration", "n", "reconstruction"]
    + [f"{a}_from_{s}" for s in ("both", *_ATTRIBUTES) for a in _ATTRIBUTES],
)


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    tables = []
    for values in _FULL if profile.full else _QUICK:
        point = dict(zip(_RUN, values, strict=True))
        fixed = {"settings": _CONFIGURATIONS[values[0]], "source": profile.mnist}
        tables.append(sweep(trial, [point], fixed=fixed, directory=profile.runs("erasure")))
    results = summarise(pd.concat(tables, ignore_index=True))
    for table in results.values():
        table.attrs = {
            "data": f"{profile} Probes are fitted on the validation split and scored on the test "
            "split, both with colour independent of digit.",
            "settings": _CONFIGURATIONS,
        }
    return results | _erasure_linear.run()


def summarise(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The probes, one row for each run, and those rows beside the paper's."""
    measures = ["reconstruction", "digit_after_shift", "swap_color", "swap_digit"]
    overall = rows[rows.within == "overall"]
    suffix = overall.probe.map({"linear": "", "nonlinear": "_nonlinear"})
    runs = (
        overall.assign(column=overall.attribute + "_from_" + overall.subspace + suffix)
        .pivot_table("score", [*_RUN, *measures], "column", sort=False)
        .rename_axis(columns=None)
        .reset_index()
    )
    ours = runs[(runs.correlation == 0) & (runs.configuration != "strong")][_PUBLISHED.columns]
    beside = pd.concat([_PUBLISHED.assign(by="published"), ours.assign(by="measured")])
    beside = beside.set_index(["configuration", "n", "by"]).sort_index().reset_index()
    return {
        "erasure_probes": rows.drop(columns=measures),
        "erasure_runs": runs,
        "erasure_paper": beside,
    }


def trial(
    configuration: str, n: int, correlation: float, seed: int, settings: dict, source: str | None
) -> list[dict[str, Any]]:
    """Train one autoencoder with halves of width `n`, and measure it on uncorrelated images."""
    x, labels = colored_mnist("train", correlation=correlation, source=source, seed=seed)
    model = _train(x, labels, n, seed, settings)
    x, labels = x[:_PROBE_ROWS].copy(), {k: v[:_PROBE_ROWS] for k, v in labels.items()}
    held_x, held_labels = colored_mnist("validation", source=source, seed=seed)
    test_x, test_labels = colored_mnist("test", source=source, seed=seed)
    seen, held, test = model.encode(x), model.encode(held_x), model.encode(test_x)

    halves = probe_table(held, held_labels, test, test_labels, seed=seed)
    joined = [{"both": np.hstack(list(codes.values()))} for codes in (held, test)]
    linear: dict[str, Any] = {"probes": ["linear"], "within": False}
    both = probe_table(joined[0], held_labels, joined[1], test_labels, **linear)
    # This probe has seen only the training correlation.
    shifted = probe_table(seen, labels, test, test_labels, **linear)

    # Each digit takes the colour half of an image of another colour.
    donors = np.random.default_rng(seed).permutation(len(test_x))
    rows = np.flatnonzero(test_labels["color"][donors] != test_labels["color"])[:_SWAPS]
    donors = donors[rows]
    swapped = model.decode({"digit": test["digit"][rows], "color": test["color"][donors]})
    judge = KNeighborsClassifier(3).fit(x.max(axis=3).reshape(len(x), -1), labels["digit"])
    measures = {
        "reconstruction": np.mean(np.square(model.decode(test) - test_x), dtype="float64"),
        "digit_after_shift": shifted.score[0],
        "swap_color": np.mean(swapped.sum(axis=(1, 2)).argmax(1) == test_labels["color"][donors]),
        "swap_digit": judge.score(
            swapped.max(axis=3).reshape(len(rows), -1), test_labels["digit"][rows]
        ),
    }
    return pd.concat([halves, both]).assign(**measures).to_dict("records")


def _train(x: np.ndarray, labels: dict, n: int, seed: int, settings: dict) -> ObstructedAutoencoder:
    keras.utils.set_random_seed(seed)
    options, epochs, batch_size = settings["model"], settings["epochs"], settings["batch_size"]
    steps = epochs * math.ceil(len(x) / batch_size)
    with default_strategy().scope():
        encoder, decoder = getattr(_erasure_networks, settings["network"])(2 * n)
        if n == 1 and options["eraser"]:
            # Removing one direction of one leaves zero. `RLACE` refuses that, so it is spelled out.
            encoder.add(keras.layers.Rescaling(0.0))
            options = {"eraser": None}
        model = ObstructedAutoencoder(encoder, decoder, _ATTRIBUTES, seed=seed, **options)
        model.compile(
            learning_rate=settings["rate"], decay_steps=steps if settings["decay"] else None
        )
    with warnings.catch_warnings(action="ignore", category=LeakWarning):  # The tables measure it.
        model.fit(x, labels, batch_size=batch_size, epochs=epochs, verbose=0)
    return model
