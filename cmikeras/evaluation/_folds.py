"""Folds that keep the mix of the groups, and keep each subject's rows together."""

from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, StratifiedKFold, TimeSeriesSplit

from cmikeras.evaluation._labelling import MIN_COMPLETE_ROWS, Labelling

Pair: TypeAlias = tuple[np.ndarray, np.ndarray]  # The rows to train on, and those held out.
_MEASURED = ("validation", "test")


def stratified(labelling: Labelling, count: int, seed: int) -> list[Pair]:
    """Up to `count` folds. A subject goes where the rarest of its rows' groups is needed.

    `StratifiedGroupKFold` would take seconds for thousands of subjects, and hardly shuffles.
    """
    # Numbered by their first row, so that the folds do not depend on how the labels are spelled.
    kinds = pd.DataFrame(labelling.groups.labels).groupby(list(labelling.groups.labels), sort=False)
    kind = kinds.ngroup().to_numpy()
    units = np.arange(len(kind)) if labelling.subjects is None else labelling.subjects
    units = pd.factorize(units)[0]
    rarest_first = np.argsort(np.bincount(kind)[kind], kind="stable")
    kind = kind[rarest_first[np.unique(units[rarest_first], return_index=True)[1]]]
    count = min(count, len(kind))
    if count < 2:
        what = "1 sample" if labelling.subjects is None else "one subject"
        raise ValueError(f"Rows must be held out, so they must be several. Received: {what}.")
    for merged in (kind.max() + 1, np.bincount(kind).argmax()):  # The splitter needs `count` each.
        kind = np.where(np.bincount(kind)[kind] < count, merged, kind)
    splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
    marks = (np.isin(units, held) for _, held in splitter.split(kind, kind))
    return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in marks]


def by_site(sites: np.ndarray, count: int) -> list[Pair]:
    """Whole sites are held out: one at a time, if there are no more than `count`."""
    return list(GroupKFold(min(count, len(np.unique(sites)))).split(sites, groups=sites))


def periods(times: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` stretches of time with about equally many rows. Equal times stay together."""
    ranks = pd.Series(times).rank(method="min").to_numpy() - 1
    return np.unique(ranks * count // len(ranks), return_inverse=True)[1]


def forward(times: np.ndarray, count: int) -> list[Pair]:
    """Each period but the first is held out once, and the earlier ones train."""
    period = periods(times, count + 1)
    if period.max() < 2:
        return [(np.flatnonzero(period == 0), np.flatnonzero(period == 1))]
    splits = TimeSeriesSplit(period.max()).split(np.arange(period.max() + 1))
    return [
        (np.flatnonzero(np.isin(period, past)), np.flatnonzero(np.isin(period, later)))
        for past, later in splits
    ]


def at_most(count: int, kinds: np.ndarray) -> np.ndarray:
    """A fixed random choice of rows, with up to `count` of each kind. -1 is no kind."""
    shuffled = pd.Series(np.random.default_rng(0).permutation(np.flatnonzero(kinds >= 0)))
    return np.sort(shuffled.groupby(kinds[shuffled]).head(count))


class Fold(NamedTuple):
    """Without validation rows, a cure holds out its own."""

    train: np.ndarray
    test: np.ndarray
    validation: np.ndarray = np.empty(0, int)
    repeat: int = 0


def one_split(labelling: Labelling, given: np.ndarray | None, seed: int) -> Fold:
    """Each row's part is as `given`. Parts that it lacks are drawn from its training rows."""
    labelled = np.any([each >= 0 for each in labelling.groups.labels.values()], axis=0)
    parts = np.broadcast_to("train", len(labelling)) if given is None else given
    rows = {part: np.flatnonzero((parts == part) & labelled) for part in ("train", *_MEASURED)}
    absent = [part for part in _MEASURED if not len(rows[part])]
    pool, count = rows["train"], 5
    whole = labelling.groups.numbers[pool] >= 0
    if whole.sum() >= MIN_COMPLETE_ROWS:
        # Only rows with every label belong to a group. When they are scarce, measuring needs more.
        pool, count = pool[whole], 5 if whole.mean() > 0.5 else 3
    elif not whole.all():
        pool = pool[~whole]
    drawn = stratified(labelling.at(pool), count, seed) if absent and len(pool) > 2 else []
    for part, (_, held) in zip(absent, drawn[:-1], strict=False):
        rows[part], subjects = pool[held], labelling.subjects
        if subjects is not None:
            rows[part] = rows["train"][np.isin(subjects[rows["train"]], subjects[rows[part]])]
        rows["train"] = np.setdiff1d(rows["train"], rows[part])
    empty = [part for part, each in rows.items() if not labelling.has_target[each].any()]
    if empty:
        more = "rows" if labelling.subjects is None else "subjects"
        raise ValueError(
            f"There are no labelled rows for {empty}. Add {more}, or change the split."
        )
    return Fold(rows["train"], rows["test"], rows["validation"])
