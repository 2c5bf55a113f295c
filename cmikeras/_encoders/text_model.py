"""A pretrained model from texts to vectors, and its members of a model file."""

import dataclasses
import json
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras
import numpy as np

from cmikeras._core.types import Tensor
from cmikeras._encoders.archives import load_keras
from cmikeras._encoders.embeddings import Frozen
from cmikeras._encoders.text_recipe import MAX_TOKENS
from cmikeras._encoders.tokenizing import KerasTokenizer, MakersTokenizer, Tokenizer
from cmikeras._features.graph import Graph, Step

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
class TextModel:
    """A tokenizer, and a model from its tokens, padded with -1, to a vector."""

    tokenizer: Tokenizer
    frozen: Frozen
    length: int = MAX_TOKENS
    prefix: str = ""

    @property
    def width(self) -> int:
        return self.frozen.model.output_shape[1]

    def embed(self, texts: Sequence[str], *, progress: bool) -> np.ndarray:
        return self.frozen.embed(self._tokens(texts), len(texts), progress=progress)

    def in_graph(self, graph: Graph) -> Step:
        """`embed` for the export."""
        import tensorflow as tf

        split, embed = self.tokenizer.in_graph(graph), self.frozen.in_graph()
        graph.resources.append(self.frozen.model)
        warnings.warn(
            "This export's tokenizer is made of TensorFlow Text's operations. Run `import "
            "tensorflow_text` before `tf.saved_model.load`; Windows has no such package.",
            stacklevel=2,
        )
        self._check_agreement(split)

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

    def _check_agreement(self, split: Step) -> None:
        import tensorflow as tf

        exported = split(tf.constant(_PROBES))
        for text, ours, theirs in zip(
            _PROBES, self.tokenizer.split(_PROBES), exported, strict=True
        ):
            if list(map(int, ours)) != list(map(int, theirs)):
                warnings.warn(
                    f"The export cuts some texts into other tokens than `predict`, such as "
                    f"{text!r}. Compare their answers on texts of your own.",
                    stacklevel=2,
                )
                return
