"""Small files that expand past a limit: the time and the memory that each refusal takes.

python tests/benchmarks/expanding_files.py

Each file is written, and then read, in a process of its own. The imports are not counted.
"""

import gzip
import io
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from memory import peak_megabytes

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


def packed(path, head, piece, count):
    """gzip members may follow one another, so the piece is packed only once."""
    path.write_bytes(gzip.compress(head) + gzip.compress(piece) * count)


def workbook(path, rows, strings=(), after=""):
    import openpyxl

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
    import numpy as np
    import pyarrow as pa
    from pyarrow import parquet

    words = pa.DictionaryArray.from_arrays(np.zeros(5000, "int32"), ["word " * 200_000])
    if kind == "string":
        parquet.write_table(pa.table({"note": words}), path, store_schema=False)
        return
    zeros = pa.table({"vector": pa.FixedSizeListArray.from_arrays(np.zeros(10**7), 10**6)})
    with parquet.ParquetWriter(path, zeros.schema) as writer:
        for _ in range(7):
            writer.write_table(zeros)


def arrays(path):
    import numpy as np

    np.savez_compressed(path, x=np.broadcast_to(np.uint8(0), (6, 10**8)))


TEXT_ROW = '<row><c><v>1</v></c><c t="s"><v>2</v></c></row>'
FILES = {
    "one line.csv.gz": lambda path: packed(path, b"y,x\n", b"1," * 10**6, 100),
    "wide lines.csv.gz": lambda path: packed(path, b"y,x\n", b"1," * 10**6 + b"\n", 200),
    "rows.csv.gz": lambda path: packed(path, b"y,x\n", b"1,2\n" * 10**6, 100),
    "bytes.csv.gz": lambda path: packed(path, b"y,x\n", (b"1," + b"a" * 997 + b"\n") * 1000, 2000),
    "cells.csv.gz": lambda path: packed(
        path, ",".join(f"c{n}" for n in range(240)).encode(), (b"\n1" + b",1" * 239) * 1042, 1000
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
    from cmikeras._data.loading import load_task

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


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        for name, write in FILES.items():
            write(Path(sys.argv[2], name))
    elif sys.argv[1:]:
        refuse(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, __file__, "write", folder], check=True)
            runs = [subprocess.run([sys.executable, __file__, Path(folder, n)]) for n in FILES]
        sys.exit(any(run.returncode for run in runs))
