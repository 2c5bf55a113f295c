"""The built-in task: pairs of half-hidden MNIST digits that mostly match in training."""

import dataclasses
import itertools

import numpy as np

from cmikeras import datasets
from cmikeras._core.groups import Groups
from cmikeras._data.loading import load_task
from cmikeras._data.sources import PARTS
from cmikeras._data.task import Target, Task

NOISE = 0.6
_BATCH = 1000


def digit_task(
    thousands: tuple[int, int, int], *, correlation: float = 0.9, source: str | None = None
) -> Task:
    """Draw so many thousand pairs for training, validation and test, each from its own digits.

    Only the training pairs are correlated, so that every group is measured equally well.
    """
    x = np.empty((sum(thousands) * _BATCH, 32, 64, 1), "uint8")
    labels = {name: np.empty(len(x), "int32") for name in ("left", "right")}
    start, found = 0, []
    for seed, (part, count) in enumerate(zip(PARTS, thousands, strict=True)):
        images, digits = datasets.load_mnist(part, source=source)
        found.append(f"{np.isin(digits, (3, 8)).sum():,}")
        target = correlation if part == "train" else 0.0
        pairs = datasets.digit_pairs(
            images, digits, target, noise=NOISE, batch_size=_BATCH, seed=seed
        )
        for pixels, drawn in itertools.islice(pairs.as_numpy_iterator(), count):
            x[start : start + _BATCH] = np.rint(pixels * 255)
            for name, column in labels.items():
                column[start : start + _BATCH] = drawn[name]
            start += _BATCH
    split = np.repeat(PARTS, np.array(thousands) * _BATCH)
    task = load_task(x, labels, split=split)
    note = (
        f"The pairs are drawn from real MNIST 3s and 8s ({' / '.join(found)} digits for training / "
        "validation / test) and partly hidden by grey masks. Pairs share digits, so the intervals "
        "are narrower than for as many independent images."
    )
    return dataclasses.replace(
        task,
        inputs=dataclasses.replace(task.inputs, is_image=True),
        targets={name: Target(labels[name], [3, 8]) for name in labels},
        groups=Groups(labels, {name: ["3", "8"] for name in labels}),
        source="the built-in digit pairs",
        notes=[note, *task.notes],
    )
