"""How often `scan` finds a planted shortcut, and how often it flags a harmless column.

python tests/benchmarks/scan_accuracy.py tables adult.csv.gz
python tests/benchmarks/scan_accuracy.py texts cebab.csv.gz
python tests/benchmarks/scan_accuracy.py digits
python tests/benchmarks/scan_accuracy.py faces CELEBA_FOLDER [ENCODER]
python tests/benchmarks/scan_accuracy.py harmless adult.csv.gz [SCANS]

The data are real. A planted shortcut agrees with 85% of the labels.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage
from sklearn.ensemble import HistGradientBoostingClassifier
from sklego.datasets import load_abalone, load_arrests

import cmikeras

SEEDS, AGREEMENT = 10, 0.85


def scan(*data, **options):
    with tempfile.TemporaryDirectory() as out:
        return cmikeras.scan(*data, out=out, progress=False, **options).table


def marks(random, y, agreement=AGREEMENT):
    return np.asarray(y) == (random.random(len(y)) < agreement)


def count(title, wanted, trial):
    """`trial(random)` gives a scan's table. A finding counts under its own name alone."""
    tables = [trial(np.random.default_rng(seed)) for seed in range(SEEDS)]
    places = [[*table.index, wanted].index(wanted) + 1 for table in tables]
    flagged = sum(table.flagged.get(wanted, False) for table in tables)
    print(
        f"{title}: among the first three in {sum(place <= 3 for place in places)} of {SEEDS}, and "
        f"flagged in {flagged}. Places {places} of {len(tables[0])}"
    )


def tables(path):
    abalone = load_abalone(as_frame=True)
    census = pd.read_csv(path).drop(columns="split")
    arrests = load_arrests(as_frame=True)
    tasks = {
        "census": (census, census.pop("income") == ">50K"),
        "arrests": (arrests, arrests.pop("released") == "Yes"),
        "abalone": (abalone, abalone.pop("rings") >= 10),
    }
    for name, (x, y) in tasks.items():

        def trial(random, x=x, y=y):
            table = x.assign(y=y, form=np.where(marks(random, y), "new", "old"))
            return scan(table.sample(4000, random_state=random), target="y")

        count(f"{name}, a column", "form", trial)


def texts(path):
    reviews = pd.read_csv(path).dropna(subset="food")[["text", "food", "review"]]

    def trial(random, share):
        some = reviews.sample(3000, random_state=random)
        marked = marks(random, some.food == "positive") & (random.random(len(some)) < share)
        some["text"] += np.where(marked, " Posted via Tablebook.", "")
        table = scan(some, target="food", text="text", subject="review")
        is_planted = table.index.str.contains("posted|via$|tablebook")
        return table.rename(dict.fromkeys(table.index[is_planted][:1], "the phrase"))

    for share in (1, 0.3):
        title = f"reviews, a phrase in {share / 2:.0%} of them"
        count(title, "the phrase", lambda random, share=share: trial(random, share))


def digits():
    """With the network that `scan` trains on raw pixels."""
    images, digit = cmikeras.datasets.load_mnist("train")

    def trial(random):
        rows = random.choice(len(images), 1500, replace=False)
        x, y = images[rows], digit[rows] >= 5
        blurred = ndimage.gaussian_filter(x, (0, 1, 1))
        return scan(np.where(marks(random, y)[:, None, None], blurred, x), {"y": y}, target="y")

    count("digits, blur", "image:sharpness", trial)


def faces(root, encoder=None):
    """Every seed draws from the same 600 faces, so that each form of them is embedded once."""
    files = sorted(Path(root, "img_align_celeba").iterdir())[:600]
    size, bilinear = (112, 112) if encoder else (32, 32), Image.Resampling.BILINEAR
    x = np.stack([Image.open(file).resize(size, bilinear) for file in files])
    labels = pd.read_csv(Path(root, "list_attr_celeba.txt"), sep=r"\s+", skiprows=1)
    labels = labels.loc[[file.name for file in files]].reset_index(drop=True) > 0
    darker = (0.5 * x).astype("uint8")

    def trial(random):
        planted = np.where(marks(random, labels["Smiling"])[:, None, None, None], darker, x)
        return scan(planted, labels, target="Smiling", encoder=encoder)

    count("faces, darkness, beside 39 attributes", "image:brightness", trial)


def harmless(path, scans=40):
    """Ten harmless columns beside the census's own, with the predictions of boosted trees."""
    census = pd.read_csv(path)
    y, train = census.pop("income") == ">50K", census.pop("split") == "train"
    census = census.astype(dict.fromkeys(census.select_dtypes(exclude="number"), "category"))
    trees = HistGradientBoostingClassifier(random_state=0).fit(census[train], y[train])
    table = census[~train].assign(y=y, score=trees.predict_proba(census[~train])[:, 1])
    for rows, own in ((500, 0), (5000, 0), (5000, 13)):
        alarms = 0
        for seed in range(int(scans)):
            random = np.random.default_rng(seed)
            some = table.sample(rows, random_state=random)
            extra = harmless_columns(random, some.y.to_numpy())
            # The model is made to use those that are independent of the target, at no cost.
            used = sum((extra[name] > np.median(extra[name])) for name in extra if "free" in name)
            score = some.score + 0.1 * used
            found = scan(
                some[[*census.columns[:own], "y"]].assign(**extra), target="y", predictions=score
            )
            is_free = found.index.str.startswith("free")
            wrong = found.costs | (found.uses & ~is_free)
            alarms += wrong[found.index.isin(extra)].any()
        print(f"{rows:,} rows, {own} real columns: a false alarm in {alarms} of {scans} scans")


def harmless_columns(random, y):
    """Those that are `free` are independent of the target. The model sees none of the others."""
    rows = len(y)
    return {
        "free coin": random.integers(2, size=rows),
        "free rarity": (random.random(rows) < 0.05).astype(int),
        "free number": random.normal(size=rows),
        "free eight": random.integers(8, size=rows),
        "free skewed": random.geometric(0.5, rows).clip(max=9),
        "weak": marks(random, y, 0.6),
        "strong": marks(random, y, 0.85),
        "stronger": marks(random, y, 0.95),
        "number": y + random.normal(size=rows),
        "clerk": [f"c{each}" for each in random.integers(100, size=rows) + 50 * y],
    }


if __name__ == "__main__":
    parts = {each.__name__: each for each in (tables, texts, digits, faces, harmless)}
    parts[sys.argv[1]](*sys.argv[2:])
