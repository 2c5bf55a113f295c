"""Values by key, in a file of the cache folder that survives a kill."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator

from cmikeras._core.files import cache_dir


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
