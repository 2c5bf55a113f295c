import itertools

import numpy as np
from keras import ops

from cmikeras._core.groups import group_counts, group_labels, group_numbers

SIZES = {"b": 3, "a": 2, "c": 4}


def test_arrays_and_tensors_get_the_same_numbers_and_a_missing_label_gets_none():
    rows = np.array(list(itertools.product(*(range(-1, n) for n in SIZES.values()))), "int32")
    labels = dict(sorted(zip(SIZES, rows.T, strict=True)))
    complete = (rows >= 0).all(axis=1)
    numbers = group_numbers(labels, SIZES)
    assert numbers[complete].tolist() == list(range(24))
    assert (numbers[~complete] == -1).all()
    tensors = {name: ops.convert_to_tensor(column) for name, column in labels.items()}
    np.testing.assert_array_equal(ops.convert_to_numpy(group_numbers(tensors, SIZES)), numbers)
    assert group_counts(labels, SIZES).tolist() == [1] * 24


def test_the_labels_of_a_group_give_its_number():
    assert group_numbers(group_labels(SIZES), SIZES).tolist() == list(range(24))
