import keras
import numpy as np
import pytest
import tensorflow as tf

from cmikeras.models import SubspaceModel
from cmikeras.models._training.optimizer import SteadyAdam


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("options", [{}, {"amsgrad": True}, {"beta_2": 0.9, "epsilon": 0.1}])
def test_without_momentum_it_takes_the_steps_of_stock_adam(sparse, options):
    ends = []
    for kind in (SteadyAdam, keras.optimizers.Adam):
        schedule = keras.optimizers.schedules.CosineDecay(0.1, 10)
        optimizer = kind(schedule, beta_1=0.0, **options)
        table = keras.Variable(np.zeros((4, 3), "float32"), name="embeddings")
        random = np.random.default_rng(0)
        for step in range(8):
            rows = tf.constant(random.normal(0, 2.0**-step, (3, 3)), "float32")
            gradient = tf.IndexedSlices(rows, tf.constant([0, 0, step % 4]), tf.constant([4, 3]))
            optimizer.apply([gradient if sparse else tf.convert_to_tensor(gradient)], [table])
        ends.append(table.numpy())
    assert np.abs(ends[1]).max() > 0.05
    np.testing.assert_allclose(*ends, atol=1e-6)


def test_the_heads_rate_lasts_through_their_further_steps():
    encoder = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model = SubspaceModel(encoder, {"a": 2, "b": 2}, penalty=None, head_steps=3)
    model.compile(learning_rate=1.0, decay_steps=4, run_eagerly=True)
    labels = {"a": np.arange(8) % 2, "b": np.arange(8) // 4}
    model.fit(np.eye(8, 2), labels, batch_size=4, verbose=0)
    rates = [float(each.learning_rate) for each in (model.optimizer, model.head_optimizer)]
    assert rates == pytest.approx([0.5, 0.5])
