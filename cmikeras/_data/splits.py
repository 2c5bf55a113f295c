"""Which rows train, which validate and which test."""

import numpy as np
import pandas as pd

from cmikeras._core.attributes import Labels
from cmikeras._core.groups import is_complete, select
from cmikeras._data.cells import class_key, fold, spellings
from cmikeras._data.limits import MIN_COMPLETE_ROWS
from cmikeras._data.tables import Table

PARTS = ("train", "validation", "test")
MEASURED_PARTS = PARTS[1:]
_SPELLINGS = {
    **dict.fromkeys(("train", "training", "0"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "validate", "dev", "1"), "validation"),
    **dict.fromkeys(("test", "testing", "2"), "test"),
}

Split = dict[str, np.ndarray]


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


def make_split(
    labels: Labels, given: np.ndarray | None, subjects: np.ndarray | None, notes: list[str]
) -> Split:
    """Honour `given`, and draw the parts that it lacks from its training rows."""
    whole = is_complete(labels)
    labelled = np.any([column >= 0 for column in labels.values()], axis=0)
    if not labelled.all():
        notes.append(f"Rows without any label were left out: {(~labelled).sum():,}.")
    parts = np.broadcast_to("train", len(whole)) if given is None else given
    split = {part: np.flatnonzero((parts == part) & labelled) for part in PARTS}
    absent = [part for part in MEASURED_PARTS if not len(split[part])]
    pool = split["train"]
    share = 0.2
    if whole[pool].sum() >= MIN_COMPLETE_ROWS:
        # Only rows with every label belong to a group. When they are scarce, measuring needs more.
        share = 0.2 if whole[pool].mean() > 0.5 else 1 / 3
        pool = pool[whole[pool]]
    elif not whole[pool].all():
        pool = pool[~whole[pool]]
    drawn = hold_out(labels, pool, share, len(absent), subjects, seed=0)
    for part, rows in zip(absent, drawn, strict=True):
        rows = with_their_subjects(rows, split["train"], subjects)
        split[part], split["train"] = rows, np.setdiff1d(split["train"], rows)
        if given is not None:
            notes.append(f"The split has no {part} rows, so {len(rows):,} training rows served.")
    empty = [part for part in PARTS if not len(split[part])]
    if empty:
        more = "rows" if subjects is None else "subjects"
        raise ValueError(
            f"There are no labelled rows for {empty}. Add {more}, or change the split."
        )
    return split


def hold_out(
    labels: Labels,
    rows: np.ndarray,
    share: float,
    count: int,
    subjects: np.ndarray | None,
    *,
    seed: int,
) -> list[np.ndarray]:
    """`count` disjoint sets, each with `share` of every group in `rows`.

    scikit-learn's stratified splits refuse a group of one row, and can miss a small group. With
    `subjects`, one row of its rarest group stands for each: see `with_their_subjects`.
    """
    frame, names = pd.DataFrame(select(labels, rows), rows), sorted(labels, key=fold)
    if subjects is not None:
        rarest_first = frame.iloc[frame.groupby(names).transform("size").argsort(kind="stable")]
        frame = rarest_first[~pd.Series(subjects[rarest_first.index]).duplicated().to_numpy()]
    generator = np.random.default_rng(seed)
    sets: list[list[np.ndarray]] = [[np.empty(0, "int64")] for _ in range(count)]
    for _, members in frame.groupby(names):
        size = max(1, round(share * len(members))) if len(members) > count else 0
        order = generator.permutation(members.index)
        for index, chosen in enumerate(sets):
            chosen.append(order[index * size : (index + 1) * size])
    return [np.sort(np.concatenate(chosen)) for chosen in sets]


def with_their_subjects(
    rows: np.ndarray, among: np.ndarray, subjects: np.ndarray | None
) -> np.ndarray:
    """`rows`, and all others that share a subject with them."""
    return rows if subjects is None else among[np.isin(subjects[among], subjects[rows])]


def at_most(count: int, kinds: np.ndarray) -> np.ndarray:
    """A fixed random choice of rows, with up to `count` of each kind. -1 is no kind."""
    shuffled = pd.Series(np.random.default_rng(0).permutation(np.flatnonzero(kinds >= 0)))
    return np.sort(shuffled.groupby(kinds[shuffled]).head(count))
