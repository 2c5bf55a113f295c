"""A GPU is only pretended here: what is checked is the choice, and that the fast path is taken."""

import pytest
import tensorflow as tf

from cmikeras import distribute
from cmikeras._encoders.choice import Encoder, make_encoder
from cmikeras._encoders.networks import convnet, mlp
from cmikeras.estimators import SubspaceClassifier, _training
from cmikeras.estimators._training import place


@pytest.fixture
def mirrored(monkeypatch):
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    monkeypatch.setattr(distribute, "default_strategy", lambda: strategy)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: ["GPU:0", "GPU:1"])
    return strategy


def test_a_small_network_stays_on_the_fast_path(mirrored, draw_table, monkeypatch):
    table = draw_table(400)
    table = draw_table(400)
    x = table[["hue", "grams"]].to_numpy()
    placement = place(make_encoder("mlp", x))
    assert placement.on_cpu and placement.strategy is not mirrored
    stacked = []
    monkeypatch.setattr(_training, "fit_in_stacks", lambda *_, **__: stacked.append(True))
    SubspaceClassifier(penalty=None, seeds=1, steps=10).fit(x, table.ripe)
    assert stacked == [True]


def test_only_a_large_network_is_mirrored(mirrored):
    def placed(build, shape):
        return place(Encoder("", "", lambda latent, seed: build(shape, latent)))

    small = placed(convnet, (64, 64, 3))
    assert not small.on_cpu and small.strategy is not mirrored
    assert placed(mlp, (30_000,)).strategy is mirrored
