"""A folder of finished runs, one JSON file each, found again by their settings and their code."""

import contextlib
import dis
import functools
import hashlib
import importlib.util
import inspect
import json
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from cmikeras._core.files import atomic_path

FORMAT = 1

Json: TypeAlias = Any

_PLAIN = (type(None), int, float, complex, str, bytes, range, slice, PurePath, np.generic)
_WRITERS = {"append", "extend", "add", "update", "setdefault", "pop", "clear", "insert"}


def fingerprint(*arrays: np.ndarray) -> str:
    """A short digest of arrays, for settings that must change when the data does."""
    digest = hashlib.sha256()
    for array in arrays:
        if array.dtype.hasobject:
            raise TypeError("An array of Python objects cannot identify a run. Give it a dtype.")
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        rows = np.atleast_1d(array)
        for start in range(0, len(rows), 1024):  # In pieces, since it may be a memory map.
            digest.update(rows[start : start + 1024].tobytes())
    return digest.hexdigest()[:16]


def _encode(value: object, array: Callable[[np.ndarray], object]) -> str:
    def convert(item: object) -> object:
        if isinstance(item, np.ndarray):
            return array(item)
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, Path):
            return str(item)
        raise TypeError(
            "A run's settings and results must be numbers, strings, None, arrays, or lists and "
            f"dicts of those. Received: {item!r}."
        )

    return json.dumps(value, default=convert)


def run_key(settings: Mapping[str, object]) -> str:
    """The name of a run. Order counts inside a setting, as in `attributes`, not between them."""
    return hashlib.sha256(_encode(sorted(settings.items()), fingerprint).encode()).hexdigest()[:24]


def run_once(
    directory: Path | None,
    settings: Mapping[str, object],
    run: Callable[[], object],
    is_whole: Callable[[Json], bool] = lambda result: True,
    *,
    code: str | None = None,
) -> Json:
    """Return the stored result for `settings`, or call `run` and store what it returns.

    The result always comes back as JSON would give it, so a resumed job equals a fresh one.
    `is_whole` checks a stored result, and any files that belong to it. A result of other `code`
    is kept, but not returned.
    """
    if directory is None:
        return json.loads(_encode(run(), np.ndarray.tolist))
    uncoded = directory / f"{run_key(settings)}.json"
    settings = {**settings, "(code)": code} if code else settings
    path = directory / f"{run_key(settings)}.json"
    record = _read(path, is_whole)
    if record is None and code:
        record = _adopt(uncoded, is_whole, code)
    if record is not None:
        return record["result"]
    directory.mkdir(parents=True, exist_ok=True)  # An unusable folder fails before the work.
    record = {
        "format": FORMAT,
        "settings": json.loads(_encode(dict(settings), fingerprint)),
        "result": json.loads(_encode(run(), np.ndarray.tolist)),
    }
    _write(path, record)
    return record["result"]


def _adopt(path: Path, is_whole: Callable[[Json], bool], code: str) -> Json | None:
    """A run that was stored without its code belongs to the first code that asks for it."""
    record = _read(path, is_whole)
    if record is not None and "code" not in record:
        record["code"] = code
        with contextlib.suppress(OSError):  # The folder may be read-only.
            _write(path, record)
    return record if record is not None and record["code"] == code else None


def _write(path: Path, record: Json) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(record), encoding="utf-8")


def _read(path: Path, is_whole: Callable[[Json], bool]) -> Json | None:
    if not path.exists():
        return None
    later = False
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError, FileNotFoundError):
        record = json.loads(path.read_bytes())
        later = "result" in record and record["format"] > FORMAT
        if not later and run_key(record["settings"]) == path.stem and is_whole(record["result"]):
            return record
    if later:
        raise ValueError(
            f"{path} has format {record['format']}, from a later cmikeras. Upgrade to read it."
        )
    warnings.warn(f"The run in {path} is damaged or foreign, so it is repeated.", stacklevel=3)
    return None


def file_once(
    directory: Path, settings: Mapping[str, object], suffix: str, write: Callable[[Path], Json]
) -> tuple[Path, Json]:
    """The file for `settings`, and what `write` returned when it made it.

    A file that lacks its recorded checksum is made again.
    """
    path = (directory / run_key(settings)).with_suffix(suffix)

    def run() -> Json:
        with atomic_path(path) as temporary:
            return {"about": write(temporary), "sha256": _sha256(temporary)}

    found = run_once(directory, settings, run, lambda result: result["sha256"] == _sha256(path))
    return path, found["about"]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# A digest of what a function does, which a new process finds again and any edit changes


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
