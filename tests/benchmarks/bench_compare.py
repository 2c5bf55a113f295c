"""Time `compare` on the numeric columns of the census table, against release 0.2.0.

Run as `python tests/benchmarks/bench_compare.py ADULT_CSV` in a clone, on a quiet machine. Each
comparison is a whole new process, imports and report included.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from statistics import median

RELEASE = "f28e81d"
METHODS = ["base", "mi", "cmi", "weights", "logits", "dro", "dfr", "cmi+logits"]
ROOT = Path(__file__).resolve().parents[2]


def numeric_census(path):
    import pandas as pd

    table = pd.read_csv(path)
    return table[[*table.select_dtypes("number"), "income", "sex", "split"]]


def compare(path, seeds):
    """The child's job. Both releases store each run's guesses, from which its accuracy follows."""
    import numpy as np
    from memory import peak_megabytes

    import cmikeras

    table = numeric_census(path)
    with tempfile.TemporaryDirectory() as out:
        options = {"methods": METHODS, "seeds": seeds, "out": out, "progress": False}
        cmikeras.compare(table, attributes=["income", "sex"], **options)
        records = [json.loads(file.read_text()) for file in Path(out).glob("runs/*.json")]
    test, rows = table[table.split == "test"], []
    for record in records:
        method, result = record["settings"]["method"], record["result"]
        guesses = (result.get("guesses") or result["predictions"])["test"]
        name = method if isinstance(method, str) else method["title"]
        hits = [np.unique(test[key], return_inverse=True)[1] == guesses[key] for key in guesses]
        rows.append((name, float(np.mean(hits))))
    print(json.dumps({"peak": peak_megabytes(), "accuracy": rows}))


def timed(command, **options):
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return time.perf_counter() - start, done.stdout


def in_child(path, seeds, source, **environment):
    command = [sys.executable, __file__, path, str(seeds)]
    environment = {**os.environ, "PYTHONPATH": str(source), **environment}
    seconds, printed = timed(command, env=environment, check=True)
    return {"seconds": seconds, **json.loads(printed.splitlines()[-1])}


def start_times():
    script = shutil.which("cmikeras", path=sysconfig.get_path("scripts"))
    commands = {"import keras": [sys.executable, "-c", "import keras"]}
    for arguments in ("--help", "--version", "compare absent.csv"):
        commands[f"cmikeras {arguments}"] = [script, *arguments.split()]
    seconds = {name: median(timed(each)[0] for _ in range(3)) for name, each in commands.items()}
    for name, value in seconds.items():
        print(f"{name}: {value:.2f} s, {value / seconds['import keras']:.1%} of `import keras`")


def main(path):
    start_times()
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "release.zip")
        subprocess.run(["git", "archive", "-o", archive, RELEASE, "cmikeras"], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder)
        jobs = {"0.2.0": in_child(path, 3, folder)}
    jobs["now"] = in_child(path, 3, ROOT)
    jobs["now, one run at a time"] = in_child(path, 3, ROOT, LOKY_MAX_CPU_COUNT="1")
    for name, job in jobs.items():
        speed = jobs["0.2.0"]["seconds"] / job["seconds"]
        print(f"{name}: {job['seconds']:.1f} s ({speed:.2f} times as fast), {job['peak']:.0f} MB")
    few, many = (in_child(path, seeds, ROOT)["peak"] for seeds in (1, 12))
    print(f"Peak after 8 runs {few:.0f} MB, after 96 {many:.0f} MB: {many / few:.3f}")

    import pandas as pd

    from cmikeras._core import methods

    titles = {name: methods.METHODS[name].title for name in METHODS}
    spans = {
        name: pd.DataFrame(jobs[name]["accuracy"]).replace(titles).groupby(0)[1].agg(["min", "max"])
        for name in ("0.2.0", "now")
    }
    print("Test accuracy over the seeds:", pd.concat(spans, axis=1).round(4), sep="\n")


if __name__ == "__main__":
    compare(sys.argv[1], int(sys.argv[2])) if len(sys.argv) > 2 else main(sys.argv[1])
