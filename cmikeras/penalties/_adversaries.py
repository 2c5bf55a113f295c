"""The networks that tell real latents from shuffled ones.

Each takes latents `(adversaries, 2, packs, width)`, real and then shuffled, with conditions
`(adversaries, packs, width)` that both share, and returns logits `(adversaries, 2, packs)`.
"""

import itertools
import math
from collections.abc import Sequence

import keras
from keras import ops

from cmikeras._core.types import Config, Tensor


class StackedAdversaries(keras.layers.Layer):
    """Equal ReLU networks, run together as batched matrix products."""

    def __init__(
        self, count: int, width: int, condition: int, hidden: Sequence[int], seed: int
    ) -> None:
        super().__init__(name="adversaries", dtype="float32")
        self.count, self.width = count, width
        self.kernels, self.biases = [], []
        for index, (inputs, units) in enumerate(
            itertools.pairwise([width + condition, *hidden, 1])
        ):
            # A one-hot condition has one active entry, however many classes there are.
            limit = math.sqrt(6 / ((inputs if index else width + 1) + units))
            initializer = keras.initializers.RandomUniform(-limit, limit, (seed + index) % 2**31)
            self.kernels.append(self.add_weight((count, inputs, units), initializer))
            self.biases.append(self.add_weight((count, 1, units), "zeros"))
        self.built = True

    def call(
        self,
        latents: Tensor,
        conditions: Tensor | None,
        training: bool = False,
        frozen: bool = False,
    ) -> Tensor:
        """`frozen` lets gradients pass to the latents alone."""
        read = ops.stop_gradient if frozen else lambda value: value
        kernels, biases = (
            [read(ops.convert_to_tensor(weight)) for weight in part]
            for part in (self.kernels, self.biases)
        )
        count, first = self.count, kernels[0]
        packs, units = ops.shape(latents)[2], first.shape[2]
        rows = ops.reshape(latents, (count, 2 * packs, self.width))
        rows = ops.matmul(rows, first[:, : self.width]) + biases[0]
        if conditions is not None:
            shared = ops.matmul(conditions, first[:, self.width :])[:, None]
            rows = ops.reshape(rows, (count, 2, packs, units)) + shared
            rows = ops.reshape(rows, (count, 2 * packs, units))
        for kernel, bias in zip(kernels[1:], biases[1:], strict=True):
            rows = ops.matmul(ops.relu(rows), kernel) + bias
        return ops.reshape(rows, (count, 2, packs))


class CustomAdversaries(keras.layers.Layer):
    """Fresh copies of a user's model, one for each adversary."""

    def __init__(self, template: Config, count: int, width: int) -> None:
        super().__init__(name="adversaries", dtype="float32")
        self.width = width
        self.networks = []
        for _ in range(count):
            network = keras.saving.deserialize_keras_object(template, safe_mode=False)
            try:
                shape = tuple(network(keras.Input((width,))).shape)
            except ValueError as error:
                raise ValueError(
                    f"`adversary` must accept {width} features a row. Leave out its `Input`, and "
                    f"it will be built to fit. Received: {error}"
                ) from error
            if shape[1:] != (1,):
                raise ValueError(f"`adversary` must give one logit a row. Received: shape {shape}.")
            self.networks.append(network)
        self.built = True

    def call(self, latents: Tensor, conditions: Tensor | None, training: bool = False) -> Tensor:
        if conditions is not None:
            latents = ops.concatenate([latents, ops.stack([conditions] * 2, axis=1)], axis=3)
        logits = [
            network(ops.reshape(latents[index], (-1, self.width)), training=training)
            for index, network in enumerate(self.networks)
        ]
        return ops.reshape(ops.cast(ops.stack(logits), "float32"), (len(logits), 2, -1))
