"""Whether heat maps show a planted mark, and only for a model that uses it.

python tests/benchmarks/heat_accuracy.py PACS_FOLDER [OUT]

PACS_FOLDER holds art_painting/ and cartoon/ (Li et al., 2017). The task is animals against the
rest, at 48 pixels. A pink square in the corner marks 95% of the animals and 5% of the rest. OUT
gets the page of a scan.
"""

import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
from PIL import Image

import cmikeras
from cmikeras.evaluation import heat_maps

SIDE, MARK, SHOWN = 48, 6, 60
ANIMALS = ("dog", "elephant", "giraffe", "horse")


def read_pacs(folder, side):
    """The pixels, and each picture's kind and whether it is a cartoon."""
    styles = ("art_painting", "cartoon")
    files = [path for style in styles for path in sorted(Path(folder, style).glob("*/*"))]
    x = np.stack([Image.open(path).convert("RGB").resize((side, side)) for path in files])
    kinds = np.array([path.parent.name for path in files])
    return x, kinds, np.array([path.parts[-3] == "cartoon" for path in files])


def with_mark(x, marked):
    x = x.copy()
    x[marked, :MARK, :MARK] = (255, 0, 255)
    return x


def network(seed):
    keras.utils.set_random_seed(seed)
    layers = [keras.Input((SIDE, SIDE, 3)), keras.layers.Rescaling(1 / 127.5, -1)]
    layers += [keras.layers.Conv2D(size, 3, 2, "same", activation="relu") for size in (16, 32, 32)]
    model = keras.Sequential([*layers, keras.layers.Flatten(), keras.layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def times_its_share(maps):
    return maps[:, :MARK, :MARK].sum() / maps.sum() * (SIDE / MARK) ** 2


def likeness(first, second):
    """The mean correlation of two models' maps of one picture."""
    pairs = [(a, b) for a, b in zip(first, second, strict=True) if a.any() and b.any()]
    return np.mean([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs])


def main(folder, out=None):
    x, kinds, _ = read_pacs(folder, SIDE)
    random = np.random.default_rng(0)
    order = random.permutation(len(x))
    x, y = x[order], np.isin(kinds, ANIMALS)[order].astype(int)
    marked = y == (random.random(len(y)) < 0.95)
    planted, train, test = with_mark(x, marked), slice(3000), slice(3000, None)
    shown = planted[test][marked[test]][:SHOWN]

    models = {name: network(seed) for seed, name in enumerate(["marks", "again", "none", "random"])}
    for name, pixels in {"marks": planted, "again": planted, "none": x}.items():
        models[name].fit(pixels[train], y[train], epochs=5, verbose=0)
    with tempfile.TemporaryDirectory() as saved:
        options = {"target": "y", "methods": "base", "seeds": 1, "steps": 300, "progress": False}
        cmikeras.compare(planted[train], {"y": y[train]}, out=saved, **options)
        maps = {name: heat_maps(each, shown) for name, each in (models | {"ours": saved}).items()}
    titles = {
        "marks": "Trained with the mark",
        "again": "The same, from another seed",
        "ours": "The same, saved by compare",
        "none": "Trained without the mark",
        "random": "Random weights",
    }
    for name, title in titles.items():
        print(
            f"{title}: {times_its_share(maps[name]):.1f} times its share of the heat; "
            f"correlation with the first model's maps {likeness(maps['marks'], maps[name]):.2f}"
        )
    if out:
        labels = {"animal": y[test], "mark": np.where(marked[test], "yes", "no")}
        print(cmikeras.scan(planted[test], labels, target="animal", model=models["marks"], out=out))


if __name__ == "__main__":
    main(*sys.argv[1:])
