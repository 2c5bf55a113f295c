"""What `LogitAdjustment` and `CMIPenalty(nuisances=)` both promise, in any kind of model."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from cmikeras.layers import CMIPenalty, LogitAdjustment

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(48, 4)).astype("float32")
LABELS = {
    "y": np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5]),
    "site": np.where(np.arange(48) % 4, X[:, 1] > 0, -1),
    "year": 2020 + X[:, 2],  # All 2016 in bfloat16.
}
INPUTS = {"x": X, **LABELS}


@pytest.fixture(params=[LogitAdjustment, CMIPenalty])
def make(request):
    return functools.partial(request.param, {"y": 3}, nuisances={"year": "continuous", "site": 2})


def dense():
    return keras.layers.Dense(3, kernel_initializer=keras.initializers.GlorotUniform(0))


def functional(layer, eager=True):
    inputs = {name: keras.Input(value.shape[1:], name=name) for name, value in INPUTS.items()}
    model = keras.Model(inputs, layer(dense()(inputs["x"]), {n: inputs[n] for n in LABELS}))
    model.compile(keras.optimizers.SGD(0.1), LOSS, run_eagerly=eager)
    return model


def fit(model, inputs=INPUTS, epochs=2):
    model.fit(inputs, LABELS["y"], 48, epochs, shuffle=False, verbose=0)
    return np.asarray(model(INPUTS, training=False), "float32")


class Subclassed(keras.Model):
    def __init__(self, layer):
        super().__init__()
        self.dense, self.layer = dense(), layer

    def call(self, inputs, training=None):
        labels = {name: inputs[name] for name in LABELS} if training else None
        return self.layer(self.dense(inputs["x"]), labels, training=training)


def test_a_functional_model_a_subclass_and_a_tape_train_alike_and_serve_without_labels(make):
    subclassed, looped, optimizer = (
        Subclassed(make()),
        Subclassed(make()),
        keras.optimizers.SGD(0.1),
    )
    subclassed.compile(keras.optimizers.SGD(0.1), LOSS, run_eagerly=True)
    for _ in range(2):
        with tf.GradientTape() as tape:
            loss = LOSS(LABELS["y"], looped(INPUTS, training=True)) + sum(looped.losses)
        optimizer.apply(tape.gradient(loss, looped.trainable_weights), looped.trainable_weights)
    expected = looped({"x": X})
    np.testing.assert_array_equal(expected, looped.dense(X))
    for model in functional(make()), subclassed:
        np.testing.assert_allclose(fit(model), expected, atol=1e-5)
    plain = keras.Sequential([dense()])
    plain.compile(keras.optimizers.SGD(0.1), LOSS, run_eagerly=True)
    plain.fit(X, LABELS["y"], 48, 2, verbose=0)
    assert np.abs(plain(X) - expected).max() > 1e-3


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_trains_as_float32_does(make, policy):
    keras.config.set_dtype_policy(policy)
    try:
        model = functional(make())
    finally:
        keras.config.set_dtype_policy("float32")
    plain = functional(make())
    np.testing.assert_allclose(fit(model, epochs=1), fit(plain, epochs=1), atol=0.05)
    assert model(INPUTS, training=True).dtype == policy.removeprefix("mixed_")
    knots = [next(v for v in each.weights if "knots" in v.name) for each in (model, plain)]
    np.testing.assert_allclose(knots[0][:-1], knots[1][:-1])


def test_a_saved_model_trains_on_as_if_never_stopped(make, tmp_path):
    model = functional(make(name="cure"))
    fit(model)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(fit(loaded, epochs=1), fit(model, epochs=1))
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())
    assert list(loaded.get_layer("cure").nuisances) == ["year", "site"]


def test_the_released_file_opens_and_trains_on(fixtures):
    model = keras.saving.load_model(fixtures / "nuisance_layers.keras")
    expected = np.load(fixtures / "nuisance_layers.npz")
    np.testing.assert_allclose(model(INPUTS, training=False), expected["before"], atol=1e-5)
    np.testing.assert_allclose(fit(model, epochs=1), expected["after"], atol=1e-4)


def test_faulty_labels_are_refused(make):
    wrong = {**LABELS, "site": LABELS["y"]}
    with pytest.raises(ValueError, match="must be classes of"):
        make()(X[:, :3], wrong, training=True)
    with pytest.raises(ValueError, match="must be classes of"):
        fit(functional(make(), eager=False), {"x": X, **wrong})
    with pytest.raises(ValueError, match=r"absent \['year', 'site'\]"):
        make()(X[:, :3], {"y": LABELS["y"]}, training=True)
    with pytest.warns(UserWarning, match="pass `training=True`"):
        make()(X[:, :3], LABELS)
