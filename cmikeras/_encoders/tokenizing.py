"""Texts as the numbers of their tokens: in Python, and in TensorFlow Text for the export."""

import base64
import dataclasses
import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from cmikeras._core.types import Config, Tensor
from cmikeras._encoders.hub import read_json
from cmikeras._features.graph import Graph, Step

Marks = tuple[list[int], list[int]]  # The tokens before a text, and those after it.
_SURROGATES = range(0xD800, 0xE000)
_SIGNS = 0x32400  # The last script ends here.
_BLANK, _MARK = r"\p{Z}\t-\r\x{85}", "\ufdd0"  # The mark is no character of any text.
# GPT-2's rule for the words that are merged within.
_WORD = rf"'(?:[stmd]|re|ve|ll)| ?\pL+| ?\pN+| ?[^{_BLANK}\pL\pN{_MARK}]+|[{_BLANK}]+"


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
        """From a vector of texts to a ragged matrix of their tokens."""
        import tensorflow as tf
        import tensorflow_text

        runner, definition = self._runner, json.loads(self.definition)
        kind, words = definition["model"]["type"], definition["pre_tokenizer"] or {}
        is_like_gpt2 = words.get("type") == "ByteLevel" and words.get("use_regex", True)
        if kind == "WordPiece":
            split = _word_pieces(runner, definition["model"], graph)
        elif kind == "Unigram":
            split = _unigram(definition, graph)
        elif kind == "BPE" and is_like_gpt2 and not definition["normalizer"]:
            split = _byte_pairs(definition, graph)
        else:
            raise NotImplementedError(
                "`export` takes text models with WordPiece, Unigram or GPT-2's kind of BPE. "
                f"Received: another kind of {kind}. Serve this model with `cmikeras.load`."
            )
        added = {each["content"]: each["id"] for each in definition["added_tokens"]}
        number_of = graph.lookup(added, -1)
        pattern = "|".join(map(re.escape, sorted(added, key=len, reverse=True))) or r"\z."

        def step(cells: Tensor) -> Tensor:
            """A token such as [SEP] may be spelled out in a text."""
            parts = tensorflow_text.regex_split(cells, pattern, pattern)
            numbers = number_of(parts.values)[:, None]
            plain = tf.cast(split(tf.where(numbers[:, 0] < 0, parts.values, "")), "int32")
            tokens = tf.concat([plain, tf.ragged.boolean_mask(numbers, numbers >= 0)], axis=1)
            return parts.with_values(tokens).merge_dims(1, 2)

        return step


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


def _word_pieces(runner: Any, model: Config, graph: Graph) -> Step:
    import tensorflow as tf
    import tensorflow_text

    pieces = tensorflow_text.FastWordpieceTokenizer(
        sorted(model["vocab"], key=model["vocab"].get),
        model["continuing_subword_prefix"],
        4 * model["max_input_chars_per_word"],  # Bytes.
        unknown_token=model["unk_token"],
        no_pretokenization=True,
    )
    translate = graph.translation(_spaced_signs, runner)

    def split(texts: Tensor) -> Tensor:
        words = tf.strings.split(translate(texts))
        fits = tf.strings.length(words, unit="UTF8_CHAR") <= model["max_input_chars_per_word"]
        return pieces.tokenize(tf.where(fits, words, "\x01")).merge_dims(1, 2)  # No piece has it.

    return split


def _spaced_signs(runner: Any) -> dict[int, str]:
    """What the makers' rules make of each sign between two letters, with spaces between words."""
    table = {}
    for code in (code for code in range(_SIGNS) if code not in _SURROGATES):
        text = f"a{chr(code)}a"
        text = runner.normalizer.normalize_str(text) if runner.normalizer else text
        spaced = " ".join(word for word, _ in runner.pre_tokenizer.pre_tokenize_str(text))[1:-1]
        if spaced != chr(code):
            table[code] = spaced
    return table


def _unigram(definition: Config, graph: Graph) -> Step:
    import tensorflow_text
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model, proto = definition["model"], ModelProto()
    kinds = {each["id"]: proto.SentencePiece.CONTROL for each in definition["added_tokens"]}
    kinds[model["unk_id"]] = proto.SentencePiece.UNKNOWN
    for number, (piece, score) in enumerate(model["vocab"]):
        kind = kinds.get(number, proto.SentencePiece.NORMAL)
        proto.pieces.add(piece=piece, score=score, type=kind)
    normalizer = definition["normalizer"] or {}
    maps = (
        each.get("precompiled_charsmap") for each in normalizer.get("normalizers", [normalizer])
    )
    rules = next(filter(None, maps), "")
    proto.normalizer_spec.precompiled_charsmap = base64.b64decode(rules)
    pieces = tensorflow_text.SentencepieceTokenizer(proto.SerializeToString())
    graph.resources.append(pieces)
    return pieces.tokenize


def _byte_pairs(definition: Config, graph: Graph) -> Step:
    """The merges in plain operations, after the words' bytes have been spelled as signs."""
    import tensorflow as tf
    import tensorflow_text

    model = definition["model"]
    merges = [each if isinstance(each, str) else " ".join(each) for each in model["merges"]]
    never = len(merges)
    rank_of = graph.lookup({pair: rank for rank, pair in enumerate(merges)}, never)
    number_of = graph.lookup(model["vocab"], 0)
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    signs = [chr(byte if byte in printable else 256 + others.index(byte)) for byte in range(256)]

    def ranks(parts: Tensor, words: Tensor) -> Tensor:
        """Of each part with the next one of its word."""
        found = rank_of(parts + " " + tf.roll(parts, -1, 0))
        return tf.where(words == tf.concat([words, [-1]], 0)[1:], found, never)

    def merge(parts: Tensor, words: Tensor, rank: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """In every word, the first pair of the best rank."""
        best = (rank < never) & (rank == tf.gather(tf.math.segment_min(rank, words), words))
        places = tf.where(best, tf.range(tf.size(rank)), tf.size(rank))
        chosen = best & (places == tf.gather(tf.math.segment_min(places, words), words))
        kept = ~tf.roll(chosen, 1, 0)
        parts = tf.where(chosen, parts + tf.roll(parts, -1, 0), parts)[kept]
        return parts, words[kept], ranks(parts, words[kept])

    def split(texts: Tensor) -> Tensor:
        if definition["pre_tokenizer"]["add_prefix_space"]:
            texts = tf.strings.regex_replace(texts, "^([^ ])", r" \1")
        # RE2 cannot look ahead, so a mark cuts off the last blank before a word.
        marked = tf.strings.regex_replace(texts, rf"([{_BLANK}])([^{_BLANK}])", _MARK + r"\1\2")
        found = tensorflow_text.regex_split(marked, f"{_WORD}|{_MARK}", _WORD)
        letters = tf.strings.unicode_decode(found.values, "ISO-8859-1")
        parts, words = tf.gather(signs, letters.values), tf.cast(letters.value_rowids(), "int32")
        parts, words, _ = tf.while_loop(
            lambda _, __, rank: tf.reduce_any(rank < never),
            merge,
            (parts, words, ranks(parts, words)),
            shape_invariants=(tf.TensorShape([None]),) * 3,
        )
        rows = tf.gather(found.value_rowids(), words)
        return tf.RaggedTensor.from_value_rowids(number_of(parts), rows, found.nrows())

    return split
