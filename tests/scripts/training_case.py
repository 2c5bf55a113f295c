"""One small training job, which the tests repeat on other backends, replicas and workers.

Usage: training_case.py OUT [--replicas N] [--backup DIR] [--die-after EPOCH] [--load FILE] ...
"""

import argparse
import os
import signal
import sys

parser = argparse.ArgumentParser()
parser.add_argument("out")
parser.add_argument("--replicas", type=int, default=1, help="how many logical CPUs")
parser.add_argument("--cases", nargs="*", default=["subspace", "autoencoder", "pipeline", "layers"])
parser.add_argument("--backup")
parser.add_argument("--die-after", type=int)
parser.add_argument("--load", help="a saved model, whose predictions are added")
parser.add_argument("--without-tensorflow", action="store_true")
options = parser.parse_args()
if options.without_tensorflow:
    sys.modules["tensorflow"] = None

import keras  # noqa: E402
import numpy as np  # noqa: E402

import cmikeras  # noqa: E402

assert "cmikeras.datasets" not in sys.modules

if options.replicas > 1:
    import tensorflow as tf

    parts = [tf.config.LogicalDeviceConfiguration()] * options.replicas
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    strategy = tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU"))
else:
    strategy = cmikeras.distribute.default_strategy()

# 97 rows in batches of 32: the last batch has one row, and leaves one replica with none.
random = np.random.default_rng(0)
X = random.normal(size=(97, 6)).astype("float32")
COMPLETE = {"a": (X[:, 0] > 0).astype(int), "b": np.digitize(X[:, 1], [-0.5, 0.5])}
LABELS = cmikeras.datasets.hide_labels({**COMPLETE, "c": X[:, 2]}, 0.8, seed=0)


def dense(inputs, outputs):
    layer = keras.layers.Dense(outputs, "tanh", kernel_regularizer="l2")
    return keras.Sequential([keras.Input((inputs,)), layer])


def from_a_common_start(model):
    """Backends draw different initial weights from one seed."""
    start = np.random.default_rng(1)
    for weight in model.trainable_weights:
        weight.assign(start.normal(0, 0.3, weight.shape))
    return model


def callbacks(case):
    def die(epoch, logs):
        if epoch + 1 == options.die_after:
            os.kill(os.getpid(), signal.SIGKILL)

    found = [cmikeras.callbacks.Backup(f"{options.backup}/{case}")] if options.backup else []
    return [*found, keras.callbacks.LambdaCallback(on_epoch_end=die)]


def outcome(model, history):
    found = {f"weight{i}": weight for i, weight in enumerate(model.get_weights())}
    return {**found, "loss": history.history["loss"][-1], "epochs": len(history.epoch)}


def subspace(balance="dro"):
    with strategy.scope():
        penalty = cmikeras.penalties.CMI(warmup_steps=0, hidden_units=[8])
        model = cmikeras.models.SubspaceModel(
            dense(6, 6),
            {"a": 2, "b": 3, "c": "continuous"},
            penalty=penalty,
            balance=balance,
            seed=0,
        )
        from_a_common_start(model)
        # Plain SGD, since Adam would hide a wrongly scaled gradient.
        sgd = [keras.optimizers.SGD(0.02, momentum=0.5) for _ in range(3)]
        metrics = {"a": [keras.metrics.TruePositives(name="hits")]}
        model.compile(sgd[0], metrics=metrics, head_optimizer=sgd[1], adversary_optimizer=sgd[2])
    weights = {"sample_weight": np.arange(97) % 3, "class_weight": {"b": {1: 2.0}}}
    history = model.fit(X, LABELS, 32, 4, 0, callbacks(balance), **weights)
    found = {**outcome(model, history), "logits": model.predict(X)["b"]}
    found["hits"] = history.history["a_hits"][-1]
    try:
        model.fit(X, LABELS, 33, epochs=0, verbose=0)
    except ValueError as error:
        print(error)
    return found


def joint():
    return subspace("joint")


def autoencoder():
    with strategy.scope():
        model = cmikeras.models.ObstructedAutoencoder(
            dense(6, 8), dense(8, 6), {"a": 2, "b": 3}, eraser="leace", seed=0
        )
        from_a_common_start(model).compile(keras.optimizers.SGD(0.1))
    return outcome(model, model.fit(X, COMPLETE, batch_size=32, epochs=2, verbose=0))


def pipeline():
    with strategy.scope():
        model = cmikeras.models.SubspaceModel(dense(6, 4), {"a": 2, "b": 3}, penalty=None, seed=0)
        from_a_common_start(model).compile()
    data = cmikeras.datasets.resample(X, COMPLETE, 0.5, batch_size=16, seed=0)
    return outcome(model, model.fit(data, steps_per_epoch=3, epochs=2, verbose=0))


def stock():
    """`CMIPenalty` in a Functional model. Keras' own loss needs even shares of a batch."""
    x, labels = X[:96], {name: column[:96] for name, column in LABELS.items()}
    with strategy.scope():
        inputs = {"x": keras.Input((6,), name="x")}
        given = {name: keras.Input((), name=name) for name in labels}
        options = {"warmup_steps": 1, "ramp_steps": 3, "hidden_units": [8], "seed": 0}
        penalty = cmikeras.layers.CMIPenalty({"a": 2, "b": 3, "c": "continuous"}, **options)
        model = keras.Model(inputs | given, penalty(dense(6, 6)(inputs["x"]), given))
        from_a_common_start(model).compile(keras.optimizers.SGD(0.002, momentum=0.5), "mse")
    history = model.fit({"x": x, **labels}, x, 24, epochs=2, shuffle=False, verbose=0)
    return {**outcome(model, history), "accuracy": history.history["adversary_accuracy"][-1]}


def nuisances():
    """`CMIPenalty(nuisances=)` on a latent, and `LogitAdjustment` on the logits after it."""
    x, labels = X[:96], {name: column[:96] for name, column in LABELS.items()}
    with strategy.scope():
        inputs = {"x": keras.Input((6,), name="x")}
        given = {name: keras.Input((), name=name) for name in labels}
        penalty = cmikeras.layers.CMIPenalty({"c": "continuous"}, nuisances={"a": 2})
        adjustment = cmikeras.layers.LogitAdjustment(
            {"b": 3}, nuisances={"a": 2, "c": "continuous"}, decay=0.1
        )
        logits = dense(4, 3)(penalty(dense(6, 4)(inputs["x"]), given))
        model = keras.Model(inputs | given, adjustment(logits, given))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        from_a_common_start(model).compile(keras.optimizers.SGD(0.05, momentum=0.5), loss)
    y = COMPLETE["b"][:96]
    history = model.fit({"x": x, **labels}, y, 24, epochs=2, shuffle=False, verbose=0)
    return {**outcome(model, history), "correlation": history.history["partial_correlation"][-1]}


def default_batches():
    """None of them divides by three."""
    with strategy.scope():
        model = cmikeras.models.SubspaceModel(dense(6, 4), {"a": 2, "b": 3}, penalty=None, seed=0)
        from_a_common_start(model).compile()
    return outcome(model, model.fit(X, COMPLETE, validation_data=(X, COMPLETE), verbose=0))


def layers():
    with strategy.scope():
        shuffle = cmikeras.layers.ConditionalShuffle(seed=0)
        prior = cmikeras.layers.JointPrior({"a": 2, "b": 3})
        erasers = [cmikeras.layers.LEACE(), cmikeras.layers.RLACE(seed=0), cmikeras.layers.INLP()]
    found = {"shuffled": [keras.ops.convert_to_numpy(shuffle(X, LABELS["b"])) for _ in range(2)]}
    logits = {"a": X[:, 0], "b": X[:, 1:4]}
    prior.calibrate(logits, {"a": COMPLETE["a"] ^ (X[:, 5] > 0.5), "b": COMPLETE["b"]})
    prior.adapt(logits)
    found["JointPrior"] = keras.ops.convert_to_numpy(prior(logits)["b"])
    for eraser in erasers:
        eraser.adapt(X, COMPLETE["a"])
        found[type(eraser).__name__] = keras.ops.convert_to_numpy(eraser(X))
    return found


results = {}
for case in options.cases:
    results |= {f"{case}/{key}": value for key, value in globals()[case]().items()}
if options.load:
    loaded = keras.saving.load_model(options.load)
    results |= {f"loaded/{key}": value for key, value in loaded.predict(X).items()}
    if keras.config.backend() == "torch":
        try:
            loaded.fit(X, LABELS)
        except NotImplementedError as error:
            print(error)
np.savez(options.out, **results)
