"""What each further byte of CSV costs, in reading it and in a whole short `compare`.

Run as `python tests/benchmarks/bench_tables.py [MEGABYTES [KIND...]]`. Each kind of table is drawn
at that size and at ten times the rows, and each measurement gets a process of its own.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from memory import peak_megabytes

WORDS = [
    f"{a}{b}{c}" for a in ("st", "br", "pl", "gr") for b in "aeiou" for c in ("nd", "mp", "ck")
]
KINDS = {
    "mixed": lambda draw: [
        draw.randrange(17, 90),
        draw.randrange(10**6),
        draw.choice(["", f"{draw.gauss(0, 50):.2f}"]),
        draw.choice(["yes", "no"]),
        f"2024-{draw.randrange(1, 13):02}-{draw.randrange(1, 29):02}",
        *draw.choices(WORDS, k=7),
    ],
    "decimals": lambda draw: [f"{draw.gauss(0, 1):.4f}" for _ in range(20)],
    "digits": lambda draw: draw.choices(range(10), k=50),
    "text": lambda draw: [" ".join(draw.choices(WORDS, k=40)) + draw.choice("..!€")],
}


def draw_table(path, kind, size):
    draw = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        names = [f"x{index}" for index in range(len(KINDS[kind](draw)))]
        written = file.write(",".join(["ripe", "farm", *names]) + "\n")
        while written < size:
            row = [draw.randrange(2), draw.randrange(2), *KINDS[kind](draw)]
            written += file.write(",".join(map(str, row)) + "\n")


def measure(stage, kind, path):
    from cmikeras import compare
    from cmikeras._data.loading import load_task

    roles = {"target": "ripe", "nuisance": "farm", "text": "x0" if kind == "text" else None}
    start = time.process_time()
    if stage == "reading":
        load_task(path, **roles)
    else:
        out = path.with_suffix("")
        compare(path, **roles, methods=["logits"], seeds=1, steps=100, out=out, progress=False)
    print(json.dumps([time.process_time() - start, peak_megabytes()]))


def main(megabytes=5, *kinds):
    for kind in kinds or KINDS:
        with tempfile.TemporaryDirectory() as scratch:
            small, large = paths = [Path(scratch, name) for name in ("small.csv", "large.csv")]
            for path, size in zip(paths, (1e6, 1e7), strict=True):
                draw_table(path, kind, float(megabytes) * size)
            further = (large.stat().st_size - small.stat().st_size) / 2**20
            for stage in ("reading", "compare"):
                command = [sys.executable, __file__, "--measure", stage, kind]
                (short, low), (long, high) = (
                    json.loads(subprocess.check_output([*command, path]).splitlines()[-1])
                    for path in paths
                )
                print(
                    f"{kind}, {stage}: {(high - low) / further:.1f} bytes a further byte "
                    f"({low:.0f} to {high:.0f} MB), {long / short:.1f} times the time "
                    f"({short:.1f} to {long:.1f} CPU seconds)",
                    flush=True,
                )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    else:
        main(*sys.argv[1:])
