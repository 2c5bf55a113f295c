"""A pretrained model from texts to vectors, by its makers' recipe, and its part of a model file."""

import dataclasses
import json
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np
from keras import ops

from cmikeras._core.types import Config, Tensor
from cmikeras._encoders.embeddings import Frozen
from cmikeras._encoders.hub import read_json
from cmikeras._encoders.keras_models import load_keras
from cmikeras._encoders.tokenizing import KerasTokenizer, MakersTokenizer, Tokenizer
from cmikeras._features.graph import Graph, Step

_MAX_TOKENS = 256  # Where the makers state no length.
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
_SHORTEST = 32
_TOKENIZED = 256  # Texts at once.
_MODEL, _SETTINGS = "text_model.keras", "text_model.json"
_MAKERS, _LAYER = "tokenizer.json", "tokenizer.keras"
_PROBES = (
    "Crème brûlée, à 12,50 €: “SO good”… isn't it?  Größe\u00a042\n",
    "Отличный суп, 맛있는 음식, 很好吃 🙂",
    "",
)


@dataclasses.dataclass(frozen=True)
class TextRecipe:
    """How the tokens' vectors become one, as sentence-transformers states it."""

    length: int
    prefix: str
    lowercase: bool
    poolings: list[str]
    pools_prefix: bool
    steps: list[tuple[str, str]]  # After the pooling: "Dense" or "Normalize", and its folder.

    @classmethod
    def read(cls, folder: Path) -> "TextRecipe":
        """Without sentence-transformers' files, it is the mean of the tokens."""
        config, stated = read_json(folder / "config.json"), read_json(folder / "modules.json")
        modules = [(each["type"].rpartition(".")[2], each["path"]) for each in stated]
        poolings, pools_prefix, steps = ["mean"], True, []
        for kind, path in modules:
            settings = read_json(folder / path / "config.json")
            if kind == "Pooling":
                poolings, pools_prefix = _poolings(settings), settings.get("include_prompt", True)
            elif kind == "Normalize" or (kind == "Dense" and _activation(settings) in _ACTIVATIONS):
                steps.append((kind, path))
            elif kind != "Transformer":
                raise ValueError(f"its modules.json has a step that is not known here, {kind}")
        if not poolings or not set(poolings) <= set(_POOLINGS.values()):
            raise ValueError(f"its pooling is not known here: {poolings}")
        sentences = read_json(folder / "sentence_bert_config.json")
        usual = read_json(folder / "tokenizer_config.json").get("model_max_length", _MAX_TOKENS)
        most = config.get("max_position_embeddings", _MAX_TOKENS) if modules else _MAX_TOKENS
        length = sentences.get("max_seq_length") or min(int(usual), most)
        prompts = read_json(folder / "config_sentence_transformers.json")
        prefix = prompts.get("prompts", {}).get(prompts.get("default_prompt_name"), "")
        # e5's makers ask for this in prose alone. The hub's cache has the name two folders up.
        if _E5.search(" ".join([*folder.parts[-3:], config.get("_name_or_path", "")]).lower()):
            prefix = prefix or "query: "
        lowercase = sentences.get("do_lower_case", False)
        return cls(length, prefix, lowercase, poolings, pools_prefix, steps)

    def pool(self, x: Tensor, mask: Tensor, folder: Path, tokenizer: Tokenizer) -> Tensor:
        """`x` is `(rows, tokens, width)`, and `mask` is 1 until a row's padding begins."""
        weights = ops.expand_dims(ops.cast(mask, "float32"), -1)
        x, places = ops.cast(x, "float32"), ops.cumsum(weights, axis=1)
        if self.prefix and not self.pools_prefix:
            skipped = len(tokenizer.marks[0]) + len(tokenizer.split([self.prefix])[0])
            weights = weights * ops.cast(ops.greater(places, skipped), "float32")
        x = ops.concatenate([_pooled(x, weights, places, each) for each in self.poolings], axis=1)
        for kind, path in self.steps:
            if kind == "Dense":
                x = _dense(x, folder / path)
            else:
                x = keras.layers.UnitNormalization(dtype="float32")(x)
        return x


@dataclasses.dataclass(frozen=True)
class TextModel:
    """A tokenizer, and a model from its tokens, padded with -1, to a vector."""

    tokenizer: Tokenizer
    frozen: Frozen
    length: int = _MAX_TOKENS
    prefix: str = ""

    @property
    def width(self) -> int:
        return self.frozen.model.output_shape[1]

    def embed(self, texts: Sequence[str], *, progress: bool) -> np.ndarray:
        return self.frozen.embed(self._tokens(texts), len(texts), progress=progress)

    def batch(self, texts: Sequence[str]) -> np.ndarray:
        """Their tokens, with no more padding than a few lengths of batch need."""
        rows = [each[each >= 0] for each in self._tokens(list(texts))]
        length = min(-(-max(map(len, rows)) // 16) * 16, self.length)
        return keras.utils.pad_sequences(rows, length, padding="post", value=-1)

    def in_graph(self, graph: Graph) -> Step:
        """`embed` for the export."""
        import tensorflow as tf

        split, embed = self.tokenizer.in_graph(graph), self.frozen.in_graph(graph)
        warnings.warn(
            "This export's tokenizer is made of TensorFlow Text's operations. Run `import "
            "tensorflow_text` before `tf.saved_model.load`; Windows has no such package.",
            stacklevel=2,
        )
        exported = split(tf.constant(_PROBES))
        for text, ours, its in zip(_PROBES, self.tokenizer.split(_PROBES), exported, strict=True):
            if list(map(int, ours)) != list(map(int, its)):
                message = f"The export cuts some texts into other tokens than `predict`: {text!r}."
                warnings.warn(f"{message} Compare their answers on your own texts.", stacklevel=2)

        def step(cells: Tensor) -> Tensor:
            marks = [tf.constant([each], "int32") for each in self.tokenizer.marks]
            before, after = (tf.tile(each, [tf.shape(cells)[0], 1]) for each in marks)
            tokens = tf.cast(split(self.prefix + cells), "int32")[:, : self._room]
            marked = tf.concat([before, tokens, after], axis=1)
            padded = marked.to_tensor(-1, shape=tf.maximum(marked.bounding_shape(), 1))
            return embed(tf.ensure_shape(padded, [None, None]))

        return step

    def write(self, archive: zipfile.ZipFile) -> None:
        archive.writestr(_SETTINGS, json.dumps({"length": self.length, "prefix": self.prefix}))
        parts = {_MODEL: self.frozen.model}
        if isinstance(self.tokenizer, MakersTokenizer):
            archive.writestr(_MAKERS, self.tokenizer.definition)
        else:
            parts[_LAYER] = self.tokenizer.layer
        with tempfile.TemporaryDirectory() as folder:
            for name, part in parts.items():
                keras.saving.save_model(part, Path(folder, name))
                archive.write(Path(folder, name), name)

    @classmethod
    def read(cls, path: Path) -> "TextModel":
        """Before format 4 there were no settings, and the tokenizer was always a layer."""
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            members = archive.namelist()
            settings = json.loads(archive.read(_SETTINGS)) if _SETTINGS in members else {}
            tokenizer: Tokenizer
            if _MAKERS in members:
                tokenizer = MakersTokenizer(archive.read(_MAKERS).decode())
            else:
                tokenizer = KerasTokenizer(load_keras(archive.extract(_LAYER, folder), "`model`"))
            model = load_keras(archive.extract(_MODEL, folder), "`model`")
        return cls(tokenizer, Frozen(model, (None,), pretrained=True), **settings)

    @property
    def _room(self) -> int:
        """For a text's own tokens."""
        return self.length - max(2, sum(map(len, self.tokenizer.marks)))

    def _tokens(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        """Padded to a power of two: each length is compiled, and short texts cost less."""
        before, after = self.tokenizer.marks
        for start in range(0, len(texts), _TOKENIZED):
            some = [self.prefix + text for text in texts[start : start + _TOKENIZED]]
            for found in self.tokenizer.split(some):
                tokens = [*before, *map(int, found[: self._room]), *after]
                length = min(max(_SHORTEST, 2 ** (len(tokens) - 1).bit_length()), self.length)
                yield np.array(tokens + [-1] * (length - len(tokens)), "int32")


def _poolings(settings: Config) -> list[str]:
    if named := settings.get("pooling_mode"):
        return [named] if isinstance(named, str) else list(named)
    return [name for flag, name in _POOLINGS.items() if settings.get(f"pooling_mode_{flag}")]


def _activation(settings: Config) -> str:
    return settings.get("activation_function", "Tanh").rpartition(".")[2]


def _pooled(x: Tensor, weights: Tensor, places: Tensor, pooling: str) -> Tensor:
    if pooling == "cls":
        return x[:, 0]
    if pooling == "max":
        return ops.max(x - 1e9 * (1 - weights), axis=1) * ops.max(weights, axis=1)
    places = places * weights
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
