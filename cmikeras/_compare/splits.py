"""Which rows train, which validate and which test."""

import numpy as np
import pandas as pd

from cmikeras._compare.labels import as_text
from cmikeras._compare.tables import Table, fold
from cmikeras._core.attributes import Labels

PARTS = ("train", "validation", "test")
_SPELLINGS = {
    **dict.fromkeys(("train", "training", "0"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "validate", "dev", "1"), "validation"),
    **dict.fromkeys(("test", "testing", "2"), "test"),
}
_MIN_COMPLETE_ROWS = 20  # Fewer rows with every label cannot fill two sets of groups.

Split = dict[str, np.ndarray]


def complete(labels: Labels) -> np.ndarray:
    """Which rows have every label."""
    return np.all([column >= 0 for column in labels.values()], axis=0)


def select(labels: Labels, rows: np.ndarray) -> Labels:
    return {name: column[rows] for name, column in labels.items()}


def read_split(table: Table, column: str) -> np.ndarray:
    """Each row's part, from the user's column."""
    cells = as_text(table.frame[column])
    parts = cells.map({text: _SPELLINGS.get(fold(text)) for text in cells.unique()})
    if parts.isna().any():
        line = parts.isna().idxmax()
        raise ValueError(
            f"{table.place(line)}: column {column!r} must say train, validation or test. "
            f"Received: {cells[line]!r}."
        )
    if set(cells.unique()) == {"0", "1"}:
        raise ValueError(
            f"Column {column!r} of {table.source} holds only 0 and 1, so it is unclear which rows "
            "train. Write train, validation or test."
        )
    return parts.to_numpy(object)


def make_split(labels: Labels, given: np.ndarray | None, notes: list[str]) -> Split:
    """Honour `given`, and draw the parts that it lacks from its training rows."""
    whole = complete(labels)
    labelled = np.any([column >= 0 for column in labels.values()], axis=0)
    if not labelled.all():
        notes.append(f"Rows without any label were left out: {(~labelled).sum():,}.")
    parts = np.full(len(whole), "train", object) if given is None else given
    split = {part: np.flatnonzero((parts == part) & labelled) for part in PARTS}
    absent = [part for part in PARTS[1:] if not len(split[part])]
    pool = split["train"]
    share = 0.2
    if whole[pool].sum() >= _MIN_COMPLETE_ROWS:
        # Only rows with every label belong to a group. When they are scarce, measuring needs more.
        share = 0.2 if whole[pool].mean() > 0.5 else 1 / 3
        pool = pool[whole[pool]]
    elif not whole[pool].all():
        pool = pool[~whole[pool]]
    for part, rows in zip(absent, hold_out(labels, pool, share, len(absent), seed=0), strict=True):
        split[part], split["train"] = rows, np.setdiff1d(split["train"], rows)
        if given is not None:
            notes.append(f"The split has no {part} rows, so {len(rows):,} training rows served.")
    if empty := [part for part in PARTS if not len(split[part])]:
        raise ValueError(f"There are no labelled rows for {empty}. Add rows, or change the split.")
    return split


def hold_out(
    labels: Labels, rows: np.ndarray, share: float, count: int, *, seed: int
) -> list[np.ndarray]:
    """`count` disjoint sets, each with `share` of every group in `rows`.

    scikit-learn's stratified splits refuse a group of one row, and can miss a small group.
    """
    generator = np.random.default_rng(seed)
    sets: list[list[int]] = [[] for _ in range(count)]
    for _, members in pd.DataFrame(select(labels, rows), rows).groupby(sorted(labels, key=fold)):
        size = max(1, round(share * len(members))) if len(members) > count else 0
        order = generator.permutation(members.index)
        for index, chosen in enumerate(sets):
            chosen.extend(order[index * size : (index + 1) * size])
    return [np.sort(np.array(chosen, "int64")) for chosen in sets]
