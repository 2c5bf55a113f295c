"""A fresh encoder for each run: built in and scaled to the data, or a copy of the user's."""

import dataclasses
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from sklearn.preprocessing import StandardScaler

from cmikeras._compare.data import Data
from cmikeras._compare.limits import IMAGE_SIZES
from cmikeras._compare.model_file import load_keras
from cmikeras._compare.rows import chunks
from cmikeras._core.checks import check_integer
from cmikeras._core.runs import fingerprint, run_key
from cmikeras._inputs.convnet import convnet
from cmikeras._inputs.mlp import mlp

BUILT_IN = ("mlp", "convnet", "convnet-flip")
_SUBSPACE = 5
_IMAGE_SIZE = 64


@dataclasses.dataclass(frozen=True)
class Encoder:
    name: str
    key: str  # Changes whenever the encoder does, so that an old run is not reused.
    build: Callable[[int], keras.Sequential]  # From a seed.
    learning_rate: float = 1e-3


def open_encoder(encoder: Any) -> str | keras.Model | None:
    """Check the `encoder` argument, and load it if it names a file."""
    if encoder is None or (isinstance(encoder, str) and encoder in BUILT_IN):
        return encoder
    if isinstance(encoder, str | os.PathLike) and Path(encoder).suffix == ".keras":
        encoder = load_keras(encoder, "`encoder`")
    if not isinstance(encoder, keras.Model):
        raise ValueError(
            f"`encoder` must be one of {list(BUILT_IN)}, a Keras model or a .keras file. "
            f"Received: {encoder!r}."
        )
    if len(getattr(encoder, "inputs", None) or ()) != 1 or len(encoder.outputs) != 1:
        raise ValueError(
            "`encoder` must be a Sequential or Functional model with one `keras.Input` and one "
            f"output. Received: {encoder!r}."
        )
    return encoder


def image_shape(encoder: str | keras.Model | None, size: int | None) -> tuple[int, ...]:
    """What image files are resized to. The user's encoder decides, where its input says."""
    size = _IMAGE_SIZE if size is None else check_integer("image_size", size)
    shape = (size, size, 3)
    if isinstance(encoder, keras.Model) and len(own := encoder.inputs[0].shape[1:]) == 3:
        shape = (own[0] or size, own[1] or size, 1 if own[2] == 1 else 3)
    if not all(IMAGE_SIZES[0] <= side <= IMAGE_SIZES[1] for side in shape[:2]):
        raise ValueError(
            f"`image_size` must be between {IMAGE_SIZES[0]} and {IMAGE_SIZES[1]} pixels. "
            f"Received: {shape[0]}x{shape[1]}."
        )
    return shape


def make_encoder(encoder: str | keras.Model | None, data: Data) -> Encoder:
    shape = tuple(data.x.shape[1:])
    latent = len(data.attributes) * max(_SUBSPACE, *data.attributes.values())
    if isinstance(encoder, keras.Model):
        return _own(encoder, shape, latent)
    pictures = len(shape) in (2, 3) and min(shape[:2]) >= IMAGE_SIZES[0]
    name = encoder or ("convnet" if pictures and shape[2:] in ((1,), (3,)) else "mlp")
    if name != "mlp" and not pictures:
        raise ValueError(
            f"The encoder {name!r} takes images (height, width, channels) of at least "
            f"{IMAGE_SIZES[0]} pixels a side. Received: rows of shape {shape}. Use 'mlp'."
        )
    train = data.rows(data.split["train"])[0]
    if len(shape) == 1:
        return Encoder(name, name, _standardised_mlp(train, latent))
    low, high = 0.0, 255.0
    if not data.is_image:
        ranges = np.array([(chunk.min(), chunk.max()) for chunk in chunks(train)], "float64")
        low, high = float(ranges.min()), float(ranges.max())
    # Pixels are centred. A dense layer adds up thousands of them, so it gets half the range.
    scale = (1 if name == "mlp" else 2) / (high - low or 1)
    scaling: dict[str, Any] = {"scale": scale, "offset": -scale * (low + high) / 2}
    if name == "mlp":
        return Encoder(name, name, lambda seed: mlp(shape, latent, seed=seed, **scaling))
    flip = name == "convnet-flip"
    return Encoder(
        name, name, lambda seed: convnet(shape, latent, flip=flip, seed=seed, **scaling), 2e-3
    )


def _standardised_mlp(train: Any, latent: int) -> Callable[[int], keras.Sequential]:
    scaler = StandardScaler()
    for chunk in chunks(train):
        scaler.partial_fit(chunk.astype("float64"))
    shape = train.shape[1:]
    # Keras' `Normalization` puts a floor under the spread, which tiny units would fall below.
    scale, offset = (1 / scaler.scale_).tolist(), (-scaler.mean_ / scaler.scale_).tolist()

    def build(seed: int) -> keras.Sequential:
        standardise = keras.layers.Rescaling(scale, offset, dtype="float32")
        layers = mlp(shape, latent, seed=seed).layers
        return keras.Sequential([keras.Input(shape), standardise, *layers], name="encoder")

    return build


def _own(model: keras.Model, shape: tuple[int, ...], latent: int) -> Encoder:
    expected = tuple(model.inputs[0].shape[1:])
    if len(expected) != len(shape) or any(
        want not in (None, have) for want, have in zip(expected, shape, strict=True)
    ):
        raise ValueError(f"`encoder` takes rows of shape {expected}. Received: {shape}.")

    def build(seed: int) -> keras.Sequential:
        copy = keras.models.clone_model(model)
        with tempfile.TemporaryDirectory() as folder:
            # Through a file, since `set_weights` does not bring `Normalization` up to date.
            original = keras.Model(model.inputs, model.outputs)  # Without optimizer state.
            original.save_weights(weights := Path(folder) / "encoder.weights.h5")
            keras.Model(copy.inputs, copy.outputs).load_weights(weights)
        # A last trainable layer lets the penalties act on a frozen encoder of any width.
        project = keras.layers.Dense(
            latent, kernel_initializer=keras.initializers.GlorotUniform(seed + 1)
        )
        inputs = keras.Input(shape, dtype=model.inputs[0].dtype)
        return keras.Sequential([inputs, copy, keras.layers.Flatten(), project])

    config = re.sub(r', "shared_object_id": \d+', "", model.to_json())
    key = run_key({"config": config, "weights": fingerprint(*model.get_weights())})
    return Encoder(f"your own ({model.count_params():,} weights)", key, build)
