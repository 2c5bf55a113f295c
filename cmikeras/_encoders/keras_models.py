"""Keras models that may come from anywhere: loaded safely, copied, and cut where they train."""

import copy
import functools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
from keras import ops
from scipy import stats

from cmikeras._core.files import existing_path
from cmikeras._core.runs import fingerprint, run_key
from cmikeras._core.types import FilePath
from cmikeras._data.limits import check_packing


def check_archive(path: Path, archive: zipfile.ZipFile) -> None:
    check_packing(path, sum(member.file_size for member in archive.infolist()))


def load_keras(value: FilePath, argument: str) -> keras.Model:
    """Load a .keras archive in safe mode. Older formats can run code, so they are refused."""
    path = existing_path(value, argument)
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(f"{argument} must be a .keras archive. Received: {path}.")
    with zipfile.ZipFile(path) as archive:
        check_archive(path, archive)
    return keras.saving.load_model(path, compile=False, safe_mode=True)


def copy_encoder(model: keras.Model, seed: int) -> keras.Model:
    """Seed 0 starts as `model` does. Other seeds draw its `new_layers` again."""
    kinds = {type(layer).__name__: type(layer) for layer in _walk(model)}
    own = {name: kind for name, kind in kinds.items() if not kind.__module__.startswith("keras.")}
    # A deep copy saves and loads the model in memory, so vocabularies and statistics come along.
    with keras.saving.custom_object_scope(own):
        twin = copy.deepcopy(keras.Model(model.inputs[0], model.outputs[0]))
    originals = {layer.name: layer for layer in model.layers}
    new, random = new_layers(model) if seed else [], np.random.default_rng(seed)
    for layer in twin.layers:
        for original, copied in zip(
            _walk(originals.get(layer.name, layer)), _walk(layer), strict=True
        ):
            copied.trainable = original.trainable  # Parents come first, and set their children too.
            for before, weight in zip(original.weights, copied.weights, strict=True):
                weight.trainable = before.trainable
                if original in new and weight.trainable:
                    weight.assign(_draw(copied, weight, int(random.integers(2**30))))
    return twin


def split_frozen(model: keras.Model) -> tuple[keras.Model, keras.Model | None] | None:
    """The frozen start of a model, and the rest if that trains. None if it has no such start."""
    stack = [layer for layer in model.layers if not isinstance(layer, keras.layers.InputLayer)]
    cut = next((i for i, layer in enumerate(stack) if layer.trainable_weights), len(stack))
    if not any(each.weights and not each.trainable for top in stack[:cut] for each in _walk(top)):
        return None
    if cut == len(stack):
        return keras.Model(model.inputs[0], model.outputs[0], name="frozen"), None
    while isinstance(stack[cut - 1], keras.layers.Dropout):
        cut -= 1
    if isinstance(model, keras.Sequential):
        start = keras.Input(model.inputs[0].shape[1:], dtype=model.inputs[0].dtype)
        middle = functools.reduce(lambda x, layer: layer(x), stack[:cut], start)
        rest = keras.Sequential([keras.Input(middle.shape[1:], dtype=middle.dtype), *stack[cut:]])
        return keras.Model(start, middle, name="frozen"), rest
    try:
        middle = stack[cut].input
        rest = keras.Model(middle, model.outputs[0])
        frozen = keras.Model(model.inputs[0], middle, name="frozen")
    except ValueError:  # A connection passes the cut.
        return None
    if sum(isinstance(layer, keras.layers.InputLayer) for layer in rest.layers) > 1:
        return None  # Keras 3.10 builds such a model all the same.
    return None if frozen.trainable_weights or len(frozen.outputs) > 1 else (frozen, rest)


def new_layers(model: keras.Model) -> list[keras.Layer]:
    """The trainable layers that were never trained."""
    return [each for each in _walk(model) if not isinstance(each, keras.Model) and _is_new(each)]


def own_name(model: keras.Model) -> str:
    return f"your own ({model.count_params():,} weights)"


def encoder_key(model: keras.Model) -> str:
    """Changes whenever the encoder does, so that an old run is not reused."""
    lookups = [layer for layer in _walk(model) if hasattr(layer, "get_vocabulary")]
    return run_key(
        {
            "config": re.sub(r', "shared_object_id": \d+', "", model.to_json()),
            "weights": fingerprint(*model.get_weights()),
            "trainable": [weight.trainable for weight in model.weights],
            "vocabularies": [layer.get_vocabulary() for layer in lookups],
        }
    )


def _walk(layer: keras.Layer) -> Iterator[keras.Layer]:
    yield layer
    for child in layer.layers if isinstance(layer, keras.Model) else ():
        yield from _walk(child)


def _draw(layer: keras.Layer, weight: keras.Variable, seed: int | None = None) -> np.ndarray:
    initializer = getattr(layer, f"{weight.name}_initializer")
    if seed is not None:
        config = initializer.get_config()
        if "seed" in config:
            initializer = initializer.from_config({**config, "seed": seed})
    return ops.convert_to_numpy(initializer(weight.shape, weight.dtype))


def _is_new(layer: keras.Layer) -> bool:
    """Whether the weights are what the layer's initializers give.

    A file drops an initializer's own seed. Then an untouched bias beside a kernel that looks like
    a fresh draw must do, since one training step would have moved that bias.
    """
    weights = layer.trainable_weights
    if not all(hasattr(layer, f"{weight.name}_initializer") for weight in weights):
        return False
    drawn = [weight for weight in weights if np.ptp(_draw(layer, weight, 0))]
    moved = [weight for weight in weights if (weight.numpy() != _draw(layer, weight)).any()]
    if not moved or not drawn:
        return bool(drawn)
    is_bias_untouched = len(moved) == len(drawn) < len(weights)
    return is_bias_untouched and all(_looks_drawn(layer, weight) for weight in drawn)


def _looks_drawn(layer: keras.Layer, weight: keras.Variable) -> bool:
    values = weight.numpy().ravel()
    if len(np.unique(values)) <= 0.9 * len(values):
        return False
    fresh = _draw(layer, weight, 0).ravel()
    return stats.ks_2samp(values, fresh, method="asymp").pvalue > 1e-3
