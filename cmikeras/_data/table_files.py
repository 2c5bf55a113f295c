"""A table's file, read by its extension."""

import dataclasses
import gzip
import zipfile
import zlib
from pathlib import Path

import pyarrow as pa

from cmikeras._data import limits
from cmikeras._data.json_lines import JSON_SUFFIXES, read_json_lines
from cmikeras._data.parquet import read_parquet
from cmikeras._data.sheets import Expected, by_columns
from cmikeras._data.tables import Table, from_frame
from cmikeras._data.text_files import open_delimited
from cmikeras._data.workbooks import UNCALCULATED, open_worksheet

_DELIMITED = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data")
TABLE_SUFFIXES = (*_DELIMITED, *JSON_SUFFIXES, ".gz", ".parquet", ".xlsx")
_DAMAGE = (
    EOFError,
    LookupError,
    SyntaxError,
    gzip.BadGzipFile,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
)


def read_table(path: Path, expected: Expected | None = None, encoding: str | None = None) -> Table:
    """Without a header, which only numbers and image names may lack, columns are numbered."""
    is_header = expected.is_header if expected else None
    source, suffix = str(path), path.suffix.lower()
    limits.check_table(source, size=path.stat().st_size)
    try:
        if suffix == ".parquet":
            return from_frame(read_parquet(path), source)
        if suffix == ".xlsx":
            with open_worksheet(path, is_header) as sheet:
                return _without_uncalculated(by_columns(sheet, source, expected))
        if path.name.lower().removesuffix(".gz").endswith(JSON_SUFFIXES):
            frame = read_json_lines(path, encoding)
            table = from_frame(frame.reset_index(drop=True), source)
            by_line = table.frame.set_axis(frame.index)
            return dataclasses.replace(table, frame=by_line, row_names=None, unit="line")
        return by_columns(open_delimited(path, encoding, is_header), source, expected)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is damaged, or in another encoding ({error}). Give `encoding` (--encoding)."
        ) from error
    except _DAMAGE as error:
        raise ValueError(
            f"{path} is damaged, or no {suffix} file ({error}). Save it again."
        ) from error


def _without_uncalculated(table: Table) -> Table:
    faults = dict(table.faults)
    for name, cells in table.frame.items():
        found = (cells == UNCALCULATED).to_numpy(bool)
        if found.any():
            faults[name] = (
                f"{table.place(found.argmax())}: {name!r} holds a formula that was never "
                "calculated. Open the file in a spreadsheet program and save it, or name the "
                "column in `ignore` (--ignore)."
            )
    return dataclasses.replace(table, faults=faults)
