"""A Parquet file, measured before it is read: it stores a repeated value only once."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cmikeras._data import limits

_BYTES = {"BOOLEAN": 1, "INT_8": 1, "UINT_8": 1, "INT_16": 2, "UINT_16": 2, "INT64": 8, "DOUBLE": 8}


def read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    source, metadata = str(path), parquet.read_metadata(path)
    columns = len(metadata.schema.to_arrow_schema())
    limits.check_table(source, rows=metadata.num_rows, columns=columns)
    size = 0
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
    with parquet.ParquetFile(path, metadata=metadata) as file:
        return file.read().to_pandas()


def _decoded_bytes(array: Any) -> int:
    if pa.types.is_struct(array.type):
        return sum(map(_decoded_bytes, array.flatten()))
    if pa.types.is_nested(array.type):
        return _decoded_bytes(array.values)
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    return array.nbytes
