"""The callbacks of a contest's run: its progress, and the choice among its checkpoints."""

from collections.abc import Callable

import keras

from cmikeras._entrants.setup import Setup
from cmikeras.callbacks import WorstGroupCheckpoint


class Checkpoint(WorstGroupCheckpoint):
    """Keeps the epoch with the highest `merit`."""

    def __init__(self, merit: Callable[[keras.Model], float]) -> None:
        super().__init__(None, {})
        self._merit = merit

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        """The task's labels have been checked."""

    def _score(self, model: keras.Model) -> float:
        return self._merit(model)


def ticker(setup: Setup) -> keras.callbacks.Callback:
    share = 1 / setup.recipe.checks
    return keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setup.tick(share))
