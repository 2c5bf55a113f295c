"""A column of dates, read by the order of day and month and the time zone that training had."""

import re
import warnings

import numpy as np
import pandas as pd

from cmikeras._data import cells
from cmikeras._data.cells import NO_VALUE, fold, spellings
from cmikeras._data.tables import Table, refuse

_NO_ZONE, _SEVERAL = "none", "several"
_OFFSET = re.compile(r"\d:\d\d(?::[\d.]+)?(?: ?[ap]m)? ?(z|utc|gmt|(?:utc|gmt)?[-+][\d:]+)$")
_SHORT_YEAR = re.compile(r"(\w+,? )?\d\d?([-./]\d\d?|[-. ]*[^\W\d]+)[-./]\d\d(?![\d:])")
_REMEDY = "Write dates as 2025-01-31, or leave the column out with `ignore` (--ignore)."


def is_zone(zone: str | None) -> bool:
    return zone not in (None, _NO_ZONE, _SEVERAL)


def in_utc(clock: pd.Series, zone: str | None) -> pd.Series:
    """A time that a zone's clocks show twice is the first, and one that they skip moves on."""
    local = clock.dt.tz_localize(
        zone, ambiguous=np.ones(len(clock), bool), nonexistent=pd.Timedelta(hours=1)
    )
    return local.dt.tz_convert(None)


def read_dates(
    table: Table, name: str, order: str, zone: str | None
) -> tuple[pd.Series, str, str | None]:
    """The dates in UTC, with their order and their zone. Those of training are given, if any."""
    values = table[name]
    if values.dtype.kind == "M":
        own = getattr(values.dt, "tz", None)
        dates, zoned = pd.to_datetime(values, utc=True), np.full(len(values), own is not None)
        found = _NO_ZONE if own is None else _zone_name(own)
    else:
        dates, order, zoned, found = _parse(table, name, order)
    dates = dates.dt.tz_localize(None).astype("datetime64[s]").reset_index(drop=True)
    plain = ~zoned & dates.notna().to_numpy()
    if is_zone(zone) and plain.any():
        dates = dates.mask(plain, in_utc(dates, zone)).astype("datetime64[s]")
    odd = {_NO_ZONE: zoned & dates.notna().to_numpy(), _SEVERAL: plain}.get(zone or "")
    if odd is not None and odd.any():
        had = "had none" if zone == _NO_ZONE else "had several"
        warnings.warn(
            f"{table.place(odd.argmax())}: {name!r} has {'a' if zone == _NO_ZONE else 'no'} time "
            f"zone, and training {had}. Its times were read in UTC.",
            stacklevel=2,
        )
    return dates, order, zone or found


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
        return _SEVERAL
    return str(zone)


def _parse(table: Table, name: str, stored: str) -> tuple[pd.Series, str, np.ndarray, str]:
    """The dates, their order, which of them state an offset, and the zone that those show."""
    codes, texts = spellings(table[name])
    texts = ["" if fold(text) in NO_VALUE else text for text in texts]
    found = [cells.DAY_OR_MONTH.match(text) for text in texts]
    first, second = (np.array([int(each[at]) if each else 0 for each in found]) for at in (1, 2))
    order = "day first" if first.max() > 12 else "month first" if second.max() > 12 else stored
    if not order:
        refuse(table, name, (first != second)[codes], "show whether day or month is first", _REMEDY)
    if stored and order != stored:
        warnings.warn(
            f"The dates in {name!r} were read {order}, as some can only be. In training they were "
            f"{stored}.",
            stacklevel=3,
        )
    month, day = (2, 1) if order == "day first" else (1, 2)
    # pandas would swap an impossible month with the day, one cell at a time.
    possible = (second if order == "day first" else first) <= 12
    american = [
        f"{each[month]}/{each[day]}/{each[3]}{text[each.end() :]}" if each else text
        for text, each in zip(texts, found, strict=True)
    ]
    dated = possible & np.array([cells.DATE.fullmatch(fold(text)) is not None for text in texts])
    dates = pd.to_datetime(
        pd.Series(american).where(dated), format="mixed", errors="coerce", utc=True
    )
    wrong = dates.isna().to_numpy() & np.array([bool(text) for text in texts])
    refuse(table, name, wrong[codes], f"be a date, {order}" if order else "be a date", _REMEDY)

    offsets = [_OFFSET.search(text.lower()) for text in texts]
    samples = {each[1]: text for each, text in zip(offsets, american, strict=True) if each}
    zones = {_zone_name(pd.Timestamp(text).tz) for text in samples.values()} or {_NO_ZONE}
    zoned = np.array([each is not None for each in offsets])
    return dates.iloc[codes], order, zoned[codes], zones.pop() if len(zones) == 1 else _SEVERAL
