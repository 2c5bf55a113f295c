import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.base import clone

import cmikeras
from cmikeras.estimators import SubspaceClassifier, SubspaceRegressor

OPTIONS = {"target": "marked", "nuisance": "dark", "steps": 60, "learning_rate": 0.02}


def drawn(rows=800, link=0.9, seed=0):
    """The mark is in the blue channel, and the shortcut in the red one."""
    random = np.random.default_rng(seed)
    marked = random.integers(2, size=rows)
    dark = marked ^ (random.random(rows) > link)
    x = random.normal(100, 20, (rows, 8, 8, 3))
    x[..., 0] -= 40 * dark[:, None, None]
    x[..., 2] += 15 * marked[:, None, None]
    return x.clip(0, 255).astype("uint8"), {"marked": marked, "dark": dark}


def blind_to_blue():
    layers = keras.layers
    stack = [layers.Rescaling(1 / 64, -1.5), layers.Conv2D(4, 1, activation="tanh")]
    stack += [layers.Dropout(0.1), layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((8, 8, 3)), *stack])
    kernel = np.random.default_rng(0).normal(size=(1, 1, 3, 4)) * [[1], [1], [0]]
    model.set_weights([kernel, np.full(4, 0.1)])
    model.trainable = False
    return model


def compare(out, **options):
    options = OPTIONS | {"encoder": blind_to_blue(), "fine_tune": True, "progress": False} | options
    return cmikeras.compare(*drawn(), out=out, **options)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return compare(tmp_path_factory.mktemp("tuned"))


def test_it_learns_what_the_frozen_features_lack(result, tmp_path):
    x, labels = drawn(link=0.5, seed=1)
    frozen = compare(tmp_path / "frozen", fine_tune=False, steps=None, learning_rate=None, cv=2)
    tuned = cmikeras.predict(result.model, x, probabilities=True)
    assert np.mean(cmikeras.predict(frozen.model, x).marked == labels["marked"]) < 0.6
    assert np.mean(tuned.marked == labels["marked"]) > 0.9
    assert result.table.auc["base"] > 0.98 and "fine-tuned" in result.report.read_text("utf-8")
    assert len(list(result.report.parent.glob("runs/fine-tuning-*"))) == 2
    served = tf.saved_model.load(cmikeras.export(result.model, tmp_path / "1"))
    chances = served.serve(x.astype("float32"))["marked_probabilities"][:, 1]
    np.testing.assert_allclose(chances, tuned.marked_probability_1, atol=1e-3)


def test_a_stopped_run_goes_on_and_ends_the_same(tmp_path, monkeypatch):
    encoder, calls, fit = blind_to_blue(), [], keras.Model.fit

    def dying(*arguments, **options):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return fit(*arguments, **options)

    whole = compare(tmp_path / "whole", encoder=encoder, methods="joint")
    monkeypatch.setattr(keras.Model, "fit", dying)
    with pytest.raises(KeyboardInterrupt):
        compare(tmp_path / "out", encoder=encoder, methods="joint")
    resumed = compare(tmp_path / "out", encoder=encoder, methods="joint")
    assert len(calls) == 5  # Two parts, the one that was stopped, and the last two.
    first, second = (cmikeras.predict(each.model, drawn(50)[0]) for each in (whole, resumed))
    pd.testing.assert_frame_equal(first, second, atol=1e-5)
    assert not encoder.get_weights()[0][0, 0, 2].any()


def test_an_encoder_that_training_spoils_stays_as_it_came(tmp_path, monkeypatch):
    encoder = blind_to_blue()
    encoder.set_weights([np.eye(3, 4)[None, None], np.zeros(4)])

    def spoil(model, *_, **__):
        model.set_weights([0 * each for each in model.get_weights()])

    monkeypatch.setattr(keras.Model, "fit", spoil)
    found = compare(tmp_path, encoder=encoder, methods="joint")
    assert any("stays as it came" in note for note in found.notes)
    assert found.table.test_worst_group["joint"] > 0.8


def test_the_estimators_fine_tune_classes_and_numbers():
    (x, labels), (new, truth) = drawn(), drawn(link=0.5, seed=1)
    options = {"fine_tune": True, "steps": 60, "learning_rate": 0.02}
    dark = np.where(np.arange(len(x)) % 4, labels["dark"], np.nan)
    cure = clone(SubspaceClassifier(blind_to_blue(), **options))
    assert cure.fit(x, labels["marked"], nuisance=dark).score(new, truth["marked"]) > 0.9
    blue, later = (each[..., 2].mean(axis=(1, 2)) for each in (x, new))
    cure = SubspaceRegressor(blind_to_blue(), penalty="constraint", **options)
    assert cure.fit(x, blue, nuisance=labels["dark"]).score(new, later) > 0.7


def test_it_runs_on_two_devices_in_half_precision():
    code = f"""
import sys, keras, tensorflow as tf
cpu, one = tf.config.list_physical_devices("CPU")[0], tf.config.LogicalDeviceConfiguration()
tf.config.set_logical_device_configuration(cpu, [one, one])
sys.path.insert(0, {__file__.rpartition("test_")[0]!r})
from test_fine_tuning import SubspaceClassifier, blind_to_blue, drawn
(x, labels), inner = drawn(), blind_to_blue()
encoder = keras.Sequential([keras.Input((8, 8, 3)), inner])
keras.config.set_dtype_policy("mixed_float16")
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    cure = SubspaceClassifier(encoder, fine_tune=True, steps=60, learning_rate=0.02)
    cure.fit(x, labels["marked"], nuisance=labels["dark"])
x, labels = drawn(link=0.5, seed=1)
print(cure.score(x, labels["marked"]))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert not done.returncode, done.stderr[-3000:]
    assert float(done.stdout.split()[-1]) > 0.9


@pytest.mark.parametrize("encoder", [None, "convnet"])
def test_it_needs_a_pretrained_encoder(encoder, tmp_path):
    with pytest.raises(ValueError, match=r"`fine_tune`.* needs a pretrained"):
        compare(tmp_path, encoder=encoder)
