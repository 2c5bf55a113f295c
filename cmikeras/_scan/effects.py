"""How far a model's output moves when only one column or term is changed, on a sample of rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from cmikeras._data.cells import fold
from cmikeras._data.task import Task
from cmikeras._features.masking import replaced
from cmikeras._findings import terms
from cmikeras._findings.candidate import Candidate
from cmikeras._serving.user_model import UserModel

_ALL_ROWS, _ROWS = 20_000, (50, 500)  # For all columns together, and for each.
_TEXTS, _SWAPS = 100, 4000  # For a term, and for all words of a set together.
_DRAWS = 20  # Tries to find a row with another value.
_UNFAIR = 0.05  # Of the outputs' spread.
_ROUNDING = 1e-6  # Likewise.


@dataclasses.dataclass(frozen=True)
class Effect:
    """A mean change of the probability or the number, or the share of classes that change."""

    value: float = np.nan
    is_unfair: bool = False  # Whether words that should be interchangeable are not.
    by_word: dict[str, float] = dataclasses.field(default_factory=dict)  # The mean output.
    output: str = ""  # Which one that is.


def measure_effects(
    user: UserModel, task: Task, candidates: Sequence[Candidate], rows: np.ndarray
) -> dict[str, Effect]:
    """For the candidates that can be changed alone. A column that the model lacks has none."""
    effects = {each.name: Effect(0.0) for each in candidates if each.kind == "column"}
    effects = effects if user.images is None else {}
    if not isinstance(user.x, pd.DataFrame):
        # A column may say what an image shows, and that cannot be changed alone.
        return effects if len(user.x.shape) == 2 else {}
    rows = np.random.default_rng(0).permutation(rows)
    names = {fold(name): name for name in user.x.columns}
    sample = user.x.iloc[rows[: np.clip(_ALL_ROWS // len(names), *_ROWS)]]
    prober = _Prober(user, task, sample)
    texts = terms.text_columns(task)
    for each in candidates:
        if each.kind == "column" and fold(each.name) in names:
            effects[each.name] = prober.of_column(names[fold(each.name)], rows)
        elif each.kind == "term":
            term, column = terms.split_name(task, each.name)
            holding = rows[each.codes[rows] == 1][:_TEXTS]
            effects[each.name] = prober.of_term(term, names.get(fold(column)), holding)
        elif each.kind == "terms" and (each.codes[rows] >= 0).any():
            holding = rows[each.codes[rows] >= 0][: max(_SWAPS // len(each.levels), 10)]
            columns = [names[fold(name)] for name in texts if fold(name) in names]
            effects[each.name] = prober.of_set(each.levels, columns, holding)
    return effects


class _Prober:
    def __init__(self, user: UserModel, task: Task, sample: pd.DataFrame) -> None:
        self._user, self._sample = user, sample
        first = pd.DataFrame(user(sample))
        self._names = [f"for {name}" if first.shape[1] > 1 else "" for name in first.columns]
        (truth,) = task.targets.values()
        is_score = first.dtypes.iloc[0].kind in "biuf" and len(truth.classes or ()) < 3
        self._classes = (
            None if first.shape[1] > 1 or is_score else pd.unique(first[first.columns[0]])
        )
        self._are_logits = first.shape[1] > 1 and not np.allclose(first.sum(axis=1), 1, atol=0.02)
        if self._classes is not None:
            self._names = [f"share of {name}" for name in self._classes]
        self._before = self._as_numbers(first)
        self._spread = self._before.std(axis=0).max()

    def of_column(self, name: str, rows: np.ndarray) -> Effect:
        """Each row takes the cell of another, with another value where one is found."""
        cells, ours = self._user.x[name], self._sample.index.to_numpy()
        drawn = np.random.default_rng(1).choice(rows, (len(ours), _DRAWS))
        codes = pd.factorize(cells.iloc[np.column_stack([ours, drawn]).ravel()])[0]
        codes = codes.reshape(len(ours), -1)
        donors = drawn[np.arange(len(ours)), np.argmax(codes[:, 1:] != codes[:, :1], axis=1)]
        changed = self._sample.copy()
        changed[name] = cells.iloc[donors].set_axis(changed.index)
        return Effect(self._range(np.stack([self._before, self._outputs(changed)])))

    def of_term(self, term: str, column: str | None, rows: np.ndarray) -> Effect:
        """The term is deleted from texts that hold it."""
        if column is None:
            return Effect(0.0)
        before = self._user.x.iloc[rows]
        after = self._with(before, [column], [term], "")
        differs = (before[column] != after[column]).to_numpy()
        if not differs.any():  # The texts spell it otherwise, as "don't" for "dont".
            return Effect()
        return Effect(self._range(np.stack([self._outputs(x[differs]) for x in (before, after)])))

    def of_set(self, words: list[str], columns: list[str], rows: np.ndarray) -> Effect:
        """Texts that hold one of the words get each in turn."""
        texts = self._user.x.iloc[rows]
        outputs = np.stack([self._outputs(self._with(texts, columns, words, w)) for w in words])
        means, value = outputs.mean(axis=1), self._range(outputs)
        ranges = np.ptp(means, axis=0)
        shown = np.flatnonzero(np.isclose(ranges, ranges.max(), rtol=1e-3))[-1]
        by_word = pd.Series(means[:, shown], words).sort_values(ascending=False).to_dict()
        return Effect(value, bool(value > _UNFAIR * self._spread), by_word, self._names[shown])

    @staticmethod
    def _with(frame: pd.DataFrame, columns: list[str], words: list[str], by: str) -> pd.DataFrame:
        changed = frame.copy()
        for name in columns:
            changed[name] = replaced(frame[name].map(str), words, by)
        return changed

    def _outputs(self, frame: pd.DataFrame) -> np.ndarray:
        return self._as_numbers(pd.DataFrame(self._user(frame)))

    def _as_numbers(self, outputs: pd.DataFrame) -> np.ndarray:
        """`(rows, outputs)`, with logits as probabilities and classes as marks."""
        if self._classes is not None:
            return 1.0 * (outputs.to_numpy() == np.asarray(self._classes))
        numbers = outputs.to_numpy("float64")
        return special.softmax(numbers, axis=1) if self._are_logits else numbers

    def _range(self, outputs: np.ndarray) -> float:
        """Of `(variants, rows, outputs)`: the mean distance from lowest to highest."""
        value = float(np.ptp(outputs, axis=0).max(axis=1).mean())
        return value if value > _ROUNDING * self._spread else 0.0
