"""Time a warm run of `compare` on the census table's numeric columns, against a bare loop.

Run as `python tests/benchmarks/bench_warm_run.py ADULT_CSV` on a quiet machine. A warm run reuses a
compiled program. It builds its network, trains, scores ten checkpoints, calibrates and saves.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from bench_compare import numeric_census
from cmikeras._compare.contest import fit_all
from cmikeras._entrants.entry import choose_entrants
from cmikeras._entrants.setup import make_setup

from cmikeras._data.loading import load_task
from cmikeras._encoders.choice import make_encoder
from cmikeras.models import SubspaceModel
from cmikeras.models._training.stacks import fit_in_stacks

TURNS, SEEDS = 9, 3


def compiled_loop(task, recipe, step):
    """`step(x, labels)` on random training rows, all in one launch."""
    x, labels = task.rows(task.split["train"])
    x, labels = tf.constant(x[np.arange(len(x))]), tf.constant(np.stack([*labels.values()], 1))
    rows = np.random.default_rng(0).integers(len(x), size=(recipe.steps, recipe.batch_size))

    @tf.function(jit_compile=True)
    def loop(x, labels, rows):
        for index in tf.range(recipe.steps):
            step(tf.gather(x, rows[index]), tf.gather(labels, rows[index]))

    return lambda: loop(x, labels, rows)


def mean_loss(labels, logits):
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def bare(task, encoder, recipe):
    """Base's network and its optimizers, with nothing around them."""
    model = SubspaceModel(encoder.build(10, seed=0), task.groups.sizes, penalty=None, seed=0)
    model.compile(decay_steps=recipe.steps * (TURNS + 1))
    players = {getattr(model, name): own for name, own in model._players().items() if own}

    def step(x, labels):
        with tf.GradientTape() as tape:
            loss = mean_loss(labels, tf.stack([*model(x, training=True).values()], 1))
        for (optimizer, own), found in zip(
            players.items(), tape.gradient(loss, [*players.values()]), strict=True
        ):
            optimizer.apply(found, own)

    return compiled_loop(task, recipe, step)


def batched(task, recipe, seeds):
    """The same widths for several seeds at once, as batched matrix products."""
    widths = [task.inputs.x.shape[1], 50, 50, 10, 4]
    shapes = [(seeds, *pair) for pair in zip(widths, widths[1:], strict=False)]  # noqa: RUF007
    kernels = [keras.Variable(keras.random.normal(shape, stddev=0.01)) for shape in shapes]
    biases = [keras.Variable(np.zeros((seeds, 1, shape[2]), "float32")) for shape in shapes]
    optimizer = keras.optimizers.Adam(1e-5)
    optimizer.build(kernels + biases)

    def step(x, labels):
        with tf.GradientTape() as tape:
            z = tf.stack([tf.tanh(x)] * seeds)
            for index, (kernel, bias) in enumerate(zip(kernels, biases, strict=True)):
                z = tf.matmul(tf.nn.relu(z) if index in (1, 2) else z, kernel) + bias
            loss = mean_loss(tf.stack([labels] * seeds), tf.reshape(z, (seeds, -1, 2, 2)))
        optimizer.apply(tape.gradient(loss, kernels + biases), kernels + biases)

    return compiled_loop(task, recipe, step)


def seconds(job):
    """A job that times a part of itself returns that time."""
    start, own = time.perf_counter(), job()
    return own or time.perf_counter() - start


def main(path):
    table = numeric_census(path)
    labels = table[["income", "sex", "split"]]
    task = load_task(table.drop(columns=list(labels)).to_numpy("float32"), labels)
    encoder = make_encoder(None, task)
    setup = make_setup(task, encoder)
    recipe = setup.recipe

    def runs(*methods):
        with tempfile.TemporaryDirectory() as out:
            fit_all(
                task,
                choose_entrants(task, setup, methods)[0],
                range(SEEDS),
                Path(out),
                progress=False,
            )

    def training_alone():
        spent = []

        def timed(*arguments, **options):
            spent.append(seconds(lambda: fit_in_stacks(*arguments, **options)))

        with mock.patch("cmikeras._entrants.training.fit_in_stacks", timed):
            runs("base")
        return sum(spent)

    rivals = {
        "bare loop": (bare(task, encoder, recipe), 1),
        "Base run": (lambda: runs("base"), SEEDS),
        "its training and checkpoints": (training_alone, SEEDS),
        "four methods side by side": (lambda: runs("base", "weights", "logits", "dro"), 4 * SEEDS),
        "CMI run": (lambda: runs("cmi"), SEEDS),
        "one seed, batched form": (batched(task, recipe, 1), 1),
        "three seeds, batched": (batched(task, recipe, SEEDS), SEEDS),
    }
    first, *turns = (
        {name: seconds(job) / count for name, (job, count) in rivals.items()}
        for _ in range(TURNS + 1)
    )
    turns = pd.DataFrame(turns)
    table = {
        "seconds a run": turns.median(),
        "against the bare loop": turns.div(turns["bare loop"], axis=0).median(),
        "seconds to compile": (pd.Series(first) - turns.median()) * [n for _, n in rivals.values()],
    }
    print(f"{recipe.steps:,} steps, median of {TURNS} turns")
    print(pd.DataFrame(table).round(2).to_string())


if __name__ == "__main__":
    main(sys.argv[1])
