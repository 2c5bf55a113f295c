import keras
import numpy as np
import pytest
import tensorflow as tf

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
