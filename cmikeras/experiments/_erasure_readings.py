"""Two readings of Anand and Xu's tables: probes before the projection, and an unfinished game."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from cmikeras._core.linalg import fantope
from cmikeras._core.types import Config
from cmikeras.datasets import colored_mnist
from cmikeras.evaluation import probe_table
from cmikeras.experiments._catalogue import Profile
from cmikeras.experiments._erasure import ATTRIBUTES, PUBLISHED, fit_autoencoder
from cmikeras.experiments._sweep import sweep
from cmikeras.layers import RLACE
from cmikeras.layers._eraser import Eraser

_SETTINGS: Config = {
    "network": "convolutional",
    "epochs": 12,
    "steps_per_epoch": 100,
    "rate": 3e-3,
    "decay_epochs": 12,
    "model": {"erase_until": 9},
}
_STEPS, _BATCH, _RATE = 390, 128, 0.005  # An epoch of 50,000 rows, with R-LACE's own settings.


class OneEpochGame(Eraser):
    """The published game at rank 1. Each `adapt` plays one epoch, from where the last stopped."""

    def __init__(self, max_rank: int = 1, **kwargs: Any) -> None:
        super().__init__(max_rank, **kwargs)
        self._random = np.random.default_rng(0)
        self._players: tuple[np.ndarray, ...] = ()

    def adapt(self, x: np.ndarray, concept: dict[str, np.ndarray], given: None = None) -> None:
        ((name, classes),), width = concept.items(), x.shape[1]
        marks, start = (
            np.eye(ATTRIBUTES[name])[classes],
            0.1 * self._random.normal(size=(width, 99)),
        )
        removed, kernel, bias = map(
            np.array,
            self._players or (start[:, :width], start[:, -marks.shape[1] :], 0 * marks[0]),
        )
        for rows in self._random.integers(len(x), size=(_STEPS, _BATCH)):
            kept = x[rows] - x[rows] @ removed
            errors = (special.softmax(kept @ kernel + bias, axis=1) - marks[rows]) / _BATCH
            removed -= _RATE * x[rows].T @ errors @ kernel.T
            kernel, bias = kernel - _RATE * kept.T @ errors, bias - _RATE * errors.sum(axis=0)
            values, vectors = np.linalg.eigh((removed + removed.T) / 2)
            removed = vectors * fantope(values, 1) @ vectors.T
        self._players = removed, kernel, bias
        self._store(np.zeros(width), vectors[:, -1:], vectors[:, -1:].T)


def reading(game: str, n: int, seed: int, source: str | None) -> list[Config]:
    """Linear probes of one autoencoder's halves, before their projections and after."""
    eraser = OneEpochGame() if game == "one epoch" else RLACE(1)
    model = fit_autoencoder(
        *colored_mnist("train", source=source, seed=seed), n, seed, _SETTINGS, eraser
    )
    held, test = (colored_mnist(part, source=source, seed=seed) for part in ("validation", "test"))
    readers = {
        "before": lambda x: model.encoder.predict(x, 1000, verbose=0),
        "after": lambda x: np.hstack(list(model.encode(x).values())),
    }
    rows, error = [], np.mean(np.square(model.predict(test[0], verbose=0) - test[0]), dtype=float)
    for probed, read in readers.items():
        fitted, scored = (
            {"both": z, "digit": z[:, :n], "color": z[:, n:]} for z in map(read, (held[0], test[0]))
        )
        table = probe_table(fitted, held[1], scored, test[1], probes=["linear"], within=False)
        scores = dict(zip(table.attribute + "_from_" + table.subspace, table.score, strict=True))
        rows.append({"probed": probed, "reconstruction": error, **scores})
    return rows


def run_erasure_readings(profile: Profile) -> dict[str, pd.DataFrame]:
    """Plain convolutions, which are told nothing of how the colours were made."""
    runs = [*product(["one epoch"], [1, 2, 3, 5]), *product(["converged"], [2, 3, 5])]
    points = [{"game": game, "n": n, "seed": 0} for game, n in (runs if profile.full else runs[:1])]
    fixed, directory = {"source": profile.mnist}, profile.runs("erasure")
    ours = sweep(reading, points, fixed=fixed, directory=directory).drop(columns="seed")
    theirs = PUBLISHED.query("configuration == 'paper'").drop(columns="configuration")
    table = pd.concat([theirs.assign(game="published", probed="not stated"), ours])
    table = table.set_index(["n", "game", "probed"]).sort_index(level="n", sort_remaining=False)
    table = table.reset_index()
    table.attrs = {"data": f"{profile} Seed 0.", "settings": _SETTINGS}
    return {"erasure_readings": table}
