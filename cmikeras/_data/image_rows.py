"""Image files as rows of pixels, which are decoded only when they are new or needed."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL
from tqdm import tqdm

from cmikeras._data.images import LISTED, decode
from cmikeras._data.rows import DiskRows, row_digest
from cmikeras._data.store import Store, open_store

_AT_ONCE = 256
_RECIPE = 3  # Raise it when decoding changes, so that no cached digest is reused.


class ImageRows:
    """`rows[index]` gives uint8 pixels, and `digests` identifies each row's pixels without them.

    The digest of an unchanged file comes from the cache. Any other file is decoded at once, so
    that those which cannot be read are listed before the work starts.
    """

    dtype = np.dtype("uint8")

    def __init__(
        self,
        paths: Sequence[str],
        shape: tuple[int, ...],
        white: float | None,
        progress: bool,
        *,
        legacy: bool = False,
    ) -> None:
        """`legacy` is for models before format 5: it crops the centre, and inverts no TIFF."""
        self.shape = (len(paths), *shape)
        self._paths, self._white, self._legacy = paths, white, legacy
        self._pixels, self._places = DiskRows(shape), np.full(len(paths), -1)
        self._lock = threading.Lock()
        stamps = [self._stamp(path) for path in paths]
        with open_store("images") as store:
            self.digests = [store.get(stamp) or b"" for stamp in stamps]
            self._read_new(stamps, store, progress)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def digest(self) -> str:
        """Of all rows."""
        return hashlib.sha256(b"".join(self.digests)).hexdigest()[:16]

    def __getitem__(self, index: np.ndarray) -> np.ndarray:
        with self._lock:
            absent = np.unique(np.asarray(index)[self._places[index] < 0])
            for _ in self._decode(absent.tolist()):
                pass
        return self._pixels[self._places[index]]

    def _stamp(self, path: str) -> bytes:
        """Changes whenever the file, or the way to decode it, does."""
        facts: list[object] = [path, self.shape[1:], self._white, self._legacy]
        facts += [PIL.__version__, _RECIPE]
        with contextlib.suppress(OSError, ValueError):  # Decoding reports it.
            status = Path(path).stat()
            facts += [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        return hashlib.sha256(repr(facts).encode()).digest()[:16]

    def _read_new(self, stamps: list[bytes], store: Store, progress: bool) -> None:
        new = [row for row, digest in enumerate(self.digests) if not digest]
        quiet = not (progress and new) or None
        bar = tqdm(self._decode(new), "Reading images", len(new), leave=False, disable=quiet)
        for row, pixels in bar:
            self.digests[row] = row_digest(pixels)
        store.put((stamps[row], self.digests[row]) for row in new)

    def _decode(self, rows: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Decode these rows to disk, or list the files that cannot be."""

        def attempt(row: int) -> np.ndarray | str:
            return decode(self._paths[row], self.shape[1:], self._white, self._legacy)

        problems = []
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for start in range(0, len(rows), _AT_ONCE):
                some = rows[start : start + _AT_ONCE]
                for row, result in zip(some, pool.map(attempt, some), strict=True):
                    if isinstance(result, str):
                        problems.append(f"{self._paths[row]}: {result}")
                    elif not problems:
                        self._places[row] = len(self._pixels)
                        self._pixels.append(result)
                        yield row, result
        if problems:
            more = [f"and {len(problems) - LISTED:,} more"] if len(problems) > LISTED else []
            raise OSError(
                f"{len(problems):,} of {len(self):,} images cannot be read. Restore them, or leave "
                "them out:\n  " + "\n  ".join(problems[:LISTED] + more)
            )
