"""What Keras' callbacks need in order to mean here what they mean on a stock model."""

import math
import warnings
from collections.abc import Callable, Sequence

import keras
from keras.callbacks import Callback

from cmikeras.models._training import compat

_SET_THE_RATE = keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler
_NEED_NO_BATCHES = keras.callbacks.ProgbarLogger, keras.callbacks.TerminateOnNaN
TRAIN_HOOKS = "on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end"
TEST_HOOKS = "on_test_batch_begin", "on_test_batch_end"


def as_list(callbacks: Callback | Sequence[Callback] | None) -> list[Callback]:
    if isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = callbacks.callbacks
    return keras.tree.flatten(callbacks) if callbacks else []


def prepare(
    callbacks: Sequence[Callback],
    optimizers: Sequence[keras.optimizers.Optimizer],
    direction: Callable[[str], str | None],
) -> None:
    """Refuse what would fail after an epoch, and say whether a monitored log should rise."""
    for callback in callbacks:
        if isinstance(callback, _SET_THE_RATE) and compat.schedule(optimizers[0]):
            raise ValueError(
                f"`{type(callback).__name__}` sets the learning rate, so that must be a number. "
                "Received: a schedule. Compile without `decay_steps` and without a schedule, or "
                "leave the callback out."
            )
        if type(callback).__name__ == "OrbaxCheckpoint" and len(optimizers) > 1:
            warnings.warn(
                "`OrbaxCheckpoint` saves the state of one optimizer, and this model has several. "
                "To resume exactly, use `ModelCheckpoint` or `cmikeras.callbacks.Backup`.",
                stacklevel=3,
            )
        if getattr(callback, "mode", None) == "auto" and hasattr(callback, "monitor"):
            callback.mode = direction(callback.monitor.removeprefix("val_")) or "auto"


def watch_batches(callbacks: Sequence[Callback], hooks: Sequence[str]) -> bool:
    """Whether any callback would miss something if several steps ran in one call."""
    for callback in callbacks:
        every = getattr(callback, "save_freq", getattr(callback, "update_freq", None))
        if every == "epoch" or isinstance(callback, _NEED_NO_BATCHES):
            continue
        methods = {hook: getattr(callback, hook) for hook in hooks}
        if any(getattr(m, "__func__", m) is not getattr(Callback, h) for h, m in methods.items()):
            return True
    return False


def restore_backup(model: keras.Model, callbacks: Sequence[Callback]) -> int | None:
    """Load a backup now, since the data must start at the restored step. Returns its epoch."""
    for callback in callbacks:
        if isinstance(callback, keras.callbacks.BackupAndRestore):
            callback.set_model(model)
            callback.on_train_begin()
    return compat.resumed_epoch(model)


def selecting(callbacks: Sequence[Callback]) -> list[Callback]:
    """Those that keep the weights of the epoch that they find best."""
    flags = "restore_best_weights", "save_best_only"
    return [each for each in callbacks if any(getattr(each, flag, False) for flag in flags)]


class BestEpochs:
    """The callbacks that remember a best epoch, such as `EarlyStopping` and `ModelCheckpoint`."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        keepers = [callback for callback in callbacks if hasattr(callback, "monitor_op")]
        self._starts = [(keeper, getattr(keeper, "best", None)) for keeper in keepers]

    def forget(self) -> None:
        """Make the next epoch count as their first."""
        for keeper, start in self._starts:
            if keeper.monitor_op is not None:
                worst = math.inf if keeper.monitor_op(-math.inf, math.inf) else -math.inf
                keeper.best, keeper.wait = worst if start is None else start, 0
