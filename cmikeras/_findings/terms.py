"""Candidates from a text: its words, pairs of words and length, and the user's sets of words."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from cmikeras._data.task import Task
from cmikeras._features.masking import TermSets, first_held
from cmikeras._features.words import STOP, word_table
from cmikeras._findings.candidate import Candidate, of_numbers, target_codes

TERM, TERMS, LENGTH = "term:", "terms:", "length:"
_IN = "@"  # Between a term and its column, where there are several.
_MIN_TEXTS = 5
_BY_STAKE, _BY_DEPENDENCE = 25, 10  # The terms of each column that are measured.


def text_columns(task: Task) -> list[str]:
    return [column.name for column in task.inputs.features if column.kind == "text"]


def words_of(text: str) -> list[str]:
    """As the models read them, with `STOP` for the marks that end a clause."""
    return unicodedata.normalize("NFC", text.translate(word_table())).split()


def terms_of(text: str) -> set[str]:
    """
    >>> sorted(terms_of("No one, sadly"))
    ['no', 'no one', 'one', 'sadly']
    """
    words = words_of(text)
    pairs = (" ".join(pair) for pair in itertools.pairwise(words) if STOP not in pair)
    return {*words, *pairs} - {STOP}


def term_matrix(texts: Iterable[str], min_texts: int) -> tuple[sparse.csr_matrix, list[str]]:
    """Which text holds which term, and the terms."""
    counter = CountVectorizer(analyzer=terms_of, min_df=min_texts, dtype=np.float32)
    texts = list(texts)
    try:
        return counter.fit_transform(texts), counter.get_feature_names_out().tolist()
    except ValueError:  # No term is that common.
        return sparse.csr_matrix((len(texts), 0), dtype="float32"), []


def length_candidate(task: Task, column: str) -> Candidate:
    lengths = task.inputs.x[column].str.len().to_numpy("float64", na_value=0)
    found = of_numbers(LENGTH + column, "length", lengths)
    return dataclasses.replace(found, levels=[f"{each} characters" for each in found.levels])


def split_name(task: Task, name: str) -> tuple[str, str]:
    """The term and the column that a candidate's name stands for."""
    columns, written = text_columns(task), name.removeprefix(TERM)
    for column in columns:
        if written.endswith(_IN + column):
            return " ".join(words_of(written.removesuffix(_IN + column))), column
    if len(columns) != 1:
        raise ValueError(
            f"The nuisance {name!r} needs one column of `text` (--text), or must end in {_IN} and "
            f"the name of one. Received: the text columns {columns}."
        )
    return " ".join(words_of(written)), columns[0]


def named_term(task: Task, name: str) -> Candidate:
    term, column = split_name(task, name)
    return _candidate(name, np.array([term in terms_of(text) for text in task.inputs.x[column]]))


def set_candidates(task: Task, sets: TermSets) -> Iterator[Candidate]:
    """The levels are a set's words. A row without any plays no part."""
    for name, words in sets.items():
        held = [first_held(task.inputs.x[column], words) for column in text_columns(task)]
        yield Candidate(TERMS + name, "terms", np.max(held, axis=0), words)


def term_candidates(
    task: Task, rows: np.ndarray, merits: np.ndarray, pulls: np.ndarray | None = None
) -> Iterator[Candidate]:
    """The terms with the most at stake in `rows`, and those that `pulls` follow most.

    `merits` say how well each of those rows is scored, and `pulls` how high.
    """
    columns, target = text_columns(task), target_codes(task)[rows]
    for column in columns:
        held, terms = term_matrix(task.inputs.x[column], 2 * _MIN_TEXTS)
        chosen = _shortlist(terms, _rough_stakes(held[rows], target, merits), _BY_STAKE)
        if pulls is not None:
            chosen += _shortlist(terms, _rough_pulls(held[rows], target, pulls), _BY_DEPENDENCE)
        for at in dict.fromkeys(chosen):
            present = held[:, at].toarray()[:, 0] > 0
            if not present.all():
                yield _candidate(TERM + terms[at] + (_IN + column) * (len(columns) > 1), present)


def _shortlist(terms: list[str], promise: np.ndarray, count: int) -> list[int]:
    """A pair of words must say more than each of them does."""
    by_term = dict(zip(terms, promise, strict=True))
    telling = (
        at
        for at in np.argsort(-promise, kind="stable")
        if promise[at] > 0 and all(promise[at] >= by_term[word] for word in terms[at].split())
    )
    return list(itertools.islice(telling, count))


def _candidate(name: str, present: np.ndarray) -> Candidate:
    return Candidate(name, "term", present.astype("int32"), ["absent", "present"], searched=True)


def _rough_stakes(held: sparse.csr_matrix, target: np.ndarray, merits: np.ndarray) -> np.ndarray:
    """The stake of every term at once, to first order.

    In each class: how much commoner the term is than in all rows, times how much better the texts
    with it are scored than those without.
    """
    members = np.equal.outer(np.unique(target), target).astype("float64")  # (classes, rows)
    sizes, totals = members.sum(axis=1, keepdims=True), (members @ merits)[:, None]
    counts, sums = members @ held, (members * merits) @ held  # (classes, terms)
    # A term that a class nearly lacks is drawn towards that class's mean.
    means = totals / sizes
    with_term = (sums + means) / (counts + 1)
    without = (totals - sums + means) / (sizes - counts + 1)
    excess = counts / sizes - counts.sum(axis=0) / sizes.sum()
    stakes = np.sum(excess * (with_term - without), axis=0)
    return np.where(counts.sum(axis=0) >= _MIN_TEXTS, stakes, 0)


def _rough_pulls(held: sparse.csr_matrix, target: np.ndarray, pulls: np.ndarray) -> np.ndarray:
    """For every term, the variance of `pulls` that it explains within the classes."""
    members = np.equal.outer(np.unique(target), target).astype("float64")
    sizes, counts = members.sum(axis=1, keepdims=True), members @ held
    sums = (members * (pulls - (members @ pulls)[:, None] / sizes)) @ held
    explained = np.sum(sums**2 / (counts * (1 - counts / sizes) + 1), axis=0)
    return np.where(counts.sum(axis=0) >= _MIN_TEXTS, explained, 0)
