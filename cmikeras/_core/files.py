"""The cache folder, and writes that a kill cannot leave half done."""

import contextlib
import errno
import glob
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from cmikeras._core.types import FilePath


def cache_dir() -> Path:
    """The folder named by `CMIKERAS_CACHE`, or the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("CMIKERAS_CACHE") or platformdirs.user_cache_dir("cmikeras"))


@contextlib.contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name with the same suffix, whose file or folder then becomes `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary, start = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}"), time.time()
    try:
        yield temporary
        if temporary.is_dir():
            _remove(path)
        else:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise full_disk(path) from error
    finally:
        _remove(temporary)
    remove_leftovers(path.parent, start, glob.escape(path.name))


def full_disk(path: Path) -> OSError:
    message = f"The disk is full, so {path} was not written. Free some space, and try again"
    return OSError(errno.ENOSPC, f"{message}: what was there before is unchanged.")


def remove_leftovers(folder: Path, before: float, pattern: str = "*") -> None:
    """Remove what killed writers left. Anything touched since `before` may belong to a live one."""
    for path in folder.glob(f".partial-*-{pattern}"):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime <= before:
                _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def existing_path(value: FilePath, argument: str) -> Path:
    path = Path(value).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{argument} is {str(value)!r}, which does not exist.")
    return path
