"""A text's words, its pairs of neighbouring words, and its length as candidates."""

import dataclasses
import itertools
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from cmikeras._data.task import Task
from cmikeras._features.words import STOP, word_table
from cmikeras._findings.candidate import Candidate, of_numbers, target_codes

TERM, LENGTH = "term:", "length:"
_IN = "@"  # Between a term and its column, where there are several.
_MIN_TEXTS = 5
_SHORTLIST = 25  # Of each column.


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


def term_candidates(task: Task, rows: np.ndarray, merits: np.ndarray) -> Iterator[Candidate]:
    """The terms with the most at stake in `rows`. `merits` say how well each of those is scored."""
    columns = text_columns(task)
    for column in columns:
        held, terms = term_matrix(task.inputs.x[column], 2 * _MIN_TEXTS)
        rough = _rough_stakes(held[rows], target_codes(task)[rows], merits)
        stakes = dict(zip(terms, rough, strict=True))
        # A pair of words must say more than each of them does.
        telling = (
            at
            for at in np.argsort(-rough, kind="stable")
            if rough[at] > 0 and all(rough[at] >= stakes[word] for word in terms[at].split())
        )
        for at in itertools.islice(telling, _SHORTLIST):
            name = TERM + terms[at] + (_IN + column) * (len(columns) > 1)
            yield _candidate(name, held[:, at].toarray()[:, 0] > 0)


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
