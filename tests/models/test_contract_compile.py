"""Losses, metrics, weights and subclasses mean what they mean on a stock model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops
from scipy.special import log_softmax, softmax
from sklearn.metrics import roc_auc_score

from cmikeras.models import ObstructedAutoencoder, SubspaceModel
from cmikeras.penalties import MI

SPARSE = keras.losses.SparseCategoricalCrossentropy


def logs(model, *data, **options):
    return model.evaluate(*data, return_dict=True, verbose=0, **options)


def test_weighted_losses_and_metrics_equal_a_stock_models(classifier, task):
    x, labels = task
    weights = {name: np.linspace(0, 2 + i, 48) for i, name in enumerate(labels)}

    def options():
        return {
            "loss": {name: SPARSE(from_logits=True) for name in labels},
            "metrics": {"a": [keras.metrics.SparseTopKCategoricalAccuracy(2, name="top2")]},
            "weighted_metrics": {"b": [keras.metrics.SparseCategoricalAccuracy(name="right")]},
        }

    model = classifier(loss_weights={"a": 3.0, "b": 1.0}, **options())
    plain = model.inference_model()
    named = {name: keras.layers.Identity(name=name)(out) for name, out in plain.output.items()}
    stock = keras.Model(plain.input, named)
    stock.compile(loss_weights={"a": 1.5, "b": 0.5}, **options())  # Ours is a mean, not a sum.
    found = logs(model, x, labels, sample_weight=weights)
    expected = logs(stock, x, labels, sample_weight=weights, batch_size=48)
    assert found["loss"] == pytest.approx(expected["loss"], rel=1e-5)
    for ours in "a_top2", "b_right":
        (theirs,) = (key for key in expected if key.endswith(ours[1:]))
        assert found[ours] == pytest.approx(expected[theirs], rel=1e-5)


@pytest.mark.parametrize(
    "loss",
    [
        "sparse_categorical_crossentropy",
        SPARSE(),
        [keras.losses.BinaryCrossentropy(from_logits=True), SPARSE(from_logits=True)],
        {"b": "binary_crossentropy"},
    ],
)
def test_a_stock_cross_entropy_is_given_what_it_expects(classifier, task, loss):
    labels = task[1]
    labels["a"][:9] = labels["b"][20:30] = -1
    assert logs(classifier(loss=loss), *task) == pytest.approx(logs(classifier(), *task), rel=1e-4)


def test_metrics_leave_out_missing_labels_and_binary_ones_get_class_one(classifier, task):
    x, labels = task
    labels["b"][:10] = -1
    auc, positives = keras.metrics.AUC(2000, name="auc"), keras.metrics.TruePositives(name="tp")
    model = classifier(metrics={"b": [auc, positives, "accuracy", "acc"]})
    found, scores = logs(model, x, labels), softmax(model.predict(x)["b"], axis=1)[10:, 1]
    assert found["b_auc"] == pytest.approx(roc_auc_score(labels["b"][10:], scores), abs=0.01)
    assert found["b_tp"] == np.sum((scores > 0.5) & (labels["b"][10:] == 1))
    assert found["b_acc"] == pytest.approx(found["b_accuracy"])
    assert list(found) == model.metrics_names


def test_a_continuous_attribute_is_scored_in_its_own_unit(classifier, task, tmp_path):
    x, labels = task[0], {"b": task[1]["b"], "age": 40 + 10 * task[0][:, 2]}
    labels["age"][:5] = np.nan
    options = {"loss": {"age": "mae"}, "metrics": {"age": [keras.metrics.RootMeanSquaredError()]}}
    model = classifier(attributes={"b": 2, "age": "continuous"}, **options)
    model.train_on_batch(x, labels)
    model.save(tmp_path / "model.keras")
    found = logs(keras.saving.load_model(tmp_path / "model.keras"), x, labels)
    errors = (model.predict(x)["age"] - labels["age"])[5:]
    assert np.abs(errors).mean() < 20
    assert found["age_loss"] == pytest.approx(np.abs(errors).mean(), rel=1e-4)
    assert found["age_root_mean_squared_error"] == pytest.approx(np.mean(errors**2) ** 0.5, 1e-4)


def test_the_autoencoder_takes_a_reconstruction_loss_and_metrics(autoencoder, task):
    model = autoencoder(loss="mae", loss_weights=[2.0], metrics=["mse"])
    errors, found = model.predict(task[0]) - task[0], logs(model, *task)
    assert found["loss"] == pytest.approx(2 * np.abs(errors).mean(), rel=1e-5)
    assert found["mse"] == pytest.approx(np.mean(errors**2), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": {"c": "mse"}}, "`loss` must have keys among"),
        ({"loss": "categorical_crossentropy"}, r"`loss\['b'\]` must take class numbers"),
        ({"loss": {"a": "binary_crossentropy"}}, r"`loss\['a'\]` must take class numbers"),
        ({"loss": SPARSE(reduction="sum")}, "default `reduction`"),
        ({"loss": lambda y, logits: ops.mean(logits)}, "a value for each row"),
        ({"loss_weights": [1.0]}, "one entry for each"),
        ({"metrics": {"a": [keras.metrics.AUC()]}}, r"`metrics\['a'\]` must take"),
    ],
)
def test_what_cannot_work_is_refused_by_name(classifier, options, message):
    with pytest.raises(ValueError, match=message):
        classifier(**options)


def test_settings_without_an_effect_say_so(classifier, autoencoder, task):
    with pytest.warns(UserWarning, match="`use_ema` has no effect on `head_optimizer`"):
        classifier(head_optimizer=keras.optimizers.SGD(use_ema=True))
    with pytest.warns(UserWarning, match="no effect beside `optimizer`"):
        autoencoder(optimizer="sgd", decay_steps=10)
    with pytest.warns(UserWarning, match="never by `train_on_batch`"):
        autoencoder(model={"eraser": "leace"}).train_on_batch(*task)


@pytest.mark.parametrize("route", ["fit", "train_on_batch", "dataset"])
def test_rows_of_weight_zero_teach_nothing(either, task, assert_alike, route):
    (x, labels), weights = task, np.repeat([1.5, 0.0], 24)
    other = (
        np.where(weights[:, None] > 0, x, 9.0),
        {n: y * (weights > 0) for n, y in labels.items()},
    )
    models = [either(), either()]
    for model, data in zip(models, (task, other), strict=True):
        for _ in range(2):
            if route == "dataset":
                model.fit(tf.data.Dataset.from_tensors((*data, weights)), verbose=0)
            else:
                getattr(model, route)(*data, sample_weight=weights)
    assert_alike(*models)
    assert not np.allclose(models[0].encoder.get_weights()[0], either().encoder.get_weights()[0])


def test_rows_of_weight_zero_sit_out_of_a_penalty_that_needs_no_labels(
    classifier, task, assert_alike
):
    (x, labels), weights = task, np.repeat([1.0, 0.0], 24)
    models = [classifier(model={"penalty": MI(warmup_steps=0)}) for _ in range(2)]
    for model, rows in zip(models, (x, np.where(weights[:, None] > 0, x, 9.0)), strict=True):
        model.train_on_batch(rows, labels, weights)
    assert_alike(*models)


def test_class_weights_are_sample_weights_by_class_and_last_one_call(
    classifier, task, assert_alike
):
    x, labels = task
    sgd = dict.fromkeys(["optimizer", "head_optimizer"], "sgd")
    by_class, by_row = classifier(run_eagerly=False, jit_compile=False, **sgd), classifier(**sgd)
    by_class.fit(x, labels, class_weight={"a": {2: 5.0}}, verbose=0)
    by_row.fit(x, labels, sample_weight={"a": np.where(labels["a"] == 2, 5, 1)}, verbose=0)
    for model in by_class, by_row:
        model.fit(x, labels, verbose=0)
    assert_alike(by_class, by_row)


def test_validation_takes_weights_too(classifier, task):
    (x, labels), weights = task, np.linspace(0, 3, 48)
    model = classifier()
    history = model.fit(x, labels, sample_weight=weights, validation_split=0.25, verbose=0).history
    last = x[36:], {name: column[36:] for name, column in labels.items()}, weights[36:]
    picked = log_softmax(model.predict(last[0])["a"], axis=1)[np.arange(12), last[1]["a"]]
    assert history["val_a_loss"][0] == pytest.approx(-np.mean(picked * last[2]), rel=1e-5)
    history = model.fit(x, labels, validation_data=last, verbose=0).history
    assert history["val_loss"][0] == pytest.approx(model.test_on_batch(*last)[0], rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": -np.ones(48)}, "not negative"),
        ({"sample_weight": {"c": np.ones(48)}}, "keys among"),
        ({"class_weight": {0: 1.0, 1: 2.0}}, "dict of dicts"),
        ({"class_weight": {"b": {2: 1.0}}}, "classes 0 to 1"),
    ],
)
def test_bad_weights_are_refused(either, task, options, message):
    with pytest.raises(ValueError, match=message):
        either().fit(*task, **options)


def test_one_batch_is_checked_and_logged_as_fit_does(either, task, assert_alike):
    x, labels = task
    fitted, stepped = either(), either()
    history = fitted.fit(x, labels, 48, 1, 0, shuffle=False).history
    found = stepped.train_on_batch(x, labels)
    assert_alike(fitted.encoder, stepped.encoder)
    assert found == pytest.approx([history[key][0] for key in stepped.metrics_names])
    assert stepped.test_on_batch(x, labels) == pytest.approx(stepped.evaluate(x, labels, 48, 0))
    with pytest.raises(ValueError, match="must hold classes 0 to 1"):
        stepped.train_on_batch(x, {**labels, "b": labels["a"]})


@keras.saving.register_keras_serializable(package="tests")
class Gated(SubspaceModel):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.gate = keras.layers.Dense(3)

    def call(self, x, training=None):
        return super().call(self.gate(x), training=training)


def test_a_subclass_trains_encodes_and_saves_through_its_own_call(classifier, task, tmp_path):
    (x, labels), model = task, classifier(kind=Gated)
    outputs, before = model.predict(x), model.gate.get_weights()[0]
    loss = -log_softmax(outputs["a"], axis=1)[np.arange(48), labels["a"]].mean()
    assert model.fit(x, labels, verbose=0).history["a_loss"] == pytest.approx([loss], rel=1e-5)
    assert not np.allclose(model.gate.get_weights()[0], before)
    np.testing.assert_allclose(model.encode(x)["b"], model.encoder(model.gate(x))[:, :2], atol=1e-6)
    model.save(tmp_path / "model.keras")
    for other in model.inference_model(), keras.saving.load_model(tmp_path / "model.keras"):
        np.testing.assert_allclose(other(x)["a"], model.predict(x)["a"], atol=1e-6)


@pytest.mark.parametrize("base", [SubspaceModel, ObstructedAutoencoder])
def test_a_subclass_trains_on_its_own_loss_and_logs_its_own_metrics(
    request, task, base, assert_alike
):
    class Doubled(base):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.rows = keras.metrics.Sum(name="rows")

        def compute_loss(self, x, y, y_pred, sample_weight=None):
            self.rows.update_state(ops.ones_like(y["a"]))
            return 2 * super().compute_loss(x, y, y_pred, sample_weight)

        def compute_metrics(self, *args, **kwargs):
            return {**super().compute_metrics(*args, **kwargs), "answer": 42.0}

    make = request.getfixturevalue("classifier" if base is SubspaceModel else "autoencoder")
    names = ["optimizer", "head_optimizer"][: 1 + (base is SubspaceModel)]
    own = make(kind=Doubled, run_eagerly=False, **{n: keras.optimizers.SGD(0.1) for n in names})
    stock = make(**{name: keras.optimizers.SGD(0.2) for name in names})
    weights = np.linspace(0, 2, 48)
    history = own.fit(*task, 16, sample_weight=weights, verbose=0).history
    stock.fit(*task, 16, sample_weight=weights, verbose=0)
    assert_alike(own, stock)
    assert (history["rows"], history["answer"]) == ([48], [42])


def test_a_call_that_training_cannot_follow_is_refused(classifier, task):
    class Bypass(SubspaceModel):
        def call(self, x, training=None):
            return {"b": self.encoder(x)[:, :2], "a": self.encoder(x)[:, 1:]}

    with pytest.raises(TypeError, match=r"`Bypass.call` must call `super\(\).call` once"):
        classifier(kind=Bypass).fit(*task, verbose=0)
    with pytest.raises(ValueError, match="`head_steps`"):
        classifier(kind=Gated, model={"head_steps": 1})
