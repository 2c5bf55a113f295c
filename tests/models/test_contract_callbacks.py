"""Keras' stock callbacks, on a model with several optimizers and a warm-up."""

import warnings

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import callbacks

from cmikeras import evaluation
from cmikeras.penalties import CMI


def correlated(rows, correlation, seed):
    rng = np.random.default_rng(seed)
    a = rng.integers(2, size=rows)
    b = np.where(rng.random(rows) < (1 + correlation) / 2, a, 1 - a)
    return 2.0 * np.c_[a, b] - 1 + rng.normal(size=(rows, 2)), {"a": a, "b": b}


def test_selecting_on_correlated_rows_warns_with_the_remedy(classifier):
    def fit(correlation, monitor="val_loss", **model):
        stop = callbacks.EarlyStopping(monitor, restore_best_weights=True)
        encoder = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
        made, rows = (
            classifier(encoder, attributes={"a": 2, "b": 2}, model=model),
            correlated(500, correlation, 0),
        )
        made.fit(*rows, epochs=0, validation_data=rows, callbacks=[stop], verbose=0)

    with pytest.warns(UserWarning, match="best `val_loss`.*correlated.*WorstGroupCheckpoint"):
        fit(0.9, penalty="cmi")
    with warnings.catch_warnings(action="error", category=UserWarning):
        fit(0, penalty="cmi")
        fit(0.9, "val_worst_group_accuracy", penalty="cmi")
        fit(0.9)


def test_early_stopping_on_val_loss_restores_a_model_that_the_penalty_has_changed(classifier):
    keras.utils.set_random_seed(1)
    encoder = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    options = {"attributes": {"a": 2, "b": 2}, "model": {"penalty": "cmi"}, "run_eagerly": False}
    model = classifier(encoder, learning_rate=1e-2, **options)
    stop = callbacks.EarlyStopping(patience=3, restore_best_weights=True)
    train, validation = correlated(12_800, 0.9, 3), correlated(2000, 0.9, 4)
    with pytest.warns(UserWarning, match="val_loss"):
        model.fit(*train, epochs=40, validation_data=validation, callbacks=[stop], verbose=0)
    x, labels = correlated(20_000, 0, 5)
    worst = evaluation.shift_report(labels, model.predict(x)).worst_group_accuracy
    assert model.warmed_up and worst > 0.4  # It is 0.17 in the warm-up, and 0.71 at best.


class Worsening(callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["cost"] = float(epoch)


def test_no_callback_counts_an_epoch_of_the_warm_up(classifier, task, tmp_path):
    model = classifier(model={"penalty": CMI(warmup_steps=2, ramp_steps=3, hidden_units=[])})
    path, watch = tmp_path / "best.keras", {"monitor": "cost", "mode": "min"}
    watchers = [
        Worsening(),
        callbacks.EarlyStopping(patience=2, restore_best_weights=True, **watch),
        callbacks.ModelCheckpoint(path, save_best_only=True, **watch),
        callbacks.ReduceLROnPlateau(patience=1, **watch),
    ]
    history = model.fit(*task, epochs=20, callbacks=watchers, verbose=0).history
    for kept in model, keras.saving.load_model(path):
        assert kept.warmed_up and kept._steps_done() == 5  # One step an epoch.
    assert history["learning_rate"] == pytest.approx([1e-3] * 6 + [1e-4])


def test_early_stopping_waits_for_the_first_erasure(autoencoder, task):
    model = autoencoder(model={"eraser": "leace", "erase_every": 3})
    stop = callbacks.EarlyStopping("cost", mode="min", restore_best_weights=True)
    model.fit(*task, epochs=9, callbacks=[Worsening(), stop], verbose=0)
    assert model.warmed_up and np.trace(model.erasers[0].matrix) == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize(
    ("warmup", "state"), [(9, "plain classifier"), (1, "part of its strength")]
)
def test_a_run_that_ends_in_the_warm_up_says_so(classifier, task, warmup, state):
    model = classifier(model={"penalty": CMI(warmup_steps=warmup, hidden_units=[])})
    with pytest.warns(UserWarning, match=f"still in its warm-up.*{state}"):
        model.fit(*task, epochs=2, verbose=0)


@pytest.mark.parametrize(
    ("key", "rises"), [("a_accuracy", True), ("a_loss", False), ("b_auc", True)]
)
def test_a_monitor_knows_which_way_is_better(classifier, task, key, rises):
    stop = callbacks.EarlyStopping(f"val_{key}")
    model = classifier(metrics={"b": [keras.metrics.AUC(name="auc")]})
    model.fit(*task, validation_data=task, callbacks=[stop], verbose=0)
    assert bool(stop.monitor_op(1, 0)) == rises


@pytest.mark.parametrize(
    "callback", [callbacks.ReduceLROnPlateau(), callbacks.LearningRateScheduler(lambda epoch: 0.1)]
)
def test_setting_a_scheduled_rate_is_refused_before_training(either, task, callback):
    model = either(decay_steps=10)
    with pytest.raises(ValueError, match=f"{type(callback).__name__}.*`decay_steps`"):
        model.fit(*task, callbacks=[callback])
    assert model._steps_done() == 0


def test_callbacks_of_batches_see_every_batch(classifier, task, tmp_path):
    model, trained, tested = classifier(run_eagerly=False, jit_compile=False), [], []
    watchers = [
        callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: trained.append(batch)),
        callbacks.ModelCheckpoint(
            tmp_path / "{batch}.weights.h5", save_weights_only=True, save_freq=5
        ),
    ]
    model.fit(*task, 4, callbacks=watchers, verbose=0)
    watcher = callbacks.LambdaCallback(on_test_batch_end=lambda batch, logs: tested.append(batch))
    model.evaluate(*task, 4, callbacks=[watcher], verbose=0)
    assert trained == tested == list(range(12))
    assert {path.name for path in tmp_path.iterdir()} == {"5.weights.h5", "10.weights.h5"}


def test_terminate_on_nan_stops_without_raising(classifier, task):
    broken = task[0] * np.nan, task[1]
    data = tf.data.Dataset.from_tensors(task).concatenate(tf.data.Dataset.from_tensors(broken))
    history = classifier().fit(data, epochs=3, callbacks=[callbacks.TerminateOnNaN()], verbose=0)
    assert history.epoch == [0]


def test_averaged_weights_are_validated_and_kept(classifier, task):
    model = classifier(optimizer=keras.optimizers.SGD(0.5, use_ema=True, ema_momentum=0.9))
    swap = [callbacks.SwapEMAWeights()]
    history = model.fit(*task, 8, validation_data=task, callbacks=swap, verbose=0).history
    assert history["val_loss"][0] == pytest.approx(model.evaluate(*task, verbose=0)[0], rel=1e-4)


def test_the_loggers_get_every_log(either, task, tmp_path, capsys):
    model = either()
    model.fit(*task, validation_data=task, callbacks=[callbacks.CSVLogger(tmp_path / "log.csv")])
    written, printed = pd.read_csv(tmp_path / "log.csv"), capsys.readouterr().out
    for key in model.metrics_names:
        assert {key, f"val_{key}"} <= set(written) and f"val_{key}" in printed
