"""Pretrained image and text models, through keras-hub. Only weights and settings are fetched."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

import keras
import numpy as np
from keras import ops

from cmikeras._core.runs import fingerprint, run_key
from cmikeras._core.types import Tensor
from cmikeras._encoders.embeddings import Frozen
from cmikeras._encoders.hub import EXAMPLES, PREFIX, download
from cmikeras._encoders.precision import embedding_policy
from cmikeras._encoders.text_model import TextModel
from cmikeras._encoders.text_recipe import TextRecipe, read_json
from cmikeras._encoders.tokenizing import KerasTokenizer, MakersTokenizer, Tokenizer

IMAGE_SIZE = 112  # A quarter of the work of 224, and a multiple of the usual patches, 14 and 16.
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
class Pretrained:
    """A model's files on this machine."""

    name: str
    folder: Path

    @classmethod
    def find(cls, name: str) -> "Pretrained":
        """Download `hf://OWNER/NAME[@REVISION]` unless it is cached. Anything else is a folder."""
        import_hub()
        if name.startswith(PREFIX):
            found = cls(name, download(name, lambda folder: cls(name, folder).check()))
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
        settings = read_json(self.folder / "config.json")
        fixed = "dino" not in settings.get("model_type", "") and settings.get("image_size")
        return fixed or IMAGE_SIZE

    def check(self) -> None:
        """Refuse a model that could not be used, by its settings alone."""
        with self._loading("images or text"):
            backbone = import_hub().models.Backbone.from_preset(
                str(self.folder), load_weights=False
            )
            kind = _kind(backbone)
            if kind is None:
                raise ValueError(f"a {type(backbone).__name__} takes other inputs")
            if kind == "text":
                self._tokenizer(TextRecipe.read(self.folder))

    def for_images(self, size: Sequence[int]) -> Frozen:
        """Pixels from 0 to 255 in, a vector out."""
        backbone = self._backbone("images", image_shape=(*size, 3))
        pixels = keras.Input((*size, 3))
        scale, offset = self._pixel_scale()
        x = keras.layers.Rescaling(scale, offset, dtype="float32")(pixels)
        x = backbone(keras.tree.map_structure(lambda _: x, backbone.input))
        x, settings = ops.cast(x, "float32"), [size[0], scale, offset]
        if len(x.shape) == 3:  # The class token, and the mean of the patches.
            registers = getattr(backbone, "num_register_tokens", 0)
            x = ops.concatenate([x[:, 0], ops.mean(x[:, 1 + registers :], axis=1)], axis=1)
            settings += [registers] if registers else []
        elif len(x.shape) == 4:
            x = ops.mean(x, axis=(1, 2))
        return _frozen(pixels, x, backbone, settings)

    def for_text(self) -> TextModel:
        backbone = self._backbone("text")
        tokens = keras.Input((None,), dtype="int32")
        mask = ops.cast(ops.greater_equal(tokens, 0), "int32")
        given = {"token_ids": ops.maximum(tokens, 0), "padding_mask": mask}
        x = backbone({name: given.get(name, ops.zeros_like(mask)) for name in backbone.input})
        x = x["sequence_output"] if isinstance(x, dict) else x
        with self._loading("text"):
            recipe = TextRecipe.read(self.folder)
            tokenizer = self._tokenizer(recipe)
            x = recipe.pool(x, mask, self.folder)
        length = min(recipe.length, getattr(backbone, "max_sequence_length", recipe.length))
        rules = tokenizer.definition if isinstance(tokenizer, MakersTokenizer) else self.name
        frozen = _frozen(tokens, x, backbone, [dataclasses.asdict(recipe), rules])
        return TextModel(tokenizer, frozen, length, recipe.prefix)

    def _tokenizer(self, recipe: TextRecipe) -> Tokenizer:
        """keras-hub's own drops accents' rules, among others, so the makers' comes first."""
        makers = MakersTokenizer.read(self.folder, recipe.lowercase)
        load = import_hub().tokenizers.Tokenizer.from_preset
        return makers or KerasTokenizer(load(str(self.folder)))

    def _backbone(self, kind: str, **options: Tensor) -> keras.Model:
        load = import_hub().models.Backbone.from_preset
        policy = embedding_policy(read_json(self.folder / "config.json").get("model_type", ""))
        with self._loading(kind):
            backbone = load(str(self.folder), dtype=policy, **options)
        if _kind(backbone) != kind:
            raise ValueError(
                f"`encoder` must be a model of {kind} for this data. Received: {self.name}, a "
                f"{type(backbone).__name__}. Try {EXAMPLES}."
            )
        return backbone

    @contextlib.contextmanager
    def _loading(self, kind: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, OSError) as error:
            raise ValueError(
                f"`encoder` must be a model of {kind} that keras-hub can load, from safetensors or "
                f"Keras weights, such as {EXAMPLES}. Received: {self.name}. ({error})"
            ) from error

    def _pixel_scale(self) -> tuple[list[float] | float, list[float] | float]:
        settings = read_json(self.folder / "preprocessor_config.json")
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


def _kind(backbone: keras.Model) -> str | None:
    if isinstance(backbone.input, dict) and "token_ids" in backbone.input:
        return "text"
    return "images" if len(backbone.inputs) == 1 else None


def _frozen(inputs: Tensor, outputs: Tensor, backbone: keras.Model, settings: list) -> Frozen:
    model = keras.Model(inputs, outputs, name="frozen")
    model.trainable = False
    policy = backbone.dtype_policy.name
    use = [_RECIPE, *settings] if policy == "float32" else [_RECIPE, *settings, policy]
    own = [layer for layer in model.layers if layer is not backbone]
    weights = [weight for layer in (backbone, *own) for weight in layer.get_weights()]
    key = run_key({"weights": fingerprint(*weights), "use": use})
    return Frozen(model, inputs.shape[1:], key, pretrained=True)
