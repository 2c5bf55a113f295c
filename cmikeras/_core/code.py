"""A digest of what a function does, which a new process finds again and any edit changes."""

import contextlib
import dis
import functools
import hashlib
import importlib.util
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from cmikeras._core.runs import fingerprint

_PLAIN = (type(None), int, float, complex, str, bytes, range, slice, PurePath, np.generic)
_WRITERS = {"append", "extend", "add", "update", "setdefault", "pop", "clear", "insert"}


def code_digest(run: object) -> str:
    """Of `run` and all that it names. A library counts by its version, and is not read."""
    return hashlib.sha256(repr(_describe(run, {})).encode()).hexdigest()[:16]


def _describe(value: Any, seen: dict[int, tuple[int, object]]) -> object:
    """`value` as plain data. `seen` keeps what it has met alive, so that no id comes twice."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(value)  # A cell of an object column may be a list, which has no hash.
        cells = frame.astype(dict.fromkeys(frame.select_dtypes(object), str))
        return repr(list(cells)), fingerprint(pd.util.hash_pandas_object(cells).to_numpy())
    if isinstance(value, np.ndarray):
        return _describe(value.tolist(), seen) if value.dtype.hasobject else fingerprint(value)
    if isinstance(value, set | frozenset):  # Their order differs between processes.
        return sorted(repr(_describe(each, {})) for each in value)
    if id(value) in seen:
        return seen[id(value)][0]
    if not isinstance(value, tuple):  # Whether equal tuples are one object is up to Python.
        seen[id(value)] = len(seen), value
    return [_describe(part, seen) for part in _parts(value)]


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, property | functools.cached_property):
        yield value.fget if isinstance(value, property) else value.func
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, types.ModuleType):
        yield from (value.__name__, _library(value.__name__))
    elif inspect.isroutine(value) or inspect.isclass(value):
        yield from _definition(value)
    else:
        yield type(value)
        own = getattr(value, "__dict__", {})
        yield own.get("__wrapped__") if _library(type(value).__module__) else own


def _definition(value: Any) -> Iterator[object]:
    yield getattr(value, "__wrapped__", None)
    library = _library(getattr(value, "__module__", None) or "")
    if library or not isinstance(value, type | types.FunctionType):
        yield from (getattr(value, "__qualname__", None), library)
    elif isinstance(value, type):
        yield value.__bases__
        for name, member in vars(value).items():
            if not name.startswith("__") or inspect.isfunction(member):
                yield from (name, member)
    else:
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        yield from _read_by(value)


def _read_by(function: types.FunctionType) -> Iterator[object]:
    """The values that a function names, but for those that it writes to, such as a log."""
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is empty until its name is assigned.
            scope[name] = cell.cell_contents
    steps, read, written = list(_steps(function.__code__)), {}, set()
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            yield _source(step.argval.partition(".")[0])
        elif step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            written.add(step.argval)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval in scope:
            name, value = step.argval, scope[step.argval]
            after = steps[at + 1 : at + 5]
            if isinstance(value, list | dict | set) and _writes(after):
                written.add(name)
            for each in after:  # `module.function` stands for that function.
                if not isinstance(value, types.ModuleType) or _library(value.__name__):
                    break
                name, value = f"{name}.{each.argval}", getattr(value, str(each.argval), None)
            read[name] = value
    yield from (value for name, value in read.items() if name not in written)


def _writes(after: list[dis.Instruction]) -> bool:
    """Whether the steps after a container's name are `.append`, `[key] =` or `[key] +=`."""
    is_call = after[0].opname in ("LOAD_ATTR", "LOAD_METHOD") and after[0].argval in _WRITERS
    return is_call or any(each.opname in ("STORE_SUBSCR", "COPY") for each in after[1:2])


def _steps(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _steps(each)


def _library(module: str) -> str | None:
    """The edition of the library that a loaded module is part of. None for the user's own."""
    name = module.partition(".")[0]
    package = sys.modules.get(name)
    if name == "cmikeras":
        return _own_source()
    if name in sys.stdlib_module_names or _is_installed(getattr(package, "__file__", None)):
        return f"{name} {getattr(package, '__version__', '')}"
    return None


def _is_installed(file: str | None) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(file or "").parts))


@functools.cache
def _own_source() -> str:
    return _digest(Path(__file__).parents[1])


def _source(name: str) -> str | None:
    """Of a package that a function imports. Importing it here could come too early."""
    spec = importlib.util.find_spec(name) if name not in ("", "__main__") else None
    if spec is None or name in sys.stdlib_module_names:
        return None
    place = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return None if place is None or _is_installed(place) else _digest(Path(place))


def _digest(place: Path) -> str:
    files = sorted(place.rglob("*.py")) if place.is_dir() else [place]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()
