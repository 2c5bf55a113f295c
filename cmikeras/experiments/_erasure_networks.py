"""Encoders and decoders for coloured MNIST, sized for a CPU."""

import keras
from keras import layers, ops

_IMAGE = (28, 28, 3)


def _pixels(count: int) -> layers.Layer:
    # Most pixels are black. Starting there keeps the first steps from saturating the sigmoid.
    return layers.Dense(count, "sigmoid", bias_initializer=keras.initializers.Constant(-3.0))


def _block(layer: layers.Layer) -> list[layers.Layer]:
    return [layer, layers.BatchNormalization(momentum=0.9), layers.ReLU()]


def convolutional(latent: int) -> tuple[keras.Model, keras.Model]:
    """Convolutions, batch normalisation and ReLU, which is all that the paper says of its own."""
    encoder = [
        keras.Input(_IMAGE),
        *_block(layers.Conv2D(32, 6, strides=4, padding="same")),
        *_block(layers.Conv2D(64, 3, strides=2)),
        layers.Flatten(),
        *_block(layers.Dense(256)),
        layers.Dense(latent),
    ]
    decoder = [
        keras.Input((latent,)),
        *_block(layers.Dense(256)),
        *_block(layers.Dense(7 * 7 * 32)),
        layers.Reshape((7, 7, 32)),
        # A transposed convolution of size and stride 4, in a form that a CPU runs much faster.
        _pixels(4 * 4 * 3),
        layers.Reshape((7, 7, 4, 4, 3)),
        layers.Permute((1, 3, 2, 4, 5)),
        layers.Reshape(_IMAGE),
    ]
    return keras.Sequential(encoder, name="encoder"), keras.Sequential(decoder, name="decoder")


def shared_shape(latent: int, *, hue: bool = False) -> tuple[keras.Model, keras.Model]:
    """Reads a grey shape and a tint, and draws a shape times a tint. This is not in the paper.

    All colours thus share one code for the shape. Every latent dimension is connected to both
    the shape and the tint, on both sides, so the network gives neither half a role.

    With `hue`, the tint is read as one number. The three colours then lie on a line in the latent,
    where a projection of rank 1 can hide them. Otherwise they span a plane.
    """
    image = keras.Input(_IMAGE)
    read = [layers.Flatten(), *_block(layers.Dense(128)), *_block(layers.Dense(128))]
    tint = ops.max(image, axis=(1, 2))
    if hue:
        tint = layers.Dense(1, use_bias=False)(tint)
    features = [keras.Sequential(read)(ops.max(image, axis=3)), tint]
    encoder = keras.Model(image, layers.Dense(latent)(layers.Concatenate()(features)))

    code = keras.Input((latent,))
    draw = [*_block(layers.Dense(128)), *_block(layers.Dense(128)), _pixels(28 * 28)]
    shape = keras.Sequential([*draw, layers.Reshape((28 * 28, 1))])(code)
    mix = [layers.Dense(32, "silu"), layers.Dense(3, "sigmoid"), layers.Reshape((1, 3))]
    # A CPU differentiates the outer product twice as fast in this form as by broadcasting.
    picture = layers.Reshape(_IMAGE)(shape @ keras.Sequential(mix)(code))
    return encoder, keras.Model(code, picture)


def shared_shape_and_hue(latent: int) -> tuple[keras.Model, keras.Model]:
    return shared_shape(latent, hue=True)
