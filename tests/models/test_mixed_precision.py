import keras
import numpy as np
import pytest

from cmikeras.models import ObstructedAutoencoder, SubspaceModel

YEARS = np.arange(2016.0, 2024.0, dtype="float32")[:, None]  # All 2016 in bfloat16.


def subspace_model(encoder):
    return SubspaceModel(encoder, {"late": 2}, penalty=None, seed=0)


def autoencoder(encoder):
    decoder = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    return ObstructedAutoencoder(encoder, decoder, {"late": 2}, None, seed=0)


def functional(layer):
    year = keras.Input((1,))
    return keras.Model(year, layer(year))


def sequential(layer):
    return keras.Sequential([keras.Input((1,)), layer])


@pytest.fixture
def mixed_precision():
    keras.config.set_dtype_policy("mixed_bfloat16")
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("wrap", [functional, sequential])
@pytest.mark.parametrize("make", [subspace_model, autoencoder])
def test_raw_inputs_reach_the_encoder_whole(make, wrap, mixed_precision, tmp_path):
    model = make(wrap(keras.layers.Rescaling(1.0, -2016.0, dtype="float32")))
    model.save(tmp_path / "model.keras")
    for each in model, keras.saving.load_model(tmp_path / "model.keras"):
        output = keras.tree.flatten(each(YEARS))[0]
        assert len(np.unique(keras.ops.cast(output, "float32")[:, 0])) == len(YEARS)
