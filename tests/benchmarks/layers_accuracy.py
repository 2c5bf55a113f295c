"""Each cure for a nuisance in a stock model, with `compile("adam")` and the layers' defaults.

Models train where target and nuisance go together, and are scored where they do not: classes by
accuracy, and numbers by the root mean squared error. Choose settings with `--split validation`.
"""

import argparse
import dataclasses
import functools
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from shortcut_tasks import CLASSES, NUMBERS

from cmikeras import experiments
from cmikeras.experiments._catalogue import store
from cmikeras.layers import LEACE, CMIPenalty, LogitAdjustment

BATCH = 128
OWN_SETTINGS = {"spoken digits": (32, 2e-3)}  # The batch and the rate, for so few rows.
TASKS = CLASSES | NUMBERS
FOR_CLASSES = ["base", "weights", "adjustment", "adjustment, 10% labelled"]
FOR_NUMBERS = ["base", "weights", "penalty", "uncorrelated"]
ON_FEATURES = ["erased", "erased, given", "penalty on features"]
ON_LATENT = ["base", "weights", "adjustment", "penalty on features", "subspaces"]
WAYS = list(dict.fromkeys(FOR_CLASSES + FOR_NUMBERS + ON_FEATURES + ON_LATENT))


def trunk(network, shape):
    if network == "mlp":
        stack = [layers.Flatten(), layers.Dense(128, "relu")]
    else:
        stack = [layers.Conv2D(width, 3, 2, activation="relu") for width in (16, 32)]
        stack.append(layers.Flatten())
    return keras.Sequential([keras.Input(shape), *stack, layers.Dense(64, "relu")])


def head(rows):
    kind = rows.kinds()[0]
    if kind != "continuous":
        return layers.Dense(kind)
    units = layers.Rescaling(float(rows.y.std()), float(rows.y.mean()))
    return keras.Sequential([layers.Dense(1), units])


def compiled(body, rows, way, rate=1e-3, **options):
    """`body` with a head: the model to train, and the one to serve, which needs no labels."""
    kind, nuisance = rows.kinds()
    roles = {"attributes": {"y": kind}, "nuisances": {"a": nuisance}}
    x, top = keras.Input(rows.x.shape[1:]), head(rows)
    given = {name: keras.Input((), dtype=getattr(rows, name).dtype.name) for name in "ya"}
    features = body(x)
    output = top(features[:, :32] if way == "subspaces" else features)
    served = keras.Model(x, output)
    if way == "penalty":
        output = CMIPenalty(**roles)(output, given)
    elif way == "penalty on features":
        output = top(CMIPenalty(**roles)(features, given))
    elif way.startswith("adjustment"):
        output = LogitAdjustment(**roles)(output, given)
    elif way == "subspaces":  # Half of the latent for each, and a head for the nuisance too.
        latent = CMIPenalty({"y": kind, "a": nuisance})(features, given)
        output = {"y": top(latent[:, :32]), "a": layers.Dense(nuisance)(latent[:, 32:])}
    model = keras.Model((x, given), output)
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    loss = keras.tree.map_structure(lambda _: "mse" if kind == "continuous" else entropy, output)
    model.compile(keras.optimizers.Adam(rate), loss, **options)
    return model, served


def train(body, rows, way, steps, seed, batch=BATCH, rate=1e-3):
    xla = not any(isinstance(each, layers.Conv2D) for each in getattr(body, "layers", ()))
    model, served = compiled(body, rows, way, rate, jit_compile=xla, steps_per_execution=50)
    labels = {"y": rows.y, "a": rows.a}
    if way.endswith("10% labelled"):
        kept = np.random.default_rng(seed + 100).random(len(rows.a)) < 0.1
        labels["a"] = np.where(kept, rows.a, -1)
    weights = rows.weights() if way == "weights" else np.ones(len(rows.y), "float32")
    targets = (labels,) if way == "subspaces" else (rows.y, weights)
    data = batches(((rows.x, labels), *targets), len(weights), batch, steps, seed)
    model.fit(data, steps_per_epoch=steps, shuffle=False, verbose=0)
    return served


def batches(arrays, rows, batch, steps, seed):
    """Shuffled epochs, end to end, so that all batches are full."""
    random = np.random.default_rng(seed)
    order = np.concatenate([random.permutation(rows) for _ in range(steps * batch // rows + 1)])
    indices = tf.data.Dataset.from_tensor_slices(order[: steps * batch].reshape(steps, batch))
    tensors = tf.nest.map_structure(tf.constant, arrays)
    return indices.map(lambda i: tf.nest.map_structure(lambda t: tf.gather(t, i), tensors))


def trial(task, network, way, seed, split, paths):
    make, steps = TASKS[task]
    rows, held_out = make("train", way != "uncorrelated", seed, paths), make(split, 0, 0, paths)
    keras.utils.set_random_seed(seed)
    body = trunk(network, rows.x.shape[1:])
    model = train(body, rows, way, steps, seed, *OWN_SETTINGS.get(task, ()))
    if way.startswith("erased"):  # A new head, on the ordinary model's frozen features.
        features, eraser = np.asarray(body(rows.x)), LEACE()
        eraser.adapt(features, rows.a, given=rows.y if way == "erased, given" else None)
        top = train(eraser, dataclasses.replace(rows, x=features), way, steps, seed)
        model = keras.Sequential([body, top])
    outputs, weights = np.asarray(model(held_out.x)), held_out.weights()
    if task in CLASSES:
        return {"score": float(np.average(outputs.argmax(axis=1) == held_out.y, weights=weights))}
    return {"score": float(np.average((outputs[:, 0] - held_out.y) ** 2, weights=weights) ** 0.5)}


def planned(task, network):
    if task in ("spoken digits", "income"):
        return ON_LATENT if (network == "convnet") == (task == "spoken digits") else []
    if network == "convnet":
        return FOR_CLASSES if task in CLASSES else []
    ways = FOR_CLASSES if task in CLASSES else FOR_NUMBERS
    return [*ways, *ON_FEATURES, "subspaces"] if task == "3 colours" else ways


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", help="a folder with all of MNIST")
    parser.add_argument("--utk", help="a folder with UTKFace's pictures")
    parser.add_argument("--earnings", help="CPSSW8.csv of Rdatasets")
    parser.add_argument("--spoken", help="the recordings of the Free Spoken Digit Dataset")
    parser.add_argument("--adult", help="the census table, with the columns income and sex")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--networks", nargs="+", default=["mlp", "convnet"])
    parser.add_argument("--ways", nargs="+", default=WAYS, choices=WAYS)
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--runs", type=Path, help="a folder that keeps finished runs")
    parser.add_argument("--store", type=Path, help="a CSV file for the scores")
    options = parser.parse_args()
    grid = [
        {"task": task, "network": network, "way": way, "seed": seed}
        for task in options.tasks
        for network in options.networks
        for way in planned(task, network)
        for seed in range(options.seeds)
        if way in options.ways
    ]
    paths = {
        name: getattr(options, name) for name in ("mnist", "utk", "earnings", "spoken", "adult")
    }
    run = functools.partial(trial, split=options.split, paths=paths)
    table = experiments.sweep(run, grid, directory=options.runs)
    means = table.pivot_table("score", ["task", "network"], "way", sort=False)
    print(means.round(3).to_string())
    if options.store:
        table.attrs["data"] = f"{options.tasks}, scored on the {options.split} split"
        store(table, options.store, "python tests/benchmarks/layers_accuracy.py")


if __name__ == "__main__":
    main()
