"""`sample_weight` and `class_weight`: checked on the host, then applied inside the step."""

from collections.abc import Collection, Mapping

import numpy as np
from keras import ops

from cmikeras._core.attributes import Labels
from cmikeras._core.checks import check_number
from cmikeras._core.devices import Tensors, gather
from cmikeras._core.types import ArrayLike, Inputs, Tensor

SampleWeight = ArrayLike | Mapping[str, ArrayLike] | None
ClassWeight = Mapping[str, Mapping[int, float]] | Mapping[int, float] | None
ClassTables = dict[str, list[float]]


def check_sample_weight(weights: SampleWeight, outputs: Collection[str], rows: int) -> Inputs:
    """One float32 array for all outputs, a dict of them for some, or `None`."""
    if not isinstance(weights, Mapping):
        return None if weights is None else _column(weights, "`sample_weight`", rows)
    _check_keys("sample_weight", weights, outputs)
    return {n: _column(w, f"`sample_weight['{n}']`", rows) for n, w in weights.items()} or None


def check_class_weight(weights: ClassWeight, classes: Mapping[str, int]) -> ClassTables:
    """A weight for each class of the attributes that are named. Classes left out keep 1."""
    if weights is None:
        return {}
    if not isinstance(weights, Mapping):
        raise TypeError(f"`class_weight` must be a dict. Received: {weights!r:.80}.")
    named: Mapping = weights
    if not all(isinstance(table, Mapping) for table in weights.values()):
        if len(classes) != 1:
            raise ValueError(
                f"`class_weight` must be a dict of dicts, by the class heads {list(classes)}, "
                f"such as {{'name': {{0: 1.0, 1: 3.0}}}}. Received: {weights!r:.80}."
            )
        named = dict.fromkeys(classes, weights)
    _check_keys("class_weight", named, classes)
    tables = {}
    for name, table in named.items():
        if unknown := [key for key in table if key not in range(classes[name])]:
            raise ValueError(
                f"`class_weight['{name}']` must have classes 0 to {classes[name] - 1} as its keys. "
                f"Received: {unknown[:5]}."
            )
        where = f"class_weight['{name}']"
        tables[name] = [check_number(where, table.get(k, 1.0)) for k in range(classes[name])]
    return tables


def by_output(weights: Inputs, outputs: Collection[str]) -> Tensors:
    """The rows' weights over all replicas, for the outputs that have any."""

    def read(column: Tensor) -> Tensor:
        return gather(ops.reshape(ops.cast(column, "float32"), [-1]))

    if isinstance(weights, Mapping):
        return {name: read(column) for name, column in weights.items()}
    return {} if weights is None else dict.fromkeys(outputs, read(weights))


def with_class_weights(weights: Tensors, tables: ClassTables, labels: Tensors) -> Tensors:
    found = dict(weights)
    for name, table in tables.items():
        factors = ops.take(np.array([1, *table], "float32"), labels[name] + 1, axis=0)
        found[name] = factors * weights.get(name, 1.0)
    return found


def as_given(weights: Tensors, outputs: Collection[str]) -> Inputs:
    """The form that a subclass's `compute_loss` expects: `None`, one tensor, or a dict."""
    shared = len(weights) == len(outputs) and len({id(w) for w in weights.values()}) == 1
    return next(iter(weights.values())) if shared else weights or None


def without_weightless(labels: Labels | Tensors, weights: Inputs) -> Labels | Tensors:
    """The labels, as arrays or tensors, with those of rows that weigh nothing marked missing."""
    marked = dict(labels)
    for name, column in labels.items():
        weight = weights.get(name) if isinstance(weights, Mapping) else weights
        if weight is not None:
            where = np.where if isinstance(column, np.ndarray) else ops.where
            missing = np.float32("nan") if "float" in str(column.dtype) else np.int32(-1)
            marked[name] = where(weight > 0, column, missing)
    return marked


def _check_keys(argument: str, given: Collection[str], allowed: Collection[str]) -> None:
    if unknown := [name for name in given if name not in allowed]:
        raise ValueError(f"`{argument}` must have keys among {list(allowed)}. Received: {unknown}.")


def _column(values: ArrayLike, where: str, rows: int) -> np.ndarray:
    column = np.asarray(values, "float32")
    if column.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"{where} must hold one weight for each of the {rows} rows. "
            f"Received: shape {column.shape}."
        )
    if len(wrong := np.flatnonzero(~(np.isfinite(column) & (column >= 0)))):
        raise ValueError(
            f"{where} must be finite and not negative. "
            f"Received: {column.flat[wrong[0]]} in row {wrong[0]}."
        )
    return column.reshape(rows)
