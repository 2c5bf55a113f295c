"""A file that expands past a limit is refused before it is held. The limits are lowered here."""

import gzip
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from cmikeras._data import limits
from cmikeras._data.loading import load_task


@pytest.mark.parametrize(
    ("name", "piece", "limit"),
    [
        ("a.csv.gz", b"1," * 10**6, "bytes in a line"),
        ("a.jsonl.gz", b"1," * 10**6, "bytes in a line"),
        ("a.csv.gz", b"1," * 10**6 + b"\n", "columns"),
        ("a.csv.gz", (b"1," + b"a" * 997 + b"\n") * 2000, "bytes, once unpacked"),
    ],
    ids=["line", "json line", "columns", "bytes"],
)
def test_packed_text_is_measured_in_little_memory(tmp_path, monkeypatch, name, piece, limit):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 90_000_000)
    (tmp_path / name).write_bytes(gzip.compress(b"y,x\n") + gzip.compress(piece) * 50)
    tracemalloc.start()
    with pytest.raises(ValueError, match=f"over the limit for a table, [0-9,]+ {limit}"):
        load_task(tmp_path / name, target="y")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000_000


@pytest.mark.parametrize("nested", [False, True])
def test_a_parquet_string_counts_at_each_use(tmp_path, nested):
    words = pa.DictionaryArray.from_arrays(np.zeros(600, "int32"), ["word " * 200_000])
    cells = pa.ListArray.from_arrays([0, 600], words) if nested else words
    parquet.write_table(pa.table({"note": cells}), tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(ValueError, match=r"once unpacked. Received: at least 600,00"):
        load_task(tmp_path / "a.parquet", target="y")


def test_a_workbooks_merged_text_counts_in_each_cell(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 100_000)
    sheet = openpyxl.Workbook().active
    for row in [["y", "note"], [0, "word " * 1000], *[[1]] * 40]:
        sheet.append(row)
    sheet.merge_cells("B2:B42")
    sheet.parent.save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="once unpacked"):
        load_task(tmp_path / "a.xlsx", target="y")


def test_a_workbook_that_is_packed_too_well_is_not_parsed(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b"<si/>" * 10**6)
    with pytest.raises(ValueError, match="100 times its size"):
        load_task(tmp_path / "a.xlsx", target="y")


def test_an_arrays_shape_is_checked_before_its_values_are_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10, 10**8)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="100,000,000 values a row"):
        load_task(tmp_path / "a.npz", target="y")
