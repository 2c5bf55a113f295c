"""Arrays as batches whose order depends on the step alone."""

import keras
import numpy as np

from cmikeras._core.attributes import Labels
from cmikeras._core.checks import check_number
from cmikeras._core.types import Batches, Config, Inputs
from cmikeras.models._training.backend import backend
from cmikeras.models._training.inputs import map_parts, parts, read_rows
from cmikeras.models._training.weights import without_weightless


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
