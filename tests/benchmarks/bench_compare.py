"""Time the default `compare` against release 0.4.0, and at ten times the rows or 1,000 levels.

python tests/benchmarks/bench_compare.py adult.csv.gz HMDA.csv

Run it in a clone, on a quiet machine. Each comparison is a whole new process, with its imports and
its report.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

RELEASE = "3878e0a"
ROOT = Path(__file__).resolve().parents[2]


def drawn(path, rows, levels):
    random = np.random.default_rng(0)
    site = random.integers(levels, size=rows)
    y = (random.random(rows) < np.where(site % 2, 0.8, 0.2)).astype(int)
    x = (
        random.normal(size=(rows, 10))
        + np.eye(10)[0] * y[:, None]
        + np.eye(10)[1] * (site % 2)[:, None]
    )
    table = pd.DataFrame(x.round(3)).add_prefix("x").assign(y=y, site=[f"s{each}" for each in site])
    table.to_csv(path, index=False)
    return path, "--target=y", "--nuisance=site", "--cv=5"


def timed(command, **options):
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return time.perf_counter() - start, done.stdout


def compare(source, *arguments):
    """The command's seconds and peak megabytes, with the package from `source`."""
    environment = {**os.environ, "PYTHONPATH": str(source)}
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "cmikeras", "compare", *map(str, arguments), "--quiet"]
        start = time.perf_counter()
        child = subprocess.Popen(command, env=environment, cwd=out, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def report(name, first, second):
    seconds, megabytes = zip(first, second, strict=True)
    print(
        f"{name}: {seconds[0]:.1f} s against {seconds[1]:.1f} s, ratio {np.divide(*seconds):.2f}; "
        f"{megabytes[0]:.0f} MB against {megabytes[1]:.0f} MB",
        flush=True,
    )


def start_times():
    script = shutil.which("cmikeras", path=sysconfig.get_path("scripts"))
    commands = {"import keras": [sys.executable, "-c", "import keras"]}
    for arguments in ("--help", "--version", "compare absent.csv"):
        commands[f"cmikeras {arguments}"] = [script, *arguments.split()]
    seconds = {name: median(timed(each)[0] for _ in range(3)) for name, each in commands.items()}
    for name, value in seconds.items():
        print(f"{name}: {value:.2f} s, {value / seconds['import keras']:.1%} of `import keras`")


def main():
    parser = argparse.ArgumentParser()
    for name in ("census", "mortgages"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    given = parser.parse_args()
    jobs = {
        "Census": [given.census, "--target=income", "--nuisance=sex"],
        "Mortgages": [given.mortgages, "--target=deny", "--nuisance=afam"],
    }
    with tempfile.TemporaryDirectory() as folder:
        archive, table = Path(folder, "release.zip"), Path(folder, "drawn.csv")
        subprocess.run(["git", "archive", "-o", archive, RELEASE, "cmikeras"], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder)
        subprocess.run(
            [sys.executable, "-m", "compileall", "-q", folder, ROOT / "cmikeras"], check=True
        )
        for name, job in jobs.items():
            report(f"{name}, now against 0.4.0", compare(ROOT, *job), compare(folder, *job))
        small = compare(ROOT, *drawn(table, 20_000, 2))
        report("200,000 rows against 20,000", compare(ROOT, *drawn(table, 200_000, 2)), small)
        report("1,000 levels against 2", compare(ROOT, *drawn(table, 20_000, 1000)), small)
    start_times()


if __name__ == "__main__":
    main()
