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
from cmikeras._core.types import Config, Tensor
from cmikeras._encoders.embeddings import Frozen, embedding_policy
from cmikeras._encoders.hub import EXAMPLES, PREFIX, download, loadable, read_json
from cmikeras._encoders.text_model import TextModel, TextRecipe
from cmikeras._encoders.tokenizing import KerasTokenizer, MakersTokenizer, Tokenizer

IMAGE_SIZE = 112  # A quarter of the work of 224, and a multiple of the usual patches, 14 and 16.
_RECIPE = 2  # Raise it when the pooling changes, so that no cached embedding is reused.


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
    def _settings(self) -> Config:
        """A Keras preset keeps them one level down."""
        settings = read_json(self.folder / "config.json")
        return {"model_type": settings.get("class_name", "")} | settings.get("config", settings)

    @property
    def image_size(self) -> int:
        """The default. Most transformers, but not DINO, take only the size of their training."""
        settings = self._settings
        own = settings.get("image_size") or (settings.get("image_shape") or [None])[0]
        return own if own and "dino" not in settings["model_type"].lower() else IMAGE_SIZE

    def check(self) -> None:
        """Refuse a model that could not be used, by its settings alone."""
        with self._loading("images or text"):
            load = import_hub().models.Backbone.from_preset
            if _kind(load(str(self.folder), load_weights=False)) == "text":
                self._tokenizer(TextRecipe.read(self.folder))

    def for_images(self, size: Sequence[int]) -> Frozen:
        """Pixels from 0 to 255 in, a vector out."""
        # A transformer would drop the pixels beyond its last whole patch.
        patch = int(np.max(self._settings.get("patch_size", 1)))
        whole = [max(patch, side - side % patch) for side in size]
        backbone = self._backbone("images", image_shape=(*whole, 3))
        pixels = keras.Input((*size, 3))
        scale, offset = self._pixel_scale()
        x = keras.layers.Rescaling(scale, offset, dtype="float32")(pixels)
        if whole != list(size):
            x = keras.layers.Resizing(*whole, dtype="float32")(x)
        x = ops.cast(backbone(keras.tree.map_structure(lambda _: x, backbone.input)), "float32")
        if len(x.shape) == 3:  # The class token, and the mean of the patches.
            registers = getattr(backbone, "num_register_tokens", 0)
            x = ops.concatenate([x[:, 0], ops.mean(x[:, 1 + registers :], axis=1)], axis=1)
        elif len(x.shape) == 4:
            x = ops.mean(x, axis=(1, 2))
        return _frozen(pixels, x, [backbone.dtype_policy.name, scale, offset])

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
            x = recipe.pool(x, mask, self.folder, tokenizer)
        length = min(recipe.length, getattr(backbone, "max_sequence_length", recipe.length))
        rules = tokenizer.definition if isinstance(tokenizer, MakersTokenizer) else self.name
        frozen = _frozen(tokens, x, [backbone.dtype_policy.name, dataclasses.asdict(recipe), rules])
        return TextModel(tokenizer, frozen, length, recipe.prefix)

    def _tokenizer(self, recipe: TextRecipe) -> Tokenizer:
        """keras-hub's own drops accents' rules, among others, so the makers' comes first."""
        makers = MakersTokenizer.read(self.folder, recipe.lowercase)
        load = import_hub().tokenizers.Tokenizer.from_preset
        return makers or KerasTokenizer(load(str(self.folder)))

    def _backbone(self, kind: str, **options: Tensor) -> keras.Model:
        load = import_hub().models.Backbone.from_preset
        policy = embedding_policy(self._settings["model_type"])
        with self._loading(kind), loadable(self.folder) as folder:
            backbone = load(str(folder), dtype=policy, **options)
            if _kind(backbone) != kind:
                raise ValueError(f"a {type(backbone).__name__} takes {_kind(backbone)}")
        return backbone

    @contextlib.contextmanager
    def _loading(self, kind: str) -> Iterator[None]:
        from safetensors import SafetensorError

        try:
            yield
        except (ValueError, TypeError, KeyError, OSError, SafetensorError) as error:
            raise ValueError(
                f"`encoder` must be a model of {kind} that keras-hub can load, from safetensors or "
                f"Keras weights, such as {EXAMPLES}. Received: {self.name}. ({error})"
            ) from error

    def _pixel_scale(self) -> tuple[list[float] | float, list[float] | float]:
        settings = read_json(self.folder / "preprocessor_config.json")
        unit = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1.0
        if not settings.get("do_normalize", True):
            return unit, 0.0
        if "image_std" in settings:
            mean, spread = np.array(settings["image_mean"]), np.array(settings["image_std"])
            return (unit / spread).tolist(), (-mean / spread).tolist()
        converter = import_hub().layers.ImageConverter.from_preset(str(self.folder))
        if converter is None:
            raise FileNotFoundError(
                f"{self.name} does not say how its pixels are scaled. Add its "
                "preprocessor_config.json, with `image_mean` and `image_std`."
            )
        return converter.scale or 1.0, converter.offset or 0.0


def _kind(backbone: keras.Model) -> str:
    if isinstance(backbone.input, dict) and "token_ids" in backbone.input:
        return "text"
    if len(backbone.inputs) > 1:
        raise ValueError(f"a {type(backbone).__name__} takes other inputs")
    return "images"


def _frozen(inputs: Tensor, outputs: Tensor, settings: list) -> Frozen:
    model = keras.Model(inputs, outputs, name="frozen")
    model.trainable = False
    key = run_key({"weights": fingerprint(*model.get_weights()), "use": [_RECIPE, *settings]})
    return Frozen(model, inputs.shape[1:], key, pretrained=True)
