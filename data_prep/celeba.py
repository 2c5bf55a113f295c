"""Check a copy of CelebA, decode it into the cache, and print its counts.

CelebA is for non-commercial research only and may not be redistributed.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import pandas as pd

from cmikeras.datasets import load_celeba


def download(root: Path) -> None:
    """Have TensorFlow Datasets download and prepare `celeb_a` under `root`."""
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        sys.exit('error: --download needs TensorFlow Datasets: pip install "cmikeras[tfds]"')
    try:
        tfds.builder("celeb_a", data_dir=root).download_and_prepare()
    except Exception as error:  # TFDS has no common base class for its download errors.
        sys.exit(
            f"error: the download failed: {error}\nGoogle Drive often refuses it. Fetch CelebA in "
            "a browser, from its authors or from Kaggle, and pass that folder or zip archive."
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m data_prep.celeba", description=__doc__)
    parser.add_argument("root", type=Path, help="a folder or zip archive, or a TFDS data folder")
    parser.add_argument("--attributes", nargs="+", default=["Male", "Smiling"], metavar="NAME")
    parser.add_argument("--size", type=int, default=64, help="side of the images (default 64)")
    parser.add_argument("--download", action="store_true", help="first fetch it through TFDS")
    arguments = parser.parse_args(argv)
    if arguments.download:
        download(arguments.root)

    counts = {}
    for split in ("train", "validation", "test"):
        start = time.perf_counter()
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", UserWarning)
            try:
                images, labels = load_celeba(
                    arguments.root, split, attributes=arguments.attributes, size=arguments.size
                )
            except (OSError, ValueError) as error:
                sys.exit(f"error: {error}")
        print(f"{split}: {len(images):,} images, loaded in {time.perf_counter() - start:.2f} s")
        for note in notes:
            print(f"  {note.message}")
        counts[split] = pd.DataFrame(labels).value_counts()
    print(pd.DataFrame(counts).sort_index().fillna(0).astype(int).to_string())


if __name__ == "__main__":
    main()
