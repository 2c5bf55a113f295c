"""The predictions of a user's model, read from columns or an array as scores for the classes."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from cmikeras._core.types import ArrayLike
from cmikeras._data.cells import TRUTH, cell_text, class_key, fold, spellings
from cmikeras._data.columns import Column, describe, read_column
from cmikeras._data.sources import Sources
from cmikeras._data.tables import Table, from_columns
from cmikeras._data.task import Target

_ARGUMENT = "`predictions` (--predictions)"
_UNNAMED = "column #"
_FEWEST_GRADES = 5  # So many different whole numbers are a score, and no longer two classes.


class Predictions(NamedTuple):
    values: np.ndarray  # `(rows, classes)` scores that rise with each class, or `(rows,)` numbers.
    guesses: np.ndarray  # Each row's class, with -1 for one that the target lacks; or its number.

    @classmethod
    def of(cls, values: np.ndarray) -> "Predictions":
        return cls(values, values if values.ndim == 1 else values.argmax(axis=1))


def prediction_columns(given: ArrayLike, sources: Sources) -> dict[str, Table]:
    """The columns that `given` names. There are none if it holds the values itself."""
    is_words = isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)
    is_names = is_words and len(given) not in (len(sources.tables[0].frame), len(sources.kept))
    is_names = is_names and len(set(given)) == len(given)
    return sources.find("predictions", given) if isinstance(given, str) or is_names else {}


def read_predictions(
    given: ArrayLike, sources: Sources, truth: Target, notes: list[str]
) -> Predictions:
    """From the names of columns, or from classes, scores or numbers in the order of the rows."""
    columns = prediction_columns(given, sources) or _array_columns(given, sources)
    if truth.classes is None:
        if len(columns) != 1:
            raise ValueError(f"{_ARGUMENT} must be one column. Received: {len(columns)} columns.")
        return Predictions.of(_numbers(columns, ~np.isnan(truth.values))[:, 0])
    size, labelled = len(truth.classes), truth.values >= 0
    if len(columns) > 1:
        scores, order = _numbers(columns, labelled), _class_order(list(columns), truth, notes)
        guesses = pd.Index(order).get_indexer(scores.argmax(axis=1))
        if (scores >= 0).all() and np.allclose(scores[labelled].sum(axis=1), 1, atol=0.02):
            totals = scores[:, order].sum(axis=1, keepdims=True) if len(columns) > size else 1
            return Predictions(scores[:, order] / np.maximum(totals, 1e-300), guesses)
        # Logits of different rows cannot be compared until they are normalised.
        return Predictions(special.log_softmax(scores[:, order], axis=1), guesses)

    ((column, table),) = columns.items()
    if size > 2 or not _are_scores(table, column):
        guesses = _classes(table, column, truth, labelled, notes)
        notes.append("The predictions are classes. Scores or probabilities would show more.")
        return Predictions.of(np.eye(size)[guesses])
    scores, codes = _numbers(columns, labelled)[:, 0], truth.values
    ranks = stats.rankdata(scores)
    is_second = ranks[codes == 1].mean() >= ranks[codes == 0].mean()
    if not is_second:
        notes.append(f"High predictions go with {truth.classes[0]!r}, and were read as for it.")
    if scores.min() >= 0 and scores.max() <= 1:
        is_high = scores > 0.5
    else:  # Nothing says where such a score decides, so it guesses each class as often as it is.
        is_high = scores > np.quantile(scores[labelled], np.mean(codes[labelled] != is_second))
    rising = scores if is_second else -scores
    guesses = (is_high == is_second).astype("int32")
    return Predictions(np.column_stack([-rising, rising]), guesses)


def _array_columns(given: ArrayLike, sources: Sources) -> dict[str, Table]:
    """They may cover the rows that were left out too, such as those whose images are absent."""
    count = int(sources.kept.sum())
    if not isinstance(given, pd.Series | pd.DataFrame):
        given = np.asarray(given)
    if given.ndim not in (1, 2) or len(given) not in (count, len(sources.kept)):
        raise ValueError(
            f"{_ARGUMENT} must name columns, or hold a prediction for each of the {count:,} rows "
            f"of {sources.name}. Received: the shape {given.shape}. Give only the rows that you "
            "have predictions for."
        )
    frame, names = pd.DataFrame(given), (sources.own or sources.tables[0]).row_names
    # A new Series counts from 0 whatever rows it came from, so that index says nothing.
    has_index = frame.index.is_unique and not frame.index.equals(pd.RangeIndex(len(frame)))
    if has_index and names is not None and names.is_unique and names.isin(frame.index).all():
        frame = frame.loc[names.to_numpy()]
    elif len(frame) > count:
        frame = frame[sources.kept]
    if isinstance(frame.columns, pd.RangeIndex):
        frame.columns = [f"{_UNNAMED}{at}" for at in frame.columns]
    table = from_columns(frame, "`predictions`")
    return dict.fromkeys(table.frame.columns, table)


def _are_scores(table: Table, column: str) -> bool:
    if describe(table, column).kind != "number":
        return False
    distinct = _read_numbers(table, column).dropna().unique()
    return len(distinct) >= _FEWEST_GRADES or bool((distinct % 1).any())


def _read_numbers(table: Table, column: str) -> pd.Series:
    if table[column].dtype.kind in "biuf":
        return pd.Series(table[column].to_numpy("float64", na_value=np.nan))
    try:
        return read_column(table, Column(column, "number", unit=describe(table, column).unit))[0]
    except ValueError as error:
        found = str(error).replace("the feature", _ARGUMENT).partition(" Correct it, or")[0]
        raise ValueError(found) from None


def _numbers(columns: dict[str, Table], labelled: np.ndarray) -> np.ndarray:
    found = np.column_stack([_read_numbers(table, name) for name, table in columns.items()])
    is_finite = np.isfinite(found).all(axis=1)
    _refuse_gaps(next(iter(columns.values())), ~is_finite & labelled)
    return np.where(is_finite[:, None], found, 0)


def _refuse_gaps(table: Table, gaps: np.ndarray) -> None:
    if gaps.any():
        raise ValueError(
            f"{_ARGUMENT} must have no gaps. Received: {gaps.sum():,} missing or infinite, the "
            f"first in {table.place(gaps.argmax())}. Give only the rows that you have "
            "predictions for."
        )


def _key(value: object) -> str:
    key = class_key(cell_text(value))
    return TRUTH.get(key, key)


def _sorted_classes(truth: Target) -> list[int]:
    """The order in which scikit-learn, and most other libraries, number the classes."""
    classes = truth.classes or []
    return sorted(range(len(classes)), key=classes.__getitem__)


def _classes(
    table: Table, column: str, truth: Target, labelled: np.ndarray, notes: list[str]
) -> np.ndarray:
    classes = truth.classes or []
    places, texts = spellings(table[column])
    exact = {cell_text(each): code for code, each in enumerate(classes)}
    loose = {_key(each): code for code, each in enumerate(classes)}
    _refuse_gaps(table, labelled & np.array([not (_key(t) or t in exact) for t in texts])[places])
    keys = {_key(text) for text in texts} - {""}
    numbered = {str(number): code for number, code in enumerate(_sorted_classes(truth))}
    if isinstance(classes[0], str) and not keys & loose.keys() and keys <= numbered.keys():
        loose = numbered
        order = [classes[code] for code in numbered.values()]
        notes.append(f"The predictions 0, 1 and so on were read as the classes {order}.")
    codes = np.array([exact.get(text, loose.get(_key(text), -1)) for text in texts])[places]
    unknown = (codes < 0) & labelled
    if unknown.any():
        row = unknown.argmax()
        raise ValueError(
            f"{_ARGUMENT} must hold the target's classes, {classes}, or a score for each. "
            f"Received: {texts[places[row]]!r:.60} in {table.place(row)}."
        )
    return codes.clip(0)


def _class_order(names: list[str], truth: Target, notes: list[str]) -> list[int]:
    """Each class's column: the one whose name ends in that class, or else by sorted order.

    The model may know more classes than these rows hold.
    """
    classes = truth.classes or []
    if len(names) > len(classes) and not isinstance(classes[0], str | bool):
        # An array's columns can then be told only by their numbers.
        names = [name.removeprefix(_UNNAMED) for name in names]
    texts = [fold(cell_text(each)) for each in classes]
    patterns = [rf"(.*[\s_:=(\[])?{re.escape(text)}[)\]]?" for text in texts]
    # "p_not_ill" also ends in "ill", so the longest class has the first claim.
    longest_first = sorted(range(len(classes)), key=lambda code: -len(patterns[code]))

    def claim(name: str) -> int:
        exact = [code for code, text in enumerate(texts) if _key(name) == _key(text)]
        ends = [code for code in longest_first if re.fullmatch(patterns[code], fold(name))]
        return [*exact, *ends, -1][0]

    claims = [claim(name) for name in names]
    if all(claims.count(code) == 1 for code in range(len(classes))):
        return [claims.index(code) for code in range(len(classes))]
    # Columns 0 and 1 may stand for the classes 1 and 2, but "ash" and "yew" not for ash and elm.
    has_words = any(code >= 0 and isinstance(classes[code], str) for code in claims)
    if len(names) != len(classes) or (has_words and -1 in claims):
        raise ValueError(
            f"{_ARGUMENT} must be one column, or have one for each of the classes {classes}. "
            f"Received: {len(names)} columns, {names[:20]}. Name them after their classes."
        )
    order = _sorted_classes(truth)
    shown = [classes[code] for code in order]
    if shown != list(range(len(shown))):
        notes.append(f"The columns of predictions were read as those of {shown}, in that order.")
    return np.argsort(order).tolist()
