"""Training on arrays without Keras' loop: hundreds of batches go to the device in one launch."""

import functools
import math
from collections.abc import Sequence

import keras
import numpy as np

from cmikeras.models._training.backend import backend
from cmikeras.models._training.feeds import FullBatches
from cmikeras.models._training.fitting import AttributeModel
from cmikeras.models._training.guard import TrainingGuard
from cmikeras.models._training.inputs import map_parts, parts

# The limits of one launch. The last, weights times rows, keeps an interrupt from waiting long.
_STEPS, _BYTES, _WORK = 1024, 2**23, 2**30


def takes_stacks(model: keras.Model) -> bool:
    """Whether the steps of this model, or of one around this encoder, can loop inside XLA."""
    return keras.config.backend() == "tensorflow" and backend().loops_in_xla(model)


def fit_in_stacks(
    model: AttributeModel,
    feed: FullBatches,
    *,
    epochs: int,
    callbacks: Sequence[keras.callbacks.Callback],
) -> None:
    """Do what `model.fit(feed)` does, with no hooks for batches."""
    glimpse = model._glimpse(feed)
    model._before_fit(glimpse.first, glimpse.seen)
    limits = sum(part.nbytes for part in parts(feed[0])), model.count_params() * feed.batch_size
    height = max(min(_STEPS, _BYTES // limits[0], _WORK // limits[1]), 1)
    launches = np.array_split(np.arange(len(feed)), math.ceil(len(feed) / height))
    # One height for every launch, since each shape is compiled anew.
    stack = map_parts(lambda part: np.zeros((height, *part.shape), part.dtype), feed[0])
    launchers, shapes = model._memory.traced, tuple((p.shape, p.dtype) for p in parts(stack))
    if shapes not in launchers:
        launchers[shapes] = backend().stack_launcher(model, stack)
    guard = TrainingGuard(feed, callbacks)
    hooks = keras.callbacks.CallbackList([guard, *callbacks], model=model)
    hooks.on_train_begin()
    for epoch in range(epochs):
        model.reset_metrics()
        hooks.on_epoch_begin(epoch)
        for steps in launches:
            batches = feed.take(feed.rows_at(steps[0], len(steps)))
            keras.tree.map_structure(functools.partial(_fill, len(steps)), stack, batches)
            launchers[shapes](stack, len(steps))
        means = model._means.as_floats()
        logs = {key: means[key] for key in model._means.logged}
        guard.on_train_batch_end(len(feed) - 1, logs)
        hooks.on_epoch_end(epoch, logs)
    hooks.on_train_end()


def _fill(count: int, stack: np.ndarray, rows: np.ndarray) -> None:
    stack[:count] = rows.reshape(count, *stack.shape[1:])
