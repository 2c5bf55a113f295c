import keras
import numpy as np
import pytest

from cmikeras._inputs.convnet import CropAndFlip, convnet, without_augmentation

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
def test_the_stock_copy_encodes_alike(shape):
    x = np.random.default_rng(0).uniform(0, 255, (3, *shape)).astype("float32")
    encoder = convnet(shape, 6, seed=1)
    stock = without_augmentation(encoder)
    assert all(type(layer).__module__.startswith("keras.") for layer in stock.layers)
    assert call(encoder, x).shape == (3, 6)
    np.testing.assert_allclose(call(stock, x), call(convnet(shape, 6, seed=1), x), atol=1e-6)
