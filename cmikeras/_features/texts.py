"""A text as its embedding, if there is a model for that, and then the places of its terms."""

import functools
from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np
import pandas as pd

from cmikeras._core.types import Tensor
from cmikeras._data.columns import Column
from cmikeras._features import words
from cmikeras._features.feature import Feature
from cmikeras._features.graph import Graph, Step


class TextEmbedder(Protocol):
    @property
    def width(self) -> int: ...

    def embed(self, texts: Sequence[str], *, progress: bool) -> np.ndarray: ...

    def in_graph(self, graph: Graph) -> Step: ...


class Text(Feature):
    """Its methods give the terms. The preprocessor puts the embedding before them."""

    @classmethod
    def fit(cls, column: Column, cells: pd.Series, *, embedded: int) -> Self:
        vocabulary, width = words.common_terms(cells.tolist())
        return cls(
            column,
            embedded + width,
            vocabulary=vocabulary,
            embedded=embedded,
            edition=words.EDITION,
        )

    @functools.cached_property
    def _numbers(self) -> dict[str, int]:
        return {term: number for number, term in enumerate(self.vocabulary, 1)}

    def transform(self, cells: pd.Series, out: np.ndarray) -> None:
        """The rarest terms come first."""
        for row, text in zip(out, cells, strict=True):
            known = filter(None, map(self._numbers.get, words.terms(text, self.edition)))
            found = sorted(known, reverse=True)[: len(row)]
            row[: len(found)] = found

    def in_graph(self, graph: Graph) -> Step:
        import tensorflow as tf

        translate = graph.translation(words.word_table, self.edition)
        width = self.width - self.embedded
        either_order = {
            " ".join(term.split()[::order]): number
            for term, number in self._numbers.items()
            for order in (1, -1)
        }
        numbers = graph.lookup(either_order, 0)

        def step(cells: Tensor) -> Tensor:
            found = tf.strings.split(translate(cells)).to_tensor(words.STOP)
            clause = tf.cumsum(tf.cast(found == words.STOP, "int32"), axis=1)
            terms = [tf.zeros((tf.shape(cells)[0], width), "int32"), numbers(found)]
            for gap in range(1, words.REACH + 1):
                pairs = numbers(found[:, :-gap] + " " + found[:, gap:])
                terms.append(tf.where(clause[:, :-gap] == clause[:, gap:], pairs, 0))
            ordered = tf.sort(tf.concat(terms, axis=1), direction="DESCENDING")
            distinct = tf.where(ordered == tf.roll(ordered, 1, axis=1), 0, ordered)
            return tf.math.top_k(distinct, width).values

        return step
