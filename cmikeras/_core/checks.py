"""Checks of scalar arguments, with the library's wording of errors."""

import math
import numbers
import random
from collections.abc import Collection
from typing import Any


def check_integer(name: str, value: Any, *, minimum: int = 1) -> int:
    """Return `value` as an int, if it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"`{name}` must be an integer. Received: {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"`{name}` must be at least {minimum}. Received: {value}.")
    return int(value)


def check_number(name: str, value: Any, *, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value` as a float, if it is finite and lies in `[low, high]`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a number. Received: {value!r}.")
    if not (math.isfinite(value) and low <= float(value) <= high):
        expected = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise ValueError(f"`{name}` must be a finite number, {expected}. Received: {value}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"`{name}` must be one of {list(choices)}. Received: {value!r}.")


def check_seed(seed: Any) -> int:
    """Return a 31-bit seed. `None` draws one, and follows `keras.utils.set_random_seed`."""
    if seed is None:
        return random.getrandbits(31)
    return check_integer("seed", seed, minimum=0) % 2**31
