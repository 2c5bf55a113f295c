"""JSON Lines: an object a line. A nested object gives columns such as "meta.site"."""

import collections
import io
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from cmikeras._data import limits
from cmikeras._data.text_files import count_lines, open_bytes

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def read_json_lines(path: Path, encoding: str | None) -> pd.DataFrame:
    """Indexed by line."""
    count, lines = count_lines(path, delimited=False), []
    columns = collections.defaultdict[str, dict[int, object]](dict)
    with io.TextIOWrapper(open_bytes(path), encoding or "utf-8-sig") as file:
        for line, text in enumerate(file, 1):
            if text.isspace():
                continue
            for name, value in _flat(_record(text, f"{path}, line {line}")):
                columns[name][line] = value
            lines.append(line)
            limits.check_table(str(path), rows=count, columns=len(columns))
    return pd.DataFrame({name: _column(cells, lines) for name, cells in columns.items()}, lines)


def _record(text: str, place: str) -> dict[str, object]:
    problem = repr(text.strip()[:60])
    try:
        record = json.loads(text.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        record, problem = None, f"{problem} ({getattr(error, 'msg', error)})"
    if not isinstance(record, dict):
        raise ValueError(
            f"{place} must hold one JSON object. Received: {problem}. Write JSON Lines, as "
            "`to_json(orient='records', lines=True)` does."
        )
    return record


def _flat(record: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif isinstance(value, list) and value and all(type(each) is float for each in value):
            yield prefix + name, np.array(value)  # A quarter of the memory.
        else:
            yield prefix + name, value


def _column(cells: dict[int, object], lines: list[int]) -> pd.Series:
    return pd.Series([cells.get(line) for line in lines], lines, object).infer_objects()
