"""How much of the harm of a correlation `CMIPenalty` undoes in a stock model, with its defaults.

Each task trains a Functional model with `compile("adam")` three ways: on correlated rows without
the layer and with it, and on uncorrelated rows without it. All are scored where the correlation is
gone or reversed. Choose settings with `--split validation`.
"""

import argparse
import functools

import keras
import numpy as np
import pandas as pd

from cmikeras import datasets, evaluation
from cmikeras.layers import CMIPenalty

STEPS = 4000


def digit_pairs(split, correlation, seed, source, offset=0.0):
    digits = datasets.load_mnist(split, source=source)
    pairs = datasets.digit_pairs(*digits, correlation, noise=0.6, seed=seed)
    return pairs.map(lambda x, labels: (x + offset, labels))


def toy(split, correlation, seed, source):
    mixing = np.random.default_rng(0).normal(size=(2, 2))
    return datasets.toy_task(correlation, mixing=mixing, batch_size=100, seed=seed)


def colored(split, correlation, seed, source):
    import tensorflow as tf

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


def trained(data, attributes, penalised, seed):
    keras.utils.set_random_seed(seed)
    x = keras.Input(data.element_spec[0].shape[1:], name="x")
    labels = {name: keras.Input((), dtype="int32", name=name) for name in attributes}
    hidden = [keras.layers.Dense(50, "relu") for _ in range(2)]
    latent = keras.Sequential([keras.layers.Flatten(), *hidden, keras.layers.Dense(10)])(x)
    if penalised:
        latent = CMIPenalty(attributes, seed=seed)(latent, labels)
    logits = {
        name: keras.layers.Dense(classes)(latent[:, 5 * k : 5 * k + 5])
        for k, (name, classes) in enumerate(attributes.items())
    }
    model = keras.Model({"x": x, **labels}, logits)
    loss = dict.fromkeys(attributes, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.compile("adam", loss, jit_compile=True, steps_per_execution=50)
    batches = data.map(lambda x, labels: ({"x": x, **labels}, labels))
    model.fit(batches, steps_per_epoch=STEPS, shuffle=False, verbose=0)
    return model


def measure(task, options):
    make, attributes, correlation, shifted = TASKS[task]
    held_out = make(options.split, 0, 100 + (options.split == "test"), options.mnist)
    x, labels = datasets.take(held_out, 10_000)
    ways = {"base": (correlation, False), "layer": (correlation, True), "uncorrelated": (0, False)}
    found = {}
    for way, (trained_at, penalised) in ways.items():
        for seed in range(options.seeds):
            data = make("train", trained_at, seed, options.mnist)
            logits = trained(data, attributes, penalised, seed)({"x": x, **labels}, training=False)
            found[way, seed] = evaluation.shift_report(labels, logits).accuracy_at(shifted)
    table = pd.Series(found).unstack().T
    base, layer, ideal = table.mean()[list(ways)]
    print(f"{task}, {options.split} accuracy at correlation {shifted}, by seed:\n{table.round(3)}")
    closed = (layer - base) / (ideal - base)
    print(f"Means {base:.3f}, {layer:.3f}, {ideal:.3f}. Gap closed: {closed:.0%}.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--mnist", help="a folder with all of MNIST; by default 5,000 digits")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.tasks:
        measure(name, arguments)
