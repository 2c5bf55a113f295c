"""Pretrained image and text models, through keras-hub. Only weights and settings are fetched."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

import keras
import numpy as np
from keras import ops

from cmikeras._core.runs import fingerprint, run_key
from cmikeras._core.types import Tensor
from cmikeras._encoders.embeddings import Frozen
from cmikeras._features.graph import Graph, Step

PREFIX = "hf://"
IMAGE_SIZE = 112  # A quarter of the work of 224, and a multiple of the usual patches, 14 and 16.
MAX_TOKENS = 256
_LENGTHS = (32, 64, 128, MAX_TOKENS)
_TOKENIZED = 256  # Texts at once.
_FILES = ["*.json", "*vocab*.txt", "*merges.txt", "*.model", "*.spm", "*.weights.h5"]
_FILES += ["model.safetensors", "model-*.safetensors"]
_EXAMPLES = "hf://facebook/dinov2-small or hf://sentence-transformers/all-MiniLM-L6-v2"
_RECIPE = 1  # Raise it when the pooling changes, so that no cached embedding is reused.


def import_hub() -> ModuleType:
    try:
        import huggingface_hub  # noqa: F401
        import keras_hub
        import safetensors  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f'Pretrained encoders need an extra: pip install "cmikeras[pretrained]". ({error})'
        ) from error
    return keras_hub


@dataclasses.dataclass(frozen=True)
class TextModel:
    """A tokenizer, and a model from its tokens, padded with -1, to the mean of their vectors."""

    tokenizer: keras.Layer
    frozen: Frozen

    @property
    def width(self) -> int:
        return self.frozen.model.output_shape[1]

    @property
    def marks(self) -> list[list[int]]:
        """The tokens that go before a text, and those that go after it."""
        found = (getattr(self.tokenizer, f"{end}_token_id", None) for end in ("start", "end"))
        return [[] if token is None else [token] for token in found]

    def embed(self, texts: Sequence[str], *, progress: bool) -> np.ndarray:
        return self.frozen.embed(self._tokens(texts), len(texts), progress=progress)

    def in_graph(self, graph: Graph) -> Step:
        """`embed` for the export."""
        import tensorflow as tf

        self.tokenizer([""])  # Only a call builds it.
        graph.resources += [self.tokenizer, self.frozen.model]

        def step(cells: Tensor) -> Tensor:
            marks = [tf.constant([each], "int32") for each in self.marks]
            before, after = (tf.tile(each, [tf.shape(cells)[0], 1]) for each in marks)
            tokens = tf.cast(self.tokenizer(cells), "int32")[:, : MAX_TOKENS - 2]
            padded = tf.concat([before, tokens, after], axis=1).to_tensor(-1)
            return self.frozen.model(padded, training=False)

        return step

    def _tokens(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        """Padded to one of a few lengths: each is compiled, and short texts cost less."""
        before, after = self.marks
        for start in range(0, len(texts), _TOKENIZED):
            for found in self.tokenizer(list(texts[start : start + _TOKENIZED])):
                tokens = [*before, *map(int, found[: MAX_TOKENS - 2]), *after]
                length = next(each for each in _LENGTHS if each >= len(tokens))
                yield np.array(tokens + [-1] * (length - len(tokens)), "int32")


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A model's files on this machine."""

    name: str
    folder: Path

    @classmethod
    def find(cls, name: str) -> "Pretrained":
        """Download `hf://OWNER/NAME` unless it is cached. Anything else is a folder."""
        import_hub()
        if name.startswith(PREFIX):
            found = cls(name, _download(name))
        else:
            folder = Path(name).expanduser().resolve()
            found = cls(folder.name, folder)
        if not (found.folder / "config.json").is_file():
            raise FileNotFoundError(
                f"`encoder` must hold a model's config.json and weights. Received: {name}."
            )
        return found

    @property
    def image_size(self) -> int:
        """The default. Most transformers, but not DINO, take only the size of their training."""
        settings = self._settings("config.json")
        fixed = "dino" not in settings.get("model_type", "") and settings.get("image_size")
        return fixed or IMAGE_SIZE

    def for_images(self, size: Sequence[int]) -> Frozen:
        """Pixels from 0 to 255 in, a vector out."""
        backbone = self._backbone("images", image_shape=(*size, 3))
        pixels = keras.Input((*size, 3))
        scale, offset = self._pixel_scale()
        x = keras.layers.Rescaling(scale, offset)(pixels)
        x = backbone(keras.tree.map_structure(lambda _: x, backbone.input))
        if len(x.shape) == 3:  # The class token, and the mean of the patches.
            x = ops.concatenate([x[:, 0], ops.mean(x[:, 1:], axis=1)], axis=1)
        elif len(x.shape) == 4:
            x = ops.mean(x, axis=(1, 2))
        return _frozen(pixels, x, backbone, [size[0], scale, offset])

    def for_text(self) -> TextModel:
        backbone = self._backbone("text")
        tokens = keras.Input((None,), dtype="int32")
        mask = ops.cast(ops.greater_equal(tokens, 0), "int32")
        given = {"token_ids": ops.maximum(tokens, 0), "padding_mask": mask}
        x = backbone({name: given.get(name, ops.zeros_like(mask)) for name in backbone.input})
        x = x["sequence_output"] if isinstance(x, dict) else x
        weights = ops.expand_dims(ops.cast(mask, x.dtype), -1)
        x = ops.sum(x * weights, axis=1) / ops.maximum(ops.sum(weights, axis=1), 1.0)
        tokenizer = import_hub().tokenizers.Tokenizer.from_preset(str(self.folder))
        return TextModel(tokenizer, _frozen(tokens, x, backbone, []))

    def _backbone(self, kind: str, **options: Tensor) -> keras.Model:
        load = import_hub().models.Backbone.from_preset
        try:
            backbone = load(str(self.folder), **options)
        except (ValueError, TypeError, KeyError, OSError) as error:
            raise ValueError(
                f"`encoder` must be a model of {kind} that keras-hub can load, from safetensors or "
                f"Keras weights, such as {_EXAMPLES}. Received: {self.name}. ({error})"
            ) from error
        inputs = backbone.input
        reads_text = isinstance(inputs, dict) and "token_ids" in inputs
        if reads_text != (kind == "text") or (not reads_text and len(backbone.inputs) > 1):
            raise ValueError(
                f"`encoder` must be a model of {kind} for this data. Received: {self.name}, a "
                f"{type(backbone).__name__}. Try {_EXAMPLES}."
            )
        return backbone

    def _pixel_scale(self) -> tuple[list[float] | float, list[float] | float]:
        settings = self._settings("preprocessor_config.json")
        if "image_std" in settings:
            mean, spread = np.array(settings["image_mean"]), np.array(settings["image_std"])
            return (1 / 255 / spread).tolist(), (-mean / spread).tolist()
        converter = import_hub().layers.ImageConverter.from_preset(str(self.folder))
        if converter is None:
            raise FileNotFoundError(
                f"{self.name} does not say how its pixels are scaled. Add its "
                "preprocessor_config.json, with `image_mean` and `image_std`."
            )
        return converter.scale or 1.0, converter.offset or 0.0

    def _settings(self, file: str) -> dict[str, Tensor]:
        path = self.folder / file
        return json.loads(path.read_bytes()) if path.exists() else {}


def _frozen(inputs: Tensor, outputs: Tensor, backbone: keras.Model, settings: list) -> Frozen:
    model = keras.Model(inputs, outputs, name="frozen")
    model.trainable = False
    weights = fingerprint(*backbone.get_weights())
    key = run_key({"weights": weights, "use": [_RECIPE, *settings]})
    return Frozen(model, inputs.shape[1:], key, pretrained=True)


def _download(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(name.removeprefix(PREFIX), allow_patterns=_FILES))
    except (OSError, errors.HFValidationError) as error:
        answer = getattr(error.__cause__ or error, "response", getattr(error, "response", None))
        if isinstance(error, ValueError) or getattr(answer, "status_code", 0) in (401, 403, 404):
            raise FileNotFoundError(
                f"`encoder` must name a model that Hugging Face gives you, such as {_EXAMPLES}. "
                f"Received: {name}. Check the spelling; for a private or gated model, set HF_TOKEN."
            ) from error
        raise ConnectionError(
            f"{name} is not on this machine, and could not be downloaded. Check the network, or "
            f"download it elsewhere and give its folder as `encoder`. ({error})"
        ) from error
