"""The real tasks of the benchmarks, from a folder that holds:

adult.csv.gz    UCI Adult (Becker and Kohavi, 1996), with a column `split`
cebab.csv.gz    CEBaB 1.1 (Abraham et al., 2022), with a column `split`
CPSSW8.csv, CPS1988.csv, credit_data.csv, HMDA.csv, Hsb82.csv    As Rdatasets has them
celeba/         img_align_celeba and the official label files (Liu et al., 2015)
utk/            UTKFace's images, named age_sex_race_date (Zhang, Song and Qi, 2017)
dinov2-small/   The files of facebook/dinov2-small

Faces are embedded once at 112 pixels, and kept there as NAME_dino.npz. `compare` and the peers
then get the same vectors.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler
from sklego.datasets import load_abalone, load_arrests

from cmikeras._data.image_names import list_images
from cmikeras._data.images import ImageRows

SHAPE = (112, 112, 3)


class RealTask(NamedTuple):
    make: Callable  # From the folder to `compare`'s data and options.
    chose_defaults: bool  # Whether its training and validation rows had a part in that.


def embedded(folder, name, images):
    path = folder / f"{name}_dino.npz"
    if not path.exists():
        from cmikeras._encoders.pretrained import Pretrained

        files = list_images(folder / images)
        pixels = ImageRows(
            [str(folder / images / each) for each in files], SHAPE, None, progress=True
        )
        frozen = Pretrained.find(str(folder / "dinov2-small")).for_images(SHAPE[:2])
        np.savez(path, x=frozen.embed_array(pixels, progress=True), files=files)
    with np.load(path) as found:
        return found["x"], found["files"]


def read(folder, name):
    return pd.read_csv(folder / name).drop(columns="rownames", errors="ignore")


def table(frame, target, nuisance):
    return frame, {"target": target, "nuisance": nuisance}


def above(frame, column, limit):
    return frame.assign(**{column: frame[column] > limit})


def reviews(folder, target, nuisance):
    frame = read(folder, "cebab.csv.gz")[["text", "review", "split", target, nuisance]]
    return frame, {"target": target, "nuisance": nuisance, "text": "text", "subject": "review"}


def celeba(folder, target):
    x, files = embedded(folder, "celeba", "celeba/img_align_celeba")
    labels = pd.read_csv(folder / "celeba/list_attr_celeba.txt", sep=r"\s+", skiprows=1).loc[files]
    parts = pd.read_csv(
        folder / "celeba/list_eval_partition.txt", sep=" ", header=None, index_col=0
    )
    labels = (labels[[target, "Male"]] > 0).assign(split=parts[1]).reset_index(drop=True)
    return x, {"labels": labels, "target": target, "nuisance": "Male", "encoder": "linear"}


def utk_faces(folder):
    """The embeddings, and the age, sex and file of each face with a well-formed name."""
    x, files = embedded(folder, "utk", "utk")
    labels = (
        pd.Series(files).str.extract(r"^(?P<age>\d+)_(?P<sex>[01])_\d_\d+").dropna().astype(int)
    )
    return x[labels.index], labels.assign(file=files[labels.index]).reset_index(drop=True)


def utk_over_33(folder):
    """Of the older women and the younger men, 8% stay in training."""
    (x, labels), random = utk_faces(folder), np.random.default_rng(0)
    labels = above(labels[["age", "sex"]], "age", 33)
    labels["split"] = random.choice(3, len(x), p=[0.6, 0.2, 0.2])
    unusual = (labels.age == (labels.sex == 1)) & (labels.split < 2)
    kept = (~unusual | (random.random(len(x)) < 0.08)).to_numpy()
    return x[kept], {
        "labels": labels[kept],
        "target": "age",
        "nuisance": "sex",
        "encoder": "linear",
    }


def maths(folder):
    frame = read(folder, "Hsb82.csv").drop(columns=["school", "cses"])
    thirds = pd.qcut(frame.mAch, 3, labels=["low", "middle", "high"]).astype(str)
    return table(frame.assign(mAch=thirds), "mAch", "minrty")


TABLES = {
    "census": RealTask(lambda f: table(read(f, "adult.csv.gz"), "income", "sex"), True),
    "arrests": RealTask(lambda _: table(load_arrests(as_frame=True), "released", "colour"), True),
    "abalone": RealTask(
        lambda _: table(above(load_abalone(as_frame=True), "rings", 9), "rings", "sex"), True
    ),
    "earnings": RealTask(
        lambda f: table(above(read(f, "CPSSW8.csv"), "earnings", 25), "earnings", "gender"), True
    ),
    "wages": RealTask(
        lambda f: table(above(read(f, "CPS1988.csv"), "wage", 522), "wage", "ethnicity"), False
    ),
    "credit": RealTask(lambda f: table(read(f, "credit_data.csv"), "Status", "Records"), False),
    "mortgages": RealTask(lambda f: table(read(f, "HMDA.csv"), "deny", "afam"), False),
    "maths": RealTask(maths, False),
}
CLASSES = TABLES | {
    "food": RealTask(lambda f: reviews(f, "food", "service"), True),
    "service": RealTask(lambda f: reviews(f, "service", "food"), False),
    "blond": RealTask(lambda f: celeba(f, "Blond_Hair"), True),
    "smiling": RealTask(lambda f: celeba(f, "Smiling"), False),
    "over33": RealTask(utk_over_33, False),
}


def peer_inputs(data, train):
    """What trees take, or None, and what a linear model takes. Scaling knows the training rows."""
    if isinstance(data, np.ndarray):
        scaled = StandardScaler().fit(data[train]).transform(data)
        return scaled, scaled
    if "text" in data:
        return None, TfidfVectorizer(ngram_range=(1, 2)).fit(data.text.iloc[train]).transform(
            data.text
        )
    x = data.astype(dict.fromkeys(data.select_dtypes(exclude="number"), "category"))
    wide = pd.get_dummies(x, dtype=float)
    wide = wide.fillna(wide.iloc[train].median())
    return x, StandardScaler().fit(wide.iloc[train]).transform(wide)


def run_all(tasks, measure, file, settings):
    """A benchmark's command line. `measure` gives a task's rows, which are kept in RUNS."""
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(tasks))
    parser.add_argument("--store", type=Path)
    given = parser.parse_args()
    given.runs.mkdir(parents=True, exist_ok=True)
    records = []
    for name in given.tasks:
        path = given.runs / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(measure(name, given.data, given.runs / name)))
        records += json.loads(path.read_text())
    table = pd.DataFrame(records)
    print(table.round(3).to_string(index=False))
    if given.store:
        from cmikeras.experiments._catalogue import store

        table.attrs = {"data": "see tests/benchmarks/real_tasks.py", "settings": settings}
        command = f"python tests/benchmarks/{file}.py DATA RUNS --store notebooks/results"
        store(table, given.store / f"{file}.csv", command)
    return table
