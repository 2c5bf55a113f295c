"""The cache folder, and writes that a kill cannot leave half done."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """The folder named by `CMIKERAS_CACHE`, or the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("CMIKERAS_CACHE") or platformdirs.user_cache_dir("cmikeras"))


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary file name with the same suffix, which becomes `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
