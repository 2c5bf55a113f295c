"""Read what `adapt` is given, arrays or a stream, as checked batches of rows."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from cmikeras._core.checks import check_integer

_CHUNK = 4096
_ENDLESS = -1  # tf.data.INFINITE_CARDINALITY


class Batch(NamedTuple):
    x: np.ndarray  # (rows, width)
    concept: list[np.ndarray]  # Each (rows,): integer classes or float values.
    given: list[np.ndarray]


def read_batches(x: Any, concept: Any, given: Any, steps: int | None) -> Iterator[Batch]:
    """Yield chunks of rows. Missing labels are still in them."""
    if concept is None or _is_names(concept):
        parts: Iterable[tuple[Any, Any, Any]] = _stream(x, concept, given, steps)
    elif hasattr(x, "element_spec") or isinstance(x, Iterator):
        raise TypeError(
            "With a dataset as `x`, `concept` must be left out or name one of its labels. "
            f"Received: {type(concept).__name__}. Let the dataset yield `(x, concept)`."
        )
    elif steps is not None:
        raise ValueError(f"`steps` is for datasets; arrays are read whole. Received: {steps}.")
    else:
        parts = [(x, concept, given)]
    first = None
    for part in parts:
        for batch in _chunks(*part):
            layout = [batch.x.shape[1], *([c.dtype.name for c in side] for side in batch[1:])]
            first = first or layout
            if layout != first:
                raise ValueError(
                    "Every batch of `x` must have the same width and kinds of labels. "
                    f"Received: {first}, then {layout}."
                )
            yield batch


def _is_names(value: Any) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list | tuple) and bool(value) and all(isinstance(v, str) for v in value)
    )


def _stream(x: Any, concept: Any, given: Any, steps: int | None) -> Iterator[tuple[Any, Any, Any]]:
    if isinstance(x, keras.utils.PyDataset):
        endless = x.num_batches is None
        x = map(x.__getitem__, itertools.count() if endless else range(x.num_batches))
    elif hasattr(x, "shape") or not isinstance(x, Iterable):
        raise TypeError(
            "`concept` must hold a class or a number for each row of `x`: call "
            f"`adapt(x, concept)`. Received: {type(x).__name__} and concept={concept!r:.60}."
        )
    elif hasattr(x, "element_spec") and not hasattr(x, "as_numpy_iterator"):
        raise TypeError(
            "`x` must be the dataset before it is distributed, since every worker adapts on "
            f"all rows. Received: {type(x).__name__}."
        )
    else:
        endless = hasattr(x, "cardinality") and int(x.cardinality()) == _ENDLESS
    if steps is not None:
        steps = check_integer("steps", steps)
    elif endless:
        raise ValueError("`x` is an endless dataset. Say how many batches to read with `steps`.")
    if given is not None and (concept is None or not _is_names(given)):
        raise TypeError(
            "With a dataset as `x`, either name both `concept` and `given` among its labels, or "
            f"let it yield `(x, concept, given)`. Received: given={given!r:.60}."
        )
    for item in itertools.islice(x, steps):
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise TypeError(
                "Without an array as `concept`, `x` must yield `(x, concept)`, "
                f"`(x, concept, given)` or `(x, labels)`. Received: {type(item).__name__}."
            )
        if concept is None:
            yield item[0], item[1], item[2] if len(item) == 3 else None
        else:
            yield item[0], _pick(item[1], concept, "concept"), _pick(item[1], given, "given")


def _pick(labels: Any, names: Any, argument: str) -> dict[str, Any] | None:
    if names is None:
        return None
    names = [names] if isinstance(names, str) else names
    known = list(labels) if isinstance(labels, Mapping) else []
    if not set(names) <= set(known):
        raise ValueError(
            f"`{argument}` must name labels that the dataset yields in a dict, {known}. "
            f"Received: {names[:5]}."
        )
    return {name: labels[name] for name in names}


def _array(values: Any, argument: str) -> np.ndarray:
    if keras.ops.is_tensor(values):
        values = keras.ops.convert_to_numpy(values)
    array = np.asarray(values)
    if array.dtype.name == "bfloat16":
        return array.astype("float32")
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"`{argument}` must be a dense array of numbers. Received: {array.dtype}. "
            "Turn class names into 0, 1, ... with `pandas.factorize`."
        )
    return array


class _MaskReader(keras.layers.Layer):
    """Keras hands a tensor's mask to a layer, and has no other public way to read it."""

    def call(self, x: Any, mask: Any = None) -> list[Any]:
        return [] if mask is None else [mask]

    def compute_mask(self, x: Any, previous_mask: Any) -> None:
        return None


def _mask_of(x: Any) -> Any:
    masks = _MaskReader(autocast=False)(x) if keras.ops.is_tensor(x) else []
    return masks[0] if masks else None


def _chunks(x: Any, concept: Any, given: Any) -> Iterator[Batch]:
    mask, x = _mask_of(x), _array(x, "x")
    if x.ndim < 2 or x.shape[-1] == 0:
        raise ValueError(
            f"`x` must have the shape (rows, ..., features). Received: shape {x.shape}. "
            "A dataset must be batched."
        )
    labels = [_columns(concept, x.shape, "concept"), _columns(given, x.shape, "given")]
    if not labels[0]:
        raise ValueError(f"`concept` must hold at least one label. Received: {concept!r:.60}.")
    positions, x = x.shape[:-1], x.reshape(-1, x.shape[-1])
    if mask is not None:  # Padding is no data.
        kept = _array(mask, "The mask of `x`").astype(bool)
        kept = np.broadcast_to(kept.T, positions[::-1]).T.ravel()
        x, labels = x[kept], [[column[kept] for column in side] for side in labels]
    for start in range(0, len(x), _CHUNK):
        rows = slice(start, start + _CHUNK)
        if not np.isfinite(x[rows]).all():
            raise ValueError(
                "`x` must hold finite features. Received: NaN or infinity. "
                "Drop those rows or fill them in."
            )
        yield Batch(x[rows], *([column[rows] for column in side] for side in labels))


def _columns(labels: Any, shape: tuple[int, ...], argument: str) -> list[np.ndarray]:
    """Flat columns with one label for each vector of `x`."""
    if labels is None:
        return []
    if isinstance(labels, Mapping) or hasattr(labels, "columns"):
        return [c for n in labels for c in _columns(labels[n], shape, f"{argument}['{n}']")]
    array = _array(labels, argument)
    continuous = array.dtype.kind == "f"
    if array.shape in (shape[:1], shape[:-1]):
        array = array[..., None]
    if array.shape[:-1] not in (shape[:1], shape[:-1]):
        raise ValueError(
            f"`{argument}` must have the same length as `x`, a label for each of its "
            f"{shape[:-1]} rows. Received: shape {array.shape}."
        )
    if array.shape[-1] != 1 and not continuous:
        raise ValueError(
            f"`{argument}` must hold one class a row. Received: shape {array.shape}. "
            "Pass several labels as a dict, and one-hot rows as floats."
        )
    if np.isinf(array).any() if continuous else (array.astype("int64") < -1).any():
        raise ValueError(
            f"`{argument}` must hold classes from 0 (-1 for missing) or finite floats (NaN for "
            f"missing). Received: values from {np.nanmin(array)} to {np.nanmax(array)}."
        )
    # A sequence's label stands for each of its positions.
    positions = math.prod(shape[array.ndim - 1 : -1])
    array = array.reshape(-1, array.shape[-1]).astype("float64" if continuous else "int64")
    return list(np.repeat(array, positions, axis=0).T)
