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
from real_tasks import CLASSES, celeba, embedded

import cmikeras


def compare(out, data, options, **more):
    return cmikeras.compare(data, out=out, overwrite=True, progress=False, **options, **more)


def cure(make, folder, out):
    data, options = make(folder)
    inferred = compare(out, data, options, discover=True)
    print(inferred.recommendation.partition("\n")[0])
    print("True worst group:", inferred.table.test_worst_group.round(3).to_dict())
    if "joint" in inferred.table.index:
        true = compare(out.with_name(f"{out.name}-true"), data, options)
        print(f"With true labels: {true.table.test_worst_group[true.recommended]:.3f}")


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
        print(f"{title}, {kept.sum():,} pictures", flush=True)
        cure(lambda _, task=(x[kept], options): task, folder, out)


CURED = {name: CLASSES[name].make for name in ("blond", "over33", "census", "food")}
CURED["smiling"] = lambda folder: celeba(folder, "Smiling")
PARTS = {name: functools.partial(cure, make) for name, make in CURED.items()}
PARTS |= {each.__name__: each for each in (attributes, snli, bar, styles)}

if __name__ == "__main__":
    for name in sys.argv[3:] or PARTS:
        print(f"\n== {name}", flush=True)
        PARTS[name](Path(sys.argv[1]), Path(sys.argv[2], name))
