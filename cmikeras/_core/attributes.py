"""Attribute specifications, their labels, and their subspaces of a latent.

`attributes` maps a name to a class count or "continuous". `labels` maps a name to a 1-D array of
classes (-1 is missing) or of values (NaN is missing).
"""

import itertools
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from cmikeras._core.checks import check_integer
from cmikeras._core.types import Shape, Tensor

CONTINUOUS = "continuous"

Attributes = dict[str, int | str]
Labels = dict[str, np.ndarray]

SubspaceDims: TypeAlias = Mapping[str, int] | Sequence[int] | int | None


def check_attributes(attributes: Any, argument: str = "attributes") -> Attributes:
    """Return a plain copy of `attributes`, in its order."""
    if not isinstance(attributes, Mapping):
        raise TypeError(
            f"`{argument}` must be a dict from name to a class count or 'continuous', such as "
            f"{{'male': 2, 'age': 'continuous'}}. Received: {attributes!r}."
        )
    if not attributes:
        raise ValueError(f"`{argument}` must name at least one attribute. Received: {{}}.")
    checked: Attributes = {}
    for name, kind in attributes.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"Attribute names must be non-empty strings. Received: {name!r}.")
        if isinstance(kind, numbers.Integral) and int(kind) >= 2:
            checked[name] = int(kind)
        elif isinstance(kind, str) and kind == CONTINUOUS:
            checked[name] = CONTINUOUS
        else:
            raise ValueError(
                f"`{argument}['{name}']` must be a class count of 2 or more, or 'continuous'. "
                f"Received: {kind!r}."
            )
    return checked


def class_counts(attributes: Mapping[str, int | str]) -> dict[str, int]:
    """The class attributes alone."""
    return {name: kind for name, kind in attributes.items() if isinstance(kind, int)}


def layer_name(prefix: str, index: int, attribute: str) -> str:
    """A name that every backend accepts, whatever characters the attribute's name holds."""
    return f"{prefix}_{index}_{re.sub(r'[^A-Za-z0-9_]', '_', attribute)}"


def is_labelled(column: np.ndarray) -> np.ndarray:
    """Which rows of a checked label column hold a label."""
    return ~np.isnan(column) if column.dtype.kind == "f" else column >= 0


def check_names(labels: Any, attributes: Mapping[str, Any] | None, argument: str) -> None:
    if not isinstance(labels, Mapping):
        raise TypeError(
            f"`{argument}` must be a dict from attribute name to a 1-D array. "
            f"Received: {type(labels).__name__}."
        )
    if not labels:
        raise ValueError(f"`{argument}` must hold at least one attribute. Received: {{}}.")
    if attributes is None:
        return
    problems = []
    unknown = [name for name in labels if name not in attributes]
    if unknown:
        problems.append(f"Remove or rename the unknown {unknown}.")
    absent = [name for name in attributes if name not in labels]
    if absent:
        problems.append(f"Add the absent {absent}, with -1 or NaN in rows that lack a label.")
    if problems:
        raise ValueError(
            f"`{argument}` must have the keys {list(attributes)}. Received: {list(labels)}. "
            + " ".join(problems)
        )


def check_labels(
    labels: Any,
    attributes: Mapping[str, int | str] | None = None,
    *,
    rows: int | None = None,
    argument: str = "labels",
    partial: bool = False,
) -> Labels:
    """Return int32 classes and float32 values, in the order of `attributes`.

    Without `attributes`, every column must hold classes. `partial` says that these are only some
    of the rows, where -1 and +1 alone can occur by chance.
    """
    if hasattr(labels, "columns"):  # A DataFrame.
        labels = {name: labels[name].to_numpy() for name in labels.columns}
    check_names(labels, attributes, argument)
    checked = {}
    for name in attributes or labels:
        where = f"`{argument}['{name}']`"
        column = _numeric_column(labels[name], where)
        if rows is not None and len(column) != rows:
            raise ValueError(
                f"{where} must have the same length as the other inputs, {rows} rows. "
                f"Received: {len(column)} rows."
            )
        rows = len(column)
        kind = attributes[name] if attributes else None
        if isinstance(kind, str):
            checked[name] = _values(column, where)
        else:
            checked[name] = _classes(column, kind, name, where, partial)
    return checked


def _numeric_column(values: Any, where: str) -> np.ndarray:
    column = np.asarray(values)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(
            f"{where} must be 1-D, one label a row and not one-hot. Received: shape {column.shape}."
        )
    if column.dtype.kind not in "biuf":
        raise TypeError(
            f"{where} must hold numbers. Received: {column.dtype}. "
            "Turn class names into 0, 1, ... with `pandas.factorize`."
        )
    return column


def _values(column: np.ndarray, where: str) -> np.ndarray:
    values = column.astype("float32")
    if np.isinf(values).any():
        raise ValueError(f"{where} must hold finite values, or NaN for missing. Received: inf.")
    return values


def _classes(
    column: np.ndarray, classes: int | None, name: str, where: str, partial: bool
) -> np.ndarray:
    found = np.unique(column).astype("float64")
    whole = np.isfinite(found) & (found == np.round(found))
    if not whole.all():
        raise ValueError(
            f"{where} must hold whole class numbers, or -1 for missing. "
            f"Received: {found[~whole][:5].tolist()}. Only a 'continuous' attribute takes "
            "fractions and NaN."
        )
    if not partial and found.tolist() == [-1, 1]:
        raise ValueError(
            f"{where} holds only -1 and +1, but -1 means missing and classes start at 0. "
            "Recode them with `(values + 1) // 2`."
        )
    top = classes or 2**31
    wrong = found[(found < -1) | (found >= top)]
    if len(wrong):
        expected = f"0 to {classes - 1}" if classes else "0, 1, ..."
        remedy = f" If the attribute has more classes, raise `attributes['{name}']`."
        raise ValueError(
            f"{where} must hold classes {expected}, or -1 for missing. "
            f"Received: {[int(value) for value in wrong[:5]]}.{remedy if classes else ''}"
        )
    return column.astype("int32")


# The split of a flat latent into one subspace per attribute


def check_subspace_dims(dims: SubspaceDims, attributes: Attributes) -> list[int] | None:
    """Return one width for each attribute, from a dict, a sequence or a single width."""
    if dims is None:
        return None
    if isinstance(dims, Mapping):
        widths = [dims[name] for name in attributes] if set(dims) == set(attributes) else []
    else:
        widths = list(dims) if isinstance(dims, Iterable) else [dims] * len(attributes)
    if len(widths) != len(attributes):
        raise ValueError(
            f"`subspace_dims` must give one width for each of {list(attributes)}. Received: {dims}."
        )
    return [check_integer("subspace_dims", width) for width in widths]


def split_widths(shape: Shape, dims: Sequence[int] | None, attributes: Attributes) -> list[int]:
    """The subspaces' widths in a latent of this shape. They are equal by default."""
    if not isinstance(shape, tuple | list) or len(shape) != 2 or not isinstance(shape[1], int):
        raise ValueError(
            "The encoder must have one flat output, a latent of shape (rows, width). "
            f"Received: {shape}. End it with `Flatten` or `Dense`."
        )
    width, parts = shape[1], len(attributes)
    if dims is None and width % parts:
        raise ValueError(
            f"The latent must split evenly into {parts} subspaces. Received: width "
            f"{width}. Make it a multiple of {parts}, or give `subspace_dims`."
        )
    if dims is not None and sum(dims) != width:
        raise ValueError(
            f"`subspace_dims` must add up to the latent's width, {width}. Received: {list(dims)}."
        )
    return list(dims or [width // parts] * parts)


def split(latent: Tensor, widths: Sequence[int]) -> list[Tensor]:
    """The subspaces of an array or tensor."""
    edges = [0, *itertools.accumulate(widths)]
    return [latent[:, start:stop] for start, stop in itertools.pairwise(edges)]
