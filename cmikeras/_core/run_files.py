"""A finished run whose result is a file."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

from cmikeras._core.files import atomic_path
from cmikeras._core.runs import Json, run_key, run_once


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
