"""What `fit` is given, checked and turned into batches whose order depends on the step alone."""

import inspect
import itertools
import time
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np

from cmikeras._core.attributes import Attributes, Labels, check_labels, class_counts
from cmikeras.models._backend import backend

_ENDLESS = -1  # tf.data's code for an infinite cardinality.
_SCAN_SECONDS = 1.0


def is_dataset(x: Any) -> bool:
    return hasattr(x, "element_spec") and hasattr(x, "cardinality")


def is_endless(x: Any) -> bool:
    return is_dataset(x) and int(x.cardinality()) == _ENDLESS


def length(data: Any) -> int:
    """The number of batches, or 0 if that is unknown or endless."""
    if is_dataset(data):
        return max(int(data.cardinality()), 0)
    return getattr(data, "num_batches", None) or 0


def is_batched(x: Any) -> bool:
    """Whether `x` yields batches by itself, and so carries its own labels."""
    loader = any(kind.__name__ == "DataLoader" for kind in type(x).__mro__)
    return is_dataset(x) or loader or inspect.isgenerator(x) or isinstance(x, keras.utils.PyDataset)


def _map(function: Any, x: Any) -> Any:
    """Apply `function` to one input, or to each of a dict or tuple of inputs."""
    if isinstance(x, Mapping):
        return {key: function(value) for key, value in x.items()}
    return tuple(map(function, x)) if isinstance(x, tuple) else function(x)


def _parts(x: Any) -> list[Any]:
    return list(x.values()) if isinstance(x, Mapping) else list(x) if isinstance(x, tuple) else [x]


def shape_of(x: Any) -> Any:
    return _map(lambda part: (None, *part.shape[1:]), x)


def _rows_by_index(x: Any) -> Any:
    """An array, unless `x` is a stand-in that reads rows on demand."""
    if keras.ops.is_tensor(x):
        return keras.ops.convert_to_numpy(x)
    if hasattr(x, "to_numpy"):
        return x.to_numpy()
    return x if hasattr(x, "shape") and hasattr(x, "dtype") else np.asarray(x)


def as_inputs(x: Any, several: bool) -> Any:
    """`several` says that the encoder has several inputs, so that a list is not one array."""
    if isinstance(x, list | tuple):
        x = tuple(x) if several else np.asarray(x)
    x = _map(_rows_by_index, x)
    shapes = [tuple(part.shape) for part in _parts(x)]
    if any(not shape or shape[0] == 0 or shape[0] != shapes[0][0] for shape in shapes):
        raise ValueError(
            "`x` must hold at least one row, and equally many in each input. "
            f"Received: shapes {shapes}."
        )
    return x


def check_finite(x: Any) -> None:
    for part in _parts(x):
        if isinstance(part, np.ndarray) and part.dtype.kind == "f":
            for start in range(0, len(part), 4096):
                finite = np.isfinite(part[start : start + 4096])
                if not finite.all():
                    raise ValueError(
                        "`x` must be finite. Received: NaN or infinity in row "
                        f"{start + np.argwhere(~finite)[0, 0]}. Fill in or drop such rows."
                    )


class ArrayFeed(keras.utils.PyDataset):
    """Batches of arrays. Step `t` always gets the same rows, so a resumed run sees no change."""

    def __init__(
        self,
        x: Any,
        labels: Labels | None,
        batch_size: int,
        *,
        seed: int | None = None,
        steps: int | None = None,
    ) -> None:
        super().__init__()
        self.x, self.labels, self.batch_size, self.seed = x, labels, batch_size, seed
        self.rows = _parts(x)[0].shape[0]
        self.first_step = 0
        self._per_pass = -(-self.rows // batch_size)
        self._steps = steps or self._per_pass
        self._order: tuple[int, np.ndarray] = (-1, np.arange(self.rows))

    def __len__(self) -> int:
        return self._steps

    def __getitem__(self, index: int) -> Any:
        number, place = divmod(self.first_step + index, self._per_pass)
        known, order = self._order
        if self.seed is not None and known != number:
            order = np.random.default_rng([self.seed, number]).permutation(self.rows)
            self._order = number, order
        return self.take(order[place * self.batch_size : (place + 1) * self.batch_size])

    def take(self, rows: np.ndarray | slice) -> tuple[Any, ...]:
        def read(part: Any) -> np.ndarray:
            batch = np.asarray(part[rows])
            return batch.astype("float32") if batch.dtype == "float64" else batch

        x = _map(read, self.x)
        if self.labels is None:
            return (x,)
        return x, {name: column[rows] for name, column in self.labels.items()}


def for_keras(data: Any) -> Any:
    """`data` in the form that Keras' loops read fastest."""
    wrap = isinstance(data, ArrayFeed) and keras.config.backend() == "tensorflow"
    return backend().as_dataset(data) if wrap else data


def _batches(data: Any) -> Iterator[Any]:
    if is_dataset(data):
        return data.as_numpy_iterator()
    if isinstance(data, keras.utils.PyDataset):
        count = data.num_batches
        return (data[index] for index in (itertools.count() if count is None else range(count)))
    return iter(data)


def _checked(batch: Any, attributes: Attributes) -> tuple[Any, Labels]:
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        raise TypeError(
            "A dataset must yield `(x, labels)`, where `labels` is a dict from attribute name to "
            f"a 1-D array. Received: {type(batch).__name__}"
            + (f" of length {len(batch)}." if isinstance(batch, tuple | list) else ".")
        )
    x, labels = batch
    if isinstance(labels, Mapping) and any(np.ndim(column) == 0 for column in labels.values()):
        raise ValueError("A dataset must yield batches. Received: single rows. Call `.batch(128)`.")
    x = _map(_rows_by_index, tuple(x) if isinstance(x, list) else x)
    return x, check_labels(labels, attributes, rows=len(_parts(x)[0]), partial=True)


def _join(parts: list[Labels]) -> Labels:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def inspect_batches(data: Any, attributes: Attributes) -> tuple[Any, tuple[Any, Labels], Labels]:
    """Check the labels of the first batches: eight at least, and more of a finite dataset.

    Returns `data` with nothing consumed, its first batch, and the labels of the first eight.
    """
    if inspect.isgenerator(data):
        head = list(itertools.islice(data, 8))
        data, batches = (batch for batch in itertools.chain(head, data)), iter(head)
    else:
        batches = _batches(data)
    finite = is_dataset(data) and not is_endless(data)
    first, seen, deadline = None, [], time.monotonic() + _SCAN_SECONDS
    for batch in batches:
        batch = _checked(batch, attributes)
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
    return data, first, _join(seen[:8])


def continue_from(data: Any, step: int, resumed_steps: int) -> Any:
    """Move an endless dataset to where training stands.

    Our pipelines jump to the model's `step`. Others replay the steps of a resumed `fit`.
    """
    if hasattr(data, "_from_step"):
        return data._from_step(step)
    if resumed_steps and is_endless(data):
        return data.skip(resumed_steps)
    return data


def sample(data: Any, attributes: Attributes, rows: int, step: int) -> tuple[Any, Labels]:
    """Up to `rows` training rows as arrays, the same ones for the same `step`."""
    if isinstance(data, ArrayFeed):
        chosen = np.random.default_rng([data.seed or 0, step]).permutation(data.rows)[:rows]
        x, labels = data.take(np.sort(chosen))
        return x, labels
    if inspect.isgenerator(data):
        raise TypeError("This model reads its data twice. Pass arrays or a `tf.data.Dataset`.")
    found, count = [], 0
    for batch in _batches(continue_from(data, step, 0)):
        found.append(_checked(batch, attributes))
        if (count := count + len(_parts(found[-1][0])[0])) >= rows:
            break
    x = keras.tree.map_structure(lambda *parts: np.concatenate(parts), *[x for x, _ in found])
    return x, _join([labels for _, labels in found])
