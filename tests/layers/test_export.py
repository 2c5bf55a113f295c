"""Keras' own `export` of models with our layers, run in each format's own runtime."""

import keras
import numpy as np
import pytest

from cmikeras import layers

RANDOM = np.random.default_rng(0)
LABELS = {"y": RANDOM.integers(3, size=200), "a": RANDOM.integers(2, size=200)}
X = (RANDOM.normal(size=(200, 8)) + LABELS["y"][:, None] + LABELS["a"][:, None]).astype("float32")


@pytest.fixture(scope="module")
def model():
    """Every layer that a served model may hold, between the features and two outputs."""

    class Cured(keras.Model):
        def __init__(self):
            super().__init__()
            self.erasers = keras.Sequential([layers.LEACE(), layers.RLACE(), layers.INLP(1)])
            for eraser, concept in zip(self.erasers.layers, X.T, strict=False):
                eraser.adapt(X, concept)
            self.game = layers.CMIPenalty({"y": 3, "a": 2}, hidden_units=[300, 300], seed=0)
            self.penalty = layers.CMIPenalty({"y": 3}, nuisances={"a": 2})
            self.adjustment = layers.LogitAdjustment({"y": 3}, nuisances={"a": 2})
            self.prior = layers.JointPrior({"y": 3, "a": 2})
            self.prior.prior = [[5, 1], [1, 1], [0, 5]]
            self.head = keras.layers.Dense(5)

        def call(self, x, labels=None, training=False):
            latent = self.game(self.erasers(x), labels, training=training)
            logits = self.head(self.penalty(latent, labels, training=training))
            own = self.adjustment(logits[:, :3], labels, training=training)
            return self.prior({"y": own, "a": logits[:, 3:]})["y"]

    keras.utils.set_random_seed(0)
    cured = Cured()
    cured(X, LABELS, training=True)
    x = keras.Input((8,), name="x")
    return keras.Model(x, cured(x))


def in_onnx(model, folder):
    pytest.importorskip("tf2onnx")
    runtime = pytest.importorskip("onnxruntime")
    model.export(path := str(folder / "model.onnx"), format="onnx", verbose=False)
    return runtime.InferenceSession(path).run(None, {"x": X})[0]


def in_litert(model, folder):
    runtime = pytest.importorskip("ai_edge_litert.interpreter")
    model.export(path := str(folder / "model.tflite"), format="litert", verbose=False)
    (output,) = runtime.Interpreter(path).get_signature_runner()(x=X).values()
    return output


@pytest.mark.parametrize("run", [in_onnx, in_litert])
def test_the_runtime_agrees_with_keras_and_the_file_holds_no_adversary(run, model, tmp_path):
    expected = model(X)
    found = run(model, tmp_path)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert next(tmp_path.iterdir()).stat().st_size < model.count_params()  # 4 bytes each in Keras.
