"""Time R-LACE against the plain game, and measure the memory of a streaming LEACE.

Run as `python tests/benchmarks/bench_erasers.py`. Times are CPU seconds of this process.
"""

import argparse
import os
import platform
import statistics
import time
import tracemalloc

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
from memory import peak_megabytes
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from cmikeras._core.linalg import fantope
from cmikeras.layers import LEACE, RLACE

ROWS, TURNS, TOLERANCE = 10_000, 3, 0.0015


def embeddings(width):
    """Drawn features with a decaying spectrum, and a binary concept along one direction."""
    rng = np.random.default_rng(0)
    concept = rng.integers(2, size=ROWS)
    mixing = np.linalg.qr(rng.normal(size=(width, width)))[0] / np.arange(1, width + 1) ** 0.25
    direction = rng.normal(size=width) / np.sqrt(width)
    x = rng.normal(size=(ROWS, width)) @ mixing.T + np.outer(2 * concept - 1, direction)
    return x.astype("float32"), concept


def above_chance(x, concept):
    score = LogisticRegression(max_iter=200).fit(x, concept).score(x, concept)
    return score - np.bincount(concept).max() / len(concept)


class PlainGame:
    """R-LACE as published: SGD at rate 0.005 on 128 rows, and a full eigendecomposition a step.

    Its probes are not on the clock, which favours it.
    """

    def __init__(self, x, concept):
        self.x, self.concept, self.rng = x, concept, np.random.default_rng(0)
        width = x.shape[1]
        self.weights = np.zeros(width, "float32")
        self.relaxed = 0.1 * self.rng.normal(size=(width, width)).astype("float32")
        self.steps, self.seconds, self.gap = 0, 0.0, 1.0
        self.project()

    def project(self):
        values, vectors = np.linalg.eigh((self.relaxed + self.relaxed.T) / 2)
        self.relaxed = (vectors * fantope(values, 1).astype("float32")) @ vectors.T
        self.top = vectors[:, -1]

    def gradient(self):
        rows = self.rng.integers(ROWS, size=128)
        logits = self.x[rows] @ (self.weights - self.relaxed @ self.weights)
        return (self.x[rows].T @ (expit(logits) - self.concept[rows]) / 128).astype("float32")

    def play(self, seconds):
        if self.gap <= TOLERANCE:
            return
        start = time.process_time()
        while time.process_time() - start < seconds:
            self.relaxed -= 0.005 * np.outer(self.gradient(), self.weights)
            self.project()
            gradient = self.gradient()
            self.weights -= 0.005 * (gradient - self.relaxed @ gradient)
            self.steps += 1
        self.seconds += time.process_time() - start
        self.gap = above_chance(self.x - np.outer(self.x @ self.top, self.top), self.concept)


def timed(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def traced_megabytes(work, *arguments):
    tracemalloc.start()
    work(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def race(width, limit):
    x, concept = embeddings(width)
    erasers = {start: RLACE(start=start) for start in ("closed_form", "random")}
    times = {start: [] for start in erasers}
    plain = PlainGame(x, concept)
    for _ in range(TURNS):
        for start, eraser in erasers.items():
            times[start].append(timed(eraser.adapt, x, concept))
        plain.play(limit / TURNS)
    finished = plain.gap <= TOLERANCE
    print(f"\n{ROWS:,} x {width}: a probe starts {above_chance(x, concept):.3f} above chance")
    print(
        f"  plain game         {plain.seconds:6.2f} s  {plain.steps:5d} steps  "
        f"probe {plain.gap:+.4f}{'' if finished else '  (stopped before reaching chance)'}"
    )
    for start, eraser in erasers.items():
        median = statistics.median(times[start])
        print(
            f"  RLACE {start:12s} {median:6.2f} s  {eraser.report.steps:5d} steps  "
            f"probe {above_chance(x @ eraser.matrix, concept):+.4f}  "
            f"{'' if finished else 'over '}{plain.seconds / median:.0f} times sooner  "
            f"peak {traced_megabytes(eraser.adapt, x, concept):.0f} MB"
        )


def stream(width=300):
    x, concept = embeddings(width)
    print(f"\nLEACE on a stream of width {width}, each batch a new array")
    for batches in 10, 100:
        start = time.process_time()
        peak = traced_megabytes(LEACE().adapt, ((x + i % 2, concept) for i in range(batches)))
        print(
            f"  {batches * ROWS:9,} rows {time.process_time() - start:6.2f} s  peak {peak:.1f} MB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=30, help="seconds for each plain game")
    limit = parser.parse_args().limit
    print(f"{platform.machine()}, {os.cpu_count()} cores; medians of {TURNS} turns")
    for width in 300, 768:
        race(width, limit)
    stream()
    print(f"\nProcess peak {peak_megabytes():.0f} MB")


if __name__ == "__main__":
    main()
