"""The callback that every `fit` runs first."""

import functools
import math
from collections.abc import Sequence

import keras

from cmikeras._core.types import Batches
from cmikeras.models._training.datasets import sample
from cmikeras.models._training.feeds import ArrayFeed
from cmikeras.models._training.stock_callbacks import BestEpochs

Logs = dict[str, float] | None


class TrainingGuard(keras.callbacks.Callback):
    """Keep the batches in step, stop on a fault, and let the model close each epoch.

    Validation scores are best before a penalty acts. So the user's `callbacks` are made to forget
    every epoch of the warm-up: they neither stop in it, nor keep it as the best, nor cut the rate.
    """

    def __init__(self, data: Batches, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        super().__init__()
        self._data, self._callbacks = data, callbacks
        self._raises = not any(isinstance(c, keras.callbacks.TerminateOnNaN) for c in callbacks)
        self._epoch = 0
        self._closed = True
        self._warming = False
        self._best: BestEpochs | None = None
        self._means: list[dict[str, float]] = []

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch, self._closed = epoch, False
        self._best = self._best or BestEpochs(self._callbacks)  # They have reset themselves.
        if self._warming:
            self._best.forget()
        if isinstance(self._data, ArrayFeed):
            self._data.first_step = self.model._steps_done()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        losses = {key: value for key, value in (logs or {}).items() if key in self._own_keys}
        broken = [key for key, value in losses.items() if not math.isfinite(value)]
        if broken and self._raises:
            raise FloatingPointError(
                f"Training stopped in epoch {self._epoch + 1}, because {broken} became non-finite. "
                "Look for NaN or infinity in the inputs, scale them to about 1, or lower the "
                "learning rate. The gradients of the faulty steps were not applied."
            )

    # Validation starts before `on_epoch_end`. It resets the means, and must see the closed epoch.
    def on_test_begin(self, logs: Logs = None) -> None:
        self._close()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._close()
        self._warming = not self.model.warmed_up

    def on_train_end(self, logs: Logs = None) -> None:
        if self._means:
            self.model._after_fit(self._means)

    @functools.cached_property
    def _own_keys(self) -> tuple[str, ...]:
        return self.model._means.logged

    def _close(self) -> None:
        if self._closed:
            return
        self._closed = True
        model = self.model
        means = model._means.as_floats()
        self._means.append(means)
        if means["_out_of_range"] > 0:
            raise ValueError(
                f"The labels must be classes of {model.attributes}, or -1 for missing. "
                f"Received: others in epoch {self._epoch + 1}, where they were read as missing."
            )
        source = self._data, model.attributes, model._output_kinds(), model._steps_done()
        model._after_epoch(self._epoch, functools.partial(sample, *source))
