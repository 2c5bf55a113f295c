"""Time the training step on digit pairs, with the paper's MLP and batch 100.

Rivals take turns within one run. Each figure is the median over the turns, with its quartiles, and
a ratio compares times from the same turn. Run it on a quiet machine.
"""

import argparse
import contextlib
import importlib.util
import multiprocessing
import time
import warnings
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from memory import peak_megabytes

from cmikeras import datasets
from cmikeras._encoders.networks import mlp
from cmikeras.experiments._catalogue import store
from cmikeras.layers import CMIPenalty
from cmikeras.models import SubspaceModel
from cmikeras.penalties import CMI

ON_TENSORFLOW = keras.config.backend() == "tensorflow"
SHAPE = (32, 64, 1)
TURNS = 61  # Many short ones, since a shared host can slow down by a third for seconds on end.


def batch(rows=100, attributes=2, classes=2):
    random = np.random.default_rng(0)
    labels = {f"a{k}": random.integers(0, classes, rows, "int32") for k in range(attributes)}
    return random.random((rows, *SHAPE), "float32"), labels


def cached(data):
    if ON_TENSORFLOW:
        import tensorflow as tf

        from cmikeras._core.tf_data import untuned

        return lambda: tf.data.Dataset.from_tensors(data).repeat().with_options(untuned())
    return lambda: (data for _ in range(10**9))


class Clock(keras.callbacks.Callback):
    """Times the second epoch, so that the set-up of `fit` is left out."""

    def on_epoch_begin(self, epoch, logs=None):
        self.start = time.perf_counter()

    def on_epoch_end(self, epoch, logs=None):
        self.seconds = time.perf_counter() - self.start


def timer(model, data, steps):
    def seconds_a_step():
        clock = Clock()
        model.fit(
            data(), steps_per_epoch=steps, epochs=2, callbacks=[clock], shuffle=False, verbose=0
        )
        return clock.seconds / steps

    return seconds_a_step


def with_custom_layer(shape, width):
    """The same network, but its steps cannot share an XLA launch."""
    identity = keras.layers.Lambda(lambda z: z)
    return keras.Sequential([keras.Input(shape), mlp(shape, width), identity])


def ours(
    penalty="cmi", rows=100, attributes=2, classes=2, data=None, names=None, network=mlp, **options
):
    one = batch(rows, attributes, classes)
    kinds = dict.fromkeys(names or one[1], classes)
    encoder, balance = network(SHAPE, 5 * attributes), options.pop("balance", None)
    model = SubspaceModel(encoder, kinds, penalty=penalty, balance=balance, seed=0)
    model.compile(**options)
    return timer(model, data or cached(one), 25 if rows > 100 or attributes > 2 else 100)


def stripped_down():
    """CMI with parts taken out, so that the differences between them profile a step."""
    return {
        "CMI, frozen linear adversaries": ours(CMI(hidden_units=(), trainable=False)),
        "CMI, frozen adversaries": ours(CMI(trainable=False)),
    }


def stock(jit_compile, penalised=False):
    x, labels = batch()
    inputs = keras.Input(SHAPE)
    z = mlp(SHAPE)(inputs)
    if penalised:
        given = {name: keras.Input((), dtype="int32") for name in labels}
        z = CMIPenalty(dict.fromkeys(labels, 2), seed=0)(z, given)
        inputs, x = (inputs, given), (x, labels)
    heads = {n: keras.layers.Dense(2)(z[:, 5 * k : 5 * k + 5]) for k, n in enumerate(labels)}
    model = keras.Model(inputs, heads)
    model.compile(
        "adam",
        loss={name: keras.losses.SparseCategoricalCrossentropy(from_logits=True) for name in heads},
        metrics={name: ["accuracy"] for name in heads},
        jit_compile=jit_compile,
        steps_per_execution=50 if ON_TENSORFLOW else 1,
    )
    return timer(model, cached((x, labels)), 100)


def serve_pytorch(pipe):
    """PyTorch gets its own process, as its thread pools and libraries clash with TensorFlow's."""
    from torch_baseline import make_step

    step = make_step(*batch())
    with contextlib.suppress(EOFError):
        while pipe.recv():
            start = time.perf_counter()
            for _ in range(50):
                step()
            pipe.send((time.perf_counter() - start) / 50)


def pytorch():
    pipe, other = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(
        target=serve_pytorch, args=(other,), daemon=True
    ).start()

    def seconds_a_step():
        pipe.send(True)
        return pipe.recv()

    return seconds_a_step


def three_at_once(pairs):
    """Three CMI models stepping on one live batch in one XLA program; seconds for each model."""
    import tensorflow as tf

    from cmikeras.models._training.on_tensorflow import in_stacks, through_stack

    models = [SubspaceModel(mlp(SHAPE), {"left": 2, "right": 2}, seed=seed) for seed in range(3)]
    for model in models:
        model.compile()

    @tf.function(autograph=False)
    def step(data):
        for model in models:
            model.train_step(data)

    stacked = tf.function(partial(through_stack, step), jit_compile=True, autograph=False)
    steps = tf.function(partial(in_stacks, stacked), autograph=False)

    def seconds_a_step():
        iterator, start = iter(pairs), time.perf_counter()
        steps(iterator, tf.constant(100))
        return (time.perf_counter() - start) / 300

    return seconds_a_step


def time_in_turns(rivals):
    """Milliseconds a step: a column for each rival, and a row for each turn after a warm-up."""
    turns = [{name: rival() for name, rival in rivals.items()} for _ in range(TURNS + 1)]
    return 1000 * pd.DataFrame(turns[1:])


def summary(what, unit, turns):
    return what, unit, *turns.quantile([0.5, 0.25, 0.75])


def step_times():
    """The rivals that differ least take their turns closest to CMI's."""
    rivals = stripped_down() | {"Joint": ours(None, balance="joint"), "Base": ours(None)}
    if ON_TENSORFLOW:
        rivals["stock Keras, no XLA"] = stock(False)
    rivals |= {"stock Keras, XLA": stock(True), "CMI": ours()}
    rivals["stock Keras with CMIPenalty"] = stock(True, penalised=True)
    variants = {}
    if ON_TENSORFLOW:
        live = datasets.digit_pairs(*datasets.load_mnist("train"), 0.9, seed=0)
        variants["CMI, live data"] = ours(data=lambda: live, names=["left", "right"])
    variants["CMI, 100 classes"] = ours(classes=100)
    if ON_TENSORFLOW:
        variants["CMI, live data, three at once"] = three_at_once(live)
        variants["CMI, custom layer"] = ours(network=with_custom_layer)
        variants["CMI, no XLA"] = ours(jit_compile=False)
    variants |= {"CMI, 20 attributes": ours(attributes=20), "CMI, batch 1,000": ours(rows=1000)}
    if importlib.util.find_spec("torch"):
        variants["PyTorch CMI"] = pytorch()
    ms = time_in_turns(rivals | variants)
    ms["stock Keras, best"] = ms[ms.filter(like="stock Keras,").median().idxmin()]
    pairs = [(top, "stock Keras, best") for top in ("CMI", "Base", "stock Keras with CMIPenalty")]
    pairs += [("Joint", "Base"), *((name, "CMI") for name in variants)]
    rows = [summary(name, "ms a step", turns) for name, turns in ms.items()]
    rows += [summary(f"{top} / {bottom}", "ratio", ms[top] / ms[bottom]) for top, bottom in pairs]
    return [*rows, ("all rivals in one process", "peak MB", peak_megabytes())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, help="a CSV file for the figures")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # The labels are random, so no model learns.
    columns = ["what", "unit", "value", "lower quartile", "upper quartile"]
    table = pd.DataFrame(step_times(), columns=columns).round(2)
    table.attrs["settings"] = f"MLP 50-50-10, batch 100, median of {TURNS} turns, wall clock"
    print(table.to_string(index=False))
    if options.store:
        store(table, options.store, "make bench")


if __name__ == "__main__":
    main()
