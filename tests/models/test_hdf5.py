import h5py
import keras
import numpy as np

from cmikeras.models import SubspaceModel


def test_an_hdf5_array_trains_as_the_array_does(tmp_path):
    x = np.random.default_rng(0).normal(size=(50, 2)).astype("float32")
    labels, weights = {"a": x[:, 0] > 0, "b": x[:, 1] > 0}, []
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for given in (x, file.create_dataset("x", data=x)):
            dense = keras.layers.Dense(4, kernel_initializer=keras.initializers.GlorotUniform(0))
            encoder = keras.Sequential([keras.Input((2,)), dense])
            model = SubspaceModel(encoder, {"a": 2, "b": 2}, penalty=None, seed=0)
            model.compile(learning_rate=0.03, jit_compile=False)
            model.fit(given, labels, batch_size=20, epochs=2, verbose=0)
            weights.append(dense.get_weights()[0])
    np.testing.assert_allclose(*weights, atol=1e-6)
