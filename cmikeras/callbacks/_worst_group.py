"""Model selection by the worst group."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from cmikeras._core.attributes import check_labels, class_counts
from cmikeras._core.files import atomic_path
from cmikeras.callbacks._backup import is_chief
from cmikeras.evaluation import shift_report


class WorstGroupCheckpoint(keras.callbacks.Callback):
    """Keep the epoch with the best worst-group accuracy on validation data.

    It logs `val_worst_group_accuracy`, for callbacks that are listed after it. Continuous
    attributes, rows that lack a label and empty groups play no part.

    Args:
        x: Validation inputs, never test inputs.
        labels: Their labels.
        filepath: A `.keras` file that always holds the best model so far.
        restore: Whether the model gets its best weights back when training ends.

    Attributes:
        best: The best worst-group accuracy.
        best_epoch: Its epoch, from 0. Of equal epochs the later one wins.

    >>> keep = WorstGroupCheckpoint([[0.0], [1.0]], {"a": [0, 1]})  # For `fit(callbacks=[keep])`.
    >>> keep.best is None
    True
    """

    def __init__(
        self,
        x: Any,
        labels: Mapping[str, Any],
        *,
        filepath: str | os.PathLike[str] | None = None,
        restore: bool = True,
    ) -> None:
        super().__init__()
        if filepath is not None and Path(filepath).suffix != ".keras":
            raise ValueError(f"`filepath` must end in '.keras'. Received: {filepath}.")
        self._x, self._labels, self._restore = x, labels, restore
        self._path = None if filepath is None else Path(filepath)
        self._weights: list[Any] | None = None
        self.best: float | None = None
        self.best_epoch: int | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self.best = self.best_epoch = self._weights = None
        self._score(self.model)  # Bad labels fail before training.
        resumed = getattr(self.model, "_initial_epoch", None)
        if resumed and self._path and self._path.exists():  # The best of the killed job counts.
            earlier = keras.saving.load_model(self._path, compile=False)
            self.best, self._weights = self._score(earlier), earlier.get_weights()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        score = self._score(self.model)
        if logs is not None:
            logs["val_worst_group_accuracy"] = score
        if self.best is None or score >= self.best:
            self.best, self.best_epoch = score, epoch
            self._weights = self.model.get_weights() if self._restore else None
            if self._path and is_chief(self.model):
                with atomic_path(self._path) as temporary:
                    self.model.save(temporary)

    def on_train_end(self, logs: Any = None) -> None:
        if self._restore and self._weights is not None:
            self.model.set_weights(self._weights)

    def _score(self, model: keras.Model) -> float:
        attributes = getattr(model, "attributes", None)
        labels = check_labels(self._labels, attributes)
        names = list(class_counts(attributes) if attributes else labels)
        predictions = model.predict(self._x, verbose=0)
        return shift_report(
            {name: labels[name] for name in names}, {name: predictions[name] for name in names}
        ).worst_group_accuracy
