"""The real tasks of the benchmarks, from a folder that holds:

adult.csv.gz    UCI Adult (Becker and Kohavi, 1996), with a column `split`
cebab.csv.gz    CEBaB 1.1 (Abraham et al., 2022), with a column `split`
CPSSW8.csv, CPS1988.csv, Default.csv, credit_data.csv, HMDA.csv    As Rdatasets has them
                Default.csv is a textbook's simulation. All others are real
celeba/         img_align_celeba and the official label files (Liu et al., 2015)
utk/            UTKFace's images, named age_sex_race_date (Zhang, Song and Qi, 2017)
dinov2-small/   The files of facebook/dinov2-small

Faces are embedded once at 112 pixels, and kept there as NAME_dino.npz. `compare` and the peers
then get the same vectors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import StandardScaler
from sklego.datasets import load_abalone, load_arrests

from cmikeras._data.image_names import list_images
from cmikeras._data.image_rows import ImageRows
from cmikeras._encoders.pretrained import Pretrained

SHAPE = (112, 112, 3)


class RealTask(NamedTuple):
    make: Callable  # From the folder to `compare`'s data and options.
    chose_defaults: bool  # Whether its training and validation rows had a part in that.


def embedded(folder, name, images):
    path = folder / f"{name}_dino.npz"
    if not path.exists():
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


CLASSES = {
    "census": RealTask(lambda f: table(read(f, "adult.csv.gz"), "income", "sex"), True),
    "arrests": RealTask(lambda _: table(load_arrests(as_frame=True), "released", "colour"), True),
    "abalone": RealTask(
        lambda _: table(above(load_abalone(as_frame=True), "rings", 9), "rings", "sex"), True
    ),
    "earnings": RealTask(
        lambda f: table(above(read(f, "CPSSW8.csv"), "earnings", 25), "earnings", "gender"), True
    ),
    "food": RealTask(lambda f: reviews(f, "food", "service"), True),
    "blond": RealTask(lambda f: celeba(f, "Blond_Hair"), True),
    "wages": RealTask(
        lambda f: table(above(read(f, "CPS1988.csv"), "wage", 522), "wage", "ethnicity"), False
    ),
    "credit": RealTask(lambda f: table(read(f, "credit_data.csv"), "Status", "Records"), False),
    "default": RealTask(lambda f: table(read(f, "Default.csv"), "default", "student"), False),
    "service": RealTask(lambda f: reviews(f, "service", "food"), False),
    "mortgages": RealTask(lambda f: table(read(f, "HMDA.csv"), "deny", "afam"), False),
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
