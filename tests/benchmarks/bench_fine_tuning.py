"""The time of the default fine-tuning on 5,000 faces, and peak memory at ten times the images.

python tests/benchmarks/bench_fine_tuning.py DATA [time | memory]

DATA is as for `real_images.py`. Each comparison is a new process with an empty cache. For memory it
trains for 20 steps. Run it on a quiet machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from real_images import RESNET, faces


def run(folder, rows, *options):
    """Seconds, and the peak in MB."""
    images, labels = faces(folder)
    with tempfile.TemporaryDirectory() as out:
        table = labels.sample(rows, random_state=0)[["file", "Wearing_Earrings", "Male"]]
        table.to_csv(f"{out}/labels.csv", index=False)
        command = [sys.executable, "-m", "cmikeras", "compare", images, "--fine-tune", *options]
        command += ["--labels", f"{out}/labels.csv", "--target", "Wearing_Earrings"]
        command += ["--nuisance", "Male", "--encoder", RESNET, "--image-size", "64"]
        start, variables = time.monotonic(), os.environ | {"CMIKERAS_CACHE": f"{out}/cache"}
        child = subprocess.Popen([*command, "--out", f"{out}/report"], env=variables)
        _, status, usage = os.wait4(child.pid, 0)
        assert not status
        return time.monotonic() - start, usage.ru_maxrss / 1024


if __name__ == "__main__":
    data, parts = Path(sys.argv[1]), sys.argv[2:] or ["time", "memory"]
    if "time" in parts:
        print("5,000 faces: {:.0f} seconds, {:.0f} MB".format(*run(data, 5000)))
    if "memory" in parts:
        short = "--steps", "20", "--methods", "joint", "--quiet"
        few, many = (run(data, rows, *short)[1] for rows in (1000, 10_000))
        print(f"1,000 faces: {few:.0f} MB. 10,000 faces: {many:.0f} MB, {many / few:.2f} times")
