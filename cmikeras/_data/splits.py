"""The user's own split, and the subjects whose rows belong together."""

import numpy as np
import pandas as pd

from cmikeras._data.cells import class_key, spellings
from cmikeras._data.tables import Table

PARTS = ("train", "validation", "test")
_SPELLINGS = {
    **dict.fromkeys(("train", "training", "0"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "validate", "dev", "1"), "validation"),
    **dict.fromkeys(("test", "testing", "2"), "test"),
}


def is_split(table: Table, column: str) -> bool:
    return all(class_key(text) in _SPELLINGS for text in spellings(table[column])[1])


def read_split(table: Table, column: str) -> np.ndarray:
    """Each row's part, from the user's column."""
    codes, texts = spellings(table[column])
    keys = [class_key(text) for text in texts]
    wrong = np.array([key not in _SPELLINGS for key in keys])[codes]
    if wrong.any():
        raise ValueError(
            f"{table.place(wrong.argmax())}: column {column!r} must say train, validation or "
            f"test. Received: {texts[codes[wrong.argmax()]]!r}."
        )
    if set(keys) == {"0", "1"}:
        raise ValueError(
            f"Column {column!r} of {table.source} holds only 0 and 1, so it is unclear which rows "
            "train. Write train, validation or test."
        )
    return np.array([_SPELLINGS[key] for key in keys], object)[codes]


def read_subjects(table: Table, column: str, given: np.ndarray | None) -> np.ndarray:
    """A number for each row's subject. A row without one is a subject of its own."""
    codes, texts = spellings(table[column])
    subjects, names = pd.factorize(np.array([class_key(text) or None for text in texts], object))
    subjects = subjects[codes]
    subjects = np.where(subjects < 0, len(names) + np.arange(len(subjects)), subjects)
    if given is not None:
        first = pd.Series(given).groupby(subjects).transform("first").to_numpy()
        astray = np.flatnonzero(given != first)
        if astray.size:
            row = astray[0]
            raise ValueError(
                f"`subject` (--subject) must keep its rows in one part of the split. Received: "
                f"{texts[codes[row]]!r} in both {first[row]} and {given[row]} "
                f"({table.place(row)}). Correct the split, or remove it."
            )
    return subjects
