"""`CMIPenalty` with `nuisances`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from cmikeras.layers import CMIPenalty

NUMBERS = {"attributes": {"y": "continuous"}, "nuisances": {"a": "continuous"}}


def draw(rows, correlation=0.8, seed=0):
    """A noisy feature of the target, and a clear one of the nuisance."""
    y, other, noise = np.random.default_rng(seed).normal(size=(3, rows)).astype("float32")
    a = correlation * y + (1 - correlation**2) ** 0.5 * other
    return np.c_[y + 0.7 * noise, a], {"y": y, "a": a}


def push(layer, values, labels, upstream):
    """What the layer adds to the gradient."""
    values = tf.constant(values, "float32")
    with tf.GradientTape() as tape:
        tape.watch(values)
        output = layer(values, labels, training=True)
    np.testing.assert_array_equal(output, values)
    upstream = tf.constant(upstream, "float32")
    return (tape.gradient(output, values, upstream) - upstream).numpy()


def test_with_its_defaults_a_stock_regression_drops_the_nuisance_whatever_the_loss_weighs():
    keras.utils.set_random_seed(0)
    x, given, dense = keras.Input((2,)), {n: keras.Input(()) for n in "ya"}, keras.layers.Dense(1)
    model = keras.Model((x, given), CMIPenalty(**NUMBERS)(dense(x), given))
    adam = keras.optimizers.Adam(0.004)
    model.compile(adam, "mse", loss_weights=1000.0, jit_compile=True, steps_per_execution=100)
    rows, labels = draw(100_000)
    history = model.fit((rows, labels), labels["y"], 100, shuffle=False, verbose=0).history
    own, nuisance = dense.kernel.numpy()[:, 0]
    # Least squares gives 0.42 and 0.46, and without the nuisance 0.67 and 0.
    assert own > 0.58 and abs(nuisance) < 0.08
    assert history["partial_correlation"][-1] < 0.15


def test_the_push_follows_the_loss_and_ignores_the_units_of_output_and_labels():
    x, labels = draw(256)
    upstream = np.random.default_rng(1).normal(size=x.shape)
    plain = push(CMIPenalty(**NUMBERS), x, labels, upstream)
    assert np.corrcoef(plain[:, 1], labels["a"] - 0.8 * labels["y"])[0, 1] > 0.8
    in_other_units = {"y": 2000 + 30 * labels["y"], "a": 1e-4 * labels["a"]}
    found = push(CMIPenalty(**NUMBERS), 2000 + 30 * x, in_other_units, 1e-5 * upstream)
    np.testing.assert_allclose(1e5 * found, plain, atol=0.02 * np.abs(plain).max())


def test_what_goes_with_the_nuisance_only_through_the_target_is_left_alone():
    x, labels = draw(8000)
    found = push(CMIPenalty(**NUMBERS), x, labels, np.ones(x.shape)).std(axis=0)
    assert found[0] < 0.1 * found[1]


def test_rows_that_lack_a_label_are_not_pushed():
    x, labels = draw(60)
    labels["y"][:10] = np.nan
    labels["a"] = np.where(np.arange(60) < 50, labels["a"] > 0, -1)
    layer = CMIPenalty({"y": "continuous"}, nuisances={"a": 2})
    found = push(layer, x[:, 1], labels, np.ones(60))
    assert found[10:50].all() and not found[:10].any() and not found[50:].any()
    blank = {"y": np.full(60, np.nan), "a": np.full(60, -1)}
    assert not push(layer, x[:, 1], blank, np.ones(60)).any()
    assert all(np.isfinite(weight).all() for weight in layer.get_weights())


def test_the_warm_up_holds_the_push_back():
    (x, labels), layer = draw(64), CMIPenalty(**NUMBERS, warmup_steps=1, ramp_steps=1)
    assert [push(layer, x, labels, np.ones(x.shape)).any() for _ in range(2)] == [False, True]
    assert layer.warmed_up


def test_bad_input_is_explained():
    with pytest.raises(ValueError, match="no subspaces"):
        CMIPenalty(**NUMBERS, subspace_dims=[2])
    with pytest.raises(ValueError, match="shape is known"):
        CMIPenalty(**NUMBERS)(keras.Input((None, 3)))


def test_a_wide_relu_latent_on_few_rows_of_many_classes_stays_alive_and_gains():
    def rows(count, link, seed):
        random = np.random.default_rng(seed)
        y = np.arange(count) % 10
        a = np.where(random.random(count) < link, y // 2, random.integers(5, size=count))
        x = 3 * np.c_[np.eye(10)[y], np.eye(5)[a]] + random.normal(size=(count, 15))
        return x.astype("float32"), {"y": y, "a": a}

    def trained(**options):
        keras.utils.set_random_seed(0)
        x, given = keras.Input((15,)), {name: keras.Input(()) for name in "ya"}
        latent, head = keras.layers.Dense(64, "relu")(x), keras.layers.Dense(10)
        penalty = CMIPenalty({"y": 10}, nuisances={"a": 5}, **options)
        model = keras.Model((x, given), head(penalty(latent, given)))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(0.01), loss, steps_per_execution=100)
        features, labels = keras.tree.map_structure(
            lambda each: np.concatenate([each] * 50), rows(400, 0.9, 0)
        )
        model.fit((features, labels), labels["y"], 40, shuffle=False, verbose=0)
        features, labels = rows(3000, 0, 1)
        codes = keras.Model(x, latent)(features)
        return np.mean(np.argmax(head(codes), axis=1) == labels["y"]), np.any(codes, axis=0).mean()

    (plain, _), (cured, alive) = trained(weight=0), trained()
    assert cured > plain + 0.05 and alive > 0.9


def test_the_push_on_a_latent_does_not_grow_with_its_width_nor_single_out_faint_units():
    x, labels = draw(256)
    found = [
        push(CMIPenalty(**NUMBERS), np.tile(x, n), labels, np.ones((256, 2 * n))) for n in (1, 50)
    ]
    np.testing.assert_allclose(found[1][:, :2], found[0], atol=1e-3)
    faint = push(CMIPenalty(**NUMBERS), x * [1, 1e-3], labels, np.ones(x.shape))
    assert faint[:, 1].std() < 0.01 * found[0][:, 1].std()


@pytest.mark.parametrize("roles", [NUMBERS, {"attributes": dict.fromkeys("ya", "continuous")}])
def test_the_log_shows_a_dead_latent_as_the_worst(roles):
    latent, labels = np.random.default_rng(0).random((256, 20), "float32"), draw(256)[1]
    logs = []
    for alive in 20, 1:
        layer = CMIPenalty(**roles)
        layer(latent * (np.arange(20) < alive), labels, training=True)
        logs.append(float(layer.metrics[0].result()))
    assert logs[0] < 0.6 and logs[1] == 1
