"""How a model's makers turn its tokens' vectors into one, as sentence-transformers states it."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import keras
from keras import ops

from cmikeras._core.types import Tensor

MAX_TOKENS = 256  # Where the makers state no length.
_E5 = re.compile(r"(?<![a-z0-9])e5-(small|base|large)(?!-instruct)")
_POOLINGS = {  # In the order in which several are joined.
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = {"Identity": None, "Tanh": "tanh"}


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


@dataclasses.dataclass(frozen=True)
class TextRecipe:
    length: int
    prefix: str
    lowercase: bool
    poolings: list[str]
    steps: list[tuple[str, str]]  # After the pooling: "Dense" or "Normalize", and its folder.

    @classmethod
    def read(cls, folder: Path) -> "TextRecipe":
        """Without sentence-transformers' files, it is the mean of the tokens."""
        config, stated = read_json(folder / "config.json"), read_json(folder / "modules.json")
        modules = [(each["type"].rpartition(".")[2], each["path"]) for each in stated]
        poolings, steps = ["mean"], []
        for kind, path in modules:
            settings = read_json(folder / path / "config.json")
            if kind == "Pooling":
                poolings = _poolings(settings)
            elif kind == "Normalize" or (kind == "Dense" and _activation(settings) in _ACTIVATIONS):
                steps.append((kind, path))
            elif kind != "Transformer":
                raise ValueError(f"its modules.json has a step that is not known here, {kind}")
        if not poolings or not set(poolings) <= set(_POOLINGS.values()):
            raise ValueError(f"its pooling is not known here: {poolings}")
        sentences = read_json(folder / "sentence_bert_config.json")
        usual = read_json(folder / "tokenizer_config.json").get("model_max_length", MAX_TOKENS)
        length = sentences.get("max_seq_length") or min(int(usual), MAX_TOKENS)
        prompts = read_json(folder / "config_sentence_transformers.json")
        prefix = prompts.get("prompts", {}).get(prompts.get("default_prompt_name"), "")
        # e5's makers ask for this in prose alone. The hub's cache has the name two folders up.
        if _E5.search(" ".join([*folder.parts[-3:], config.get("_name_or_path", "")]).lower()):
            prefix = prefix or "query: "
        return cls(length, prefix, sentences.get("do_lower_case", False), poolings, steps)

    def pool(self, x: Tensor, mask: Tensor, folder: Path) -> Tensor:
        """`x` is `(rows, tokens, width)`, and `mask` is 1 until a row's padding begins."""
        weights = ops.expand_dims(ops.cast(mask, "float32"), -1)
        x = ops.cast(x, "float32")
        x = ops.concatenate([_pooled(x, weights, each) for each in self.poolings], axis=1)
        for kind, path in self.steps:
            if kind == "Dense":
                x = _dense(x, folder / path)
            else:
                x = keras.layers.UnitNormalization(dtype="float32")(x)
        return x


def _poolings(settings: dict[str, Any]) -> list[str]:
    named = settings.get("pooling_mode")
    if named:
        return [named] if isinstance(named, str) else list(named)
    return [name for flag, name in _POOLINGS.items() if settings.get(f"pooling_mode_{flag}")]


def _activation(settings: dict[str, Any]) -> str:
    return settings.get("activation_function", "Tanh").rpartition(".")[2]


def _pooled(x: Tensor, weights: Tensor, pooling: str) -> Tensor:
    if pooling == "cls":
        return x[:, 0]
    if pooling == "max":
        return ops.max(x - 1e9 * (1 - weights), axis=1) * ops.max(weights, axis=1)
    places = ops.cumsum(weights, axis=1) * weights
    if pooling == "weightedmean":
        weights = places
    elif pooling == "lasttoken":
        weights = weights * ops.relu(places - ops.max(places, axis=1, keepdims=True) + 1)
    total = ops.maximum(ops.sum(weights, axis=1), 1.0)
    divisor = ops.sqrt(total) if pooling == "mean_sqrt_len_tokens" else total
    return ops.sum(x * weights, axis=1) / divisor


def _dense(x: Tensor, folder: Path) -> Tensor:
    from safetensors.numpy import load_file

    weights = load_file(folder / "model.safetensors")
    kernel, bias = weights["linear.weight"].T, weights.get("linear.bias")
    activation = _ACTIVATIONS[_activation(read_json(folder / "config.json"))]
    layer = keras.layers.Dense(kernel.shape[1], activation, bias is not None, dtype="float32")
    x = layer(x)
    layer.set_weights([kernel] if bias is None else [kernel, bias])
    return x
