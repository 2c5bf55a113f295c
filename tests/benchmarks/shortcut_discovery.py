"""Shortcuts that nobody planted or labelled: what `scan` finds, and what `discover` cures.

python tests/benchmarks/shortcut_discovery.py FOLDER OUT [PART ...]

FOLDER is as in real_tasks.py. It also holds bar/ (Nam et al., 2020), with train/ and test/, and
cad/ (Kaushik, Hovy and Lipton, 2020), and pacs/ as in heat_accuracy.py. The reports go into OUT.
"""

import functools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from heat_accuracy import ANIMALS, read_pacs
from real_tasks import CLASSES, celeba, embedded, peer_inputs
from sklearn.linear_model import LogisticRegression

import cmikeras


def compare(out, data, options, **more):
    return cmikeras.compare(data, out=out, overwrite=True, progress=False, **options, **more)


def class_weights(task, data):
    """The true worst group of logistic regression, whose C is chosen by the worst class."""
    train, y = task.split["train"], next(iter(task.targets.values())).values
    features = data if isinstance(data, np.ndarray) else data[task.inputs.columns]
    x = peer_inputs(features, train)[1]

    def worst(model, rows, groups):
        return pd.Series(model.predict(x[rows]) == y[rows]).groupby(groups[rows]).mean().min()

    strengths = (1e-4, 1e-3, 1e-2) if isinstance(data, np.ndarray) else (0.1, 1, 10)
    models = [
        LogisticRegression(C=each, class_weight="balanced", tol=1e-3).fit(x[train], y[train])
        for each in strengths
    ]
    best = max(models, key=lambda model: worst(model, task.split["validation"], y))
    return worst(best, task.measured("test"), task.groups.numbers)


def cure(make, folder, out):
    data, options = make(folder)
    inferred = compare(out, data, options, discover=True)
    worst = inferred.table.test_worst_group
    ours, balanced = worst[inferred.recommended], worst["balanced"]
    weighted = class_weights(inferred._verdict.task, data)
    print(inferred.recommendation.partition("\n")[0])
    print(
        f"True worst group: {ours:.3f} with {inferred.recommended}; class balance {balanced:.3f}, "
        f"logistic regression with class weights {weighted:.3f}"
    )
    if inferred.recommended != "balanced":
        true = compare(out.with_name(f"{out.name}-true"), data, options)
        best = true.table.test_worst_group[true.recommended]
        shares = [f"{(ours - each) / (best - each):.0%}" for each in (balanced, weighted)]
        print(f"With true labels {best:.3f}. Of their gain over those two: {' and '.join(shares)}")


def attributes(folder, out):
    x, files = embedded(folder, "celeba", "celeba/img_align_celeba")
    labels = pd.read_csv(folder / "celeba/list_attr_celeba.txt", sep=r"\s+", skiprows=1).loc[files]
    print(cmikeras.scan(x, labels.reset_index(drop=True) > 0, target="Blond_Hair", out=out))


def snli(folder, out):
    parts = [folder / f"cad/NLI/original/{part}.tsv" for part in ("train", "dev", "test")]
    pairs = pd.concat([pd.read_csv(part, sep="\t") for part in parts], ignore_index=True)
    second = pairs[["sentence2", "gold_label"]]
    print(cmikeras.scan(second, target="gold_label", text="sentence2", out=out))


def bar(folder, out):
    files = sorted(path.relative_to(folder / "bar") for path in folder.glob("bar/t*/*.jpg"))
    labels = {
        "file": [file.as_posix() for file in files],
        "action": [file.name.rpartition("_")[0] for file in files],
        "split": [file.parent.name for file in files],
    }
    options = {"labels": labels, "target": "action", "encoder": folder / "dinov2-small"}
    print(cmikeras.scan(folder / "bar", out=out, **options))
    result = compare(out, folder / "bar", options, discover=True)
    right = (result.groups.accuracy * result.groups.rows).groupby(result.groups.method).sum()
    print(f"{result}\n\nTest accuracy:\n{right / labels['split'].count('test')}")


def styles(folder, out):
    """Nine in ten of one class are cartoons, and of the other paintings. The test rows are even."""
    x, kinds, is_cartoon = read_pacs(folder / "pacs", 64)
    tasks = {
        "dogs, elephants": (["dog"], ["elephant"]),
        "people, dogs": (["person"], ["dog"]),
        "the rest, animals": (["person", "house", "guitar"], ANIMALS),
    }
    for title, (first, second) in tasks.items():
        random, y = np.random.default_rng(0), np.isin(kinds, second)
        split = random.choice(["train", "validation", "test"], len(y), p=[0.6, 0.15, 0.25])
        kept = (y == is_cartoon) | (random.random(len(y)) < 0.11) | (split == "test")
        kept &= y | np.isin(kinds, first)
        labels = {"y": y[kept], "cartoon": is_cartoon[kept], "split": split[kept]}
        options = {"labels": labels, "target": "y", "nuisance": "cartoon", "seeds": 1, "steps": 400}
        methods = ["base", "balanced", "joint"]
        inferred = compare(out, x[kept], options, discover=True, methods=methods)
        print(f"{title}, {kept.sum():,} pictures: {inferred.recommendation.splitlines()[0]}")
        print(inferred.recommended, inferred.table.test_worst_group.round(3).to_dict(), flush=True)


CURED = {name: CLASSES[name].make for name in ("blond", "over33", "census", "food")}
CURED["smiling"] = lambda folder: celeba(folder, "Smiling")
PARTS = {name: functools.partial(cure, make) for name, make in CURED.items()}
PARTS |= {each.__name__: each for each in (attributes, snli, bar, styles)}

if __name__ == "__main__":
    for name in sys.argv[3:] or PARTS:
        print(f"\n== {name}", flush=True)
        PARTS[name](Path(sys.argv[1]), Path(sys.argv[2], name))
