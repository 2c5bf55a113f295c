"""Model selection by the worst group."""

from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np

from cmikeras._core.attributes import CONTINUOUS, class_counts
from cmikeras._core.checks import Names
from cmikeras._core.files import atomic_path
from cmikeras._core.types import ArrayLike, FilePath, Inputs
from cmikeras.callbacks._backup import is_chief
from cmikeras.evaluation import shift_report
from cmikeras.models._training import compat


class WorstGroupCheckpoint(keras.callbacks.Callback):
    """Keep the epoch with the best worst-group accuracy on validation data, for any Keras model.

    It logs `val_worst_group_accuracy`, for callbacks that are listed after it. Continuous
    attributes, rows that lack a label and empty groups play no part. Once a model's penalty is at
    full strength, the epochs before that no longer count.

    Args:
        x: Validation inputs, never test inputs.
        labels: Their labels.
        target: The labels to score; by default all that the model predicts. A model with one
            unnamed output needs it.
        nuisance: The others that form the groups; by default all other labels.
        filepath: A `.keras` file that always holds the best model so far.
        restore: Whether the model gets its best weights back when training ends.

    Attributes:
        best: The best worst-group accuracy.
        best_epoch: Its epoch, from 0. Of equal epochs the later one wins.

    >>> keep = WorstGroupCheckpoint([[0.0], [1.0]], {"a": [0, 1], "b": [0, 0]}, target="a")
    >>> keep.best is None  # Until `fit(callbacks=[keep])`.
    True
    """

    def __init__(
        self,
        x: Inputs,
        labels: Mapping[str, ArrayLike],
        *,
        target: Names = None,
        nuisance: Names = None,
        filepath: FilePath | None = None,
        restore: bool = True,
    ) -> None:
        super().__init__()
        if filepath is not None and Path(filepath).suffix != ".keras":
            raise ValueError(f"`filepath` must end in '.keras'. Received: {filepath}.")
        self._x, self._labels, self._restore = x, labels, restore
        self._target, self._nuisance = target, nuisance
        self._path = None if filepath is None else Path(filepath)
        self._weights: list[np.ndarray] | None = None
        self._warmed_up = False
        self.best: float | None = None
        self.best_epoch: int | None = None

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        self.best = self.best_epoch = self._weights = None
        self._score(self.model)  # Bad labels fail before training.
        resumed = compat.resumed_epoch(self.model)
        if resumed and self._path and self._path.exists():  # The best of the killed job counts.
            earlier = keras.saving.load_model(self._path, compile=False)
            self.best, self._weights = self._score(earlier), earlier.get_weights()
            self._warmed_up = _is_warmed_up(earlier)

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        score, warmed_up = self._score(self.model), _is_warmed_up(self.model)
        if logs is not None:
            logs["val_worst_group_accuracy"] = score
        if self.best is None or (warmed_up, score) >= (self._warmed_up, self.best):
            self.best, self.best_epoch, self._warmed_up = score, epoch, warmed_up
            self._weights = self.model.get_weights() if self._restore else None
            if self._path and is_chief(self.model):
                with atomic_path(self._path) as temporary:
                    self.model.save(temporary)

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        if self._restore and self._weights is not None:
            self.model.set_weights(self._weights)

    def _score(self, model: keras.Model) -> float:
        kinds = getattr(model, "attributes", {})
        names = [name for name in self._labels if kinds.get(name) != CONTINUOUS]
        outputs = model.predict(self._x, verbose=0)
        if isinstance(outputs, list):
            outputs = dict(zip(model.output_names, outputs, strict=True))
        if isinstance(outputs, Mapping):
            # Other outputs are ignored, but a class attribute without labels is reported.
            scored = [*names, *class_counts(kinds)]
            outputs = {name: values for name, values in outputs.items() if name in scored}
        labels = {name: self._labels[name] for name in names}
        report = shift_report(labels, outputs, target=self._target, nuisance=self._nuisance)
        return report.worst_group_accuracy


def _is_warmed_up(model: keras.Model) -> bool:
    """Whether every penalty is at full strength: the model's own, and those of its layers."""
    return all(getattr(layer, "warmed_up", True) for layer in compat.all_layers(model))
