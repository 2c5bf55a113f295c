import keras
import numpy as np
import pytest

from cmikeras._encoders.keras_models import copy_encoder, encoder_key, new_layers

X = np.random.default_rng(0).normal(5, 3, (64, 4)).astype("float32")


class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x


@pytest.fixture(scope="module")
def encoder():
    """Adapted, frozen, trained and new layers, the frozen one inside a nested model."""
    keras.utils.set_random_seed(0)
    scaling, trained = keras.layers.Normalization(), keras.layers.Dense(8, name="trained")
    scaling.adapt(X)
    inner = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, name="frozen"), trained])
    inner.compile("sgd", "mse")
    inner.train_on_batch(X, np.ones((64, 8)))
    inner.layers[0].trainable = False
    return keras.Sequential([keras.Input((4,)), scaling, inner, keras.layers.Dense(6, name="new")])


@pytest.mark.parametrize("from_file", [False, True])
def test_seeds_differ_in_the_new_layers_alone(encoder, tmp_path, from_file):
    if from_file:
        encoder.save(tmp_path / "own.keras")
        encoder = keras.saving.load_model(tmp_path / "own.keras")
    before = encoder(X)
    assert [layer.name for layer in new_layers(encoder)] == ["new"]
    copies = [copy_encoder(encoder, seed) for seed in (0, 1, 2, 1)]
    np.testing.assert_allclose(copies[0](X), before, atol=1e-5)
    kernels = [copy.get_layer("new").kernel.numpy().tobytes() for copy in copies]
    assert len(set(kernels)) == 3
    assert kernels[1] == kernels[3]
    np.testing.assert_equal(copies[2].get_weights()[:-2], encoder.get_weights()[:-2])
    assert [w.trainable for w in copies[2].weights] == [w.trainable for w in encoder.weights]
    np.testing.assert_array_equal(encoder(X), before)


def test_weights_that_were_set_by_hand_are_not_new():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    key = encoder_key(model)
    model.set_weights([np.eye(4), np.zeros(4)])
    assert new_layers(model) == []
    assert encoder_key(model) != key


def test_a_vocabulary_and_an_unregistered_layer_come_along():
    lookup = keras.layers.IntegerLookup(output_mode="multi_hot")
    lookup.adapt(np.array([7, 7, 7, 30, 30, 500]))
    model = keras.Sequential([keras.Input((1,), dtype="int64"), lookup, Doubled()])
    codes = np.array([[500], [7], [30], [1]])
    np.testing.assert_array_equal(copy_encoder(model, 1)(codes), model(codes))
    key = encoder_key(model)
    lookup.set_vocabulary([30, 7, 500])
    assert encoder_key(model) != key
