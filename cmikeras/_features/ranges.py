"""Where the training inputs lay, to notice new ones that are in other units or columns."""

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


@dataclasses.dataclass(frozen=True)
class Ranges:
    bounds: dict[str, list[float]]  # The lowest and the highest, by column.
    contrast: float = 0.0  # A usual row's own range, where all values share their bounds.

    @classmethod
    def of_table(cls, frame: pd.DataFrame, rows: np.ndarray) -> "Ranges":
        bounds = {}
        for name in frame.select_dtypes(["number", "datetime"]):
            known = as_numbers(frame[name].iloc[rows].dropna())
            if len(known):
                bounds[name] = [float(known.min()), float(known.max())]
        return cls(bounds)

    @classmethod
    def of_array(cls, x: ArrayLike, names: list[str] | None) -> "Ranges":
        separate = len(x.shape) == 2 and (names is not None or x.shape[1] <= _SEPARATE)
        flat = (chunk.reshape(len(chunk), -1).astype("float32") for chunk in chunks(x))
        axis = 0 if separate else 1
        ends = [(chunk.min(axis), chunk.max(axis)) for chunk in flat]
        lows, highs = (
            (np.stack if separate else np.concatenate)(end) for end in zip(*ends, strict=True)
        )
        if not separate:
            contrast = float(np.median(highs - lows))
            return cls({"values": [float(lows.min()), float(highs.max())]}, contrast)
        names = names or [f"column {index}" for index in range(x.shape[1])]
        bounds = np.stack([lows.min(axis=0), highs.max(axis=0)], axis=1).tolist()
        return cls(dict(zip(names, bounds, strict=True)))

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
