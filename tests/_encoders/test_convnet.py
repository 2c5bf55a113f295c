import keras
import numpy as np
import pytest

from cmikeras._encoders.networks import CropAndFlip, convnet
from cmikeras.estimators._network import Network
from cmikeras.models import SubspaceModel

RAMP = np.broadcast_to(np.arange(32, dtype="float32")[:, None], (200, 32, 32, 1)).copy()


def call(layer, x, **options):
    return keras.ops.convert_to_numpy(layer(x, **options))


@pytest.mark.parametrize(("flip", "mirrored"), [(True, 0.5), (False, 0.0)])
def test_training_shifts_images_and_mirrors_them_only_if_asked(flip, mirrored):
    layer = CropAndFlip(flip=flip)
    rows = np.concatenate([call(layer, RAMP[:20], training=True)[:, 0, :, 0] for _ in range(30)])
    forwards = rows[:, 0] < rows[:, -1]
    assert 1 - forwards.mean() == pytest.approx(mirrored, abs=0.1)
    assert set(rows[forwards, 16] - 16) <= {-2, -1, 0, 1, 2}
    assert len(set(rows[forwards, 16])) > 2
    np.testing.assert_array_equal(call(layer, RAMP), RAMP)


@pytest.mark.parametrize("shape", [(8, 8), (32, 64, 1), (64, 64, 3)])
def test_the_saved_network_has_stock_layers_and_the_models_logits(shape):
    x = np.random.default_rng(0).uniform(0, 255, (3, *shape)).astype("float32")
    model = SubspaceModel(convnet(shape, 6, seed=1), {"b": 3, "a": 2}, penalty=None, seed=0)
    for layer in (model.encoder.layers[-1], *model.heads):
        layer.bias.assign(np.arange(layer.units))
    classifier = Network.of(model)
    assert all(type(layer).__module__.startswith("keras.") for layer in classifier.trunk.layers)
    logits = classifier.as_keras(lambda logits: {"a": logits["a"]})(x)
    assert list(logits) == ["a"]
    np.testing.assert_allclose(logits["a"], model(x)["a"], atol=1e-5)
