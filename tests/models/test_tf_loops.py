import keras
import numpy as np
import pytest
import tensorflow as tf

from cmikeras.models import SubspaceModel
from cmikeras.models._training import on_tensorflow
from cmikeras.models._training.on_tensorflow import in_stacks
from cmikeras.penalties import CMI

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # A few steps teach nothing.


def stacks_of(sizes, limits):
    """Number the batches, and return each call's stacks as (height, the numbers that count)."""
    batches = tf.data.Dataset.from_tensor_slices(sizes).enumerate(1)
    iterator = iter(batches.map(lambda number, size: {"x": tf.fill([size], number)}))
    calls = []

    def record(stack, count):
        calls[-1].append((len(stack), stack[:count, 0].tolist()))

    def steps(stack, count):
        tf.numpy_function(record, [stack["x"], count], [])

    run = tf.function(lambda limit: in_stacks(steps, iterator, limit), autograph=False)
    for limit in limits:
        calls.append([])
        done = run(tf.constant(limit))
        assert done == sum(len(numbers) for _, numbers in calls[-1])
    return calls


def test_stacks_keep_one_height_and_take_no_batch_beyond_the_limit():
    assert stacks_of([3] * 15, [12, 12, 12]) == [
        [(10, list(range(1, 11))), (10, [11, 12])],
        [(10, [13, 14, 15])],
        [],
    ]


def test_a_new_shape_starts_a_new_stack():
    assert stacks_of([3, 3, 2, 3], [50]) == [[(10, [1, 2]), (10, [3]), (10, [4])]]


def test_large_batches_make_low_stacks():
    third, whole = 2**20 // 3, 2**20  # Of the 8 MB that a stack may hold.
    assert stacks_of([third] * 4 + [whole] * 2, [50]) == [
        [(3, [1, 2, 3]), (3, [4]), (1, [5]), (1, [6])]
    ]


@pytest.fixture
def stacked(monkeypatch):
    """Grows whenever a loop is traced with stacks."""
    calls = []
    monkeypatch.setattr(on_tensorflow, "in_stacks", lambda *a: calls.append(1) or in_stacks(*a))
    return calls


def trained(make_layers, x, **options):
    keras.utils.set_random_seed(0)
    labels = dict(zip("ab", np.random.default_rng(0).integers(-1, 2, (2, len(x))), strict=True))
    inputs = keras.Input(x.shape[1:], dtype=x.dtype.name)
    encoder = keras.Sequential([inputs, *make_layers(), keras.layers.Dense(4)])
    model = SubspaceModel(encoder, {"a": 2, "b": 2}, penalty=CMI(warmup_steps=0), seed=0)
    model.compile(**options)
    return model, model.fit(x, labels, batch_size=8, epochs=2, verbose=0).history


def test_stacks_train_as_single_steps_do(stacked):
    def layers():
        return [keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)]

    x = np.random.default_rng(0).normal(size=(101, 3)).astype("float32")
    single, single_logs = trained(layers, x, steps_per_execution=1)
    assert not stacked
    model, logs = trained(layers, x)
    assert stacked and model._steps_done() == 26
    for ours, theirs in zip(model.get_weights(), single.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(logs["loss"], single_logs["loss"], rtol=1e-5)


def test_a_layer_that_takes_a_shape_from_the_values_still_trains(stacked):
    class Counts(keras.layers.Layer):
        def call(self, x):
            return tf.reduce_sum(tf.one_hot(x, tf.reduce_max(x) + 1), axis=2)

    model, _ = trained(lambda: [Counts()], np.ones((80, 3), "int32"))
    assert model.jit_compile and model._steps_done() == 20 and not stacked
