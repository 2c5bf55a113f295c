"""A model's predictions for every row, and the user's own read into that form."""

import dataclasses
import functools
import re

import numpy as np
import pandas as pd
from scipy import special, stats

from cmikeras._core.types import ArrayLike
from cmikeras._data.cells import TRUTH, cell_text, class_key, fold, spellings
from cmikeras._data.columns import Column, describe, read_column
from cmikeras._data.limits import MAX_CLASSES
from cmikeras._data.sources import Sources
from cmikeras._data.tables import Table, from_columns
from cmikeras._data.task import Target, Task
from cmikeras.evaluation._stake import Stake, at_stake, error_at_stake, rank_scores

_ARGUMENT = "`predictions` (--predictions)"
_FEWEST_GRADES = 5  # So many different whole numbers are a score, and no longer two classes.


@dataclasses.dataclass(frozen=True)
class Predictions:
    """What a model says about each row, beside the truth."""

    values: np.ndarray  # `(rows, classes)` scores that rise with each class, or `(rows,)` numbers.
    guesses: np.ndarray  # Its class, or its number.
    truth: Target
    codes: np.ndarray  # The true class, or the true number's range.
    subjects: np.ndarray | None
    model: str  # In words.

    @classmethod
    def of(
        cls, task: Task, values: np.ndarray, model: str, guesses: np.ndarray | None = None
    ) -> "Predictions":
        ((name, truth),) = task.targets.items()
        if guesses is None:
            guesses = values if truth.classes is None else values.argmax(axis=1)
        return cls(values, guesses, truth, task.groups.labels[name], task.subjects, model)

    @property
    def is_numeric(self) -> bool:
        return self.truth.classes is None

    @functools.cached_property
    def _ranks(self) -> np.ndarray:
        return rank_scores(self.values)

    @functools.cached_property
    def misses(self) -> np.ndarray:
        """Whether each row is guessed wrong, or by how much."""
        if self.is_numeric:
            return np.abs(self.values - self.truth.values)
        return (self.guesses != self.codes).astype("float64")

    def stake(self, candidate: np.ndarray, rows: np.ndarray) -> Stake:
        subjects = None if self.subjects is None else self.subjects[rows]
        codes = (self.codes[rows], candidate[rows])
        if self.is_numeric:
            return error_at_stake(self.misses[rows], *codes, subjects=subjects, capped=True)
        return at_stake(self._ranks[rows], *codes, subjects=subjects, capped=True)

    def score(self, rows: np.ndarray) -> float:
        """The AUC, or the root mean squared error."""
        return self.stake(np.zeros(len(self.codes), "int32"), rows).as_trained

    def skill(self, rows: np.ndarray) -> float:
        """How much better the score is than that of guessing."""
        if self.is_numeric:
            return float(self.truth.values[rows].std() - self.score(rows))
        return self.score(rows) - 0.5

    def merits(self, rows: np.ndarray) -> np.ndarray:
        """Each row's part in the score: higher for a row that is predicted better."""
        if self.is_numeric:
            return -(self.misses[rows] ** 2)
        merits, codes = np.zeros(len(rows)), self.codes[rows]
        for each in np.unique(codes):
            ranks = self._ranks[rows, each]
            own, others = ranks[codes == each], np.sort(ranks[codes != each])
            beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
            merits[codes == each] = beaten / max(2 * len(others), 1)
        return merits


def prediction_columns(given: ArrayLike, sources: Sources) -> dict[str, Table]:
    """The columns that `predictions` names. There are none if it holds the values itself."""
    is_words = isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)
    is_names = is_words and len(given) <= MAX_CLASSES and len(given) != len(sources.tables[0].frame)
    return sources.find("predictions", given) if isinstance(given, str) or is_names else {}


def read_predictions(
    given: ArrayLike, task: Task, sources: Sources, notes: list[str]
) -> Predictions:
    columns = prediction_columns(given, sources) or _array_columns(given, task, sources)
    ((name, truth),) = task.targets.items()
    labelled = task.groups.labels[name] >= 0
    size = 1 if truth.classes is None else len(truth.classes)
    if len(columns) not in (1, size):
        expected = "one column" + f", or one for each of the {size} classes" * (size > 1)
        raise ValueError(f"{_ARGUMENT} must be {expected}. Received: {len(columns)} columns.")
    model = "your model"
    if truth.classes is None:
        return Predictions.of(task, _numbers(columns, labelled)[:, 0], model)
    if len(columns) > 1:
        scores = _numbers(columns, labelled)[:, _class_order(list(columns), truth, notes)]
        # Logits of different rows cannot be compared until they are normalised.
        is_chances = (scores >= 0).all() and np.allclose(scores[labelled].sum(axis=1), 1, atol=0.02)
        return Predictions.of(task, scores if is_chances else special.log_softmax(scores, 1), model)

    ((column, table),) = columns.items()
    if size > 2 or not _are_scores(table, column):
        guesses = _classes(table, column, truth, labelled, notes)
        notes.append("The predictions are classes. Scores or probabilities would show more.")
        return Predictions.of(task, np.eye(size)[guesses], model)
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
    return Predictions.of(task, np.column_stack([-rising, rising]), model, guesses)


def _array_columns(given: ArrayLike, task: Task, sources: Sources) -> dict[str, Table]:
    count = len(task.inputs.x)
    if not isinstance(given, pd.Series | pd.DataFrame):
        given = np.asarray(given)
    if given.ndim not in (1, 2) or len(given) != count:
        raise ValueError(
            f"{_ARGUMENT} must name columns, or hold a prediction for each of the {count:,} rows "
            f"of {sources.name}. Received: the shape {given.shape}. Scan only the rows that you "
            "have predictions for."
        )
    frame = pd.DataFrame(given)
    names = (sources.own or sources.tables[0]).row_names
    if not isinstance(given, np.ndarray) and names is not None and frame.index.is_unique:
        # A new Series counts from 0 whatever rows it came from, so that index says nothing.
        has_index = not frame.index.equals(pd.RangeIndex(count))
        if has_index and names.is_unique and names.isin(frame.index).all():
            frame = frame.loc[names.to_numpy()]
    if isinstance(given, np.ndarray):
        frame.columns = [f"column {chr(0x41 + at)}" for at in range(frame.shape[1])]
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
            f"first in {table.place(gaps.argmax())}. Scan only the rows that you have "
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
    """Each class's column: the one whose name ends in that class, or else by sorted order."""
    classes = truth.classes or []
    patterns = [rf"(.*[\s_:=(\[])?{re.escape(fold(cell_text(each)))}[)\]]?" for each in classes]
    # "p_not_ill" also ends in "ill", so the longest class has the first claim.
    longest_first = sorted(range(len(classes)), key=lambda code: -len(patterns[code]))
    claims = [
        next((code for code in longest_first if re.fullmatch(patterns[code], fold(name))), -1)
        for name in names
    ]
    if sorted(claims) != list(range(len(classes))):
        claims = _sorted_classes(truth)
        order = [classes[code] for code in claims]
        notes.append(f"The columns of predictions were read as those of {order}, in that order.")
    return np.argsort(claims).tolist()
