"""The split of a flat latent into one subspace per attribute."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from cmikeras._core.attributes import Attributes
from cmikeras._core.checks import check_integer
from cmikeras._core.types import Shape, Tensor

SubspaceDims: TypeAlias = Mapping[str, int] | Sequence[int] | int | None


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
