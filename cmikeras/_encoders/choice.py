"""A fresh encoder for each run: built in and scaled to the data, or a copy of the user's."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np

from cmikeras._core.checks import check_integer
from cmikeras._core.runs import run_key
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data.limits import IMAGE_SIZES
from cmikeras._data.rows import chunks
from cmikeras._encoders.hub import PREFIX
from cmikeras._encoders.keras_models import (
    copy_encoder,
    encoder_key,
    load_keras,
    new_layers,
    own_name,
)
from cmikeras._encoders.networks import HIDDEN, convnet, mlp
from cmikeras._encoders.pretrained import Pretrained
from cmikeras._features.design import Blocks, Standardised, fits_in_memory

BUILT_IN = ("mlp", "linear", "convnet", "convnet-flip")
_IMAGE_SIZE = 64
_EMBEDDING_DECAY = 4.0  # Hundreds of features could otherwise learn a rare group by heart.

Choice: TypeAlias = str | keras.Model | Pretrained | None


@dataclasses.dataclass(frozen=True)
class Encoder:
    """`build(latent, seed=)` gives a Sequential model that ends in a linear `Dense(latent)`."""

    name: str
    key: str  # Changes whenever the encoder does, so that an old run is not reused.
    build: Callable[..., keras.Sequential]
    learning_rate: float = 1e-3
    notes: tuple[str, ...] = ()
    weight_decay: float = 0.0
    categories: tuple[int, ...] = ()  # The columns of its input that number categories.
    # The features of a linear model, if they fit in memory, and from its kernel a Keras model.
    blocks: Callable[[ArrayLike], Blocks] | None = None
    linear: Callable[[np.ndarray], keras.Model] | None = None
    is_linear: bool = False  # Whether `build` gives no more than such a model.
    store: Path | None = None  # Where trained networks are kept. It is for one set of rows.

    @property
    def solves(self) -> bool:
        """Whether the methods are convex here, and need no steps."""
        return self.is_linear and self.blocks is not None


def open_encoder(encoder: keras.Model | FilePath | None) -> Choice:
    """Check the `encoder` argument, and load it if it names a file or a pretrained model."""
    if encoder is None or (isinstance(encoder, str) and encoder in BUILT_IN):
        return encoder
    if isinstance(encoder, str | os.PathLike) and Path(encoder).suffix == ".keras":
        encoder = load_keras(encoder, "`encoder`")
    elif isinstance(encoder, str | os.PathLike) and (
        str(encoder).startswith(PREFIX) or Path(encoder).expanduser().is_dir()
    ):
        return Pretrained.find(str(encoder))
    if not isinstance(encoder, keras.Model):
        raise ValueError(
            f"`encoder` must be one of {list(BUILT_IN)}, '{PREFIX}OWNER/NAME', the folder of such "
            f"a model, a Keras model or a .keras file. Received: {encoder!r}."
        )
    if len(getattr(encoder, "inputs", None) or ()) != 1 or len(encoder.outputs) != 1:
        raise ValueError(
            "`encoder` must be a Sequential or Functional model with one `keras.Input` and one "
            f"output. Received: {encoder!r}."
        )
    return encoder


def image_shape(encoder: Choice, size: int | None) -> tuple[int, ...]:
    """What image files are resized to. The user's encoder decides, where its input says."""
    default = encoder.image_size if isinstance(encoder, Pretrained) else _IMAGE_SIZE
    size = default if size is None else check_integer("image_size", size)
    shape = (size, size, 3)
    own: tuple[int | None, ...] = ()
    if isinstance(encoder, keras.Model):
        own = encoder.inputs[0].shape[1:]
    if len(own) == 3:
        shape = (own[0] or size, own[1] or size, 1 if own[2] == 1 else 3)
    if not all(IMAGE_SIZES[0] <= side <= IMAGE_SIZES[1] for side in shape[:2]):
        raise ValueError(
            f"`image_size` must be between {IMAGE_SIZES[0]} and {IMAGE_SIZES[1]} pixels. "
            f"Received: {shape[0]}x{shape[1]}."
        )
    return shape


def make_encoder(
    encoder: str | keras.Model | None, train: ArrayLike, *, is_image: bool = False
) -> Encoder:
    """For these training rows. Images have values from 0 to 255."""
    shape = tuple(train.shape[1:])
    if isinstance(encoder, keras.Model):
        return _own(encoder, shape)
    pictures = len(shape) in (2, 3) and min(shape[:2]) >= IMAGE_SIZES[0]
    name = encoder or ("convnet" if pictures and shape[2:] in ((1,), (3,)) else "mlp")
    if name == "linear" and len(shape) > 1:
        raise ValueError(f"The encoder 'linear' takes flat rows. Received: the shape {shape}.")
    if len(shape) == 1 and name in ("mlp", "linear"):
        return on_vectors(train, name)
    if name != "mlp" and not pictures:
        raise ValueError(
            f"The encoder {name!r} takes images (height, width, channels) of at least "
            f"{IMAGE_SIZES[0]} pixels a side. Received: rows of shape {shape}. Use 'mlp'."
        )
    low, high = 0.0, 255.0
    if not is_image:
        ranges = np.array([(chunk.min(), chunk.max()) for chunk in chunks(train)], "float64")
        low, high = float(ranges.min()), float(ranges.max())
    # Pixels are centred. A dense layer adds up thousands of them, so it gets half the range.
    scale = (1 if name == "mlp" else 2) / (high - low or 1)
    offset = -scale * (low + high) / 2
    key = run_key({name: [scale, offset]})
    if name == "mlp":
        return Encoder(name, key, functools.partial(mlp, shape, scale=scale, offset=offset))
    flip = name == "convnet-flip"
    build = functools.partial(convnet, shape, flip=flip, scale=scale, offset=offset)
    return Encoder(name, key, build, 2e-3)


def on_vectors(train: ArrayLike, name: str) -> Encoder:
    standard, is_linear = Standardised.of(train), name == "linear"
    # Keras' `Normalization` puts a floor under the spread, which tiny units would fall below.
    scaling = {"scale": standard.scale.tolist(), "offset": standard.offset.tolist()}
    return Encoder(
        name,
        run_key({name: scaling}),
        functools.partial(mlp, train.shape[1:], hidden=() if is_linear else HIDDEN, **scaling),
        weight_decay=_EMBEDDING_DECAY * is_linear,
        blocks=standard if fits_in_memory(*train.shape) else None,
        linear=functools.partial(_linear, standard),
        is_linear=is_linear,
    )


def _linear(standard: Standardised, kernel: np.ndarray) -> keras.Model:
    scale, offset = standard.scale.tolist(), standard.offset.tolist()
    scaling = keras.layers.Rescaling(scale, offset, dtype="float32")
    product = keras.layers.Dense(kernel.shape[1], use_bias=False, dtype="float32")
    model = keras.Sequential([keras.Input((len(scale),)), scaling, product], name="encoder")
    model.dtype_policy = "float32"
    product.set_weights([standard.unit * kernel])
    return model


def check_shape(model: keras.Model, shape: tuple[int, ...]) -> None:
    expected = tuple(model.inputs[0].shape[1:])
    if len(expected) != len(shape) or any(
        want not in (None, have) for want, have in zip(expected, shape, strict=True)
    ):
        raise ValueError(f"`encoder` takes rows of shape {expected}. Received: {shape}.")


def _own(model: keras.Model, shape: tuple[int, ...]) -> Encoder:
    check_shape(model, shape)

    def build(latent: int, *, seed: int) -> keras.Sequential:
        # A last trainable layer lets the penalties act on a frozen encoder of any width.
        project = keras.layers.Dense(
            latent, kernel_initializer=keras.initializers.GlorotUniform(seed + 1)
        )
        inputs = keras.Input(shape, dtype=model.inputs[0].dtype)
        return keras.Sequential(
            [inputs, copy_encoder(model, seed), keras.layers.Flatten(), project]
        )

    new = [layer.name for layer in new_layers(model)]
    note = f"Your encoder's untrained layers start afresh for each seed: {new[:10]}."
    return Encoder(own_name(model), encoder_key(model), build, notes=(note,) if new else ())
