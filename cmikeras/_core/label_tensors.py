"""Labels inside a training step, where nothing can be raised and masks stand in for selection."""

from collections.abc import Mapping

import numpy as np
from keras import ops

from cmikeras._core.attributes import Attributes, check_names, class_counts
from cmikeras._core.devices import gather
from cmikeras._core.types import Tensor

Tensors = dict[str, Tensor]


def read_labels(given: Mapping[str, Tensor], attributes: Attributes) -> tuple[Tensors, Tensor]:
    """All replicas' labels as int32 classes and float32 values, and the number of faulty ones.

    A label that is no class of its attribute is counted, and read as missing.
    """
    check_names(given, attributes, "labels")
    classes, labels, faults = class_counts(attributes), {}, ops.zeros(())
    for name in attributes:
        column = gather(ops.reshape(ops.cast(given[name], "float32"), [-1]))
        if name in classes:
            valid = ops.equal(ops.clip(ops.floor(column), -1, classes[name] - 1), column)
            faults += ops.sum(1.0 - ops.cast(valid, "float32"))
            column = ops.cast(ops.where(valid, column, -1.0), "int32")
        labels[name] = column
    return labels, faults


def known_rows(label: Tensor, classes: int | None) -> Tensor:
    """1.0 in each row that has the label."""
    return ops.cast(label >= 0 if classes else ops.logical_not(ops.isnan(label)), "float32")


def one_hot(label: Tensor, classes: int) -> Tensor:
    """A new last axis of `classes` columns, all zero where the label is missing."""
    return ops.cast(ops.expand_dims(label, -1) == np.arange(classes, dtype="int32"), "float32")


def standardise(values: Tensor, known: Tensor) -> Tensor:
    """Give each column mean 0 and variance 1 over the rows where `known` is 1, and 0 elsewhere."""
    count = ops.maximum(ops.sum(known, axis=0), 1.0)
    centred = (values - ops.sum(values * known, axis=0) / count) * known
    return centred * ops.rsqrt(ops.sum(ops.square(centred), axis=0) / count + 1e-8)


def mean(total: Tensor, count: Tensor) -> Tensor:
    """`total / count` for a count of rows, and 0 where there are none."""
    return total / ops.maximum(count, 1.0)
