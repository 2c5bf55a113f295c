"""Tasks with one target `y` and one nuisance `a`, whose link in training is ours to set."""

import colorsys
import dataclasses
import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import signal, special, stats
from scipy.io import wavfile

from cmikeras import datasets

HUES = np.array([colorsys.hsv_to_rgb(k / 10, 1, 1) for k in range(10)], "float32")
FACE = 24  # Pixels a side.
BANDS = 24  # Of a spectrogram, and as many frames.
SPEAKERS = ["george", "jackson", "lucas", "nicolas", "theo"]


@dataclasses.dataclass(frozen=True)
class Rows:
    x: np.ndarray
    y: np.ndarray
    a: np.ndarray

    def __getitem__(self, rows):
        return Rows(self.x[rows], self.y[rows], self.a[rows])

    def kinds(self):
        return [
            "continuous" if column.dtype.kind == "f" else int(column.max()) + 1
            for column in (self.y, self.a)
        ]

    def weights(self):
        """They make `y` and `a` independent, and classes of `y` even. Numbers go by quartiles."""
        y, a = (
            pd.Series(pd.qcut(column, 4, labels=False) if column.dtype.kind == "f" else column)
            for column in (self.y, self.a)
        )
        weights = a.groupby(a).transform("size") / a.groupby([y, a]).transform("size")
        return (weights / weights.mean()).to_numpy("float32")


def digits(split, linked, seed, paths, *, colours, correlation, background=False):
    """MNIST at 14 pixels a side. A share `correlation` of the digits has a colour of its own."""
    grey, y = datasets.load_mnist(split, source=paths["mnist"])
    grey = grey.reshape(-1, 14, 2, 14, 2, 1).mean(axis=(2, 4), dtype="float32") / 255
    random = np.random.default_rng([seed, *split.encode()])
    tied = random.random(len(y)) < correlation * linked
    a = np.where(tied, y % colours, random.integers(colours, size=len(y))).astype("int32")
    colour = (HUES if colours == 10 else np.eye(3, dtype="float32"))[a, None, None]
    return Rows(grey + (1 - grey) * colour if background else grey * colour, y, a)


def part(rows, split):
    order = np.random.default_rng(0).permutation(len(rows.y))
    parts = np.split(order, [len(order) * 70 // 100, len(order) * 85 // 100])
    return rows[parts[["train", "validation", "test"].index(split)]]


@functools.cache
def faces(folder):
    """UTKFace from 18 to 80 years, with age and sex."""
    pixels, labels = [], []
    for path in sorted(Path(folder).glob("*.jpg")):
        name = re.match(r"(\d+)_([01])_", path.name)
        if name and 18 <= int(name[1]) <= 80:
            with Image.open(path) as image:
                image.draft("RGB", (FACE, FACE))
                pixels.append(np.asarray(image.convert("RGB").resize((FACE, FACE))))
            labels.append(name.groups())
    age, sex = np.array(labels, "int32").T
    return Rows(np.array(pixels, "float32") / 127.5 - 1, age.astype("float32"), sex)


def over_33(split, linked, seed, paths):
    """Of the young men and the older women, 8% are kept."""
    rows = part(faces(paths["utk"]), split)
    rows = dataclasses.replace(rows, y=(rows.y > 33).astype("int32"))
    if split != "train":
        return rows
    chance = np.where(rows.y == rows.a, 0.08, 1.0)
    return rows[np.random.default_rng(seed).random(len(chance)) < (chance if linked else 0.6)]


def tie(rows, split, steepness, seed):
    """Keep about half of the training rows, the more likely where both ranks are high or low."""
    rows = part(rows, split)
    if split != "train":
        return rows
    u, v = (2 * stats.rankdata(column) / len(column) - 1 for column in (rows.y, rows.a))
    return rows[np.random.default_rng(seed).random(len(u)) < special.expit(steepness * u * v)]


def age_and_sex(split, linked, seed, paths):
    return tie(faces(paths["utk"]), split, -8 * linked, seed)


def age_and_brightness(split, linked, seed, paths):
    rows = faces(paths["utk"])
    return tie(dataclasses.replace(rows, a=rows.x.mean(axis=(1, 2, 3))), split, 20 * linked, seed)


def earnings_and_age(split, linked, seed, paths):
    """Hourly earnings in dollars, from education, age, sex and region."""
    table = pd.read_csv(paths["earnings"])
    x = pd.get_dummies(table[["education", "age", "gender", "region"]]).to_numpy("float32")
    y, a = table[["earnings", "age"]].to_numpy("float32").T
    return tie(Rows(stats.zscore(x), y, a), split, 20 * linked, seed)


def spectrogram(path):
    """Log-mel bands of a clip, whose frames are stretched to one length."""
    rate, sound = wavfile.read(path)
    hertz, _, power = signal.spectrogram(sound / 2**15, rate, "hann", 256, 192)
    mels = np.log1p(hertz / 700) / np.log1p(hertz[-1] / 700) * (BANDS + 1)
    filters = np.maximum(1 - np.abs(mels - np.arange(1, BANDS + 1)[:, None]), 0)
    picture = Image.fromarray(np.log(filters @ power + 1e-12).astype("float32"))
    return np.asarray(picture.resize((BANDS, BANDS), Image.Resampling.BILINEAR))[..., None]


@functools.cache
def recordings(folder):
    """The Free Spoken Digit Dataset: 50 takes of each digit by each speaker."""
    digit, speaker, take = np.indices((10, len(SPEAKERS), 50), "int32").reshape(3, -1)
    names = (f"{d}_{SPEAKERS[s]}_{t}.wav" for d, s, t in zip(digit, speaker, take, strict=True))
    x = np.array([spectrogram(Path(folder, name)) for name in names])
    return Rows(stats.zscore(x, axis=None), digit, speaker), take


def spoken_digits(split, linked, seed, paths):
    """Each speaker owns two digits, and says 35 of their 39 training clips."""
    rows, take = recordings(paths["spoken"])
    if split != "train":
        return rows[(take >= 35) & ((take < 42) == (split == "validation"))]
    owned = rows.y // 2 == rows.a
    count = np.where(owned, 35, 1) if linked else 8
    return rows[(take < 35) & ((take - 8 * seed) % 35 < count)]


def income_and_sex(split, linked, seed, paths):
    """The census table, with the link that it has."""
    table = pd.read_csv(paths["adult"])
    y, a = (pd.factorize(table[name], sort=True)[0].astype("int32") for name in ("income", "sex"))
    x = pd.get_dummies(table.drop(columns=["income", "split"])).to_numpy("float32")
    return part(Rows(stats.zscore(x), y, a), split)


# Each task's rows, and its training steps.
CLASSES = {
    "3 colours": (functools.partial(digits, colours=3, correlation=0.95), 3000),
    "10 colours": (functools.partial(digits, colours=10, correlation=0.99), 3000),
    "10 backgrounds": (
        functools.partial(digits, colours=10, correlation=0.99, background=True),
        3000,
    ),
    "over 33": (over_33, 1000),
    "spoken digits": (spoken_digits, 900),
    "income": (income_and_sex, 1000),
}
NUMBERS = {
    "age, sex": (age_and_sex, 1000),
    "age, brightness": (age_and_brightness, 1000),
    "earnings, age": (earnings_and_age, 1000),
}
