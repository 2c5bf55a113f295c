"""Where the training inputs lay, to notice new ones that are in other units or columns.

What is stored is rounded, since the lowest or the highest value of a column is somebody's own.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

from cmikeras._core.types import ArrayLike
from cmikeras._data.rows import chunks
from cmikeras._features.numbers import as_numbers

_SEPARATE = 100  # More unnamed values than this are pixels or an embedding, with one range for all.
_MANY_ROWS = 10  # Fewer cannot show that most rows are odd.
_FLAT = 1 / 50
_LISTED = 5
_CROWD = 5  # A value that so many rows share gives none of them away.


@dataclasses.dataclass(frozen=True)
class Ranges:
    bounds: dict[str, list[float]]  # Around the values, by column.
    contrast: float = 0.0  # A usual row's own range, where all values share their bounds.

    @classmethod
    def of_table(cls, frame: pd.DataFrame, rows: np.ndarray) -> "Ranges":
        bounds = {}
        for name in frame.select_dtypes(["number", "datetime"]):
            known = as_numbers(frame[name].iloc[rows].dropna())
            if len(known) >= _CROWD:
                bounds[name] = _around(known)
        return cls(bounds)

    @classmethod
    def of_array(cls, x: ArrayLike, names: list[str] | None) -> "Ranges":
        separate = len(x.shape) == 2 and (names is not None or x.shape[1] <= _SEPARATE)
        flat = (chunk.reshape(len(chunk), -1).astype("float32") for chunk in chunks(x))
        if not separate:
            lows, highs = np.hstack([(chunk.min(axis=1), chunk.max(axis=1)) for chunk in flat])
            bounds = _around(np.append(lows, highs), steps=100)
            return cls({"values": bounds}, float(f"{np.median(highs - lows):.3g}"))
        ends = np.vstack([_ends(chunk) for chunk in flat])
        names = names or [f"column {index}" for index in range(x.shape[1])]
        return cls({name: _around(each) for name, each in zip(names, ends.T, strict=True)})

    def oddities_of_table(self, cells: Mapping[str, pd.Series]) -> list[str]:
        found = []
        for name in [name for name in self.bounds if name in cells]:
            values = as_numbers(cells[name])
            values = values[~np.isnan(values)]
            found += self._outside(name, values, values, dates=cells[name].dtype.kind == "M")
        return found[:_LISTED]

    @property
    def columns(self) -> list[str] | None:
        """Of an array whose columns have their own ranges."""
        return None if self.contrast or list(self.bounds) == ["values"] else list(self.bounds)

    def oddities_of_array(self, x: ArrayLike) -> list[str]:
        if len(self.bounds) == x.shape[1] and len(x.shape) == 2:
            values = np.concatenate(list(chunks(x))).astype("float32", copy=False)
            pairs = zip(self.bounds, values.T, strict=True)
            return [each for name, v in pairs for each in self._outside(name, v, v)][:_LISTED]
        flat = (chunk.reshape(len(chunk), -1) for chunk in chunks(x))
        lows, highs = np.hstack([(c.min(axis=1), c.max(axis=1)) for c in flat]).astype("float32")
        if (highs - lows).max() < _FLAT * self.contrast:
            return [f"the values span only {self._spans('values', lows, highs)}"]
        return self._outside("values", lows, highs)

    def _outside(
        self, name: str, lows: np.ndarray, highs: np.ndarray, *, dates: bool = False
    ) -> list[str]:
        """Odd are rows that miss the range by more than its width, and most rows missing it."""
        low, high = self.bounds[name]
        beyond = np.maximum(low - lows, highs - high)
        odd = beyond > (high - low or np.inf)
        if len(lows) >= _MANY_ROWS and np.mean(beyond > 0) > 0.5 and not dates:
            odd = beyond > 0
        if not odd.any():
            return []
        spans = self._spans(name, lows[odd], highs[odd], dates=dates)
        return [f"{name!r} in {odd.sum():,} of {len(odd):,} rows spans {spans}"]

    def _spans(self, name: str, lows: np.ndarray, highs: np.ndarray, *, dates: bool = False) -> str:
        ends = [lows.min(), highs.max(), *self.bounds[name]]
        shown = [np.datetime64(int(end // 1), "D") if dates else f"{end:.6g}" for end in ends]
        return "{} to {}, against {} to {} in training".format(*shown)


def blurred(values: np.ndarray) -> np.ndarray:
    """A value for each five neighbours: their mean, no more exact than they are alike.

    Quantiles of these serve as those of the values do, and none of them is one row's own.

    >>> blurred(np.array([1, 1, 1, 1, 1, 31_417, 35_020, 41_300, 47_111, 912_345])).tolist()
    [1.0, 200000.0]
    """
    ordered = np.sort(values).astype("float64")
    starts = np.arange(len(ordered) // _CROWD) * _CROWD
    if not len(starts):
        return ordered[:0]
    ends = np.append(starts[1:], len(ordered))
    spans = ordered[ends - 1] - ordered[starts]
    step = _power_of_ten(np.where(spans > 0, spans, 1))
    means = np.add.reduceat(ordered, starts) / (ends - starts)
    return np.where(spans > 0, np.round(means / step) * step, ordered[starts])


def _ends(rows: np.ndarray) -> np.ndarray:
    """The few lowest and highest values of each column."""
    if len(rows) <= 2 * _CROWD:
        return rows
    parted = np.partition(rows, [_CROWD - 1, -_CROWD], axis=0)
    return np.vstack([parted[:_CROWD], parted[-_CROWD:]])


def _around(values: np.ndarray, steps: int = 2) -> list[float]:
    """Round numbers that enclose the values, at least so many `steps` of the rounding apart."""
    low, high = float(values.min()), float(values.max())
    bounds = []
    for end, outwards in ((low, np.floor), (high, np.ceil)):
        # Its first digit stays, or values in a far smaller unit would lie within a bound of 0.
        step = _power_of_ten(min((high - low or 1) / steps, abs(end) or 1))
        is_shared = np.count_nonzero(values == end) >= _CROWD
        bounds.append(end if is_shared else float(outwards(end / step) * step))
    return bounds


def _power_of_ten(limit: ArrayLike) -> ArrayLike:
    return 10.0 ** np.floor(np.log10(limit))
