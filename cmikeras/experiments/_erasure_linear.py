"""The erasers on fixed features: what `given` saves, and what the game adds at a low rank."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from cmikeras.evaluation import probe_table, shift_report
from cmikeras.layers import INLP, LEACE, RLACE
from cmikeras.layers._rlace import LeakWarning

_ROWS, _WIDTH, _NOISE = 20_000, 10, 0.5


def run() -> dict[str, pd.DataFrame]:
    return {"erasure_given": correlated_task(), "erasure_rank": low_rank()}


def correlated_task() -> pd.DataFrame:
    """A classifier's worst group, after erasing a concept that goes with its task."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(_WIDTH, _WIDTH)))[0]

    def draw(correlation: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        task = rng.integers(2, size=_ROWS)
        concept = task ^ (rng.random(_ROWS) < (1 - correlation) / 2)
        signal = 2 * np.column_stack([task, concept]) - 1
        sources = np.pad(signal, ((0, 0), (0, _WIDTH - 2))) + rng.normal(0, _NOISE, (_ROWS, _WIDTH))
        return sources @ rotation, task, concept

    (x, task, concept), (test_x, test_task, test_concept) = draw(0.8), draw(0.0)
    maps = {"ideal": rotation.T[:, :1], "no erasure": np.eye(_WIDTH)}
    for kind in LEACE, RLACE:
        for suffix, given in ("", None), (" with given", task):
            eraser = kind()
            eraser.adapt(x, concept, given)
            maps[kind.__name__ + suffix] = eraser.matrix
    rows = []
    for method, matrix in maps.items():
        guess = LogisticRegression().fit(x @ matrix, task).predict(test_x @ matrix)
        labels = {"task": test_task, "concept": test_concept}
        worst = shift_report(labels, {**labels, "task": guess}).worst_group_accuracy
        rows.append((method, np.mean(guess == test_task), worst))
    table = pd.DataFrame(rows, columns=["method", "accuracy", "worst_group"])
    table.attrs["data"] = (
        f"Drawn, seed 0: a task and a concept of -1 or +1 in {_WIDTH} rotated dimensions, noise "
        f"deviation {_NOISE}. {_ROWS} rows at correlation 0.8 to fit, as many at 0 to score. "
        "The ideal reads the task's own direction alone."
    )
    return table


def low_rank() -> pd.DataFrame:
    """A fresh probe's held-out accuracy on ten classes, for ranks up to the sufficient 9."""
    x, digit = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    fitted, held = np.split(rng.permutation(len(x)), [1200])
    rows = []
    for rank in 1, 3, 6, 8, 9:
        basis = np.linalg.qr(rng.normal(size=(x.shape[1], rank)))[0]
        maps = {"random": np.eye(x.shape[1]) - basis @ basis.T}
        erasers: dict[str, Any] = {
            "inlp": INLP(rank),
            "closed_form_start": RLACE(rank, max_steps=0),
            "game": RLACE(rank),
            "game_from_random_start": RLACE(rank, start="random"),
        }
        for method, eraser in erasers.items():
            with warnings.catch_warnings(action="ignore", category=LeakWarning):
                eraser.adapt(x[fitted], digit[fitted])
            maps[method] = eraser.matrix
        row = {"rank": rank}
        for method, matrix in maps.items():
            sides = [d for i in (fitted, held) for d in ({"x": x[i] @ matrix}, {"digit": digit[i]})]
            probe = probe_table(*sides, probes=["linear"]).iloc[0]
            row |= {"chance": probe.chance, method: probe.score}
        rows.append(row)
    table = pd.DataFrame(rows)
    table.attrs["data"] = "scikit-learn's 8x8 digits, seed 0: 1,200 to adapt and fit, 597 to score."
    return table
