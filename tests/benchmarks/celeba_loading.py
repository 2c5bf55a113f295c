"""Time and peak memory of preparing CelebA, for a tenth of a folder's images and for all of them.

Usage: python tests/benchmarks/celeba_loading.py ROOT (with img_align_celeba/ and the two lists)
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

MEASURE = """
import resource, sys, time, warnings
from cmikeras.datasets import load_celeba
warnings.simplefilter("ignore")
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
before, seconds = peak(), []
for _ in range(2):
    start = time.process_time()
    load_celeba(sys.argv[1], "train")
    seconds.append(time.process_time() - start)
print(f"first {seconds[0]:.1f} s, cached {seconds[1]:.2f} s of CPU time; ", end="")
print(f"peak {peak():.0f} MB, of which imports {before:.0f}")
"""


def main():
    root = Path(sys.argv[1]).resolve()
    images = sorted((root / "img_align_celeba").iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        tenth = Path(scratch, "tenth")
        tenth.mkdir()
        for path in [*images[::10], *root.glob("list_*")]:
            (tenth / path.name).symlink_to(path)
        environment = os.environ | {"CMIKERAS_CACHE": f"{scratch}/cache", "TQDM_DISABLE": "1"}
        for folder, count in ((tenth, len(images[::10])), (root, len(images))):
            print(f"{count:,} images: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", MEASURE, folder], env=environment, check=True)


if __name__ == "__main__":
    main()
