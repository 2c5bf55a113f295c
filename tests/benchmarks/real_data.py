"""`compare` with its defaults on real data, beside what one would use instead, on the same split.

python tests/benchmarks/real_data.py DATA RUNS [TASK ...] [--store notebooks/results]

`real_tasks.py` says what the folder DATA must hold. Finished tasks are kept in the folder RUNS.
The peer is the best on validation of group-weighted boosted trees and logistic regressions.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from cmikeras._data.scoring import score
from real_tasks import CLASSES, peer_inputs
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight

import cmikeras
from cmikeras.experiments._catalogue import store

LEAVES, STRENGTHS = (4, 31), (1e-4, 1e-3, 1e-2, 0.1, 1, 10)
EMBEDDING_STRENGTHS = (1e-5, 1e-4, 1e-3, 1e-2)


def peers(task, data):
    """Each peer's name, and its guesses for all rows."""
    rows = task.split["train"][task.groups.numbers[task.split["train"]] >= 0]
    (target,) = task.targets.values()
    weights = compute_sample_weight("balanced", task.groups.numbers[rows])
    features = data[task.inputs.columns] if task.inputs.columns else data
    strengths = EMBEDDING_STRENGTHS if isinstance(data, np.ndarray) else STRENGTHS
    for_trees, for_lines = peer_inputs(features, task.split["train"])
    models = {
        f"logistic, C={c:g}": (LogisticRegression(C=c, max_iter=300), for_lines) for c in strengths
    }
    for leaves in LEAVES if for_trees is not None else ():
        trees = HistGradientBoostingClassifier(max_leaf_nodes=leaves, random_state=0)
        models[f"trees of {leaves} leaves"] = trees, for_trees
    for name, (model, x) in models.items():
        trained = x.iloc[rows] if hasattr(x, "iloc") else x[rows]
        yield name, model.fit(trained, target.values[rows], sample_weight=weights).predict(x)


def worst(task, part, guesses):
    rows, (target,) = task.measured(part), task.targets.values()
    right = pd.Series(guesses[rows] == target.values[rows])
    return right.groupby(task.groups.numbers[rows]).mean().min()


def measure(name, folder, out):
    data, options = CLASSES[name].make(folder)
    result = cmikeras.compare(data, out=out, overwrite=True, progress=False, **options)
    print(f"\n{name}\n{result}", flush=True)
    task, chosen = result._verdict.task, result._verdict.chosen
    peer, guesses = max(peers(task, data), key=lambda pair: worst(task, "validation", pair[1]))
    row, worst_groups = result.table.loc[result.recommended], result.table.test_worst_group
    parts = [score(task, part, [chosen.at(task, part)]) for part in ("validation", "test")]
    rarest = parts[1].count.argmin()
    counts = [part.count[rarest] for part in parts]
    return {
        "task": name,
        "chose_defaults": CLASSES[name].chose_defaults,
        "leans": result.leans,
        "base": worst_groups["base"],
        "balanced": worst_groups["balanced"],
        "joint": worst_groups.get("joint"),
        "method": result.recommended,
        "saved": row.test_worst_group,
        "low": row.test_worst_group_low,
        "high": row.test_worst_group_high,
        "peer": worst(task, "test", guesses),
        "peer_model": peer,
        "rarest_test_rows": int(counts[1]),
        "rarest_unseen_rows": int(sum(counts)),
        "rarest_unseen": np.average([part.accuracy[0, rarest] for part in parts], weights=counts),
    }


def run_all(tasks, measure, file, settings):
    """The command line of this script and of `real_numbers.py`."""
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(tasks))
    parser.add_argument("--store", type=Path)
    given = parser.parse_args()
    records = []
    for name in given.tasks:
        path = given.runs / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(measure(name, given.data, given.runs / name)))
        records.append(json.loads(path.read_text()))
    table = pd.DataFrame(records)
    print(table.round(3).to_string(index=False))
    if given.store:
        table.attrs = {"data": "see tests/benchmarks/real_tasks.py", "settings": settings}
        command = f"python tests/benchmarks/{file}.py DATA RUNS --store notebooks/results"
        store(table, given.store / f"{file}.csv", command)
    return table


if __name__ == "__main__":
    about = "compare's defaults; the worst group's test accuracy; the peer is chosen on validation"
    found = run_all(CLASSES, measure, "real_data", about)
    lead = 100 * (found.saved - found.peer)
    print(f"Lead over the peer: {lead.mean():.1f} points on average, {lead.min():.1f} at least")
    print("By whether a task chose defaults:", lead.groupby(found.chose_defaults).mean().round(1))
