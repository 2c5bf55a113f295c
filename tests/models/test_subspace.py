import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from cmikeras import datasets, penalties
from cmikeras.models import SubspaceModel

ATTRIBUTES = {"z side": 2, "band/3": 3, "age": "continuous"}
X = np.random.default_rng(0).normal(size=(96, 6)).astype("float32")
LABELS = {
    "z side": X[:, 0] > 0,
    "band/3": np.digitize(X[:, 1], [-0.5, 0.5]),
    "age": 50 + 9 * X[:, 2],
}
PAIR = {"a": (X[:, 0] > 0).astype(int), "b": (X[:, 1] > 0).astype(int)}


def linear(width=6):
    initializer = keras.initializers.GlorotUniform(0)
    return keras.Sequential(
        [keras.Input((6,)), keras.layers.Dense(width, kernel_initializer=initializer)]
    )


def eager(model, **optimizers):
    """A few steps are faster than compiling."""
    model.compile(**optimizers, run_eagerly=True)
    return model


def assert_same_weights(first, second):
    for one, other in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(one, other)


def stateful(seed=0):
    """A model with every kind of state: dropout, batch statistics, group counts, a warm-up."""
    keras.utils.set_random_seed(0)
    stack = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)]
    penalty = penalties.CMI(hidden_units=[8], warmup_steps=1)
    return eager(
        SubspaceModel(
            keras.Sequential(stack),
            ATTRIBUTES,
            penalty=penalty,
            subspace_dims=[3, 4, 1],
            balance="dro",
            seed=seed,
        )
    )


@pytest.fixture(scope="module")
def trained():
    model = stateful()
    model.fit(X, LABELS, 48, epochs=2, validation_split=0.0, verbose=0)
    return model


def test_outputs_keep_the_order_and_shapes_of_the_attributes(trained):
    assert [(n, v.shape) for n, v in trained.predict(X).items()] == [
        ("z side", (96, 2)),
        ("band/3", (96, 3)),
        ("age", (96,)),
    ]
    assert [part.shape[1] for part in trained.encode(X).values()] == [3, 4, 1]
    assert abs(trained.predict(X)["age"].mean() - 50) < 10
    assert set(trained.history.history) == {
        *("loss", "penalty", "adversary_loss", "adversary_accuracy", "age_loss"),
        *("z side_loss", "z side_accuracy", "band/3_loss", "band/3_accuracy"),
    }


def test_another_seed_gives_another_model(trained):
    other = stateful(seed=1)
    other.fit(X, LABELS, 48, epochs=2, verbose=0)
    assert not np.allclose(other.encoder.get_weights()[0], trained.encoder.get_weights()[0])


def test_a_saved_model_trains_on_as_if_never_stopped(trained, tmp_path):
    model = stateful()
    model.fit(X, LABELS, 48, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.fit(X, LABELS, 48, verbose=0)
    assert list(loaded.attributes) == list(ATTRIBUTES)
    assert_same_weights(loaded, trained)


def interrupt_after_one_epoch(model, *data, **options):
    def interrupt(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    callbacks = [
        *options.pop("callbacks"),
        keras.callbacks.LambdaCallback(on_epoch_begin=interrupt),
    ]
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data, callbacks=callbacks, **options)


@pytest.mark.parametrize("kind", ["arrays", "pipeline", "foreign dataset"])
def test_backup_and_restore_resumes_exactly(trained, tmp_path, kind):
    options, make = {"epochs": 2, "verbose": 0}, stateful
    if kind == "arrays":
        data, whole = (X, LABELS, 48), trained
    else:

        def make():
            return eager(SubspaceModel(linear(), {"a": 2, "b": 2}, penalty=None, seed=0))

        pipeline = datasets.resample(X, PAIR, 0.5, seed=0)
        data = (pipeline if kind == "pipeline" else pipeline.map(lambda *batch: batch),)
        options["steps_per_epoch"] = 2
        (whole := make()).fit(*data, **options)
    options["callbacks"] = [keras.callbacks.BackupAndRestore(tmp_path / "backup")]
    interrupt_after_one_epoch(make(), *data, **options)
    resumed = make()
    assert resumed.fit(*data, **options).epoch == [1]
    assert_same_weights(resumed, whole)


def test_the_released_file_opens_and_trains_on(fixtures, tmp_path):
    model = keras.saving.load_model(shutil.copy(fixtures / "subspace_model.keras", tmp_path))
    expected = np.load(fixtures / "subspace_model.npz")
    np.testing.assert_allclose(model.predict(X)["age"], expected["before"], atol=1e-3)
    model.fit(X, LABELS, 48, verbose=0)
    np.testing.assert_allclose(model.predict(X)["age"], expected["after"], atol=1e-3)


def test_the_exported_model_predicts_alike_without_the_adversary(trained, tmp_path):
    inference = trained.inference_model()
    assert len(inference.weights) == len(trained.encoder.weights) + 6
    trained.export(tmp_path / "served", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "served")
    served = loaded.serve(X)
    for name, expected in trained.predict(X).items():
        np.testing.assert_allclose(served[name], expected, atol=1e-4)


@pytest.mark.parametrize("mover", ["optimizer", "head_optimizer", "adversary_optimizer"])
def test_each_optimizer_moves_only_its_own_weights(mover):
    model = SubspaceModel(linear(), ATTRIBUTES, penalty=penalties.CMI(warmup_steps=0), seed=0)
    parts = {
        "optimizer": [model.encoder],
        "head_optimizer": model.heads,
        "adversary_optimizer": [model.penalty],
    }
    eager(model, **{name: keras.optimizers.SGD(0.1 * (name == mover)) for name in parts})
    kernels = {name: layers[0].trainable_weights[0] for name, layers in parts.items()}
    before = {id(weight): weight.numpy() for weight in model.trainable_weights}
    model.fit(X, LABELS, verbose=0)
    moved = {id(w) for w in model.trainable_weights if not np.array_equal(w.numpy(), before[id(w)])}
    assert id(kernels[mover]) in moved
    assert moved <= {id(weight) for layer in parts[mover] for weight in layer.trainable_weights}


def test_the_penalty_reaches_the_encoder_and_not_the_heads():
    models = []
    for weight in (0.0, 5.0):
        penalty = penalties.CMI(warmup_steps=0)
        models.append(
            SubspaceModel(linear(), ATTRIBUTES, penalty=penalty, penalty_weight=weight, seed=0)
        )
        eager(models[-1], optimizer="sgd", head_optimizer="sgd").fit(X, LABELS, verbose=0)
    assert_same_weights(models[0].heads[0], models[1].heads[0])
    assert not np.allclose(*(model.encoder.get_weights()[0] for model in models))


@pytest.mark.parametrize(("penalty", "momentum"), [(None, 0.9), ("mi", 0), ("cmi", 0)])
def test_an_encoder_that_plays_an_adversary_has_no_momentum(penalty, momentum):
    model = eager(SubspaceModel(linear(), {"a": 2, "b": 2}, penalty=penalty, seed=0))
    assert model.optimizer.beta_1 == momentum


def test_weight_decay_shrinks_the_encoder_alone_and_is_saved(tmp_path):
    plain, decayed = (SubspaceModel(linear(), {"a": 2, "b": 2}, seed=0) for _ in range(2))
    start = plain.encoder.get_weights()[0]
    eager(plain).fit(X, PAIR, verbose=0)
    eager(decayed, weight_decay=2.0).save(tmp_path / "model.keras")
    decayed = keras.saving.load_model(tmp_path / "model.keras")
    decayed.fit(X, PAIR, verbose=0)
    lost = plain.encoder.get_weights()[0] - decayed.encoder.get_weights()[0]
    np.testing.assert_allclose(lost, 2.0 * 1e-3 * start, atol=1e-6)
    assert_same_weights(plain.heads[0], decayed.heads[0])


@pytest.fixture(scope="module")
def untrained():
    model = SubspaceModel(linear(), {"a": 2, "b": 2}, penalty=None, seed=0)
    model.compile(jit_compile=False)
    return model


@given(st.integers(1, 200), st.integers(0, 100))
def test_missing_labels_change_neither_loss_nor_accuracy(untrained, extra, seed):
    order = np.random.default_rng(seed).permutation(96 + extra)
    x = np.concatenate([X, np.full((extra, 6), 9.0)])[order]
    labels = {name: np.append(column, [-1] * extra)[order] for name, column in PAIR.items()}
    found = untrained.evaluate(x, labels, 300, verbose=0)
    np.testing.assert_allclose(found, untrained.evaluate(X, PAIR, verbose=0), rtol=1e-5)


def test_an_epoch_takes_exactly_its_steps_and_validates():
    model = SubspaceModel(linear(), {"a": 2, "b": 2}, penalty=None, head_steps=2, seed=0)
    model.compile(jit_compile=False)
    data = datasets.resample(X, PAIR, 0, seed=0)
    logs = model.fit(data, steps_per_epoch=66, validation_data=data, validation_steps=3, verbose=0)
    assert (int(model.optimizer.iterations), int(model.head_optimizer.iterations)) == (66, 198)
    assert "val_a_accuracy" in logs.history
    model.fit(
        X, PAIR, 10, callbacks=[keras.callbacks.LearningRateScheduler(lambda e: 0.5)], verbose=0
    )
    assert (int(model.optimizer.iterations), float(model.optimizer.learning_rate)) == (76, 0.5)


def test_no_data_of_ours_starts_the_tuner_that_stalls_the_end_of_an_epoch(untrained):
    pipeline = datasets.resample(X, PAIR, 0, seed=0).map(lambda x, labels: (x, labels))
    for data in (pipeline, untrained._inference_feed(X, 10)):
        assert data.options().autotune.enabled is False


def test_an_encoder_with_several_inputs_and_an_embedding():
    inputs = {"x": keras.Input((6,), name="x"), "word": keras.Input((), dtype="int32", name="word")}
    joined = keras.layers.concatenate([inputs["x"], keras.layers.Embedding(2, 2)(inputs["word"])])
    model = eager(SubspaceModel(keras.Model(inputs, joined), {"a": 2, "b": 2}, seed=0))
    before, x = model.encoder.get_weights()[0], {"x": X, "word": PAIR["b"]}
    model.fit(x, PAIR, verbose=0)
    assert not np.array_equal(before, model.encoder.get_weights()[0])
    np.testing.assert_allclose(model.inference_model()(x)["a"], model.predict(x)["a"], atol=1e-5)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_trains_and_reloads(policy, tmp_path):
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = SubspaceModel(linear(), {"a": 2, "b": 2}, seed=0)
        model.compile(learning_rate=0.01, jit_compile=False)
        losses = model.fit(X, PAIR, epochs=2, steps_per_epoch=30, verbose=0).history["a_loss"]
        model.save(tmp_path / "model.keras")
    finally:
        keras.mixed_precision.set_global_policy("float32")
    assert losses[1] < 0.7 * losses[0]
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    scaled = isinstance(loaded.adversary_optimizer, keras.optimizers.LossScaleOptimizer)
    assert scaled == (policy == "mixed_float16")
    np.testing.assert_array_equal(loaded.predict(X)["a"], model.predict(X)["a"])
