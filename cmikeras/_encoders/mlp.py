"""The dense encoder of Funke et al."""

from collections.abc import Sequence

import keras

HIDDEN = (50, 50)


def mlp(
    input_shape: Sequence[int],
    latent: int = 10,
    *,
    hidden: Sequence[int] = HIDDEN,
    scale: float | list[float] | None = None,
    offset: float | list[float] = 0.0,
    seed: int = 0,
) -> keras.Model:
    """ReLU layers of `hidden` units, then a linear one. `scale` and `offset` rescale the input."""
    stack = [keras.Input(tuple(input_shape))]
    if scale is not None:
        stack.append(keras.layers.Rescaling(scale, offset, dtype="float32"))
    stack.append(keras.layers.Flatten())
    for index, units in enumerate([*hidden, latent]):
        stack.append(
            keras.layers.Dense(
                units,
                activation="relu" if index < len(hidden) else None,
                kernel_initializer=keras.initializers.GlorotUniform(seed * 100 + index + 1),
            )
        )
    return keras.Sequential(stack, name="encoder")
