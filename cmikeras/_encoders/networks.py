"""The built-in encoders: the dense one of Funke et al., and a convnet that trains on a CPU."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops
from keras.initializers import GlorotUniform

from cmikeras._core.types import Config, Shape, Tensor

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
        activation = "relu" if index < len(hidden) else None
        initializer = GlorotUniform(seed * 100 + index + 1)
        stack.append(keras.layers.Dense(units, activation, kernel_initializer=initializer))
    return keras.Sequential(stack, name="encoder")


@keras.saving.register_keras_serializable(package="cmikeras")
class CropAndFlip(keras.layers.Layer):
    """In training, shift a batch by up to 1/16 of its size and mirror half of its images.

    Keras' own `RandomCrop` changes the shape in training only, and turns XLA off.
    """

    def __init__(self, *, flip: bool = True, seed: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.flip, self.seed = flip, seed
        self.generator = keras.random.SeedGenerator(seed)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if not training:
            return images
        for axis in (1, 2):
            size = images.shape[axis]
            shift = keras.random.randint((), -(size // 16), size // 16 + 1, seed=self.generator)
            images = ops.take(images, ops.clip(ops.arange(size) + shift, 0, size - 1), axis=axis)
        if not self.flip:
            return images
        draw = keras.random.uniform((ops.shape(images)[0], 1, 1, 1), seed=self.generator)
        return ops.where(draw < 0.5, ops.flip(images, axis=2), images)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Config:
        return {**super().get_config(), "flip": self.flip, "seed": self.seed}


def convnet(
    input_shape: Sequence[int],
    latent: int = 10,
    *,
    flip: bool = True,
    scale: float = 1 / 127.5,
    offset: float = -1.0,
    seed: int = 0,
) -> keras.Model:
    """An encoder for images `(height, width[, channels])`, by default with values from 0 to 255.

    Strided convolutions halve the image until about 4x4 remains. At 64x64 there are three.
    """
    seeds = itertools.count(seed * 100 + 1)
    height, width, channels = (*input_shape, 1)[:3]
    size = min(height, width)
    stride = 4 if size >= 48 else 2
    stack = [
        keras.Input(tuple(input_shape)),
        keras.layers.Reshape((height, width, channels)),
        keras.layers.Rescaling(scale, offset),
        CropAndFlip(flip=flip, seed=next(seeds)),
        keras.layers.Conv2D(
            32, 4, stride, "same", activation="relu", kernel_initializer=GlorotUniform(next(seeds))
        ),
    ]
    size, filters = size // stride, 48
    while size >= 6:
        stack += [
            keras.layers.Conv2D(
                filters, 3, 2, "same", use_bias=False, kernel_initializer=GlorotUniform(next(seeds))
            ),
            keras.layers.BatchNormalization(momentum=0.9),  # Short runs need quick averages.
            keras.layers.ReLU(),
        ]
        size, filters = (size + 1) // 2, filters + 16
    stack += [
        keras.layers.Flatten(),
        keras.layers.Dropout(0.3, seed=next(seeds)),
        keras.layers.Dense(latent, kernel_initializer=GlorotUniform(next(seeds))),
    ]
    return keras.Sequential(stack, name="encoder")
