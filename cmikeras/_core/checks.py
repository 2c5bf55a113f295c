"""Checks of arguments, with the library's wording of errors."""

import math
import numbers
import random
from collections.abc import Collection, Iterable, Sequence
from typing import Any

Names = str | Sequence[str] | None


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


# Roles. A target is predicted and scored. A nuisance only helps to form the groups.


def as_names(argument: str, value: Names) -> list[str] | None:
    """One name or several, as a list."""
    if value is None:
        return None
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(
            f"`{argument}` must be a name or a list of names. Received: {value!r:.200}."
        )
    return list(map(str, names))


def check_roles(targets: Sequence[str], nuisances: Sequence[str]) -> None:
    if not targets:
        raise ValueError(
            "`target` must name what to predict. Received: no target, and the nuisances "
            f"{list(nuisances)}."
        )
    both = [name for name in targets if name in nuisances]
    if both:
        raise ValueError(
            f"`target` and `nuisance` must differ. Received: {both[0]!r} as both. A target is "
            "predicted, and a nuisance is what the model should not lean on."
        )
    if len({*targets, *nuisances}) < len(targets) + len(nuisances):
        raise ValueError(f"Name each label once. Received: {[*targets, *nuisances]}.")


def assign_roles(
    labelled: Collection[str], predicted: Iterable[str], target: Names, nuisance: Names
) -> tuple[list[str], list[str]]:
    """The targets and nuisances among labels. By default: those predicted, and all the others."""
    targets, nuisances = as_names("target", target), as_names("nuisance", nuisance)
    if targets is None:
        targets = [name for name in predicted if name not in (nuisances or ())]
    if nuisances is None:
        nuisances = [name for name in labelled if name not in targets]
    check_roles(targets, nuisances)
    unknown = [name for name in targets + nuisances if name not in labelled]
    if unknown:
        raise ValueError(
            f"Targets, nuisances and predictions must be among the labels {list(labelled)}. "
            f"Received: the unknown {unknown}."
        )
    return targets, nuisances
