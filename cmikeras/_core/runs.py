"""A folder of finished runs, one JSON file each, found again by their settings."""

import contextlib
import hashlib
import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from cmikeras._core.files import atomic_path

FORMAT = 1

Json: TypeAlias = Any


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
