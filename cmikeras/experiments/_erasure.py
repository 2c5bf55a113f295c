"""Anand and Xu's autoencoder on coloured MNIST, a stronger one, and the erasers on their own."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import layers, ops
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from cmikeras._core.attributes import Labels
from cmikeras._core.devices import whole_batch
from cmikeras._core.types import Config
from cmikeras.datasets import colored_mnist
from cmikeras.distribute import default_strategy
from cmikeras.evaluation import probe_table, shift_report
from cmikeras.experiments._catalogue import Profile
from cmikeras.experiments._sweep import sweep
from cmikeras.layers import INLP, LEACE, RLACE
from cmikeras.layers._eraser import Eraser
from cmikeras.layers._rlace import LeakWarning
from cmikeras.models import ObstructedAutoencoder

ATTRIBUTES = {"digit": 10, "color": 3}

# Each run trains on after its last adaptation, so that the decoder learns the last projection.
_PAPER: Config = {
    "network": "shared_shape",
    "epochs": 24,
    "steps_per_epoch": 100,  # Half of MNIST. Each adaptation moves more of the digit to its half.
    "rate": 1e-2,
    "decay_epochs": 24,
    "rank": 1,
    "model": {"erase_until": 18},
}

_PROBE_ROWS, _BATCH_SIZE = 10_000, 256

_IMAGE = (28, 28, 3)

Split = tuple[np.ndarray, Labels]

MEASURES = ["reconstruction", "digit_after_shift", "plain_digit", "swap_digit", "swap_color"]
_SWAPS = 2000

_ROWS, _WIDTH, _NOISE = 20_000, 10, 0.5  # Of `correlated_task`.


def _strong(rank: int | None = 2, **changes: object) -> Config:
    model = {
        "erase_every": 4,
        "conditional": True,
        "subspace_dims": [11, 3],  # Rank 2 leaves 9 and 1, the ten dimensions of n = 5.
        "head_weight": 5e-3,
        "penalty_weight": 0.1,
        "balance": "weights",
    }
    schedule = {"epochs": 11, "rate": 5e-3, "decay_epochs": 12}
    return {"network": "shared_shape", **schedule, "rank": rank, "model": model | changes}


_ABLATIONS = {
    "no_heads": _strong(head_weight=0.0, balance=None),
    "no_penalty": _strong(penalty_weight=0.0),
    "no_projection": _strong(rank=None),
    "no_projection_narrow": _strong(rank=None, subspace_dims=[9, 1]),
}
CONFIGURATIONS: dict[str, Config] = {
    "vanilla": _PAPER | {"rank": None, "model": {}},
    "paper": _PAPER,
    "paper_convolutional": {
        "network": "convolutional",
        "epochs": 100,
        "rate": 2e-3,
        "decay_epochs": None,
        "rank": 1,
        "model": {"erase_every": 8},
    },
    "strong": _strong(),
    **_ABLATIONS,
}

RUN = ["configuration", "n", "correlation", "seed"]
# There is no run at n = 1: removing one direction of one leaves zero, whatever the training.
FULL = [
    *product(["paper", "strong"], [5], [0.0], range(3)),
    *product(["strong", *_ABLATIONS], [5], [0.9], [0]),
    *product(["paper"], [3, 2], [0.0], [0]),
    ("vanilla", 2, 0.0, 0),
    ("paper_convolutional", 5, 0.0, 0),
]
QUICK = [("strong", 5, 0.0, 0), ("paper", 5, 0.0, 0)]

# Tables 1 to 3 of the paper. "x_from_y" is a linear probe of attribute x on subspace y.
PUBLISHED = pd.DataFrame(
    [
        ("vanilla", 2, 0.009, 0.93, 1.00, None, None, None, None),
        ("paper", 1, 0.03, 0.55, 0.33, 0.12, 0.32, 0.12, 0.32),
        ("paper", 2, 0.02, 0.51, 0.95, 0.42, 0.31, 0.10, 0.66),
        ("paper", 3, 0.009, 0.89, 0.92, 0.42, 0.38, 0.32, 0.94),
        ("paper", 5, 0.006, 0.89, 0.97, 0.74, 0.48, 0.39, 0.99),
    ],
    columns=["configuration", "n", "reconstruction"]
    + [f"{a}_from_{s}" for s in ("both", *ATTRIBUTES) for a in ATTRIBUTES],
)

WITH_HUE = {"paper_hue": CONFIGURATIONS["paper"] | {"network": "shared_shape_and_hue"}}
NARROW = list(product(WITH_HUE, [2], [0.0], range(3)))


# Training


def run_erasure(profile: Profile) -> dict[str, pd.DataFrame]:
    autoencoders = tables(FULL if profile.full else QUICK, CONFIGURATIONS, profile)
    return autoencoders | {"erasure_given": correlated_task(), "erasure_rank": low_rank()}


def run_erasure_narrow(profile: Profile) -> dict[str, pd.DataFrame]:
    """Halves of two dimensions, with colours that rank 1 can hide."""
    runs = NARROW if profile.full else NARROW[:1]
    return {"erasure_narrow": tables(runs, WITH_HUE, profile)["erasure_runs"]}


def tables(
    runs: Sequence[tuple[str, int, float, int]], configurations: dict[str, Config], profile: Profile
) -> dict[str, pd.DataFrame]:
    """Train and measure `runs`, each of which holds the values of `RUN`."""
    found = []
    for name, *values in runs:
        point = dict(zip(RUN[1:], values, strict=True))
        fixed = {"settings": configurations[name], "source": profile.mnist}
        # Few of these runs share a shape, so each one's programs are freed with its process.
        alone = 1 if profile.full else None
        table = sweep(
            trial, [point], fixed=fixed, directory=profile.runs("erasure"), runs_per_process=alone
        )
        table.insert(0, "configuration", name)
        found.append(table)
    results = summarise(pd.concat(found, ignore_index=True))
    for table in results.values():
        table.attrs = {
            "data": f"{profile} Probes are fitted on the validation split and scored on the test "
            "split, both with colour independent of digit.",
            "settings": configurations,
        }
    return results


def summarise(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The probes, one row for each run, and the means over seeds beside the paper's figures."""
    overall = rows[rows.within == "overall"]
    suffix = overall.probe.map({"linear": "", "nonlinear": "_nonlinear"})
    runs = (
        overall.assign(column=overall.attribute + "_from_" + overall.subspace + suffix)
        .pivot_table("score", [*RUN, *MEASURES], "column", sort=False)
        .rename_axis(columns=None)
        .reset_index()
    )
    ours = runs[(runs.correlation == 0) & runs.configuration.str.match("paper|vanilla")]
    ours = ours[PUBLISHED.columns].groupby(["configuration", "n"], as_index=False).mean()
    beside = pd.concat([PUBLISHED.assign(by="published"), ours.assign(by="measured")])
    beside = beside.set_index(["configuration", "n", "by"]).sort_index().reset_index()
    return {
        "erasure_probes": rows.drop(columns=MEASURES),
        "erasure_runs": runs,
        "erasure_paper": beside,
    }


def trial(
    settings: Config, n: int, correlation: float, seed: int, source: str | None
) -> list[Config]:
    """Train one autoencoder, and measure it on uncorrelated images."""
    x, labels = colored_mnist("train", correlation=correlation, source=source, seed=seed)
    eraser = RLACE(settings["rank"]) if settings["rank"] else None
    model = fit_autoencoder(x, labels, n, seed, settings, eraser)
    seen = x[:_PROBE_ROWS].copy(), {name: column[:_PROBE_ROWS] for name, column in labels.items()}
    del x
    held, test = (colored_mnist(part, source=source, seed=seed) for part in ("validation", "test"))
    return measure(model, seen, held, test, seed).to_dict("records")


def fit_autoencoder(
    x: np.ndarray, labels: Labels, n: int, seed: int, settings: Config, eraser: Eraser | None
) -> ObstructedAutoencoder:
    keras.utils.set_random_seed(seed)
    options, strategy = settings["model"], default_strategy()
    batch_size = whole_batch(_BATCH_SIZE, strategy.num_replicas_in_sync)
    length = {"epochs": settings["epochs"], "steps_per_epoch": settings.get("steps_per_epoch")}
    epoch = length["steps_per_epoch"] or math.ceil(len(x) / batch_size)
    steps = settings["decay_epochs"] and settings["decay_epochs"] * epoch
    with strategy.scope():
        latent = sum(options.get("subspace_dims", [n, n]))
        encoder, decoder = _NETWORKS[settings["network"]](latent)
        model = ObstructedAutoencoder(encoder, decoder, ATTRIBUTES, eraser, seed=seed, **options)
        model.compile(learning_rate=settings["rate"], decay_steps=steps)
    with warnings.catch_warnings(action="ignore", category=LeakWarning):  # The tables measure it.
        model.fit(x, labels, batch_size=batch_size, verbose=0, **length)
    return model


# Encoders and decoders, sized for a CPU


def _pixels(count: int) -> layers.Layer:
    # Most pixels are black. Starting there keeps the first steps from saturating the sigmoid.
    return layers.Dense(count, "sigmoid", bias_initializer=keras.initializers.Constant(-3.0))


def _block(layer: layers.Layer) -> list[layers.Layer]:
    return [layer, layers.BatchNormalization(momentum=0.9), layers.ReLU()]


def convolutional(latent: int) -> tuple[keras.Model, keras.Model]:
    """Convolutions, batch normalisation and ReLU, which is all that the paper says of its own."""
    encoder = [
        keras.Input(_IMAGE),
        *_block(layers.Conv2D(32, 6, strides=4, padding="same")),
        *_block(layers.Conv2D(64, 3, strides=2)),
        layers.Flatten(),
        *_block(layers.Dense(256)),
        layers.Dense(latent),
    ]
    decoder = [
        keras.Input((latent,)),
        *_block(layers.Dense(256)),
        *_block(layers.Dense(7 * 7 * 32)),
        layers.Reshape((7, 7, 32)),
        # A transposed convolution of size and stride 4, in a form that a CPU runs much faster.
        _pixels(4 * 4 * 3),
        layers.Reshape((7, 7, 4, 4, 3)),
        layers.Permute((1, 3, 2, 4, 5)),
        layers.Reshape(_IMAGE),
    ]
    return keras.Sequential(encoder, name="encoder"), keras.Sequential(decoder, name="decoder")


def shared_shape(latent: int, *, hue: bool = False) -> tuple[keras.Model, keras.Model]:
    """Reads a grey shape and a tint, and draws a shape times a tint. This is not in the paper.

    All colours thus share one code for the shape. Every latent dimension is connected to both
    the shape and the tint, on both sides, so the network gives neither half a role.

    With `hue`, the tint is read as one number. The three colours then lie on a line in the latent,
    where a projection of rank 1 can hide them. Otherwise they span a plane.
    """
    image = keras.Input(_IMAGE)
    read = [layers.Flatten(), *_block(layers.Dense(128)), *_block(layers.Dense(128))]
    tint = ops.max(image, axis=(1, 2))
    if hue:
        tint = layers.Dense(1, use_bias=False)(tint)
    features = [keras.Sequential(read)(ops.max(image, axis=3)), tint]
    encoder = keras.Model(image, layers.Dense(latent)(layers.Concatenate()(features)))

    code = keras.Input((latent,))
    draw = [*_block(layers.Dense(128)), *_block(layers.Dense(128)), _pixels(28 * 28)]
    shape = keras.Sequential([*draw, layers.Reshape((28 * 28, 1))])(code)
    mix = [layers.Dense(32, "silu"), layers.Dense(3, "sigmoid"), layers.Reshape((1, 3))]
    # A CPU differentiates the outer product twice as fast in this form as by broadcasting.
    picture = layers.Reshape(_IMAGE)(shape @ keras.Sequential(mix)(code))
    return encoder, keras.Model(code, picture)


_NETWORKS: dict[str, Callable[[int], tuple[keras.Model, keras.Model]]] = {
    "convolutional": convolutional,
    "shared_shape": shared_shape,
    "shared_shape_and_hue": functools.partial(shared_shape, hue=True),
}


# What a trained autoencoder keeps, leaks and swaps


def measure(
    model: ObstructedAutoencoder, seen: Split, held: Split, test: Split, seed: int
) -> pd.DataFrame:
    """The probes, fitted on `held` and scored on `test`, with `MEASURES` repeated on each row."""
    seen_codes, held_codes, codes = (model.encode(x) for x, _ in (seen, held, test))
    sides = held_codes, held[1], codes, test[1]
    linear = probe_table(*sides, probes=["linear"])
    nonlinear = probe_table(*sides, probes=["nonlinear"], within=False, seed=seed)
    joined = [{"both": np.hstack(list(each.values()))} for each in (held_codes, codes)]
    both = probe_table(joined[0], held[1], joined[1], test[1], probes=["linear"], within=False)
    # This probe has seen only the training correlation.
    shifted = probe_table(seen_codes, seen[1], codes, test[1], probes=["linear"], within=False)
    plain = model.decode(codes)
    return pd.concat([linear, nonlinear, both]).assign(
        reconstruction=np.mean(np.square(plain - test[0]), dtype="float64"),
        digit_after_shift=shifted.score[0],
        **_swaps(model, codes, plain, test[1], seen, seed),
    )


def _swaps(
    model: ObstructedAutoencoder,
    codes: dict[str, np.ndarray],
    plain: np.ndarray,
    labels: Labels,
    seen: Split,
    seed: int,
) -> dict[str, float]:
    """Give each digit the colour half of an image of another colour, and read the result."""
    donors = np.random.default_rng(seed).permutation(len(plain))
    rows = np.flatnonzero(labels["color"][donors] != labels["color"])[:_SWAPS]
    donors = donors[rows]
    swapped = model.decode({"digit": codes["digit"][rows], "color": codes["color"][donors]})
    reader = KNeighborsClassifier(3).fit(_grey(seen[0]), seen[1]["digit"])
    return {
        "plain_digit": reader.score(_grey(plain[rows]), labels["digit"][rows]),
        "swap_digit": reader.score(_grey(swapped), labels["digit"][rows]),
        "swap_color": np.mean(swapped.sum(axis=(1, 2)).argmax(1) == labels["color"][donors]),
    }


def _grey(images: np.ndarray) -> np.ndarray:
    return images.max(axis=3).reshape(len(images), -1)


# The erasers on fixed features: what `given` saves, and what the game adds at a low rank


def correlated_task() -> pd.DataFrame:
    """A classifier's worst group, after erasing a concept that goes with its task."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(_WIDTH, _WIDTH)))[0]

    def draw(correlation: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        task = rng.integers(2, size=_ROWS)
        concept = task ^ (rng.random(_ROWS) < (1 - correlation) / 2)
        signal = 2 * np.column_stack([task, concept]) - 1
        sources = np.pad(signal, ((0, 0), (0, _WIDTH - 2))) + rng.normal(0, _NOISE, (_ROWS, _WIDTH))
        return sources @ rotation, task, concept

    (x, task, concept), (test_x, test_task, test_concept) = draw(0.8), draw(0.0)
    maps = {"ideal": rotation.T[:, :1], "no erasure": np.eye(_WIDTH)}
    for kind in LEACE, RLACE:
        for suffix, given in ("", None), (" with given", task):
            eraser = kind()
            eraser.adapt(x, concept, given)
            maps[kind.__name__ + suffix] = eraser.matrix
    rows = []
    for method, matrix in maps.items():
        guess = LogisticRegression().fit(x @ matrix, task).predict(test_x @ matrix)
        labels = {"task": test_task, "concept": test_concept}
        worst = shift_report(labels, {**labels, "task": guess}).worst_group_accuracy
        rows.append((method, np.mean(guess == test_task), worst))
    table = pd.DataFrame(rows, columns=["method", "accuracy", "worst_group"])
    table.attrs["data"] = (
        f"Drawn, seed 0: a task and a concept of -1 or +1 in {_WIDTH} rotated dimensions, noise "
        f"deviation {_NOISE}. {_ROWS} rows at correlation 0.8 to fit, as many at 0 to score. "
        "The ideal reads the task's own direction alone."
    )
    return table


def low_rank() -> pd.DataFrame:
    """A fresh probe's held-out accuracy on ten classes, for ranks up to the sufficient 9."""
    x, digit = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    fitted, held = np.split(rng.permutation(len(x)), [1200])
    rows = []
    for rank in 1, 3, 6, 8, 9:
        basis = np.linalg.qr(rng.normal(size=(x.shape[1], rank)))[0]
        maps = {"random": np.eye(x.shape[1]) - basis @ basis.T}
        erasers: dict[str, Any] = {
            "inlp": INLP(rank),
            "closed_form_start": RLACE(rank, max_steps=0),
            "game": RLACE(rank),
            "game_from_random_start": RLACE(rank, start="random"),
        }
        for method, eraser in erasers.items():
            with warnings.catch_warnings(action="ignore", category=LeakWarning):
                eraser.adapt(x[fitted], digit[fitted])
            maps[method] = eraser.matrix
        row = {"rank": rank}
        for method, matrix in maps.items():
            sides = [d for i in (fitted, held) for d in ({"x": x[i] @ matrix}, {"digit": digit[i]})]
            probe = probe_table(*sides, probes=["linear"]).iloc[0]
            row |= {"chance": probe.chance, method: probe.score}
        rows.append(row)
    table = pd.DataFrame(rows)
    table.attrs["data"] = "scikit-learn's 8x8 digits, seed 0: 1,200 to adapt and fit, 597 to score."
    return table
