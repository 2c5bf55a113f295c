import collections

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cmikeras._core.shuffling import group_partners, neighbour_partners
from cmikeras.layers import ConditionalShuffle

groupings = st.lists(st.sampled_from([-1, 0, 1, 2, 2**30]), min_size=1, max_size=40).map(np.array)
seeds = st.integers(0, 2**31 - 1)


@given(groupings, seeds)
def test_rows_are_permuted_within_their_groups(groups, seed):
    rows = np.arange(len(groups))
    moved = ConditionalShuffle(seed=seed)(rows[:, None], groups).numpy()[:, 0]
    assert sorted(moved) == list(rows)
    assert (groups[moved] == groups).all()
    assert (moved[groups < 0] == rows[groups < 0]).all()


@tf.function
def draws(seed):
    groups = tf.constant([[0, 1, 0, 1, -1, 0, 1]])
    return tf.map_fn(lambda step: group_partners(groups, seed, step)[0], tf.range(3600))


@pytest.mark.parametrize("seed", [0, 1, 2**31 - 1])
def test_every_permutation_is_equally_likely_and_steps_are_independent(seed):
    found = [tuple(row) for row in draws(seed).numpy()]
    counts = collections.Counter(found)
    assert len(counts) == 36  # 3! for each of two groups.
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3
    first = np.array(found)[:, 0]
    assert stats.chi2_contingency(stats.contingency.crosstab(first[1:], first[:-1]).count)[1] > 1e-3


@given(seeds)
def test_one_seed_gives_one_sequence_of_new_draws(seed):
    z, groups = np.arange(30.0)[:, None], np.zeros(30, int)
    first, second = ConditionalShuffle(seed=seed), ConditionalShuffle(seed=seed)
    outputs = [layer(z, groups).numpy() for layer in (first, first, second, second)]
    assert np.array_equal(outputs[:2], outputs[2:])
    assert not np.array_equal(outputs[0], outputs[1])


def test_xla_draws_the_same_and_gradients_follow_the_rows():
    z, groups = tf.range(8.0)[:, None], tf.constant([0, 0, 0, 0, 1, 1, 1, 1])
    with tf.GradientTape() as tape:
        tape.watch(z)
        moved = ConditionalShuffle(seed=3)(z, groups)
        loss = tf.reduce_sum(moved * z.numpy())
    gradient = tf.convert_to_tensor(tape.gradient(loss, z)).numpy()[:, 0]
    assert np.array_equal(gradient, np.argsort(moved.numpy()[:, 0]))
    assert np.array_equal(
        tf.function(ConditionalShuffle(seed=3), jit_compile=True)(z, groups), moved
    )


def test_a_saved_layer_goes_on_where_it_stopped(tmp_path):
    inputs = [keras.Input((2, 3)), keras.Input((), dtype="int32")]
    model = keras.Model(inputs, ConditionalShuffle(seed=0)(*inputs))
    data = [np.arange(120.0).reshape(20, 2, 3), np.arange(20) % 2]
    model(data)
    model.save(tmp_path / "model.keras")
    assert np.array_equal(keras.saving.load_model(tmp_path / "model.keras")(data), model(data))


def test_groups_of_another_length_are_refused():
    with pytest.raises(ValueError, match="one integer for each row"):
        ConditionalShuffle()(np.zeros((4, 2)), np.zeros(3, int))


def test_continuous_rows_swap_with_their_neighbour_in_value():
    values = np.array([[5.0, np.nan, 1.0, 9.0, 1.1, 5.1]], "float32")
    assert neighbour_partners(values).numpy().tolist() == [[5, 1, 4, 3, 2, 0]]
