"""How `CMIPenalty` notices that a callback has put back weights from its warm-up."""

import warnings

import keras
import numpy as np
from keras import ops

from cmikeras._core.shuffling import COUNTER
from cmikeras._core.types import ArrayLike, Tensor


class WarmupCounter(keras.Variable):
    """A step counter that warns when weights from before step `end` are put back.

    A layer never sees the callbacks. This is the one place where it learns what they have done.
    """

    def __init__(self, end: int) -> None:
        super().__init__(name="step", **COUNTER)
        self.end = end

    def assign(self, value: ArrayLike) -> Tensor:
        if not ops.is_tensor(value) and not isinstance(value, keras.Variable):
            step = int(np.asarray(value))
            if 0 < step < min(self.end, int(self.numpy())):
                warnings.warn(
                    f"The weights went back to step {step}, inside the warm-up of `CMIPenalty`, "
                    "so the model leans on the correlation again. `val_loss` is lowest there. Let "
                    f"`EarlyStopping(start_from_epoch=...)` skip the first {self.end} steps, or "
                    "keep the last epoch.",
                    stacklevel=3,
                )
        return super().assign(value)
