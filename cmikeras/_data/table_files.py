"""A table's file, read by its extension, and measured before it is held."""

import codecs
import collections
import contextlib
import dataclasses
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from ftfy.fixes import fix_surrogates

from cmikeras._core.delimited import SEPARATORS, IsHeader, Sheet, read_delimited, unless_unicode
from cmikeras._data import limits
from cmikeras._data.sheets import UNCALCULATED, Expected, by_columns, open_worksheet
from cmikeras._data.tables import Table, from_frame

_JSON = (".jsonl", ".ndjson", ".json")
_DELIMITED = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data")
TABLE_SUFFIXES = (*_DELIMITED, *_JSON, ".gz", ".parquet", ".xlsx")
_DAMAGE = (
    EOFError,
    LookupError,
    SyntaxError,
    gzip.BadGzipFile,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
)
_BLOCK_BYTES = 2**20
_BINARY = (b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11", b"PAR1\x15")
_BYTES = {"BOOLEAN": 1, "INT_8": 1, "UINT_8": 1, "INT_16": 2, "UINT_16": 2, "INT64": 8, "DOUBLE": 8}


def is_parquet_folder(path: Path) -> bool:
    """As Spark and its kin write one table: in parts, beside marks such as `_SUCCESS`."""
    kinds = (file.suffix.lower() == ".parquet" for file in _parts(path))
    return next(kinds, False) and all(kinds)


def read_table(path: Path, expected: Expected | None = None, encoding: str | None = None) -> Table:
    """Without a header, which only numbers and image names may lack, columns are numbered."""
    is_header = expected.is_header if expected else None
    source, suffix = str(path), ".parquet" if path.is_dir() else path.suffix.lower()
    limits.check_table(source, size=path.stat().st_size)
    try:
        if suffix == ".parquet":
            return from_frame(_read_parquet(path), source)
        if suffix == ".xlsx":
            with open_worksheet(path, is_header) as sheet:
                return _without_uncalculated(by_columns(sheet, source, expected))
        if expected and expected.encoding and not encoding and not _is_unicode(path):
            encoding = expected.encoding
        if path.name.lower().removesuffix(".gz").endswith(_JSON):
            return _read_json(path, encoding or "utf-8")
        return by_columns(_open_delimited(path, encoding, is_header), source, expected)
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


# Text, packed with gzip or not


def _open_bytes(path: Path) -> io.BufferedReader | gzip.GzipFile:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _count_lines(path: Path, *, delimited: bool) -> int:
    """Refuse a file that is past a limit, in little memory."""
    size, lines = 0, 0
    for block in _blocks(path):
        signs = np.frombuffer(block, "uint8")
        feeds, returns = signs == ord("\n"), signs == ord("\r")
        size += len(block)
        lines += int(max(np.count_nonzero(feeds), np.count_nonzero(returns)))
        ends = np.concatenate([[0], np.flatnonzero(feeds | returns), [len(block)]])
        lengths = np.diff(ends)
        limits.check_table(str(path), size=size, rows=lines - 1, line=lengths.max())
        for at in np.flatnonzero(lengths >= limits.MAX_COLUMNS) if delimited else ():
            limits.check_table(str(path), columns=_width(block[ends[at] : ends[at + 1]]))
    return lines


def _open_delimited(path: Path, encoding: str | None, is_header: IsHeader | None) -> Sheet:
    source, lines = str(path), _count_lines(path, delimited=True)
    start = next(_blocks(path), b"")
    if start.startswith(_BINARY):
        raise ValueError(f"{path} is not text. Save it as CSV, or give it its true extension.")
    names: list[str] = []
    with contextlib.suppress(ValueError):  # The whole file's faults are reported below.
        if lines * limits.MAX_COLUMNS > limits.MAX_CELLS:
            names = read_delimited(start, source, encoding=encoding).names
    limits.check_table(source, rows=lines - 1, columns=len(names))
    with _open_bytes(path) as file:
        return read_delimited(file.read(), source, encoding=encoding, is_header=is_header)


def _blocks(path: Path) -> Iterator[bytes]:
    """Each ends with a line, unless that line is past the limit."""
    with _open_bytes(path) as file:
        while file.peek(1):
            yield file.read(_BLOCK_BYTES) + file.readline(limits.MAX_LINE_BYTES + 1)


def _width(line: bytes) -> int:
    unquoted = re.sub(rb'"[^"]*"', b"x", line)
    marks = max(unquoted.count(each) for each in SEPARATORS.encode())
    return marks + 1 if marks else len(unquoted.split(maxsplit=limits.MAX_COLUMNS))


def _is_unicode(path: Path) -> bool:
    """Whether the file shows it. One in plain ASCII does not."""
    block = next((each for each in _blocks(path) if not each.isascii()), b"")
    has_mark = block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return has_mark or (bool(block) and block.decode(errors="ignore").encode() == block)


# JSON


def _read_json(path: Path, encoding: str) -> Table:
    """An array of objects, or an object a line. A nested one gives columns such as "meta.site"."""
    source = str(path)
    is_array = next(_blocks(path), b"").lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith(b"[")
    count = 0 if is_array else _count_lines(path, delimited=False)
    unit, places = "row" if is_array else "line", []
    columns = collections.defaultdict[str, dict[int, object]](dict)
    for place, record in _json_array(path, encoding) if is_array else _json_lines(path, encoding):
        if not isinstance(record, dict):
            raise ValueError(
                f"{path}, {unit} {place} must hold one JSON object. Received: {record!r:.60}. "
                "Write an object for each row, as `to_json(orient='records')` does."
            )
        for name, value in _flat(record):
            columns[name][place] = value
        places.append(place)
        limits.check_table(source, rows=max(count, len(places)), columns=len(columns))
    frame = pd.DataFrame({name: _json_column(cells, places) for name, cells in columns.items()})
    table = from_frame(frame, source)
    return dataclasses.replace(
        table,
        frame=table.frame.set_axis(places),
        row_names=None,
        unit=unit,
        encoding=unless_unicode(encoding),
        is_json=True,
    )


def _json_array(path: Path, encoding: str) -> Iterator[tuple[int, object]]:
    content = bytearray()
    for block in _blocks(path):
        content += block
        limits.check_table(str(path), size=len(content))
    try:
        return enumerate(json.loads(content.decode(encoding).lstrip("\ufeff")))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} must hold one JSON array of objects ({error}).") from error


def _json_lines(path: Path, encoding: str) -> Iterator[tuple[int, object]]:
    """A line that is no JSON comes as its text."""
    with io.TextIOWrapper(_open_bytes(path), encoding) as file:
        for line, text in enumerate(file, 1):
            record = text = text.lstrip("\ufeff").strip()
            with contextlib.suppress(ValueError, RecursionError):
                record = json.loads(text)
            if text:
                yield line, record


def _flat(record: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif isinstance(value, list) and value and all(type(each) is float for each in value):
            yield prefix + name, np.array(value)  # A quarter of the memory.
        else:
            yield prefix + name, fix_surrogates(value) if isinstance(value, str) else value


def _json_column(cells: dict[int, object], places: list[int]) -> pd.Series:
    column = pd.Series([cells.get(place) for place in places], dtype=np.dtype(object))
    with contextlib.suppress(OverflowError, TypeError):
        if pd.api.types.infer_dtype(column) == "integer" and column.hasnans:
            return column.astype(pd.Int64Dtype())
    return column.infer_objects()


# Parquet


def _parts(folder: Path) -> Iterator[Path]:
    for file in folder.rglob("*"):
        is_hidden = any(part[0] in "._" for part in file.relative_to(folder).parts)
        if file.is_file() and not is_hidden:
            yield file


def _read_parquet(path: Path) -> pa.Table:
    """A folder such as `site=north` gives its parts that column."""
    from pyarrow import dataset, parquet

    size, rows = 0, 0
    for part in _parts(path) if path.is_dir() else [path]:
        metadata = parquet.read_metadata(part)
        rows += metadata.num_rows
        limits.check_table(str(path), rows=rows, columns=len(metadata.schema.to_arrow_schema()))
        size = _unpacked_size(part, metadata, size)
    if path.is_dir():
        return parquet.read_table(path, partitioning=dataset.partitioning(flavor="hive"))
    with parquet.ParquetFile(path, metadata=metadata) as file:
        return file.read()


def _unpacked_size(path: Path, metadata: Any, size: int) -> int:
    """Added to `size`. The file stores a repeated value only once."""
    from pyarrow import parquet

    source = str(path)
    for index, column in enumerate(metadata.schema):
        groups = range(metadata.num_row_groups)
        chunks = [metadata.row_group(group).column(index) for group in groups]
        width = _BYTES.get(column.converted_type) or _BYTES.get(column.physical_type, 4)
        values = max(width, column.length or 0) * sum(chunk.num_values for chunk in chunks)
        stored = sum(chunk.total_uncompressed_size for chunk in chunks)
        limits.check_table(source, size=size + max(values, stored))
        size += values
        if column.physical_type != "BYTE_ARRAY":
            continue
        # Strings that are stored as differences cannot be read as a dictionary.
        as_differences = any("DELTA" in each for chunk in chunks for each in chunk.encodings)
        coded = [] if as_differences else [column.path]
        with parquet.ParquetFile(path, metadata=metadata, read_dictionary=coded) as file:
            for batch in file.iter_batches(2**16 if coded else 64, columns=[column.path]):
                size += sum(map(_decoded_bytes, batch.columns))
                limits.check_table(source, size=size)
    return size


def _decoded_bytes(array: Any) -> int:
    if pa.types.is_struct(array.type):
        return sum(map(_decoded_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _decoded_bytes(array.values)
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    return array.nbytes
