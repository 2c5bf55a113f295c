"""Texts as the numbers of their tokens, without the marks that open and close a text."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from cmikeras._encoders.graph_tokenizer import tokenizer_in_graph
from cmikeras._encoders.text_recipe import read_json
from cmikeras._features.graph import Graph, Step

Marks = tuple[list[int], list[int]]  # The tokens before a text, and those after it.


@dataclasses.dataclass(frozen=True)
class MakersTokenizer:
    """A tokenizer.json, run by the library that it was made with."""

    definition: str

    @classmethod
    def read(cls, folder: Path, lowercase: bool) -> "MakersTokenizer | None":
        """None if the folder has a tokenizer in another format."""
        import tokenizers
        from tokenizers import normalizers

        settings = read_json(folder / "tokenizer_config.json")
        if "model" in read_json(folder / "tokenizer.json"):  # Keras has a file of that name too.
            found = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        elif (folder / "vocab.txt").exists() and "Bert" in settings.get("tokenizer_class", "Bert"):
            found = tokenizers.BertWordPieceTokenizer(
                str(folder / "vocab.txt"),
                lowercase=settings.get("do_lower_case", True),
                strip_accents=settings.get("strip_accents"),
            )
        else:
            return None
        found.no_padding()
        found.no_truncation()
        if lowercase:
            rest = [found.normalizer] if found.normalizer else []
            found.normalizer = normalizers.Sequence([normalizers.Lowercase(), *rest])
        return cls(found.to_str())

    @functools.cached_property
    def _runner(self) -> Any:
        import tokenizers

        return tokenizers.Tokenizer.from_str(self.definition)

    @functools.cached_property
    def marks(self) -> Marks:
        marked = self._runner.encode("a")
        inside = [at for at, part in enumerate(marked.sequence_ids) if part is not None]
        return marked.ids[: inside[0]], marked.ids[inside[-1] + 1 :]

    def split(self, texts: Sequence[str]) -> list[Sequence[int]]:
        # One by one, since a batch starts threads that a forked process would miss.
        return [self._runner.encode(text, add_special_tokens=False).ids for text in texts]

    def in_graph(self, graph: Graph) -> Step:
        return tokenizer_in_graph(self._runner, json.loads(self.definition), graph)


@dataclasses.dataclass(frozen=True)
class KerasTokenizer:
    """keras-hub's layer: of a Keras preset, or of a model that an earlier release saved."""

    layer: keras.Layer

    @property
    def marks(self) -> Marks:
        start, end = (getattr(self.layer, f"{each}_token_id", None) for each in ("start", "end"))
        return [] if start is None else [start], [] if end is None else [end]

    def split(self, texts: Sequence[str]) -> list[Sequence[int]]:
        return self.layer(list(texts))

    def in_graph(self, graph: Graph) -> Step:
        self.layer([""])  # Only a call builds it.
        graph.resources.append(self.layer)
        return self.layer


Tokenizer = MakersTokenizer | KerasTokenizer
