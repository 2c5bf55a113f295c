"""Anand and Xu's autoencoder on coloured MNIST, a stronger one, and the erasers on their own."""

import math
import warnings
from collections.abc import Sequence

import keras
import numpy as np
import pandas as pd

from cmikeras._core.attributes import Labels
from cmikeras._core.devices import whole_batch
from cmikeras._core.types import Config
from cmikeras.datasets import colored_mnist
from cmikeras.distribute import default_strategy
from cmikeras.experiments import _erasure_linear, _erasure_networks
from cmikeras.experiments._erasure_measures import MEASURES, measure
from cmikeras.experiments._erasure_settings import (
    ATTRIBUTES,
    CONFIGURATIONS,
    FULL,
    PUBLISHED,
    QUICK,
    RUN,
)
from cmikeras.experiments._profile import Profile
from cmikeras.experiments._sweep import sweep
from cmikeras.layers import RLACE
from cmikeras.layers._rlace import LeakWarning
from cmikeras.models import ObstructedAutoencoder

_PROBE_ROWS, _BATCH_SIZE = 10_000, 256


def run(profile: Profile) -> dict[str, pd.DataFrame]:
    return tables(FULL if profile.full else QUICK, CONFIGURATIONS, profile) | _erasure_linear.run()


def tables(
    runs: Sequence[tuple[str, int, float, int]], configurations: dict[str, Config], profile: Profile
) -> dict[str, pd.DataFrame]:
    """Train and measure `runs`, each of which holds the values of `RUN`."""
    found = []
    for name, *values in runs:
        point = dict(zip(RUN[1:], values, strict=True))
        fixed = {"settings": configurations[name], "source": profile.mnist}
        # Few of these runs share a shape, so each one's programs are freed with its process.
        alone = 1 if profile.full else None
        table = sweep(
            trial, [point], fixed=fixed, directory=profile.runs("erasure"), runs_per_process=alone
        )
        table.insert(0, "configuration", name)
        found.append(table)
    results = summarise(pd.concat(found, ignore_index=True))
    for table in results.values():
        table.attrs = {
            "data": f"{profile} Probes are fitted on the validation split and scored on the test "
            "split, both with colour independent of digit.",
            "settings": configurations,
        }
    return results


def summarise(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The probes, one row for each run, and the means over seeds beside the paper's figures."""
    overall = rows[rows.within == "overall"]
    suffix = overall.probe.map({"linear": "", "nonlinear": "_nonlinear"})
    runs = (
        overall.assign(column=overall.attribute + "_from_" + overall.subspace + suffix)
        .pivot_table("score", [*RUN, *MEASURES], "column", sort=False)
        .rename_axis(columns=None)
        .reset_index()
    )
    ours = runs[(runs.correlation == 0) & runs.configuration.str.match("paper|vanilla")]
    ours = ours[PUBLISHED.columns].groupby(["configuration", "n"], as_index=False).mean()
    beside = pd.concat([PUBLISHED.assign(by="published"), ours.assign(by="measured")])
    beside = beside.set_index(["configuration", "n", "by"]).sort_index().reset_index()
    return {
        "erasure_probes": rows.drop(columns=MEASURES),
        "erasure_runs": runs,
        "erasure_paper": beside,
    }


def trial(
    settings: Config, n: int, correlation: float, seed: int, source: str | None
) -> list[Config]:
    """Train one autoencoder, and measure it on uncorrelated images."""
    x, labels = colored_mnist("train", correlation=correlation, source=source, seed=seed)
    model = _train(x, labels, n, seed, settings)
    seen = x[:_PROBE_ROWS].copy(), {name: column[:_PROBE_ROWS] for name, column in labels.items()}
    del x
    held, test = (colored_mnist(part, source=source, seed=seed) for part in ("validation", "test"))
    return measure(model, seen, held, test, seed).to_dict("records")


def _train(
    x: np.ndarray, labels: Labels, n: int, seed: int, settings: Config
) -> ObstructedAutoencoder:
    keras.utils.set_random_seed(seed)
    options, strategy = settings["model"], default_strategy()
    batch_size = whole_batch(_BATCH_SIZE, strategy.num_replicas_in_sync)
    length = {"epochs": settings["epochs"], "steps_per_epoch": settings.get("steps_per_epoch")}
    epoch = length["steps_per_epoch"] or math.ceil(len(x) / batch_size)
    steps = settings["decay_epochs"] and settings["decay_epochs"] * epoch
    with strategy.scope():
        latent = sum(options.get("subspace_dims", [n, n]))
        encoder, decoder = getattr(_erasure_networks, settings["network"])(latent)
        eraser = RLACE(settings["rank"]) if settings["rank"] else None
        model = ObstructedAutoencoder(encoder, decoder, ATTRIBUTES, eraser, seed=seed, **options)
        model.compile(learning_rate=settings["rate"], decay_steps=steps)
    with warnings.catch_warnings(action="ignore", category=LeakWarning):  # The tables measure it.
        model.fit(x, labels, batch_size=batch_size, verbose=0, **length)
    return model
