"""Time `compare` on two folders of drawn JPEGs, one ten times the other, for one pass each.

Run as `python tests/benchmarks/bench_image_folders.py [SMALL]`. Each folder gets its own process.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from memory import peak_megabytes
from PIL import Image


def draw(folder, count):
    generator, lines = np.random.default_rng(0), ["file,red,blue"]
    folder.mkdir()
    for row, (red, blue) in enumerate(generator.integers(2, size=(count, 2))):
        pixels = generator.integers(150, size=(8, 8, 3)) + np.array([100 * red, 0, 100 * blue])
        Image.fromarray(pixels.astype("uint8")).resize((128, 128)).save(folder / f"{row}.jpg")
        lines.append(f"{row}.jpg,{red},{blue}")
    (folder / "labels.csv").write_text("\n".join(lines))


def measure(folder, count):
    from cmikeras import compare

    start = time.process_time()
    steps = round(0.6 * count / 100)
    compare(folder, methods=["logits"], seeds=1, steps=steps, out=folder / "out", progress=False)
    print(json.dumps([time.process_time() - start, peak_megabytes()]))


def main(small=2000):
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for count in (small, 10 * small):
            draw(folder := Path(scratch) / str(count), count)
            output = subprocess.check_output([sys.executable, __file__, folder, str(count)])
            results.append(json.loads(output.splitlines()[-1]))
            print("{:,} images: {:.0f} CPU seconds, {:.0f} MB".format(count, *results[-1]))
    print("Ten times the images: {:.1f}x time, {:.2f}x memory".format(*np.divide(*results[::-1])))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(Path(sys.argv[1]), int(sys.argv[2]))
    else:
        main(*map(int, sys.argv[1:]))
