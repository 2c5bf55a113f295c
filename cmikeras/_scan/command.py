"""The call of `compare` that would cure a finding."""

import os
import shlex
from typing import Any

from cmikeras._core.types import Config

_POSITIONAL = ("data", "labels")


def compare_command(options: Config, nuisance: str) -> str:
    """A shell command if all the options can be typed, and else Python.

    >>> compare_command({"data": "my rows.csv", "target": "ill", "text": None}, "term:no one")
    "cmikeras compare 'my rows.csv' --target ill --nuisance 'term:no one'"
    >>> compare_command({"data": [[0.5]], "labels": {"ill": [1]}, "target": "ill"}, "site")
    "cmikeras.compare(data, labels, target='ill', nuisance='site')"
    """
    given = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in (options | {"nuisance": nuisance}).items()
        if value is not None
    }
    words = {name: _as_word(name, value) for name, value in given.items()}
    if None in words.values():
        return f"cmikeras.compare({', '.join(_in_python(*each) for each in given.items())})"
    parts = ["cmikeras compare"]
    for name, word in words.items():
        flag, word = "--" + name.replace("_", "-"), str(word)
        if name == "data":
            parts.append(shlex.quote("./" * word.startswith("-") + word))
        elif given[name] is True:
            parts.append(flag)
        else:
            parts.append(flag + ("=" if word.startswith("-") else " ") + shlex.quote(word))
    return " ".join(parts)


def _is_names(name: str, value: object) -> bool:
    is_list = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    return is_list and name not in (*_POSITIONAL, "split")


def _as_word(name: str, value: Any) -> str | None:
    """None for what the command cannot take. It splits lists of columns at their commas."""
    if name in ("target", "nuisance", "text", "ignore", "verbatim"):
        names = [value] if isinstance(value, str) else list(value)
        return None if any("," in each for each in names) else ",".join(names)
    return str(value) if isinstance(value, str | int) and value is not False else None


def _in_python(name: str, value: object) -> str:
    shown = repr(value) if isinstance(value, str | int) or _is_names(name, value) else name
    return shown if name in _POSITIONAL else f"{name}={shown}"
