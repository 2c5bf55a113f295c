"""Time the default `compare` against release 0.3.0, and a numeric target against classes.

python tests/benchmarks/bench_compare.py adult.csv.gz [CELEBA_FOLDER ENCODER] [OPTIONS]

Run it in a clone, on a quiet machine. Each comparison is a whole new process, with its imports and
its report. CelebA's embeddings must be in the cache, so run that part twice.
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

RELEASE = "6b1b78e"
ROOT = Path(__file__).resolve().parents[2]
METHODS = "base,mi,cmi,weights,logits,dro,dfr,cmi+logits"


def numeric_census(path):
    import pandas as pd

    table = pd.read_csv(path)
    return table[[*table.select_dtypes("number"), "income", "sex", "split"]]


def timed(command, **options):
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, **options)
    return time.perf_counter() - start, done.stdout


def compare(source, *arguments):
    """The command's seconds and peak megabytes, with the package from `source`."""
    environment = {**os.environ, "PYTHONPATH": str(source), "CMIKERAS_PRECISION": "float32"}
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "cmikeras", "compare", *map(str, arguments), "--quiet"]
        start = time.perf_counter()
        child = subprocess.Popen(command, env=environment, cwd=out, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def report(name, first, second):
    print(f"{name}: {first[0]:.1f} s against {second[0]:.1f} s, ratio {first[0] / second[0]:.2f}")


def start_times():
    script = shutil.which("cmikeras", path=sysconfig.get_path("scripts"))
    commands = {"import keras": [sys.executable, "-c", "import keras"]}
    for arguments in ("--help", "--version", "compare absent.csv"):
        commands[f"cmikeras {arguments}"] = [script, *arguments.split()]
    seconds = {name: median(timed(each)[0] for _ in range(3)) for name, each in commands.items()}
    for name, value in seconds.items():
        print(f"{name}: {value:.2f} s, {value / seconds['import keras']:.1%} of `import keras`")


def main():
    import pandas as pd

    parser = argparse.ArgumentParser()
    parser.add_argument("census", type=lambda path: Path(path).resolve())
    parser.add_argument("celeba", nargs="?", type=lambda path: Path(path).resolve())
    parser.add_argument("encoder", nargs="?", default="hf://facebook/dinov2-small")
    parser.add_argument("--image-size", default=112, help="A smaller one is quicker to embed.")
    parser.add_argument("--memory", action="store_true")
    given = parser.parse_args()
    jobs = {"Census": [given.census, "--target=income", "--nuisance=sex"]}
    if given.celeba:
        jobs["CelebA"] = [
            given.celeba / "img_align_celeba",
            f"--labels={given.celeba / 'list_attr_celeba.txt'}",
            f"--split={given.celeba / 'list_eval_partition.txt'}",
            f"--encoder={given.encoder}",
            f"--image-size={given.image_size}",
            *("--target=Blond_Hair", "--nuisance=Male"),
        ]
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "release.zip")
        subprocess.run(["git", "archive", "-o", archive, RELEASE, "cmikeras"], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder)
        for name, job in jobs.items():
            report(f"{name}, 0.3.0 against now", compare(folder, *job), compare(ROOT, *job))
        people, table = pd.read_csv(given.census), Path(folder, "hours.csv")
        people.assign(long=people.hours_per_week > 40).to_csv(table, index=False)
        hours = compare(ROOT, table, "--target=hours_per_week", "--ignore=long", "--nuisance=sex")
        long = compare(ROOT, table, "--target=long", "--ignore=hours_per_week", "--nuisance=sex")
        report("Hours a week as a number against two classes", hours, long)
        if given.memory:
            numeric_census(given.census).to_csv(table, index=False)
            job = [table, "--attributes=income,sex", f"--methods={METHODS}", "--encoder=mlp"]
            few, many = (compare(ROOT, *job, f"--seeds={seeds}")[1] for seeds in (1, 12))
            print(f"Peak after 8 runs {few:.0f} MB, after 96 {many:.0f} MB: {many / few:.3f}")
    start_times()


if __name__ == "__main__":
    main()
