"""The callback that every `fit` runs first, and the care that Keras' own callbacks need."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence

import keras
from keras.callbacks import Callback

from cmikeras._core.types import Batches
from cmikeras.models._training import compat
from cmikeras.models._training.feeds import ArrayFeed, sample

Logs = dict[str, float] | None

_SET_THE_RATE = keras.callbacks.ReduceLROnPlateau, keras.callbacks.LearningRateScheduler
_NEED_NO_BATCHES = keras.callbacks.ProgbarLogger, keras.callbacks.TerminateOnNaN
TRAIN_HOOKS = "on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end"
TEST_HOOKS = "on_test_batch_begin", "on_test_batch_end"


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


# What Keras' callbacks need in order to mean here what they mean on a stock model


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
