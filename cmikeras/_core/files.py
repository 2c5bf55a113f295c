"""The cache folder, and writes that lose nothing: not to a kill, another job or a slip."""

import contextlib
import errno
import glob
import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import platformdirs

from cmikeras._core.types import FilePath


def cache_dir() -> Path:
    """The folder named by `CMIKERAS_CACHE`, or the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("CMIKERAS_CACHE") or platformdirs.user_cache_dir("cmikeras"))


@contextlib.contextmanager
def atomic_path(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary name with the same suffix, whose file or folder then becomes `path`.

    Without `overwrite`, a file that has appeared there meanwhile stays, and this one is refused.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary, start = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}"), time.time()
    try:
        yield temporary
        if not overwrite and path.exists():
            raise file_exists(path)
        if temporary.is_dir():
            _remove(path)
        else:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            if not overwrite:
                path.touch(exist_ok=False)  # Only one of several jobs can create it.
        temporary.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise full_disk(path) from error
    finally:
        _remove(temporary)
    remove_leftovers(path.parent, start, glob.escape(path.name))


@contextlib.contextmanager
def atomic_files(
    folder: Path, names: Iterable[str], *, overwrite: bool
) -> Iterator[dict[str, Path]]:
    """Yield a temporary path for each name. They take those names once all have been written.

    Jobs take the names in the same order, so of two that finish together without `overwrite`, the
    second is refused at the first name and replaces nothing.
    """
    with contextlib.ExitStack() as stack:
        yield {
            name: stack.enter_context(atomic_path(folder / name, overwrite=overwrite))
            for name in names
        }


def refuse_inputs(outputs: Iterable[Path], *inputs: object) -> None:
    """Raise if an output is one of the `inputs`, under any name or link.

    An input is a path or a list of paths. Anything else, such as a DataFrame, is passed over.
    """
    for output in filter(Path.exists, outputs):
        for value in inputs:
            listed = value if isinstance(value, list | tuple) else [value]
            if any(_is_same_file(output, each) for each in listed):
                raise ValueError(
                    f"{output} is an input of this call, and its output would replace it. "
                    "Choose another place to write to."
                )


def _is_same_file(path: Path, value: object) -> bool:
    try:
        return isinstance(value, str | os.PathLike) and path.samefile(Path(value).expanduser())
    except (OSError, ValueError, RuntimeError):  # The string is a text, or a column's name.
        return False


def file_exists(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} exists. Replace it with `overwrite=True` (--overwrite).")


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


# Values by key, in a file of the cache folder that survives a kill


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, value BLOB)")

    def get(self, key: bytes) -> bytes | None:
        found = self._connection.execute("SELECT value FROM rows WHERE key = ?", (key,)).fetchone()
        return found[0] if found else None

    def put(self, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        with self._connection:
            self._connection.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", pairs)


@contextlib.contextmanager
def open_store(name: str | None) -> Iterator[Store]:
    """Without a name, it is gone once it is closed."""
    path = cache_dir() / f"{name}.sqlite"
    if name:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path if name else "", timeout=60)) as connection:
            yield Store(connection)
    except sqlite3.DatabaseError as error:
        raise OSError(
            f"The cache {path} cannot be used: {error}. Delete that file, or name another folder "
            "in CMIKERAS_CACHE."
        ) from error
