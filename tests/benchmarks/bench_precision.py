"""The embedding pass in bfloat16 beside float32: its speed, and the worst group that follows.

python tests/benchmarks/bench_precision.py CELEBA_FOLDER [ENCODER [IMAGES_A_GROUP]]

The images are equally many of each group of Blond_Hair and Male. Each is predicted once, by a
logistic regression on the other folds. The speed is that of uncached batches, taken in turns.
"""

import dataclasses
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cmikeras._data.images import ImageRows
from cmikeras._encoders.pretrained import Pretrained

PRECISIONS = ("float32", "bfloat16")


def in_each_precision(make):
    models = {}
    for precision in PRECISIONS:
        os.environ["CMIKERAS_PRECISION"] = precision
        models[precision] = make()
    return models


def speeds(name, passes, rows):
    seconds = dict.fromkeys(passes, 0.0)
    for turn in range(3):
        for precision, run in passes.items():
            start = time.process_time()
            run()
            seconds[precision] += (time.process_time() - start) * bool(turn)  # The first compiles.
    slow, fast = (2 * rows / seconds[each] for each in PRECISIONS)
    print(f"{name} a CPU second: float32 {slow:.0f}, bfloat16 {fast:.0f}, {fast / slow:.2f}x")


def uncached(frozen, x):
    frozen = dataclasses.replace(frozen, key=None)
    return lambda: frozen.embed_array(x, progress=False)


def main(root, encoder="hf://facebook/dinov2-small", count=400):
    folder = Path(root, "img_align_celeba")
    labels = pd.read_csv(Path(root, "list_attr_celeba.txt"), sep=r"\s+", skiprows=1)
    labels = labels[labels.index.isin([path.name for path in folder.iterdir()])]
    labels = labels.groupby(["Blond_Hair", "Male"]).head(int(count))
    x = ImageRows([str(folder / name) for name in labels.index], (112, 112, 3), None, False)
    models = in_each_precision(lambda: Pretrained.find(encoder).for_images((112, 112)))
    speeds("Images", {key: uncached(each, x[np.arange(64)]) for key, each in models.items()}, 64)
    for precision, frozen in models.items():
        vectors = frozen.embed_array(x, progress=False)
        linear = make_pipeline(StandardScaler(), LogisticRegression(C=1e-3))
        right = cross_val_predict(linear, vectors, labels.Blond_Hair) == labels.Blond_Hair
        groups = right.groupby([labels.Blond_Hair, labels.Male]).mean()
        print(f"{precision} ({frozen.key}): worst group {groups.min():.3f} of {len(x):,} images")

    name = "hf://sentence-transformers/all-MiniLM-L6-v2"
    models = in_each_precision(lambda: Pretrained.find(name).for_text().frozen)
    tokens = np.random.default_rng(0).integers(1000, 9000, (128, 32), "int32")
    speeds("Texts", {key: uncached(each, tokens) for key, each in models.items()}, 128)


if __name__ == "__main__":
    main(*sys.argv[1:])
