"""Encoders and decoders for coloured MNIST, sized for a CPU."""

import keras
from keras import layers

_IMAGE = (28, 28, 3)


def _pixels() -> dict[str, object]:
    # Most pixels are black. Starting there keeps the first steps from saturating the sigmoid.
    return {"activation": "sigmoid", "bias_initializer": keras.initializers.Constant(-3.0)}


def convolutional(latent: int) -> tuple[keras.Model, keras.Model]:
    """Convolutions, batch normalisation and ReLU, which is all that the paper says of its own."""

    def block(layer: layers.Layer) -> list[layers.Layer]:
        return [layer, layers.BatchNormalization(momentum=0.9), layers.ReLU()]

    encoder = [
        keras.Input(_IMAGE),
        *block(layers.Conv2D(16, 4, strides=4)),
        *block(layers.Conv2D(32, 3, strides=2)),
        layers.Flatten(),
        *block(layers.Dense(128)),
        layers.Dense(latent),
    ]
    decoder = [
        keras.Input((latent,)),
        *block(layers.Dense(128)),
        *block(layers.Dense(7 * 7 * 24)),
        layers.Reshape((7, 7, 24)),
        # A transposed convolution of size and stride 4, in a form that a CPU runs much faster.
        layers.Dense(4 * 4 * 3, **_pixels()),
        layers.Reshape((7, 7, 4, 4, 3)),
        layers.Permute((1, 3, 2, 4, 5)),
        layers.Reshape(_IMAGE),
    ]
    return keras.Sequential(encoder, name="encoder"), keras.Sequential(decoder, name="decoder")


def dense(latent: int) -> tuple[keras.Model, keras.Model]:
    """Dense layers. The outermost ones are shared by the three colour planes."""
    encoder = [
        keras.Input(_IMAGE),
        layers.Reshape((28 * 28, 3)),
        layers.Permute((2, 1)),
        layers.Dense(96, activation="silu"),
        layers.Flatten(),
        layers.Dense(192, activation="silu"),
        layers.Dense(latent),
    ]
    decoder = [
        keras.Input((latent,)),
        layers.Dense(192, activation="silu"),
        layers.Dense(3 * 96, activation="silu"),
        layers.Reshape((3, 96)),
        layers.Dense(28 * 28, **_pixels()),
        layers.Permute((2, 1)),
        layers.Reshape(_IMAGE),
    ]
    return keras.Sequential(encoder, name="encoder"), keras.Sequential(decoder, name="decoder")
