"""From the heads' logits to the model's own output. Both rules take arrays and Keras tensors."""

import dataclasses
from typing import TypeAlias

import numpy as np
from keras import ops

from cmikeras._core.calibration import Calibration
from cmikeras._core.groups import Sizes, group_labels
from cmikeras._core.prior import class_scores
from cmikeras._core.types import Outputs

_FAR = 1e4
_MARGIN = 1e-3  # By which the decided class leads at least, in logits.


@dataclasses.dataclass(frozen=True)
class Tempered:
    """Each target's logits, shifted and divided by a temperature."""

    temperatures: dict[str, float]
    shifts: Outputs

    def __call__(self, logits: Outputs) -> Outputs:
        return {
            name: (logits[name] + self.shifts[name].astype("float32")) / temperature
            for name, temperature in self.temperatures.items()
        }


@dataclasses.dataclass(frozen=True)
class Tuned:
    """The class that a tilted mix favours, with the probabilities of an even mix.

    Where that class is not the likeliest, it is raised just above the one that is. So the highest
    probability always names the decision, and no other probability moves more than it must.
    """

    targets: list[str]
    sizes: Sizes
    calibration: Calibration
    tilt: np.ndarray

    def __call__(self, logits: Outputs) -> Outputs:
        classes = group_labels(self.sizes)
        members = np.hstack([np.eye(self.sizes[name])[classes[name]] for name in self.sizes])
        kernel = (self.calibration.matrix @ members.T).astype("float32")
        joined = ops.concatenate([logits[name] for name in self.sizes], axis=1)
        scores = ops.matmul(joined, kernel) + self.calibration.biases
        tilted = scores + self.tilt.astype("float32")
        outputs = {}
        for name in self.targets:
            even, votes = (class_scores(each, self.sizes, name) for each in (scores, tilted))
            decided = ops.cast(ops.equal(votes, ops.max(votes, 1, keepdims=True)), "float32")
            even = even - ops.max(even, 1, keepdims=True)
            rival = ops.max(even - decided * _FAR, 1, keepdims=True)
            outputs[name] = even + decided * ops.relu(rival - even + _MARGIN)
        return outputs


Decision: TypeAlias = Tempered | Tuned
