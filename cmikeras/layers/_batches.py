"""Read what `adapt` is given, arrays or a stream, as batches of features and label columns."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from cmikeras._core.attributes import is_labelled
from cmikeras._core.checks import check_integer
from cmikeras._core.levels import FEW_VALUES
from cmikeras._core.linalg import whitening

_CHUNK = 4096
_MOST_CODES = 1000
_ENDLESS = -1  # tf.data.INFINITE_CARDINALITY
_CONCEPT, _GIVEN = "concept", "given"


class Batch(NamedTuple):
    x: np.ndarray  # (rows, width)
    concept: list[np.ndarray]  # Each (rows,): integer classes or float values.
    given: list[np.ndarray]


def read_batches(x: Any, concept: Any, given: Any, steps: int | None) -> Iterator[Batch]:
    """Yield chunks of rows. Missing labels are still in them."""
    streamed = concept is None or _is_names(concept)
    if streamed:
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
    floats: dict[str, np.ndarray] = {}
    first = None
    for part in parts:
        for batch in _chunks(*part, floats if streamed else None):
            layout = [batch.x.shape[1], *([c.dtype.name for c in side] for side in batch[1:])]
            first = first or layout
            if layout != first:
                raise ValueError(
                    "Every batch of `x` must have the same width and kinds of labels. "
                    f"Received: {first}, then {layout}."
                )
            yield batch
    for argument, values in floats.items():
        if _are_classes(values):  # Earlier batches have been read as amounts already.
            raise ValueError(
                f"`{argument}` looks like classes that a gap made floats. Let the dataset yield "
                "classes as integers, with -1 for missing, and amounts as `(rows, 1)` floats."
            )


def _are_classes(values: np.ndarray) -> bool:
    """Whether distinct floats are a gap and whole numbers: a few, or all from 0 or 1 upward."""
    known = values[~np.isnan(values)]
    if len(known) in (0, len(values)) or len(known) > _MOST_CODES:
        return False
    are_codes = len(known) <= FEW_VALUES or known.max() <= len(known)
    return bool(are_codes and known.min() >= 0 and not (known % 1).any())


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


def _chunks(x: Any, concept: Any, given: Any, floats: dict | None) -> Iterator[Batch]:
    mask, x = _mask_of(x), _array(x, "x")
    if x.ndim < 2 or x.shape[-1] == 0:
        raise ValueError(
            f"`x` must have the shape (rows, ..., features). Received: shape {x.shape}. "
            "A dataset must be batched."
        )
    labels = [
        _columns(concept, x.shape, "concept", floats),
        _columns(given, x.shape, "given", floats),
    ]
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


def _columns(
    labels: Any, shape: tuple[int, ...], argument: str, floats: dict | None
) -> list[np.ndarray]:
    """Flat columns with one label for each vector of `x`. `floats` gathers a stream's values."""
    if labels is None:
        return []
    if isinstance(labels, Mapping) or hasattr(labels, "columns"):
        parts = (_columns(labels[n], shape, f"{argument}['{n}']", floats) for n in labels)
        return list(itertools.chain.from_iterable(parts))
    array = _array(labels, argument)
    if array.shape in (shape[:1], shape[:-1]):
        if array.dtype.kind == "f" and floats is not None:
            floats[argument] = np.union1d(floats.get(argument, []), array)[: _MOST_CODES + 1]
        elif array.dtype.kind == "f" and _are_classes(np.unique(array)):
            array = np.nan_to_num(array, nan=-1).astype("int64")
        array = array[..., None]
    continuous = array.dtype.kind == "f"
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


class Design:
    """One column for each class of the concept, each given combination, and each float label.

    Columns are numbered as they are met, so a stream need not say how many classes it has.
    """

    def __init__(self) -> None:
        self.categorical = False  # One label of classes, given classes alone: a logistic probe.
        self._columns: dict[tuple, int] = {}
        self._origins: dict[tuple, float] = {}
        self._classes: dict[tuple[str, int], set[int]] = {}
        self._varies: dict[int, bool] = {}
        self._kinds: dict[tuple[str, int], str] = {}

    def encode(self, batches: Iterable[Batch]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the features and label columns of the rows that have every label."""
        for batch in map(self._like_the_first, batches):
            self.categorical = len(batch.concept) == 1 and all(
                column.dtype.kind == "i" for column in batch.concept + batch.given
            )
            for side, columns in (_CONCEPT, batch.concept), (_GIVEN, batch.given):
                for index, column in enumerate(columns):
                    if column.dtype.kind == "i":
                        self._classes.setdefault((side, index), set()).update(np.unique(column))
            keep = np.all([is_labelled(c) for c in batch.concept + batch.given], axis=0)
            if keep.any():
                concept, given = ([column[keep] for column in side] for side in batch[1:])
                yield batch.x if keep.all() else batch.x[keep], self._matrix(concept, given)
        self._check()

    @property
    def concept(self) -> list[int]:
        return [column for key, column in self._columns.items() if key[0] == _CONCEPT]

    @property
    def given(self) -> list[int]:
        return [column for key, column in self._columns.items() if key[0] == _GIVEN]

    def unexplained(self, covariance: np.ndarray) -> np.ndarray:
        """The map from label columns to the whitened part of the concept that `given` leaves."""
        identity = np.eye(len(covariance))
        residual, given = identity[:, self.concept], identity[:, self.given]
        if self.given:
            given = given @ whitening(given.T @ covariance @ given)
            residual = residual - given @ (given.T @ covariance @ residual)
        variance = np.diag(covariance)[self.concept]
        white = whitening(residual.T @ covariance @ residual, variance)
        if not white.size:
            raise ValueError(
                "`concept` must vary among rows with the same `given` labels, or nothing is left "
                "to erase. Received: a concept that `given` determines. Leave `given` out, or add "
                "rows where the two disagree."
            )
        return residual @ white

    def _like_the_first(self, batch: Batch) -> Batch:
        """Validation rows are read as the adapted ones were, whichever of them have a gap."""
        for side, columns in (_CONCEPT, batch.concept), (_GIVEN, batch.given):
            for index, column in enumerate(columns):
                kind = self._kinds.setdefault((side, index), column.dtype.kind)
                if kind == "f" and column.dtype.kind == "i":
                    columns[index] = np.where(column < 0, np.nan, column)
                elif kind != column.dtype.kind and not np.nan_to_num(column % 1).any():
                    columns[index] = np.nan_to_num(column, nan=-1).astype("int64")
        return batch

    def _matrix(self, concept: list[np.ndarray], given: list[np.ndarray]) -> np.ndarray:
        entries = []  # (the column of each row, the value of each row)
        for index, column in enumerate(concept):
            entries.append(self._entries((_CONCEPT, index), [column]))
            first = self._origins.setdefault(("first", index), column[0])
            self._varies[index] = self._varies.get(index, False) or bool((column != first).any())
        classes = [column for column in given if column.dtype.kind == "i"]
        if classes:
            entries.append(self._entries((_GIVEN, "group"), classes))
        for index, column in enumerate(given):
            if column.dtype.kind == "f":
                entries.append(self._entries((_GIVEN, index), [column]))
        matrix = np.zeros((len(concept[0]), len(self._columns)))
        for where, values in entries:
            matrix[np.arange(len(matrix)), where] = values
        return matrix

    def _entries(self, key: tuple, columns: list[np.ndarray]) -> tuple:
        if columns[0].dtype.kind == "f":
            # Values taken around a real one lose no precision to a large mean.
            return self._column(key), columns[0] - self._origins.setdefault(key, columns[0][0])
        if len(columns) == 1:
            groups, rows = np.unique(columns[0], return_inverse=True)
        else:
            groups, rows = np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)
        where = [self._column((*key, *np.atleast_1d(group).tolist())) for group in groups]
        return np.array(where)[rows.ravel()], 1.0

    def _column(self, key: tuple) -> int:
        return self._columns.setdefault(key, len(self._columns))

    def _check(self) -> None:
        for (side, _), classes in self._classes.items():
            if classes == {-1, 1}:
                raise ValueError(
                    f"`{side}` holds only -1 and +1, but -1 means missing and classes start at 0. "
                    "Recode them with `(values + 1) // 2`."
                )
        if not self._columns:
            raise ValueError(
                "`x` must have rows with a label in `concept`, and in `given` if it is used. "
                "Received: no such row."
            )
        for index, varies in self._varies.items():
            if not varies:
                raise ValueError(
                    "`concept` must have at least two classes or values. Received: one class, "
                    f"{self._origins['first', index]}, in every labelled row."
                )
