"""How much of the harm of a correlation `CMIPenalty` undoes in a stock model, with its defaults.

Each task trains a Functional model with `compile("adam")`: on correlated rows without the layer and
with it, on uncorrelated rows, and in ways that show what limits the layer. All are scored where the
correlation is gone or reversed. Choose settings with `--split validation`.
"""

import argparse
import functools

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from cmikeras import datasets, evaluation
from cmikeras.layers import CMIPenalty, LogitAdjustment

STEPS = 4000


def digit_pairs(split, correlation, seed, source, offset=0.0):
    digits = datasets.load_mnist(split, source=source)
    pairs = datasets.digit_pairs(*digits, correlation, noise=0.6, seed=seed)
    return pairs.map(lambda x, labels: (x + offset, labels))


def toy(split, correlation, seed, source):
    mixing = np.random.default_rng(0).normal(size=(2, 2))
    return datasets.toy_task(correlation, mixing=mixing, batch_size=100, seed=seed)


def colored(split, correlation, seed, source):
    x, labels = datasets.colored_mnist(split, correlation=correlation, source=source, seed=seed)
    rows = tf.data.Dataset.from_tensor_slices((x[:, ::2, ::2], labels))
    return rows.shuffle(len(x), seed=seed).repeat().batch(100, drop_remainder=True)


# The data, its attributes, the correlation in training, and the one in the test.
TASKS = {
    "digits": (digit_pairs, {"left": 2, "right": 2}, 0.9, -0.9),
    "centred": (functools.partial(digit_pairs, offset=-0.5), {"left": 2, "right": 2}, 0.9, -0.9),
    "toy": (toy, {"s1": 2, "s2": 2}, 0.8, -0.8),
    "colored": (colored, {"digit": 10, "color": 3}, 0.95, 0.0),
}


# What each way changes of a model with one head on each subspace.
WAYS = {
    "base": {},
    "layer": {"weight": 2.0},
    "uncorrelated": {"correlated": False},
    "weights": {"balanced": True},
    "layer, one head": {"weight": 2.0, "heads": 1},
    "layer, weight 8": {"weight": 8.0},
    "layer, uncorrelated": {"weight": 2.0, "correlated": False},
    "adjustment": {"adjusted": True},
    "layer and adjustment": {"weight": 2.0, "adjusted": True},
}


def trained(make, attributes, seed, weight=0, heads=2, correlated=True, **cures):
    keras.utils.set_random_seed(seed)
    data = make(correlated)
    x = keras.Input(data.element_spec[0].shape[1:], name="x")
    labels = {name: keras.Input((), dtype="int32", name=name) for name in attributes}
    hidden = [keras.layers.Dense(50, "relu") for _ in range(2)]
    latent = keras.Sequential([keras.layers.Flatten(), *hidden, keras.layers.Dense(10)])(x)
    if weight:
        latent = CMIPenalty(attributes, weight=weight, seed=seed)(latent, labels)
    logits = {}
    for k, name in enumerate(list(attributes)[:heads]):
        logits[name] = keras.layers.Dense(attributes[name])(latent[:, 5 * k : 5 * k + 5])
        if cures.get("adjusted"):
            others = {other: size for other, size in attributes.items() if other != name}
            adjustment = LogitAdjustment({name: attributes[name]}, nuisances=others)
            logits[name] = adjustment(logits[name], labels)
    model = keras.Model({"x": x, **labels}, logits)
    loss = dict.fromkeys(logits, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.compile("adam", loss, jit_compile=True, steps_per_execution=50)
    weights = (
        group_weights(data, attributes)
        if cures.get("balanced")
        else np.ones(list(attributes.values()))
    )

    def for_fit(x, labels):
        rows = tf.gather_nd(weights.astype("float32"), tf.stack([labels[n] for n in attributes], 1))
        return {"x": x, **labels}, {n: labels[n] for n in logits}, dict.fromkeys(logits, rows)

    model.fit(data.map(for_fit), steps_per_epoch=STEPS, shuffle=False, verbose=0)
    return model


def scores(model, x, labels, shifted):
    """The mean accuracy at the test's correlation, and the first attribute's with even groups."""
    logits = model({"x": x, **labels}, training=False)
    first = next(iter(labels))
    right = pd.Series(np.argmax(logits[first], axis=1) == labels[first])
    both = evaluation.shift_report(labels, logits) if len(logits) > 1 else None
    return both and both.accuracy_at(shifted), right.groupby(list(labels.values())).mean().mean()


def measure(task, options):
    make, attributes, correlation, shifted = TASKS[task]

    def rows(split, correlation, seed, count):
        x, labels = datasets.take(make(split, correlation, seed, options.mnist), count)
        return x, {name: labels[name] for name in attributes}

    held_out = rows(options.split, 0, 100 + (options.split == "test"), 10_000)
    found = []
    for seed in range(options.seeds):
        seen = rows("train", correlation, seed, 20_000)

        def data(correlated, seed=seed):
            return make("train", correlation * correlated, seed, options.mnist)

        for way in options.ways:
            model = trained(data, attributes, seed, **WAYS[way])
            found.append(
                (way, *scores(model, *held_out, shifted), scores(model, *seen, shifted)[1])
            )
    columns = ["way", f"all at {shifted}", "first", "first, training rows"]
    table = pd.DataFrame(found, columns=columns).groupby("way", sort=False).mean()
    if {"base", "uncorrelated"} <= set(options.ways):
        gain = table.iloc[:, 0] - table.iloc[:, 0]["base"]
        table["gap closed"] = gain / gain["uncorrelated"]
    print(f"{task}, {options.split} accuracy:\n{table.round(3).to_string()}", flush=True)


def group_weights(data, attributes):
    labels = datasets.take(data, 20_000)[1]
    counts = pd.crosstab(*(labels[name] for name in attributes)).to_numpy()
    return counts.mean() / counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--ways", nargs="+", default=list(WAYS), choices=WAYS)
    parser.add_argument("--mnist", help="a folder with all of MNIST; by default 5,000 digits")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.tasks:
        measure(name, arguments)
