"""A column of dates, read by the order, the century and the time zone that training had."""

import dataclasses
import re

import numpy as np
import pandas as pd

from cmikeras._data import cells
from cmikeras._data.cells import NO_VALUE, fold, spellings
from cmikeras._data.tables import Column, Table, refuse

NO_ZONE, SEVERAL = "none", "several"
_OFFSET = re.compile(r"\d:\d\d(?::[\d.]+)?(?: ?[ap]m)? ?(z|utc|gmt|[-+][\d:]+)$")
_SHORT_YEAR = re.compile(r"(\w+,? )?\d\d?([-./]\d\d?|[-. ]*[^\W\d]+)[-./]\d\d(?![\d:])")
# dateutil would read GMT+2 as two hours west. JavaScript adds the zone's name in brackets.
_NAMED_OFFSET = re.compile(r"(?i) ?(?:utc|gmt) ?([-+])(\d\d?):?(\d\d)?( \(.*\))?$")
_DAY_AND_MONTH = re.compile(r"^\d+\D\d+\D")
_SECONDS = np.dtype("datetime64[s]")
_PAST = 80  # Two-digit years reach so far back from today, as in Java and ICU.
_REMEDY = "Write dates as 2025-01-31, or leave the column out with `ignore` (--ignore)."


def is_zone(zone: str | None) -> bool:
    return zone not in (None, NO_ZONE, SEVERAL)


def in_utc(clock: pd.Series, zone: str | None) -> pd.Series:
    """A time that a zone's clocks show twice is the first, and one that they skip moves on."""
    local = clock.dt.tz_localize(
        zone, ambiguous=np.ones(len(clock), bool), nonexistent=pd.Timedelta(hours=1)
    )
    return local.dt.tz_convert(None)


def read_dates(table: Table, name: str, column: Column, *, new: bool) -> tuple[pd.Series, Column]:
    """The dates in UTC, and the column with their order, century and zone."""
    # Earlier models, which state no century, take what does not fit their zone for UTC.
    values, checks_zone = table[name], not new or bool(column.first_year)
    if values.dtype.kind == "M":
        own = getattr(values.dt, "tz", None)
        clock = values.dt.tz_localize(None)
        dates = clock if own is None else values.dt.tz_convert(None)
        zoned, shifted = np.full(len(values), own is not None), (clock != dates).to_numpy(bool)
        zone = NO_ZONE if own is None else _zone_name(own)
    else:
        codes, texts = spellings(values)
        texts, column = _standardised(table, name, column, codes, texts, new=new)
        dates = pd.to_datetime(pd.Series(texts), format="mixed", errors="coerce", utc=True)
        wrong = dates.isna().to_numpy() & np.array([bool(text) for text in texts])
        refuse(table, name, wrong[codes], "be a date", _REMEDY)
        dates = dates.dt.tz_convert(None).iloc[codes]
        zoned, shifted, zone = _offsets(texts, codes)
    dates = dates.astype(_SECONDS).reset_index(drop=True)
    filled = dates.notna().to_numpy()
    if not new:
        middle = dates.min() + (dates.max() - dates.min()) / 2
        first_year = column.first_year or (middle.year - 50 if filled.any() else None)
        column = dataclasses.replace(column, zone=zone, first_year=first_year)
    if checks_zone and column.zone == NO_ZONE:
        remedy = "Write the time that training would have had, without an offset."
        refuse(table, name, filled & shifted, "have no time zone, as in training", remedy)
    elif checks_zone and column.zone == SEVERAL:
        remedy = "Add its offset, as in 2025-01-31 14:30+01:00."
        refuse(table, name, filled & ~zoned, "have a time zone, as training had several", remedy)
    elif is_zone(column.zone) and (filled & ~zoned).any():
        dates = dates.mask(~zoned, in_utc(dates, column.zone)).astype(_SECONDS)
    return dates, column


def two_digit_year(table: Table, name: str, dates: pd.Series) -> str:
    """How the latest date without a century was read, in words. Empty if there is none."""
    if table[name].dtype.kind == "M":
        return ""
    codes, texts = spellings(table[name])
    short = np.array([_SHORT_YEAR.match(text) is not None for text in texts])[codes]
    if not short.any():
        return ""
    row = dates.where(short).argmax()
    return f"a two-digit year in {texts[codes[row]]!r}, read as {dates.iloc[row].year}"


def _zone_name(zone: object) -> str:
    """One that pandas can read back."""
    try:
        pd.Timestamp(0, tz=str(zone))
    except (KeyError, ValueError):
        return SEVERAL
    return str(zone)


def _standardised(
    table: Table, name: str, column: Column, codes: np.ndarray, texts: list[str], *, new: bool
) -> tuple[list[str], Column]:
    """The texts with the month before the day, four-digit years, and offsets such as +02:00."""
    gaps, is_earlier = NO_VALUE | cells.GAP_TEXTS, new and not column.first_year
    texts = ["" if fold(text) in gaps else text for text in texts]
    undated = np.array([bool(text) and not cells.DATE.fullmatch(fold(text)) for text in texts])
    refuse(table, name, undated[codes], "be a date", _REMEDY)
    if not column.first_year and any(map(_SHORT_YEAR.match, texts)):
        first_year = pd.Timestamp.now().year - (50 if is_earlier else _PAST)
        column = dataclasses.replace(column, first_year=first_year)

    found = [cells.DAY_OR_MONTH.match(text) for text in texts]
    first, second = (np.array([int(each[at]) if each else 0 for each in found]) for at in (1, 2))
    order = column.format
    shown = "day first" if first.max() > 12 else "month first" if second.max() > 12 else ""
    # New rows cannot choose the order, but they can confirm that 02.03.2025 has the day first.
    is_dotted = all("." in each[0] for each in found if each)
    if not order and (not new or is_earlier or (is_dotted and shown == "day first")):
        order = shown
    day_first = np.full(len(texts), order == "day first") if order else first > 12
    days, months = np.where(day_first, (first, second), (second, first))
    unclear = (days != months) & (days <= 12) & (not order)
    refuse(table, name, unclear[codes], "show whether day or month is first", _REMEDY)
    # pandas would swap an impossible month with the day.
    like = "training's dates" if column.format else "the others"
    expected = f"be a date, {order} like {like}" if order else "be a date"
    refuse(table, name, (months > 12)[codes], expected, _REMEDY)

    def standard(text: str, day: int, month: int) -> str:
        if (short := _SHORT_YEAR.match(text)) and column.first_year:
            year = column.first_year + (int(short[0][-2:]) - column.first_year) % 100
            text = f"{short[0][:-2]}{year}{text[short.end() :]}"
        text = _DAY_AND_MONTH.sub(f"{month}/{day}/", text) if day else text
        return _NAMED_OFFSET.sub(lambda at: f" {at[1]}{at[2]:0>2}:{at[3] or '00'}", text)

    return list(map(standard, texts, days, months)), dataclasses.replace(column, format=order)


def _offsets(texts: list[str], codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
    """Which rows state an offset, which state one other than zero, and the zone that they show."""
    stated = [found[1] if (found := _OFFSET.search(text.lower())) else "" for text in texts]
    samples = {offset: text for offset, text in zip(stated, texts, strict=True) if offset}
    zones = {_zone_name(pd.Timestamp(text).tz) for text in samples.values()} or {NO_ZONE}
    zoned = np.array([bool(offset) for offset in stated])
    shifted = np.array([re.search("[1-9]", offset) is not None for offset in stated])
    return zoned[codes], shifted[codes], zones.pop() if len(zones) == 1 else SEVERAL
