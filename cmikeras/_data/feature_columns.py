"""Which columns of a table are features, which of those look too good, and the fate of each."""

import re
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from cmikeras._core.attributes import Labels
from cmikeras._core.levels import are_linked
from cmikeras._data.cells import cell_text, fold
from cmikeras._data.columns import Column, compact, describe, read_column
from cmikeras._data.dates import two_digit_year
from cmikeras._data.limits import MAX_CATEGORIES, MIN_CLASS_ROWS
from cmikeras._data.tables import Table
from cmikeras.evaluation._labelling import Labelling
from cmikeras.evaluation._leaks import gives_away

ROW_NAMES = ("index", "row", "rownames", "unnamed: 0")
ID_NAME = re.compile(r"(?i:(^|.*[\W_])(id|uuid))|.*[a-z](Id|ID)")
_DATE_NAME = re.compile("date|day|time|birth|born", re.IGNORECASE)
_SERIALS = (7_000, 55_000)  # About 1920 to 2050.
_TELLING_ROWS = 20  # Fewer can count up, or all differ, by chance.
_FIRST_LOOK = 2000
_SHARED = 0.1  # Of the rows. If more hold common values, a column is no id.
_PROSE_WORDS = 4
_STRONG = 0.3  # Cramér's V. The order of ordinary tables goes a little with their targets.
_LONG_NUMBER = 100_000  # Numbers of one length from here on, all different, look like ids.

_LISTED_COLUMNS = 12


def choose_features(
    table: Table,
    text: Collection[str],
    verbatim: Collection[str],
    uses: dict[str, str],
    targets: Labels,
) -> Iterator[tuple[Column, pd.Series]]:
    """The columns that have no use yet and can be features. `uses` is told the fate of each."""
    for name in [name for name in table.frame.columns if name not in uses]:
        if name in text:
            column = Column(name, "text")
        elif name in verbatim:
            column = Column(name, "category", "verbatim")
        elif fold(name) in ("id", "unnamed: 0"):
            uses[name] = "left out: ids"
            continue
        else:
            column = describe(table, name)
        values, column = read_column(table, column)
        reason = _unfit(table, column, values, targets)
        if reason == "ids" and _is_prose(table, column):
            (values, column), reason = read_column(table, Column(name, "text")), None
        if reason:
            uses[name] = f"left out: {reason}"
            continue
        details = [*_details(table, column, values), "with gaps" * values.hasnans]
        uses[name] = f"feature: {', '.join(filter(None, details))}"
        yield column, compact(values)


def _details(table: Table, column: Column, values: pd.Series) -> list[str]:
    """How a feature was read."""
    if column.kind == "date":
        return ["date", column.format, two_digit_year(table, column.name, values)]
    if column.kind == "vector":
        return [f"vector of {column.size} numbers"]
    named_as_date = column.kind == "number" and _DATE_NAME.search(column.name)
    if named_as_date and values.dropna().between(*_SERIALS).all():
        return ["number", "perhaps a spreadsheet's serial dates: if so, format them as dates"]
    return [column.kind, column.unit]


def _is_prose(table: Table, column: Column) -> bool:
    cells = filter(None, map(cell_text, table[column.name].dropna().head(_FIRST_LOOK)))
    words = [len(cell.split()) for cell in cells]
    return column.kind == "category" and bool(words) and bool(np.median(words) >= _PROSE_WORDS)


def _unfit(table: Table, column: Column, values: pd.Series, targets: Labels) -> str | None:
    count = values.count()
    if not count:
        return "empty"
    if column.kind == "category":
        different = len(values.cat.categories)
        if different == 1 and count == len(values):
            return "the same in every row"
        sizes = values.value_counts()
        are_shared = sizes[sizes >= MIN_CLASS_ROWS].sum() >= _SHARED * count
        if different > max(_TELLING_ROWS, count / 2) and (
            not are_shared or ID_NAME.fullmatch(column.name) or _is_prose(table, column)
        ):
            return "ids"
        if different > MAX_CATEGORIES:
            raise ValueError(
                f"Column {column.name!r} of {table.source} has {different:,} categories, and the "
                f"limit is {MAX_CATEGORIES:,}. Merge the rare ones, or name it in `text` or "
                "`ignore` (--text, --ignore)."
            )
    if column.kind == "number" and count >= _TELLING_ROWS and not (values.dropna() % 1).any():
        return "ids" if _are_ids(table, column.name, values, targets) else None
    return None


def _are_ids(table: Table, name: str, values: pd.Series, targets: Labels) -> bool:
    """Whole numbers that differ in every row are ids, or amounts such as a rank."""
    known = values.dropna().to_numpy()
    if ID_NAME.fullmatch(name):
        return values.nunique() > len(known) / 2
    steps = np.diff(np.sort(known))
    counts_up = len(known) == len(values) and (steps.mean() <= 2 or steps.min() == steps.max())
    one_length = len(f"{known.min():.0f}") == len(f"{known.max():.0f}")
    are_long = known.min() >= _LONG_NUMBER and one_length
    if not steps.all() or not (counts_up or are_long):
        return False
    # Ids tell a target too, if they were given out in a table that was sorted.
    is_in_order = values.is_monotonic_increasing
    is_named = fold(name) in ROW_NAMES
    tenths = np.ceil(10 * values.rank(pct=True).to_numpy())
    least = _STRONG * (is_in_order or is_named)
    told = [label for label, classes in targets.items() if are_linked(tenths, classes, least)]
    if not (told and counts_up):
        return not told
    numbers_rows = is_named or _decides(known, targets[told[0]], "number")
    if is_in_order != numbers_rows:
        raise ValueError(
            f"Column {name!r} of {table.source} counts up and goes with {told[0]!r}, so it could "
            "be an amount, such as a rank, or the ids of sorted rows. Name ids in `ignore` "
            "(--ignore). Give an amount as a fraction, such as of its maximum."
        )
    return is_in_order


def suspicions(column: Column, values: pd.Series, labelling: Labelling) -> Iterator[str]:
    """Why a feature may do better here than on new rows."""
    remedy = "leave it out with `ignore` (--ignore)."
    if column.kind in ("text", "vector") or len(values) < _TELLING_ROWS:
        return
    keys = values.cat.codes.to_numpy() if column.kind == "category" else values.to_numpy()
    if column.kind == "number" and (np.diff(keys) > 0).all() and not (keys % 1).any():
        yield f"{column.name!r} rises with every row. If it only numbers them, {remedy}"
    some = slice(None, None, 1 + len(keys) // _FIRST_LOOK)
    for name, classes in labelling.groups.labels.items():
        if all(_decides(keys[rows], classes[rows], column.kind) for rows in (some, slice(None))):
            yield (
                f"The feature {column.name!r} predicts {name!r} perfectly. If it was made from "
                f"that label, or new rows will lack it, {remedy}"
            )
        elif name in labelling.targets and gives_away(values, labelling, name):
            yield (
                f"The feature {column.name!r} alone predicts {name!r} almost perfectly. That may "
                f"be a leak: if it was made from that label, or new rows will lack it, {remedy}"
            )


def _decides(keys: np.ndarray, classes: np.ndarray, kind: str) -> bool:
    """Whether each value has one class, and the values are few or each class is one range."""
    keys, classes = keys[classes >= 0], classes[classes >= 0]
    distinct, codes = np.unique(keys, return_inverse=True)
    class_of = np.empty(len(distinct), classes.dtype)
    class_of[codes] = classes
    in_ranges = kind != "category" and np.count_nonzero(np.diff(class_of)) < len(set(class_of))
    few = 5 * len(distinct) <= len(keys)
    return bool((class_of[codes] == classes).all() and (in_ranges or few))


def use_notes(uses: Mapping[str, str]) -> list[str]:
    """What became of the columns that the call does not name."""
    by_use: dict[str, list[str]] = {}
    for name, use in uses.items():
        by_use.setdefault(use, []).append(repr(name))
    notes = []
    for role, opening in (("feature: ", "Features"), ("left out: ", "Columns left out")):
        parts = [
            f"{', '.join(names[:_LISTED_COLUMNS])}"
            + (
                f" and {len(names) - _LISTED_COLUMNS:,} more"
                if len(names) > _LISTED_COLUMNS
                else ""
            )
            + f" ({use.removeprefix(role)})"
            for use, names in by_use.items()
            if use.startswith(role)
        ]
        notes += [f"{opening}: {'; '.join(parts)}."] if parts else []
    return notes
