"""Errors before training, and warnings during it."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from cmikeras import penalties
from cmikeras.models import SubspaceModel

X = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
A, B = (X[:, 0] > 0).astype(int), (X[:, 1] > 0).astype(int)


def make(attributes=None, width=4, **options):
    encoder = keras.Sequential([keras.Input((4,)), keras.layers.Dense(width)])
    model = SubspaceModel(encoder, attributes or {"a": 2, "b": 2}, seed=0, **options)
    model.compile(run_eagerly=True)
    return model


def batches(labels, x=X):
    return tf.data.Dataset.from_tensor_slices((x, labels)).batch(4)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"a": A, "b": np.append(B[1:], 2)}, "must hold classes 0 to 1"),
        ({"a": A, "b": 2 * B - 1}, "Recode"),
        ({"a": A, "b": B, "c": B}, "unknown"),
        ({"a": A}, "absent"),
        ({"a": A, "b": B / 2}, "whole class numbers"),
        ({"a": A, "b": np.eye(2)[B]}, "not one-hot"),
    ],
)
@pytest.mark.parametrize("as_dataset", [False, True])
def test_bad_labels_fail_before_training(labels, message, as_dataset):
    model = make(penalty=None)
    with pytest.raises(ValueError, match=message):
        model.fit(*([batches(labels)] if as_dataset else [X, labels]))
    assert int(model.optimizer.iterations) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make(width=5), "split evenly"),
        (lambda: make(subspace_dims=[1, 2]), "add up"),
        (lambda: make(penalty="hsic"), "`penalty` must be one of"),
        (lambda: make(balance="groups"), "`balance` must be one of"),
        (lambda: make({"a": 1, "b": 2}), "2 or more"),
        (lambda: make({"a": 2}), "two or more"),
        (lambda: make({"adversary": 2, "b": 2}), "distinct log keys"),
        (lambda: make(width=4).fit(X, {"a": A, "b": B[1:]}), "same length"),
        (lambda: make().fit(X * np.nan, {"a": A, "b": B}), "NaN or infinity in row 0"),
        (lambda: make().fit(batches({"a": A, "b": B}).repeat()), "`steps_per_epoch` must be given"),
        (lambda: make().fit(batches({"a": A, "b": B}).unbatch()), "must yield batches"),
        (lambda: make().fit(X, {"a": A, "b": B}, sample_weight=A[1:]), "one weight for each"),
        (lambda: make(penalty=penalties.MI(pack=99)).fit(X, {"a": A, "b": B}), "one pack"),
        (lambda: make().compile(one := keras.optimizers.SGD(), head_optimizer=one), "its own"),
        (lambda: make().compile(weight_decay=-1), "`weight_decay` must be"),
        (lambda: make().compile("sgd", weight_decay=0.1), "for the default optimizer"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_late_label_out_of_range_stops_an_endless_dataset():
    data = batches({"a": A, "b": np.append(B[1:], 7)}).repeat()
    with pytest.raises(ValueError, match="others in epoch 1"):
        make(penalty=None).fit(data, steps_per_epoch=16, verbose=0)


def test_a_non_finite_loss_stops_training_and_spares_the_weights():
    x = np.where(np.arange(64)[:, None] == 9, np.float32("nan"), X)
    model = make(penalty=None)
    with pytest.raises(FloatingPointError, match="non-finite"):
        model.fit(batches({"a": A, "b": B}, x), verbose=0)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_lonely_shuffle_groups_get_a_warning():
    with pytest.warns(UserWarning, match="hold one row.*Raise the batch size"):
        make({"a": 2, "b": 64}).fit(X, {"a": A, "b": np.arange(64)}, verbose=0)


def test_balancing_without_a_complete_row_gets_a_warning():
    odd = np.arange(64) % 2 == 1
    labels = {"a": np.where(odd, A, -1), "b": np.where(odd, -1, B)}
    with pytest.warns(UserWarning, match="does nothing"):
        make(penalty=None, balance="weights").fit(X, labels, verbose=0)


def test_a_collapse_gets_a_warning_with_the_remedy():
    model = make(penalty=penalties.CMI(warmup_steps=0, hidden_units=[]))
    model.encoder.set_weights([np.zeros((4, 4)), np.zeros(4)])
    model.compile(keras.optimizers.SGD(0.0), jit_compile=False)
    with pytest.warns(UserWarning, match="collapsed.*lower `penalty_weight`"):
        model.fit(X, {"a": A, "b": B}, steps_per_epoch=200, verbose=0)
