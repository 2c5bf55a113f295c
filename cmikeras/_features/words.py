"""A text as its words, and the pairs of words that stand close together in a clause.

Such pairs tell "cold food, friendly waiter" from "friendly food, cold waiter", in any word order.
"""

import collections
import functools
import unicodedata
from collections.abc import Sequence

import numpy as np

STOP = "."  # Every mark that ends a clause becomes this word.
REACH = 5  # How many words apart a pair may stand.
MAX_TERMS = 16_384
MAX_TERMS_PER_TEXT = 512
MIN_TEXTS = 5  # A term that fewer texts use may be somebody's name, so no model holds it.
_STOCK_ANSWERS = 20  # A column of no more different texts is a list to choose from.
EDITION = 2  # Of the rules below. A saved model keeps to the one that it was trained with.
_CLAUSE_MARKS = {1: ".,;:!?\n\u3001\u3002\u060c\u061f\u0964"}
_CLAUSE_MARKS[2] = _CLAUSE_MARKS[1] + "\u0f0d\u104a\u104b\u17d4\u17d5"
# Scripts without spaces, by the start of their signs' names. Each sign counts as a word.
_UNSPACED: dict[int, tuple[str, ...]] = {1: ("CJK", "HIRAGANA", "KATAKANA", "THAI")}
_UNSPACED[2] = (
    *_UNSPACED[1],
    *("LAO ", "KHMER", "MYANMAR", "TIBETAN", "TAI ", "NEW TAI", "JAVANESE", "BALINESE"),
    *("BUGINESE", "BOPOMOFO", "YI "),
)
_COUNTED_CHARACTERS = 2_000_000  # Counting pairs takes about 100 bytes a character.


@functools.cache
def letter_table() -> dict[int, str]:
    """For `str.translate`: no case, no variant forms. A table, so that the export can hold it."""
    table = {}
    for code in range(0x20000):
        plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKC", chr(code)).casefold())
        plain = " " if plain.isspace() else plain
        if plain != chr(code):
            table[code] = plain
    return table


@functools.cache
def word_table(edition: int = EDITION) -> dict[int, str]:
    """`letter_table`, with spaces between the words."""

    def spaced(sign: str) -> str:
        kind = unicodedata.category(sign)
        if sign in _CLAUSE_MARKS[edition]:
            return f" {STOP} "
        if sign in "'\u2019":
            return ""
        if kind[0] in "PZ" or kind == "Cc":
            return " "
        return (
            f" {sign} "
            if kind[0] == "S" or unicodedata.name(sign, "").startswith(_UNSPACED[edition])
            else sign
        )

    letters = {**letter_table(), ord("\n"): "\n"}
    table = {code: "".join(map(spaced, letters.get(code, chr(code)))) for code in range(0x20000)}
    return {code: text for code, text in table.items() if text != chr(code)}


def terms(text: str, edition: int = EDITION) -> set[str]:
    """
    >>> sorted(terms("Cold food, NICE"))
    ['cold', 'cold food', 'food', 'nice']
    """
    found = set()
    for clause in text.translate(word_table(edition)).split(STOP):
        words = clause.split()
        found.update(words)
        for gap in range(1, REACH + 1):
            pairs = zip(words, words[gap:], strict=False)
            found.update(f"{a} {b}" if a < b else f"{b} {a}" for a, b in pairs)
    return found


def common_terms(texts: Sequence[str]) -> tuple[list[str], int]:
    """The terms that many different texts hold, commonest first, and how many a long text has."""
    different = list(dict.fromkeys(texts))
    are_stock = len(different) <= _STOCK_ANSWERS
    texts = texts if are_stock else different
    every = -(-sum(map(len, texts)) // _COUNTED_CHARACTERS) or 1
    texts = texts[::every] if are_stock else list({_bare(t): t for t in texts[::every]}.values())
    counts = collections.Counter(term for text in texts for term in terms(text))
    ranked = sorted((-count, term) for term, count in counts.items() if count >= MIN_TEXTS)
    vocabulary = [term for _, term in ranked[:MAX_TERMS]]
    known = set(vocabulary)
    longest = np.quantile([len(terms(text) & known) for text in texts], 0.99)
    return vocabulary, int(np.clip(longest, 1, MAX_TERMS_PER_TEXT))


def _bare(text: str) -> str:
    """What copies share that differ only in their case, spaces or marks."""
    return " ".join(text.translate(word_table()).replace(STOP, "").split())
