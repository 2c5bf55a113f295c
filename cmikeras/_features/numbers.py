"""Numbers, booleans, dates and vectors. A gap gets the median, and a flag if training had gaps."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from cmikeras._core.types import Tensor
from cmikeras._data.cells import GAP_CODES
from cmikeras._data.columns import Column, as_numbers, vector_matrix
from cmikeras._data.dates import NO_ZONE, SEVERAL, in_utc, is_zone
from cmikeras._features.feature import Feature
from cmikeras._features.graph import Graph, Step

_DAY = 86_400
_OFFSET = r"(Z|[-+]\d\d:\d\d)"
_TIME = rf"[T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?{_OFFSET}?"
_ISO_DATE = rf"(\d{{4}}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])({_TIME})?)?"
_YEARS = ("1900", "2200")  # Between which an export knows when a zone's clocks change.


class Number(Feature):
    """Numbers are fitted and transformed many columns at a time, as `(rows, columns)` values."""

    @classmethod
    def fit(cls, columns: Sequence[Column], values: np.ndarray, *, flag_gaps: bool) -> list[Self]:
        ordered = np.sort(np.ascontiguousarray(values.T))  # NaN comes last.
        counts = np.count_nonzero(~np.isnan(ordered), axis=1)
        middles = np.take_along_axis(ordered, np.c_[(counts - 1) // 2, counts // 2], axis=1)
        medians = np.nan_to_num(middles.mean(axis=1, dtype="float64")).tolist()
        flags = (flag_gaps & (counts < len(values))).tolist()
        return [
            cls(column, len(cls.parts(0.0, 0.0)) + flag, median, flag)
            for column, median, flag in zip(columns, medians, flags, strict=True)
        ]

    @staticmethod
    def parts(values: Tensor, centres: Tensor) -> list[Tensor]:
        """Of arrays and tensors alike."""
        return [values - centres]

    @classmethod
    def fill_in(
        cls, features: Sequence[Feature], values: np.ndarray, out: np.ndarray, starts: np.ndarray
    ) -> None:
        """Write each feature's parts and its flag into `out`, from its column in `starts` on."""
        gaps = np.isnan(values)
        if gaps.any():
            values = np.where(gaps, np.array([each.fill for each in features]), values)
        parts = cls.parts(values, np.array([each.column.centre for each in features]))
        for index, part in enumerate(parts):
            out[:, starts + index] = part
        flagged = np.array([each.flags_gaps for each in features])
        out[:, starts[flagged] + len(parts)] = gaps[:, flagged]

    def transform(self, cells: pd.Series, out: np.ndarray) -> None:
        self.fill_in([self], as_numbers(cells)[:, None], out, np.zeros(1, int))

    def in_graph(self, graph: Graph) -> Step:
        import tensorflow as tf

        codes = [each for each in GAP_CODES if each <= (self.column.gap_code or -np.inf)]

        def step(cells: Tensor) -> Tensor:
            values = tf.cast(cells, "float64")
            is_code = tf.reduce_any(values[:, None] == tf.constant(codes, "float64"), axis=1)
            gaps = tf.math.is_nan(values) | is_code
            filled = tf.where(gaps, tf.constant(self.fill, "float64"), values)
            parts = self.parts(filled, tf.constant(self.column.centre, "float64"))
            return tf.stack(parts + [tf.cast(gaps, "float64")] * self.flags_gaps, axis=1)

        return step


class Vector(Feature):
    """A column of embeddings, as its numbers. A gap is zeros."""

    @classmethod
    def fit(cls, column: Column) -> Self:
        return cls(column, column.size)

    def transform(self, cells: pd.Series, out: np.ndarray) -> None:
        out[:] = vector_matrix(cells, self.width)

    def in_graph(self, graph: Graph) -> Step:
        import tensorflow as tf

        return lambda cells: tf.where(tf.math.is_nan(cells), 0.0, cells)


class Date(Number):
    """As days since 1970 in UTC."""

    @staticmethod
    def parts(values: Tensor, centres: Tensor) -> list[Tensor]:
        """The day itself, the time of the year, the weekday from Monday, and the time of day."""
        return [values - centres, values % 365.2425, (values + 3) // 1 % 7, values % 1]

    def in_graph(self, graph: Graph) -> Step:
        import tensorflow as tf

        from_days = super().in_graph(graph)
        changes, offsets = _clock_changes(self.column.zone)

        def step(cells: Tensor) -> Tensor:
            message = "A date must read 2025-01-31 or 2025-01-31 14:30:00, or be empty for a gap."
            is_date = tf.strings.regex_full_match(cells, _ISO_DATE)
            with tf.control_dependencies([tf.debugging.assert_equal(is_date, True, message)]):
                clock = _seconds(tf.strings.regex_replace(cells, f"{_OFFSET}$", ""))
            written = tf.strings.regex_replace(cells, rf"^.*?{_OFFSET}?$", r"\1")
            sign = tf.cast(tf.where(tf.strings.substr(written, 0, 1) == "-", -1, 1), "float64")
            given = sign * (3600 * _digits(written, 1, 2) + 60 * _digits(written, 4, 2))
            local = tf.gather(offsets, tf.searchsorted(changes, clock, side="right"))
            odd = {NO_ZONE: given != 0, SEVERAL: (written == "") & (cells != "")}
            is_odd = odd.get(self.column.zone or "", False) if self.column.first_year else False
            message = "A date must state an offset if training had several, and not if it had none."
            with tf.control_dependencies([tf.debugging.assert_equal(is_odd, False, message)]):
                days = (clock - tf.where(written == "", local, given)) / _DAY
            return from_days(tf.where(cells == "", tf.constant(np.nan, "float64"), days))

        return step


def _digits(cells: Tensor, start: int, size: int) -> Tensor:
    """The number at that place, or 0 beyond a cell's end."""
    import tensorflow as tf

    return tf.strings.to_number("0" + tf.strings.substr(cells + " " * 19, start, size), "float64")


def _seconds(cells: Tensor) -> Tensor:
    """Since 1970, from ISO dates without an offset."""
    year = _digits(cells, 0, 4)
    month, day, hour, minute, second = (_digits(cells, start, 2) for start in range(5, 18, 3))
    # In a year that starts in March the leap day comes last, and five months have 153 days.
    year, month = year + (month - 3) // 12, (month - 3) % 12
    leap_days = year // 4 - year // 100 + year // 400
    days = 365 * year + leap_days + (153 * month + 2) // 5 + day - 719469
    return days * _DAY + hour * 3600 + minute * 60 + second


def _clock_changes(zone: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The clock times at which `in_utc` changes its offset, and the offsets around them."""
    if not is_zone(zone):
        return np.zeros(1), np.zeros(2)

    def offsets(clock: np.ndarray) -> np.ndarray:
        local = pd.Series(clock.astype("datetime64[s]"))
        return (local - in_utc(local, zone)).dt.total_seconds().to_numpy()

    first, last = (np.datetime64(year, "s").astype("int64") for year in _YEARS)
    days = np.arange(first, last, _DAY)
    daily = offsets(days)
    changing = days[:-1][np.diff(daily) != 0]
    minutes = np.append(first, changing[:, None] + np.arange(0, _DAY + 60, 60))
    found = offsets(minutes)
    new = np.append(True, np.diff(found) != 0)
    return minutes[new].astype("float64"), np.append(found[0], found[new])
