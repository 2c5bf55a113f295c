"""The callback that every `fit` runs first."""

import math
from typing import Any

import keras

from cmikeras.models._feeds import ArrayFeed, sample


class Watch(keras.callbacks.Callback):
    """Keep the batches in step, stop on a fault, and let the model close each epoch."""

    def __init__(self, data: Any) -> None:
        super().__init__()
        self._data = data
        self._epoch = 0
        self._closed = True
        self._means: list[dict[str, float]] = []

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._closed = epoch, False
        if isinstance(self._data, ArrayFeed):
            self._data.first_step = self.model._steps_done()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if broken := [key for key, value in logs.items() if not math.isfinite(value)]:
            raise FloatingPointError(
                f"Training stopped in epoch {self._epoch + 1}, because {broken} became non-finite. "
                "Look for NaN or infinity in the inputs, scale them to about 1, or lower the "
                "learning rate. The gradients of the faulty steps were not applied."
            )

    # Validation starts before `on_epoch_end`. It resets the tally, and must see the closed epoch.
    def on_test_begin(self, logs: Any = None) -> None:
        self._close()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._close()

    def on_train_end(self, logs: Any = None) -> None:
        if self._means:
            self.model._after_fit(self._means)

    def _close(self) -> None:
        if self._closed:
            return
        self._closed = True
        model = self.model
        means = {key: float(value) for key, value in model._tally.means().items()}
        self._means.append(means)
        if means["_out_of_range"] > 0:
            raise ValueError(
                f"The labels must be classes of {model.attributes}, or -1 for missing. "
                f"Received: others in epoch {self._epoch + 1}, where they were read as missing."
            )
        step = model._steps_done()
        model._after_epoch(self._epoch, lambda n: sample(self._data, model.attributes, n, step))
