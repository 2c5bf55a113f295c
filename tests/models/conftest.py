"""A small task and small models, for the tests of the Keras contract."""

import keras
import numpy as np
import pytest

from cmikeras.models import ObstructedAutoencoder, SubspaceModel
from cmikeras.penalties import CMI


def dense(inputs, outputs):
    start = keras.initializers.GlorotUniform(inputs)
    layer = keras.layers.Dense(outputs, kernel_initializer=start)
    return keras.Sequential([keras.Input((inputs,)), layer])


@pytest.fixture
def task():
    x = np.random.default_rng(0).normal(size=(48, 3)).astype("float32")
    return x, {"b": (x[:, 0] > 0).astype(int), "a": np.digitize(x[:, 1], [-0.5, 0.5])}


@pytest.fixture
def classifier():
    """Makes equal models that run eagerly, since a few steps are faster than compiling."""

    def make(encoder=None, *, kind=SubspaceModel, attributes=None, model=None, **options):
        settings = {"penalty": None, "seed": 0, **(model or {})}
        made = kind(encoder or dense(3, 4), attributes or {"b": 2, "a": 3}, **settings)
        made.compile(**{"run_eagerly": True, **options})
        return made

    return make


@pytest.fixture
def autoencoder():
    def make(*, kind=ObstructedAutoencoder, model=None, **options):
        settings = {"eraser": None, "seed": 0, **(model or {})}
        made = kind(dense(3, 8), dense(8, 3), {"b": 2, "a": 3}, **settings)
        made.compile(**{"run_eagerly": True, **options})
        return made

    return make


@pytest.fixture(params=["classifier", "autoencoder"])
def either(request):
    """Makes each of the two models, with every part of its loss switched on."""

    def make(**options):
        settings = {
            "classifier": {"penalty": CMI(warmup_steps=0, hidden_units=[4]), "balance": "dro"},
            "autoencoder": {"head_weight": 0.5, "penalty_weight": 1.0, "balance": "weights"},
        }
        return request.getfixturevalue(request.param)(model=settings[request.param], **options)

    return make


@pytest.fixture
def assert_alike():
    def check(first, second):
        for one, other in zip(first.get_weights(), second.get_weights(), strict=True):
            np.testing.assert_allclose(one, other, atol=1e-5)

    return check
