"""A backup that survives a kill at any moment, on any number of workers."""

from pathlib import Path

import keras

from cmikeras._core.files import atomic_path
from cmikeras._core.types import FilePath
from cmikeras.models._training import compat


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
