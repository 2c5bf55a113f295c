"""All of a model's running means in one metric."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
from keras import ops

from cmikeras._core.label_tensors import mean
from cmikeras._core.types import Tensor

Sums = dict[str, tuple[Tensor, Tensor]]  # A total and a count for each key.


class RunningMeans(keras.metrics.Metric):
    """Means weighted by their own counts. Keys that start with `_` stay out of the logs."""

    def __init__(self, keys: Sequence[str]) -> None:
        super().__init__(name="running_means", dtype="float32")
        self.keys = tuple(keys)
        self.logged = tuple(key for key in keys if not key.startswith("_"))
        self.sums = self.add_variable(shape=(2, len(keys)), initializer="zeros", name="sums")

    def update_state(self, sums: Mapping[str, tuple[Tensor, Tensor]]) -> None:
        flat = [ops.cast(sums[key][part], "float32") for part in (0, 1) for key in self.keys]
        self.sums.assign_add(ops.reshape(ops.stack(flat), (2, -1)))

    def as_floats(self) -> dict[str, float]:
        """All means, the hidden ones too."""
        totals, counts = ops.convert_to_numpy(self.sums.value)
        return dict(zip(self.keys, (totals / np.maximum(counts, 1)).tolist(), strict=True))

    def result(self) -> dict[str, Tensor]:
        sums = ops.convert_to_tensor(self.sums)
        means = dict(zip(self.keys, ops.unstack(mean(sums[0], sums[1])), strict=True))
        return {key: means[key] for key in self.logged}

    # The sums last one epoch. Leaving them out of files lets a later release log more.
    def save_own_variables(self, store: object) -> None:
        pass

    def load_own_variables(self, store: object) -> None:
        pass
