"""Small files that expand past a limit: the time and the memory that each refusal takes.

python tests/benchmarks/expanding_files.py

Each file is written, and then read, in a process of its own. The imports are not counted.
"""

import gzip
import io
import multiprocessing
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
from memory import peak_megabytes
from pyarrow import parquet

from cmikeras._data.loading import load_task

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


def packed(path, head, piece, count):
    """gzip members may follow one another, so the piece is packed only once."""
    path.write_bytes(gzip.compress(head) + gzip.compress(piece) * count)


def workbook(path, rows, strings=(), after=""):
    blank = io.BytesIO()
    openpyxl.Workbook().save(blank)
    with zipfile.ZipFile(blank) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    head = '<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'
    sheet = f'<worksheet xmlns="{MAIN}"><sheetData>{head}{rows}</sheetData>{after}</worksheet>'
    shared = "".join(f"<si><t>{each}</t></si>" for each in ("y", "note", *strings))
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    entry = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
    parts["xl/worksheets/sheet1.xml"] = sheet
    parts["xl/sharedStrings.xml"] = f'<sst xmlns="{MAIN}">{shared}</sst>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", entry)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def columnar(path, kind):
    words = pa.DictionaryArray.from_arrays(np.zeros(5000, "int32"), ["word " * 200_000])
    if kind == "string":
        parquet.write_table(pa.table({"note": words}), path, store_schema=False)
        return
    zeros = pa.table({"vector": pa.FixedSizeListArray.from_arrays(np.zeros(10**7), 10**6)})
    with parquet.ParquetWriter(path, zeros.schema) as writer:
        for _ in range(7):
            writer.write_table(zeros)


def arrays(path):
    np.savez_compressed(path, x=np.broadcast_to(np.uint8(0), (6, 10**8)))


TEXT_ROW = '<row><c><v>1</v></c><c t="s"><v>2</v></c></row>'
FILES = {
    "one line.csv.gz": lambda path: packed(path, b"y,x\n", b"1," * 10**6, 100),
    "wide lines.csv.gz": lambda path: packed(path, b"y,x\n", b"1," * 10**6 + b"\n", 200),
    "rows.csv.gz": lambda path: packed(path, b"y,x\n", b"1,2\n" * 10**6, 100),
    "bytes.csv.gz": lambda path: packed(path, b"y,x\n", (b"1," + b"a" * 997 + b"\n") * 1000, 2000),
    "cells.csv.gz": lambda path: packed(
        path,
        ",".join(f"c{n}" for n in range(240)).encode(),
        (b"\n1" + b",1" * 200 + b"," * 39) * 1050,
        1000,
    ),
    "one line.jsonl.gz": lambda path: packed(path, b'{"y": [', b"1," * 10**6, 200),
    "keys.jsonl.gz": lambda path: packed(
        path, "".join(f'{{"k{n}": 1}}\n' for n in range(90_000)).encode(), b"", 0
    ),
    "shared string.xlsx": lambda path: workbook(path, TEXT_ROW * 40_000, ["word " * 6400]),
    "rows.xlsx": lambda path: workbook(path, TEXT_ROW * 2_000_000, ["word"]),
    "merged.xlsx": lambda path: workbook(
        path,
        TEXT_ROW * 40_000,
        ["word " * 2000],
        '<mergeCells><mergeCell ref="B2:XFD40001"/></mergeCells>',
    ),
    "string.parquet": lambda path: columnar(path, "string"),
    "lists.parquet": lambda path: columnar(path, "lists"),
    "rows.npz": arrays,
}


def refuse(path):
    start, before = time.process_time(), peak_megabytes()
    try:
        load_task(path, target="y")
        sys.exit(f"{path.name} was not refused")
    except ValueError as error:
        seconds, megabytes = time.process_time() - start, peak_megabytes() - before
        reason = str(error).replace(str(path), "It")[:70]
    size = path.stat().st_size // 1000
    print(f"{path.name:20} {size:5} kB  {seconds:4.1f} CPU s  {megabytes:4.0f} MB  {reason}")
    if seconds > 5 or megabytes > 500 or "limit" not in reason:
        sys.exit("Over 5 seconds or 500 MB, or refused for another reason")


def apart(function, path):
    """A forked process starts with the imports done, and with its own peak of memory."""
    process = multiprocessing.get_context("fork").Process(target=function, args=(path,))
    process.start()
    process.join()
    return process.exitcode


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        paths = {Path(folder, name): write for name, write in FILES.items()}
        failures = [apart(write, path) or apart(refuse, path) for path, write in paths.items()]
    sys.exit(any(failures))
