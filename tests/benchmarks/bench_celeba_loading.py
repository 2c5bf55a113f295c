"""Time `load_celeba` on a tenth of a copy's images and on all of them, with an empty cache.

Run as `python tests/benchmarks/bench_celeba_loading.py ROOT`, where ROOT is an unzipped copy. Each
size gets its own process.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from memory import peak_megabytes


def link_some(root, folder, every):
    """Mirror `root` in links, with all of its lists and one image in `every`."""
    for index, path in enumerate(sorted(each for each in root.rglob("*") if each.is_file())):
        if path.suffix not in (".jpg", ".png") or index % every == 0:
            link = folder / path.relative_to(root)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)


def measure(root):
    from cmikeras.datasets import load_celeba

    warnings.simplefilter("ignore")  # It reports the absent images.
    seconds, count = [], 0
    for split in ("train", "validation", "test"):
        start = time.perf_counter()
        count += len(load_celeba(root, split)[0])
        seconds.append(time.perf_counter() - start)
    print(json.dumps([count, seconds[0], max(seconds[1:]), peak_megabytes()]))


def main(root):
    for every in (10, 1):
        with tempfile.TemporaryDirectory() as scratch:
            link_some(root, copy := Path(scratch, "copy"), every)
            output = subprocess.check_output(
                [sys.executable, __file__, "--measure", copy],
                env={**os.environ, "CMIKERAS_CACHE": f"{scratch}/cache", "TQDM_DISABLE": "1"},
            )
        line = "{:,} images: first load {:.1f} s, cached {:.2f} s, peak {:.0f} MB"
        print(line.format(*json.loads(output.splitlines()[-1])))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--measure", root]:
            measure(root)
        case [root] if Path(root).is_dir():
            main(Path(root).resolve())
        case _:
            sys.exit(__doc__)
