"""Keras callbacks for choosing and for backing up a model."""

from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np

from cmikeras._core.attributes import CONTINUOUS, class_counts
from cmikeras._core.checks import Names
from cmikeras._core.files import atomic_path
from cmikeras._core.types import ArrayLike, FilePath, Inputs
from cmikeras.evaluation import shift_report
from cmikeras.models._training import compat

__all__ = ["Backup", "WorstGroupCheckpoint"]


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


def is_chief(model: keras.Model) -> bool:
    """Whether this is the one worker that writes files."""
    strategy = getattr(model, "distribute_strategy", None)
    return strategy is None or bool(strategy.extended.should_checkpoint)


class Backup(keras.callbacks.BackupAndRestore):
    """`BackupAndRestore` at the end of each epoch, safe for several workers.

    Keras' own writes the weights and the epoch number one after the other, from every worker. Here
    one worker writes one file, which appears whole or not at all. All workers must see the folder.

    Args:
        backup_dir: A folder for this job alone.
        delete_checkpoint: Whether to remove the backup when training has finished.

    >>> import tempfile, numpy as np
    >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    >>> model.compile("sgd", "mse")
    >>> x, y = np.ones((8, 2)), np.ones(8)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     backup = Backup(folder, delete_checkpoint=False)
    ...     first = model.fit(x, y, epochs=2, callbacks=[backup], verbose=0)
    ...     again = model.fit(x, y, epochs=3, callbacks=[backup], verbose=0)
    >>> first.epoch, again.epoch
    ([0, 1], [2])
    """

    def __init__(self, backup_dir: FilePath, *, delete_checkpoint: bool = True) -> None:
        super().__init__(str(backup_dir), delete_checkpoint=delete_checkpoint)

    def _backups(self) -> list[Path]:
        return sorted(Path(self.backup_dir).glob("epoch-*.weights.h5"))

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        backups = self._backups()
        if backups:
            self.model.load_weights(backups[-1])
            epoch = int(backups[-1].name.split(".")[0].removeprefix("epoch-"))
            compat.resume_at(self.model, epoch)

    def on_train_batch_end(self, batch: int, logs: dict[str, float] | None = None) -> None:
        pass

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        if is_chief(self.model):
            path = Path(self.backup_dir) / f"epoch-{epoch + 1:08}.weights.h5"
            with atomic_path(path) as temporary:
                self.model.save_weights(temporary)
            for earlier in self._backups()[:-1]:
                earlier.unlink()

    def on_train_end(self, logs: dict[str, float] | None = None) -> None:
        if self.delete_checkpoint and is_chief(self.model):
            for backup in self._backups():
                backup.unlink()
