import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

from cmikeras import evaluation
from cmikeras.layers import CMIPenalty

PAIR = {"z": 2, "a": 2}  # Not in alphabetical order.
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
QUICK = {"warmup_steps": 1, "ramp_steps": 2, "hidden_units": [4], "seed": 0}


def draw(rows, correlation=0.9, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.integers(2, size=rows)
    a = np.where(rng.random(rows) < (1 + correlation) / 2, z, 1 - z)
    x = 2 * np.c_[z, a] - 1 + rng.normal(size=(rows, 2))
    return x.astype("float32"), {"z": z, "a": a}


def parts():
    keras.utils.set_random_seed(0)
    return keras.layers.Dense(4), [keras.layers.Dense(2) for _ in PAIR]


def outputs(heads, latent):
    return {name: heads[i](latent[:, 2 * i : 2 * i + 2]) for i, name in enumerate(PAIR)}


def functional(penalty, **options):
    encoder, heads = parts()
    x, labels = keras.Input((2,), name="x"), {name: keras.Input((1,), name=name) for name in PAIR}
    model = keras.Model({"x": x, **labels}, outputs(heads, penalty(encoder(x), labels)))
    model.compile("adam", dict.fromkeys(PAIR, LOSS), **{"run_eagerly": True, **options})
    return model


def fit(model, x, labels, **options):
    return model.fit({"x": x, **labels}, labels, verbose=0, shuffle=False, **options)


@pytest.mark.filterwarnings("error:The subspaces of")
def test_with_its_defaults_a_stock_model_stops_leaning_on_the_correlation():
    worst, (x, labels) = {}, draw(10_000, 0, seed=1)
    for name, options in {"without": {"weight": 0}, "with": {}}.items():
        penalty = CMIPenalty(PAIR, seed=0, **options)
        model = functional(penalty, run_eagerly=False, jit_compile=True, steps_per_execution=50)
        history = fit(model, *draw(50_000), batch_size=100, epochs=8).history
        logits = model.predict({"x": x, **labels}, batch_size=10_000, verbose=0)
        report = evaluation.shift_report(labels, logits)
        worst[name] = report.worst_group_accuracy, history["adversary_accuracy"][-1]
    assert worst["without"][0] < 0.3 and worst["with"][0] > 0.55  # The ideal is 0.71.
    assert worst["without"][1] > worst["with"][1] + 0.03 > 0.5


def test_each_player_gets_the_gradient_of_its_own_loss_alone():
    latent, labels = tf.constant(np.tile(draw(64)[0], 2)), draw(64)[1]

    def gradients(weight):
        layer = CMIPenalty(PAIR, weight=weight, warmup_steps=0, seed=0)
        with tf.GradientTape() as tape:
            tape.watch(latent)
            assert layer(latent, labels, training=True) is latent
            loss = sum(layer.losses)
        return tape.gradient(loss, [latent, *layer.trainable_weights])

    none, once, twice = map(gradients, [0, 1, 2])
    assert not np.any(none[0]) and np.any(once[0]) and np.any(none[1])
    np.testing.assert_allclose(twice[0], 2 * once[0], atol=1e-7)
    for without, penalised in zip(none[1:], twice[1:], strict=True):
        np.testing.assert_array_equal(without, penalised)


def test_a_functional_model_a_subclass_and_a_tape_train_alike():
    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder, self.heads = parts()
            self.penalty = CMIPenalty(PAIR, **QUICK)

        def call(self, inputs, training=None):
            labels = {name: inputs[name] for name in PAIR}
            return outputs(self.heads, self.penalty(self.encoder(inputs["x"]), labels))

    x, labels = draw(64)
    inputs = {"x": x, **labels}
    stock, subclassed = functional(CMIPenalty(PAIR, **QUICK)), Subclassed()
    subclassed.compile("adam", dict.fromkeys(PAIR, LOSS))
    looped, optimizer = Subclassed(), keras.optimizers.Adam()
    for _ in range(5):
        with tf.GradientTape() as tape:
            logits = looped(inputs, training=True)
            loss = sum(LOSS(labels[name], logits[name]) for name in PAIR) + sum(looped.losses)
        optimizer.apply(tape.gradient(loss, looped.trainable_weights), looped.trainable_weights)
    for model in stock, subclassed:
        fit(model, x, labels, batch_size=64, epochs=5)
        found = model.predict(inputs, verbose=0)["a"]
        np.testing.assert_allclose(found, looped(inputs, training=False)["a"], atol=1e-5)
    plain = functional(CMIPenalty(PAIR, **QUICK, weight=0))
    fit(plain, x, labels, batch_size=64, epochs=5)
    assert np.abs(plain.predict(inputs, verbose=0)["a"] - found).max() > 1e-4


def test_rows_without_labels_get_no_gradient_and_values_may_have_any_unit():
    rng = np.random.default_rng(0)
    latent, size = tf.constant(rng.normal(size=(40, 5)), "float32"), rng.normal(size=40)
    kind, size[30:] = np.where(np.arange(40) < 30, rng.integers(3, size=40), -1), np.nan
    found = []
    for values in size, 500 + 100 * size:
        attributes = {"size": "continuous", "kind": 3}
        layer = CMIPenalty(attributes, subspace_dims=[2, 3], warmup_steps=0, seed=0)
        with tf.GradientTape() as tape:
            tape.watch(latent)
            layer(latent, {"kind": kind, "size": values}, training=True)
        found.append(tape.gradient(layer.losses[0], latent).numpy())
    assert found[0][:30].any(axis=1).all() and not found[0][30:].any()
    np.testing.assert_allclose(*found, atol=1e-5)


def test_outside_training_it_changes_nothing_and_needs_no_labels():
    (x, labels), layer = draw(8), CMIPenalty(PAIR, dtype="mixed_float16")
    with pytest.warns(UserWarning, match="pass `training=True`"):
        layer(x, labels)
    before = layer.get_weights()
    assert layer(x.astype("float16"), training=False).dtype == "float16"
    np.testing.assert_array_equal(layer(x, labels, training=False), x)
    np.testing.assert_equal(layer.get_weights(), before)
    assert not layer.losses and not layer.warmed_up


def test_a_saved_model_trains_on_as_if_never_stopped(tmp_path):
    (x, labels), model = draw(64), functional(CMIPenalty(PAIR, name="left", **QUICK))
    fit(model, x, labels)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    histories = [fit(each, x, labels).history for each in (model, loaded)]
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())
    assert histories[0]["left_adversary_accuracy"] == histories[1]["left_adversary_accuracy"]
    assert list(loaded.get_layer("left").attributes) == list(PAIR)
    assert loaded.get_layer("left").warmed_up


def test_the_released_file_opens_and_trains_on(fixtures):
    model = keras.saving.load_model(fixtures / "cmi_penalty.keras")
    x, labels = draw(64)
    expected = np.load(fixtures / "cmi_penalty.npz")
    np.testing.assert_allclose(
        model({"x": x, **labels}, training=False)["a"], expected["before"], atol=1e-5
    )
    fit(model, x, labels)
    np.testing.assert_allclose(
        model({"x": x, **labels}, training=False)["a"], expected["after"], atol=1e-4
    )


def test_going_back_into_the_warm_up_warns_with_the_remedy():
    model = functional(CMIPenalty(PAIR, **QUICK))
    stop = keras.callbacks.EarlyStopping("loss", mode="min", patience=9, restore_best_weights=True)
    with pytest.warns(UserWarning, match="back to step 1.*`val_loss`.*start_from_epoch"):
        fit(model, *draw(32), epochs=4, callbacks=[stop])


def test_a_subspace_without_a_head_is_reported_as_empty():
    encoder, heads = parts()
    x, given = keras.Input((2,), name="x"), {name: keras.Input((), name=name) for name in PAIR}
    logits = outputs(heads, CMIPenalty(PAIR, **QUICK)(encoder(x), given))["z"]
    model = keras.Model({"x": x, **given}, logits)
    model.compile(keras.optimizers.Adam(0.01), LOSS, jit_compile=True, steps_per_execution=50)
    x, labels = draw(30_000)
    with pytest.warns(UserWarning, match=r"\['a'\] hold next to nothing.*LogitAdjustment") as said:
        model.fit({"x": x, **labels}, labels["z"], 100, epochs=3, verbose=0)
    assert sum("next to nothing" in str(each.message) for each in said) == 1


@pytest.mark.parametrize("wrong", [2, -2, 0.5, np.nan])
def test_a_label_that_is_no_class_is_refused(wrong):
    x, labels = draw(32)
    with pytest.raises(ValueError, match="must be classes of"):
        CMIPenalty(PAIR)(x, {**labels, "a": np.append(labels["a"][1:], wrong)}, training=True)


def test_a_graph_reports_such_a_label_at_the_end_of_the_epoch_and_trains_on():
    (x, labels), model = draw(32), functional(CMIPenalty(PAIR, **QUICK), run_eagerly=False)
    with pytest.raises(ValueError, match="must be classes of"):
        model.fit({"x": x, **labels, "a": 2 * labels["a"]}, labels, verbose=0)
    assert np.isfinite(fit(model, x, labels).history["loss"]).all()


@pytest.mark.parametrize(
    ("latent", "labels", "error", "message"),
    [
        (np.ones((4, 3)), {"z": np.ones(4), "a": np.ones(4)}, ValueError, "split evenly"),
        (np.ones((4, 2, 2)), {"z": np.ones(4), "a": np.ones(4)}, ValueError, "flat output"),
        (np.ones((4, 2)), {"z": np.ones(4)}, ValueError, "absent"),
        (np.ones((4, 2)), {"z": np.ones(4), "a": np.ones((4, 2))}, ValueError, "one-hot"),
        (np.ones((4, 2)), {"z": np.ones(4), "a": np.ones(3)}, ValueError, "one label for each"),
        (np.ones((4, 2)), None, TypeError, "must be a dict"),
    ],
)
def test_bad_input_is_explained(latent, labels, error, message):
    with pytest.raises(error, match=message):
        CMIPenalty(PAIR)(latent, labels, training=True)


def test_early_stopping_waits_for_the_warm_up_and_a_run_that_ends_in_it_says_so():
    penalty = CMIPenalty(PAIR, **QUICK | {"warmup_steps": 5})
    model = functional(penalty, run_eagerly=False)
    stop = keras.callbacks.EarlyStopping("loss", min_delta=9)  # No epoch is good enough.
    with pytest.warns(UserWarning, match="ended inside the warm-up.*7 steps"):
        fit(model, *draw(32), epochs=3, callbacks=[stop])
    with warnings.catch_warnings(action="error", category=UserWarning):
        history = fit(model, *draw(32), epochs=50, callbacks=[stop])
    assert penalty.warmed_up and len(history.epoch) == 4
