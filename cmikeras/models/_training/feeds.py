"""Batches for training: arrays in an order that depends on the step alone, and datasets."""

import inspect
import itertools
import time
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import keras
import numpy as np

from cmikeras._core.attributes import Attributes, Labels, check_labels, class_counts
from cmikeras._core.checks import check_number
from cmikeras._core.types import Batches, Config, Inputs
from cmikeras.models._training.backend import backend
from cmikeras.models._training.inputs import is_ragged, is_sparse, map_parts, parts, read_rows
from cmikeras.models._training.weights import check_sample_weight, without_weightless

_ENDLESS = -1  # tf.data's code for an infinite cardinality.
_SCAN_SECONDS = 1.0
_LOADERS = {"DataLoader", "MapDataset", "IterDataset"}  # Of PyTorch and Grain.


class ArrayFeed(keras.utils.PyDataset):
    """Step `t` always gets the same rows, so a resumed run sees no change.

    Args:
        seed: Shuffles each pass. Without it the rows come in order.
        steps: The length of an epoch; one pass by default.
        rows: Which rows are fed; all by default.
        keep_sparse: Whether batches of a sparse matrix stay sparse.
    """

    def __init__(
        self,
        x: Inputs,
        labels: Labels | None,
        batch_size: int,
        *,
        weights: Inputs = None,
        seed: int | None = None,
        steps: int | None = None,
        rows: np.ndarray | None = None,
        keep_sparse: bool = False,
    ) -> None:
        super().__init__()
        self.x, self.labels, self.weights, self.keep_sparse = x, labels, weights, keep_sparse
        self.batch_size, self.seed, self.steps = batch_size, seed, steps
        self.rows = np.arange(parts(x)[0].shape[0]) if rows is None else rows
        self.first_step = 0
        self._per_pass = -(-len(self.rows) // batch_size)
        self._order: tuple[int, np.ndarray] = (-1, self.rows)

    def __len__(self) -> int:
        return self.steps or self._per_pass

    def __getitem__(self, index: int) -> tuple[Inputs, ...]:
        return self.take(self.rows_at(index))

    def rows_at(self, index: int) -> np.ndarray:
        number, place = divmod(self.first_step + index, self._per_pass)
        return self._pass(number)[place * self.batch_size : (place + 1) * self.batch_size]

    def _pass(self, number: int) -> np.ndarray:
        known, order = self._order
        if self.seed is not None and known != number:
            order = np.random.default_rng([self.seed, number]).permutation(self.rows)
            self._order = number, order
        return order

    def take(self, rows: np.ndarray) -> tuple[Inputs, ...]:
        """`(x,)`, `(x, labels)` or `(x, labels, weights)`."""
        given = [each for each in (self.x, self.labels, self.weights) if each is not None]
        return map_parts(lambda part: read_rows(part, rows, self.keep_sparse), tuple(given))

    def labels_of(self, rows: np.ndarray) -> Labels:
        """The labels that teach something."""
        return without_weightless(*map_parts(lambda part: part[rows], (self.labels, self.weights)))

    def split(self, share: float, batch_size: int) -> tuple["ArrayFeed", "ArrayFeed"]:
        """Hold out the last rows, as Keras does, for batches of `batch_size`."""
        cut = int(len(self.rows) * (1 - check_number("validation_split", share, high=1)))
        if not 0 < cut < len(self.rows):
            raise ValueError(
                f"`validation_split` must leave rows on both sides. Received: {share} of "
                f"{len(self.rows)} rows."
            )
        shared: Config = {"weights": self.weights, "keep_sparse": self.keep_sparse}
        order: Config = {"seed": self.seed, "steps": self.steps, "rows": self.rows[:cut]}
        return (
            ArrayFeed(self.x, self.labels, self.batch_size, **order, **shared),
            ArrayFeed(self.x, self.labels, batch_size, rows=self.rows[cut:], **shared),
        )


class FullBatches(ArrayFeed):
    """Each shuffled pass runs on into the next, so that all batches have one shape."""

    def rows_at(self, index: int, batches: int = 1) -> np.ndarray:
        start, size = (self.first_step + index) * self.batch_size, batches * self.batch_size
        first, place = divmod(start, len(self.rows))
        passes = range(first, first + -(-(place + size) // len(self.rows)))
        pieces = [self._pass(number) for number in passes]
        return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces))[place : place + size]


def for_keras(data: Batches) -> Batches:
    """`data` in the form that Keras' loops read fastest."""
    wrap = isinstance(data, ArrayFeed) and keras.config.backend() == "tensorflow"
    return backend().as_dataset(data) if wrap else data


# Data that comes in batches of its own: how to look into it, and how to go on in it


class Glimpse(NamedTuple):
    """What is known of the data before training."""

    data: Batches  # With nothing consumed.
    x: Inputs  # Of the first batch.
    first: Labels  # Of the first batch.
    seen: Labels  # Of all arrays, or of a dataset's first batches.


def is_dataset(x: object) -> bool:
    return hasattr(x, "element_spec") and hasattr(x, "as_numpy_iterator")


def is_endless(x: Batches) -> bool:
    if isinstance(x, keras.utils.PyDataset):
        return x.num_batches is None
    return is_dataset(x) and int(x.cardinality()) == _ENDLESS


def length(data: Batches) -> int:
    """The number of batches, or 0 if that is unknown or endless."""
    if is_dataset(data):
        return max(int(data.cardinality()), 0)
    return getattr(data, "num_batches", None) or 0


def is_batched(x: object) -> bool:
    """Whether `x` yields batches by itself, and so carries its own labels."""
    if hasattr(x, "element_spec") and "Distributed" in type(x).__name__:
        raise TypeError(
            f"`x` must be the dataset before it is distributed. Received: {type(x).__name__}. "
            "The model shares each batch out among the replicas itself."
        )
    loader = any(kind.__name__ in _LOADERS for kind in type(x).__mro__)
    return is_dataset(x) or loader or inspect.isgenerator(x) or isinstance(x, keras.utils.PyDataset)


def iterate(data: Batches) -> Iterator[Inputs]:
    if isinstance(data, keras.utils.PyDataset):
        count = data.num_batches
        return (data[index] for index in (itertools.count() if count is None else range(count)))
    return iter(data)


def _as_array(part: Inputs) -> Inputs:
    keep = (
        is_ragged(part)
        or is_sparse(part)
        or (hasattr(part, "indices") and not callable(part.indices))
    )
    return part if keep else np.asarray(part)


def _checked(
    batch: Inputs, attributes: Attributes, outputs: Collection[str]
) -> tuple[Inputs, Labels]:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise TypeError(
            "A dataset must yield `(x, labels)` or `(x, labels, sample_weight)`, where `labels` is "
            f"a dict from attribute name to a 1-D array. Received: {type(batch).__name__}"
            + (f" of length {len(batch)}." if isinstance(batch, tuple | list) else ".")
        )
    x, labels, weights = keras.utils.unpack_x_y_sample_weight(batch)
    if isinstance(labels, Mapping) and any(np.ndim(column) == 0 for column in labels.values()):
        raise ValueError("A dataset must yield batches. Received: single rows. Call `.batch(128)`.")
    x = map_parts(_as_array, tuple(x) if isinstance(x, list) else x)
    rows = parts(x)[0].shape[0]
    labels = check_labels(labels, attributes, rows=rows, partial=True)
    return x, without_weightless(labels, check_sample_weight(weights, outputs, rows))


def _join(labels: list[Labels]) -> Labels:
    return {name: np.concatenate([part[name] for part in labels]) for name in labels[0]}


def glimpse(data: Batches, attributes: Attributes, outputs: Collection[str]) -> Glimpse:
    """Check the labels of the first batches: eight at least, and more of a finite dataset."""
    if isinstance(data, ArrayFeed):
        rows = data.rows_at(0)
        x = data.take(rows[:2])[0]
        return Glimpse(data, x, data.labels_of(rows), data.labels_of(data.rows))
    if inspect.isgenerator(data):
        head = list(itertools.islice(data, 8))
        data, batches = (batch for batch in itertools.chain(head, data)), iter(head)
    else:
        batches = iterate(data)
    finite = is_dataset(data) and not is_endless(data)
    first, seen, deadline = None, [], time.monotonic() + _SCAN_SECONDS
    for batch in batches:
        batch = _checked(batch, attributes, outputs)
        first = first or batch
        seen.append(batch[1])
        if len(seen) >= 8 and not (finite and time.monotonic() < deadline):
            break
    if first is None:
        raise ValueError("The dataset must yield at least one batch. Received: an empty one.")
    labels = _join(seen)
    # -1 and +1 alone could be a few labels among many missing ones, unless +1 is seen often.
    for name in class_counts(attributes):
        check_labels({name: labels[name]}, partial=bool((labels[name] == 1).sum() < 16))
    return Glimpse(data, *first, _join(seen[:8]))


def continue_from(data: Batches, step: int, resumed_steps: int) -> Batches:
    """Move an endless dataset to where training stands.

    Our pipelines jump to the model's `step`. Others replay the steps of a resumed `fit`.
    """
    if hasattr(data, "_from_step"):
        return data._from_step(step)
    if resumed_steps and is_dataset(data) and is_endless(data):
        return data.skip(resumed_steps)
    return data


def sample(
    data: Batches, attributes: Attributes, outputs: Collection[str], step: int, rows: int
) -> tuple[Inputs, Labels]:
    """Up to `rows` training rows as arrays, the same ones for the same `step`."""
    if isinstance(data, ArrayFeed):
        chosen = np.random.default_rng([data.seed or 0, step]).permutation(data.rows)[:rows]
        chosen = np.sort(chosen)
        return data.take(chosen)[0], data.labels_of(chosen)
    found, count = [], 0
    for batch in iterate(continue_from(data, step, 0)):
        found.append(_checked(batch, attributes, outputs))
        count += len(parts(found[-1][0])[0])
        if count >= rows:
            break
    x = keras.tree.map_structure(lambda *pieces: np.concatenate(pieces), *[x for x, _ in found])
    return x, _join([labels for _, labels in found])
