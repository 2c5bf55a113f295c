"""The conditional shuffle as a layer."""

from typing import Any

import keras
from keras import ops

from cmikeras._core.checks import check_seed
from cmikeras._core.shuffling import add_counter, group_partners
from cmikeras._core.types import Tensor


@keras.saving.register_keras_serializable(package="cmikeras")
class ConditionalShuffle(keras.layers.Layer):
    """Permute rows uniformly within each group.

    Shuffling one part of a latent among rows with the same label keeps its distribution given the
    label and cuts every other tie to the rest. Rows of group -1 stay. Each call draws afresh,
    gradients follow the rows, and a saved layer goes on where it stopped. Under `tf.distribute`
    it shuffles the rows that it is given, which are one replica's.

    Args:
        seed: Fixes the sequence of draws, on every backend.

    Call arguments:
        z: A tensor whose first axis is the rows.
        groups: One integer a row.

    >>> import numpy as np
    >>> z = np.arange(5.0)[:, None]
    >>> out = ops.convert_to_numpy(ConditionalShuffle(seed=0)(z, np.array([0, 0, 1, 1, -1])))
    >>> sorted(out[:2, 0].tolist()), sorted(out[2:4, 0].tolist()), out[4].tolist()
    ([0.0, 1.0], [2.0, 3.0], [4.0])
    """

    def __init__(self, *, seed: int | None = None, **kwargs: Any) -> None:
        # Without autocast, groups given as floats are not rounded to half precision.
        super().__init__(**{"autocast": False, **kwargs})
        self.seed = check_seed(seed)
        self._calls = add_counter(self, "calls")
        self.built = True

    def call(self, z: Tensor, groups: Tensor) -> Tensor:
        groups = ops.convert_to_tensor(groups)
        self.compute_output_shape(z.shape, groups.shape)
        groups = ops.reshape(ops.cast(groups, "int32"), (1, -1))
        partners = group_partners(groups, self.seed, self._calls)[0]
        self._calls.assign_add(1)
        return ops.take(z, partners, axis=0)

    def compute_output_shape(self, z_shape: Any, groups_shape: Any) -> Any:
        z_shape, groups_shape = tuple(z_shape), tuple(groups_shape)
        one_each = z_shape and groups_shape and groups_shape[1:] in ((), (1,))
        if not one_each or len({z_shape[0], groups_shape[0]} - {None}) > 1:
            raise ValueError(
                "`groups` must hold one integer for each row of `z`. "
                f"Received: shapes {groups_shape} and {z_shape}."
            )
        return z_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}
