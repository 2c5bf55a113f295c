"""Sets of words that should be interchangeable: read, found in texts, and replaced.

Arrow and TensorFlow both use RE2, so one pattern serves Python and the export.
"""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cmikeras._core.checks import Names
from cmikeras._core.files import existing_path
from cmikeras._core.types import FilePath, Tensor

Terms: TypeAlias = Mapping[str, Sequence[str]] | Sequence[str] | FilePath | None
TermSets: TypeAlias = dict[str, list[str]]

_MOST_CHARACTERS = 10_000  # Of one set. RE2 limits a pattern's memory.
# What may stand beside a word. In a script without spaces, anything may.
_EDGE = r"[^\pL\pN\pM]|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_MARK = "\ufdd0"  # No character, so it stands in no text, and no word matches it.
_PASSES = 2  # A match takes its edges along, so a word right after it is left for the next pass.


def read_terms(terms: Terms, text: Names) -> TermSets:
    """Each set's words, by its name. `text` is the argument that names the columns.

    >>> read_terms({"religion": ["Muslim", " Jewish", "muslim"]}, "text")
    {'religion': ['Muslim', 'Jewish']}
    """
    if terms is None:
        return {}
    if not text:
        raise ValueError("`terms` (--terms) needs a column of `text` (--text). Received: none.")
    given: Any = _read_file(terms) if isinstance(terms, str | os.PathLike) else terms
    sets, owners = {}, dict[str, str]()
    for name, words in (given if isinstance(given, Mapping) else {"terms": given}).items():
        is_list = isinstance(words, Iterable) and not isinstance(words, str | Mapping)
        listed: list[Any] = list(words) if is_list else []
        if not is_list or not all(
            isinstance(each, str) and re.search(r"\w", each) for each in [name, *listed]
        ):
            raise ValueError(
                "`terms` (--terms) must map names to lists of words, such as {'religion': "
                f"['Muslim', 'Jewish']}}. Received: {words!r:.80} for {name!r}."
            )
        spellings = {_plain(each).casefold(): _plain(each) for each in reversed(listed)}
        if len(spellings) < 2 or sum(map(len, spellings)) > _MOST_CHARACTERS:
            raise ValueError(
                f"A set of `terms` (--terms) must hold two or more words, of {_MOST_CHARACTERS:,} "
                f"characters at most. Received: {listed!r:.80} for {name!r}."
            )
        for word in spellings:
            if owners.setdefault(word, name) != name:
                raise ValueError(
                    f"A word of `terms` (--terms) must be in one set. Received: {word!r} in "
                    f"{owners[word]!r} and {name!r}. Join the two."
                )
        sets[name] = sorted(spellings.values(), key=list(map(_plain, listed)).index)
    return sets


def _plain(word: str) -> str:
    return " ".join(word.split())


def _read_file(value: FilePath) -> Any:
    path = existing_path(value, "`terms`")
    try:
        if path.suffix.lower() == ".json":
            return json.loads(path.read_bytes())
        if path.suffix.lower() == ".txt":
            lines = re.split(r"[\n,]", path.read_text("utf-8-sig"))
            if not any(":" in line for line in lines):
                return {path.stem: [line for line in lines if line.strip()]}
        problem = "It has another layout."
    except ValueError as error:
        problem = str(error)
    raise ValueError(
        "A file of `terms` (--terms) must be .json, which maps names to lists of words, or .txt in "
        f"UTF-8, with the words of one set, one a line. Received: {path}. {problem}"
    )


def _pattern(words: Sequence[str]) -> str:
    """Whole words in any letter case, the longest first. The two groups are the edges."""
    cases = {each for word in words for each in (word, word.casefold())}
    forms = {unicodedata.normalize(form, each) for each in cases for form in ("NFC", "NFD")}
    signs = {" ": r"[\s\pZ]+", "'": "['\u2019]", "\u2019": "['\u2019]"}
    spelled = (
        "".join(signs.get(sign) or re.escape(sign) for sign in form)
        for form in sorted(forms, key=lambda form: (-len(form), form))
    )
    return f"(^|{_EDGE})(?i:{'|'.join(spelled)})($|{_EDGE})"


def first_held(texts: Iterable[str], words: Sequence[str]) -> np.ndarray:
    """The place in `words` of the longest one that each text holds, or -1."""
    cells = pa.array(list(texts), pa.large_string())
    places = np.full(len(cells), -1, "int32")
    some = np.flatnonzero(pc.match_substring_regex(cells, _pattern(words)))
    cells = cells.take(some)
    for place in np.argsort([len(word) for word in words], kind="stable"):
        held = pc.match_substring_regex(cells, _pattern([words[place]]))
        places[some[np.flatnonzero(held)]] = place
    return places


def replaced(texts: Iterable[str], words: Sequence[str], by: str) -> list[str]:
    """
    >>> replaced(["Cat, cats and CAT cat"], ["cat", "dog"], "hot dog")
    ['hot dog, cats and hot dog hot dog']
    """
    cells = pa.array(list(texts), pa.large_string())
    for _ in range(_PASSES):
        cells = pc.replace_substring_regex(cells, _pattern(words), rf"\1{_MARK}\2")
    return pc.replace_substring(cells, _MARK, by).to_pylist()


def masked(texts: Iterable[str], sets: TermSets) -> list[str]:
    """Each word of a set becomes the set's name, so no model can tell them apart."""
    for name, words in sets.items():
        texts = replaced(texts, words, name)
    return list(texts)


def masked_columns(frame: pd.DataFrame, names: Sequence[str], sets: TermSets) -> pd.DataFrame:
    """A copy with these columns `masked`. Gaps stay gaps."""
    frame = frame.copy(deep=False)
    for name in names:
        cells = frame[name]
        texts = masked(cells.astype(object).fillna("").map(str), sets)
        frame[name] = pd.Series(texts, cells.index).where(cells.notna())
    return frame


def masked_in_graph(texts: Tensor, sets: TermSets) -> Tensor:
    import tensorflow as tf

    for name, words in sets.items():
        for _ in range(_PASSES):
            texts = tf.strings.regex_replace(texts, _pattern(words), rf"\1{_MARK}\2")
        texts = tf.strings.regex_replace(texts, _MARK, name.replace("\\", "\\\\"))
    return texts
