"""Train 50 CMI models in one sweep, and report the memory held after each.

Run as `python tests/benchmarks/bench_sweep_memory.py [MODELS [RUNS_PER_PROCESS]]`.
"""

import sys
import warnings

import numpy as np
import psutil

from cmikeras import experiments


def train(seed):
    from cmikeras._inputs.mlp import mlp
    from cmikeras.models import SubspaceModel

    warnings.simplefilter("ignore")  # The labels are random, so no model learns.
    random = np.random.default_rng(seed)
    labels = {name: random.integers(0, 2, 100) for name in ("left", "right")}
    model = SubspaceModel(mlp((32, 64, 1)), dict.fromkeys(labels, 2), seed=seed)
    model.compile()
    model.fit(random.random((100, 32, 64, 1), "float32"), labels, verbose=0)
    child = psutil.Process()
    return {"child": child.memory_info().rss, "parent": child.parent().memory_info().rss}


def main(models=50, runs_per_process=10):
    table = experiments.sweep(train, {"seed": range(models)}, runs_per_process=runs_per_process)
    megabytes = (table["child"] + table["parent"]) / 2**20
    for start in range(0, models, runs_per_process):
        held = megabytes[start : start + runs_per_process]
        print(f"Models {start + 1} to {start + len(held)}: {held.min():.0f} to {held.max():.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
