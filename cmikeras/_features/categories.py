"""A category as its place in the vocabulary, from 1. An unknown one, or a gap, is 0."""

import functools
import unicodedata
from typing import Self

import numpy as np
import pandas as pd

from cmikeras._core.delimited import NUMBER
from cmikeras._core.types import Tensor
from cmikeras._data.columns import Column
from cmikeras._features import words
from cmikeras._features.feature import Feature
from cmikeras._features.graph import Graph, Step

# A category of fewer rows may be one person's, so no model holds it. Among many, which may be the
# ids of people with several rows each, it takes more rows.
_MIN_ROWS, _MANY, _MIN_ROWS_AMONG_MANY = 5, 50, 10
_MIN_SHARE_AMONG_IDS = 0.01
_SPACE = r"[\p{Z}\t-\r\x1c-\x1f\x{85}]+"  # What `str.strip` takes off.


class Category(Feature):
    @classmethod
    def fit(cls, column: Column, cells: pd.Series, *, most: int) -> Self:
        counts = cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        least: float = _MIN_ROWS_AMONG_MANY if np.count_nonzero(counts) > _MANY else _MIN_ROWS
        if counts[counts < least].sum() > counts.sum() / 2:  # Ids, some of which recur often.
            least = max(least, _MIN_SHARE_AMONG_IDS * counts.sum())
        return cls(column, vocabulary=list(counts.index[counts >= least][:most]))

    def transform(self, cells: pd.Series, out: np.ndarray) -> None:
        places = pd.Index(self.vocabulary, object).get_indexer(cells.array.categories) + 1
        out[:, 0] = np.append(places, 0)[cells.array.codes]

    def in_graph(self, graph: Graph) -> Step:
        import tensorflow as tf

        verbatim = self.column.format == "verbatim"
        keys = {
            unicodedata.normalize(form, each): number
            for number, each in enumerate(self.vocabulary, 1)
            for form in (("NFC", "NFD") if verbatim else ("NFKD",))
        }
        numbers = graph.lookup(keys, 0)
        key = tf.identity if verbatim else _class_key(graph)
        ends = f"^{_SPACE}|{_SPACE}$"
        return lambda cells: numbers(key(tf.strings.regex_replace(cells, ends, "")))[:, None]


def _class_key(graph: Graph) -> Step:
    """`cells.class_key`, decomposed. Its words for a gap are in no vocabulary anyway."""
    import tensorflow as tf

    fold, to_ascii = graph.translation(words.letter_table), graph.translation(_digit_table)

    def key(cells: Tensor) -> Tensor:
        cells = tf.strings.regex_replace(fold(cells), "\u2212", "-")
        cells = tf.strings.strip(tf.strings.regex_replace(cells, " +", " "))
        is_number = tf.strings.regex_full_match(to_ascii(cells), NUMBER.pattern)
        pointed = tf.strings.regex_replace(cells, ",", ".")
        # TensorFlow refuses a number of 32 signs or more.
        short = is_number & (tf.strings.length(to_ascii(cells)) < 32)
        value = tf.strings.to_number(tf.where(short, to_ascii(pointed), "0.5"), "float64")
        is_whole = (tf.abs(value) < 2.0**53) & (value == tf.floor(value))
        whole = tf.strings.as_string(tf.cast(tf.where(is_whole, value, 0), "int64"))
        return tf.where(is_whole, whole, tf.where(is_number, pointed, cells))

    return key


@functools.cache
def _digit_table() -> dict[int, str]:
    signs = map(chr, range(0x80, 0x20000))
    return {ord(sign): str(int(sign)) for sign in signs if sign.isdecimal()}
