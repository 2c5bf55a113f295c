"""The images in a folder, and the file that each row of a label table names."""

import collections
import os
import posixpath
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from cmikeras._core.delimited import is_image
from cmikeras._data.cells import cell_text, spellings
from cmikeras._data.images import LISTED
from cmikeras._data.tables import INDEX, Table, image_columns

_FILE_COLUMNS = ("file", "filename", "file_name", "file name", "path", "filepath", "image", "img")
_REPORT = {"report.html", "model.keras"}

_Files = dict[str, list[str]]  # The listed files that a name can mean.


def list_images(folder: Path) -> list[str]:
    """The images at any depth, relative to `folder`, sorted. Hidden ones are left out.

    Links to folders are followed last, so that no folder is listed twice.
    """
    names, starts = [], [folder]
    seen = set(folder.resolve().parents)
    for start in starts:
        for parent, folders, files in os.walk(start):
            real = Path(parent).resolve()
            if real in seen or (parent != str(folder) and _REPORT.issubset(files)):
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            starts += [Path(parent, name) for name in folders if Path(parent, name).is_symlink()]
            prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
            names += [prefix + name for name in files if is_image(name) and name[0] != "."]
    return sorted(names)


def locate_images(
    folder: Path, table: Table, ignored: Collection[str]
) -> tuple[str, list[str | None]]:
    """The column that names most of the folder's images, and each row's file if it is there."""
    listed, named = list_images(folder), table.find(*_FILE_COLUMNS, "image_id", "id")
    columns = [name for name in image_columns(table) if name not in ignored]
    if not columns:
        stems = [name for name in _stem_columns(table, listed) if name not in (*ignored, named)]
        columns = [named, *stems] if named else stems
    located = {name: _locate(folder, listed, table, name) for name in columns}
    found = {name: len(set(paths) - {None}) for name, paths in located.items()}
    best = [name for name in columns if found[name] == max(found.values())]
    if not best or (named not in best and any(located[n] != located[best[0]] for n in best)):
        raise ValueError(
            f"{table.source} must have one column of image names. Call it 'file'. "
            f"Received: {best or list(table.frame.columns)[:50]}."
        )
    column = named if named in best else best[0]
    if not found[column]:
        raise FileNotFoundError(
            f"No image in column {column!r} of {table.source} is in {folder}. It names "
            f"{table[column].iloc[0]!r}, and the folder holds {listed[:3] or 'no images'}."
        )
    return column, located[column]


def find_images(
    folder: Path, table: Table, ignored: Collection[str], notes: list[str]
) -> tuple[str, dict[str, int]]:
    """That column, and the row of each file to train on."""
    (column, paths), rows = locate_images(folder, table, ignored), dict[str, int]()
    # A few absent files are a fault, which reading them reports. Many are a part of a data set.
    strict = paths.count(None) <= min(LISTED, len(paths) / 50)
    for row, path in enumerate(paths):
        if strict and not path and cell_text(table[column].iloc[row]):
            path = str(folder / cell_text(table[column].iloc[row]))
        if path and rows.setdefault(path, row) != row:
            raise ValueError(
                f"{table.place(row)} names {table[column].iloc[row]!r} again, after "
                f"{table.frame.index[rows[path]]}. List each image once, or it could be both "
                "trained and tested on."
            )
    path, row = next(iter(rows.items()))
    written = _tidy(table[column].iloc[row])
    if _loose(posixpath.dirname(written)) not in _loose(Path(path).as_posix()):
        notes.append(f"{table.source} was written for another root: {written!r} is read as {path}.")
    return column, rows


def _stem_columns(table: Table, listed: list[str]) -> Iterator[str]:
    """The columns that tell the rows apart, and name some image without its extension."""
    stems = {_loose(PurePosixPath(name).stem) for name in listed}
    for name in table.usable:
        if name == INDEX and cell_text(table[name].iloc[0]).isdigit():  # It only counts the rows.
            continue
        texts = spellings(table[name])[1]
        bare = (_loose(_tail(_tidy(text), 1)) for text in texts)
        if 2 * len(texts) > len(table.frame) and not stems.isdisjoint(bare):
            yield name


def _locate(folder: Path, listed: list[str], table: Table, column: str) -> list[str | None]:
    """By the first way of reading the names that finds any file."""
    names, exact = [_tidy(cell) for cell in table[column].tolist()], set(listed)
    # Paths, as strings: a Path for each of 200,000 rows takes seconds.
    root = str(folder / "x").removesuffix("x")

    def locate(name: str, find: Callable[[str], list[str] | None]) -> str | None:
        if name in exact:
            return root + name.replace("/", os.sep)
        if os.path.isfile(os.path.join(root, name)):  # noqa: PTH113, PTH118
            return str(folder / name)
        matches = find(_loose(name))
        if matches and len(matches) > 1:
            raise ValueError(f"{name!r} in {table.source} could be any of {matches}. Spell it out.")
        return str(folder / matches[0]) if matches else None

    for find in _readings(folder, listed):
        paths = [locate(name, find) for name in names]
        if any(paths):
            break
    return paths


def _readings(folder: Path, listed: list[str]) -> Iterator[Callable[[str], list[str] | None]]:
    whole, above = _index(listed, 0), f"/{_loose(folder.resolve().name)}/"
    # The name is relative to the folder, or starts above it, as in C:\data\photos\a.png.
    yield lambda name: whole.get(name) or whole.get(f"/{name}".partition(above)[2])
    # It starts at another root.
    yield lambda name: next(filter(None, map(whole.get, _tails(name))), None)
    # The images lie in folders further down. All rows must agree on equally many last parts.
    for depth in range(max((name.count("/") for name in listed), default=0), 0, -1):
        ends = _index(listed, depth)
        yield lambda name, ends=ends, depth=depth: ends.get(_tail(name, depth))  # type: ignore[misc]


def _index(listed: Iterable[str], depth: int) -> _Files:
    """By the last `depth` parts of their paths, or by all for 0; with the extension and without."""
    files: _Files = collections.defaultdict(list)
    for name in listed:
        key = _loose(_tail(name, depth))
        files[key].append(name)
        files[key.rpartition(".")[0]].append(name)
    return files


def _tail(name: str, depth: int) -> str:
    return "/".join(name.split("/")[-depth:])


def _tails(name: str) -> Iterator[str]:
    """The longest first."""
    return (_tail(name, depth) for depth in range(name.count("/"), 0, -1))


def _tidy(cell: object) -> str:
    return posixpath.normpath(cell_text(cell).replace("\\", "/"))


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
