"""The split of a flat latent into one subspace per attribute."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from cmikeras._core.attributes import Attributes
from cmikeras._core.checks import check_integer


def check_subspace_dims(dims: Any, attributes: Attributes) -> list[int] | None:
    """Return one width for each attribute, from a dict, a sequence or a single width."""
    if dims is None:
        return None
    if isinstance(dims, Mapping):
        widths = [dims[name] for name in attributes] if set(dims) == set(attributes) else []
    else:
        widths = list(dims) if hasattr(dims, "__iter__") else [dims] * len(attributes)
    if len(widths) != len(attributes):
        raise ValueError(
            f"`subspace_dims` must give one width for each of {list(attributes)}. Received: {dims}."
        )
    return [check_integer("subspace_dims", width) for width in widths]


def split_widths(latent: Any, dims: Sequence[int] | None, attributes: Attributes) -> list[int]:
    """The subspaces' widths for the encoder's symbolic output. They are equal by default."""
    if not isinstance(latent, keras.KerasTensor) or len(latent.shape) != 2 or not latent.shape[1]:
        raise ValueError(
            "`encoder` must have one flat output, of shape (rows, width). "
            f"Received: {getattr(latent, 'shape', latent)}. End it with `Flatten` or `Dense`."
        )
    width, parts = latent.shape[1], len(attributes)
    if dims is None and width % parts:
        raise ValueError(
            f"The encoder's latent must split evenly into {parts} subspaces. Received: width "
            f"{width}. Make it a multiple of {parts}, or give `subspace_dims`."
        )
    if dims is not None and sum(dims) != width:
        raise ValueError(
            f"`subspace_dims` must add up to the encoder's latent width, {width}. "
            f"Received: {list(dims)}."
        )
    return list(dims or [width // parts] * parts)


def split(latent: Any, widths: Sequence[int]) -> list[Any]:
    """The subspaces of an array or tensor."""
    edges = [0, *itertools.accumulate(widths)]
    return [latent[:, start:stop] for start, stop in itertools.pairwise(edges)]
