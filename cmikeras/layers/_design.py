"""Turn the concept and the given labels into columns of numbers, one batch at a time."""

from collections.abc import Iterable, Iterator

import numpy as np

from cmikeras._core.attributes import is_labelled
from cmikeras._core.linalg import whitening
from cmikeras.layers._batches import Batch

_CONCEPT, _GIVEN = "concept", "given"


class Design:
    """One column for each class of the concept, each given combination, and each float label.

    Columns are numbered as they are met, so a stream need not say how many classes it has.
    """

    def __init__(self) -> None:
        self.categorical = False  # One label of classes, given classes alone: a logistic probe.
        self._columns: dict[tuple, int] = {}
        self._origins: dict[tuple, float] = {}
        self._classes: dict[tuple[str, int], set[int]] = {}
        self._varies: dict[int, bool] = {}

    def encode(self, batches: Iterable[Batch]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the features and label columns of the rows that have every label."""
        for batch in batches:
            self.categorical = len(batch.concept) == 1 and all(
                column.dtype.kind == "i" for column in batch.concept + batch.given
            )
            for side, columns in (_CONCEPT, batch.concept), (_GIVEN, batch.given):
                for index, column in enumerate(columns):
                    if column.dtype.kind == "i":
                        self._classes.setdefault((side, index), set()).update(np.unique(column))
            keep = np.all([is_labelled(c) for c in batch.concept + batch.given], axis=0)
            if keep.any():
                concept, given = ([column[keep] for column in side] for side in batch[1:])
                yield batch.x if keep.all() else batch.x[keep], self._matrix(concept, given)
        self._check()

    @property
    def concept(self) -> list[int]:
        return [column for key, column in self._columns.items() if key[0] == _CONCEPT]

    @property
    def given(self) -> list[int]:
        return [column for key, column in self._columns.items() if key[0] == _GIVEN]

    def unexplained(self, covariance: np.ndarray) -> np.ndarray:
        """The map from label columns to the whitened part of the concept that `given` leaves."""
        identity = np.eye(len(covariance))
        residual, given = identity[:, self.concept], identity[:, self.given]
        if self.given:
            given = given @ whitening(given.T @ covariance @ given)
            residual = residual - given @ (given.T @ covariance @ residual)
        variance = np.diag(covariance)[self.concept]
        white = whitening(residual.T @ covariance @ residual, variance)
        if not white.size:
            raise ValueError(
                "`concept` must vary among rows with the same `given` labels, or nothing is left "
                "to erase. Received: a concept that `given` determines. Leave `given` out, or add "
                "rows where the two disagree."
            )
        return residual @ white

    def _matrix(self, concept: list[np.ndarray], given: list[np.ndarray]) -> np.ndarray:
        entries = []  # (the column of each row, the value of each row)
        for index, column in enumerate(concept):
            entries.append(self._entries((_CONCEPT, index), [column]))
            first = self._origins.setdefault(("first", index), column[0])
            self._varies[index] = self._varies.get(index, False) or bool((column != first).any())
        classes = [column for column in given if column.dtype.kind == "i"]
        if classes:
            entries.append(self._entries((_GIVEN, "group"), classes))
        for index, column in enumerate(given):
            if column.dtype.kind == "f":
                entries.append(self._entries((_GIVEN, index), [column]))
        matrix = np.zeros((len(concept[0]), len(self._columns)))
        for where, values in entries:
            matrix[np.arange(len(matrix)), where] = values
        return matrix

    def _entries(self, key: tuple, columns: list[np.ndarray]) -> tuple:
        if columns[0].dtype.kind == "f":
            # Values taken around a real one lose no precision to a large mean.
            return self._column(key), columns[0] - self._origins.setdefault(key, columns[0][0])
        if len(columns) == 1:
            groups, rows = np.unique(columns[0], return_inverse=True)
        else:
            groups, rows = np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)
        where = [self._column((*key, *np.atleast_1d(group).tolist())) for group in groups]
        return np.array(where)[rows.ravel()], 1.0

    def _column(self, key: tuple) -> int:
        return self._columns.setdefault(key, len(self._columns))

    def _check(self) -> None:
        for (side, _), classes in self._classes.items():
            if classes == {-1, 1}:
                raise ValueError(
                    f"`{side}` holds only -1 and +1, but -1 means missing and classes start at 0. "
                    "Recode them with `(values + 1) // 2`."
                )
        if not self._columns:
            raise ValueError(
                "`x` must have rows with a label in `concept`, and in `given` if it is used. "
                "Received: no such row."
            )
        for index, varies in self._varies.items():
            if not varies:
                raise ValueError(
                    "`concept` must have at least two classes or values. Received: one class, "
                    f"{self._origins['first', index]}, in every labelled row."
                )
