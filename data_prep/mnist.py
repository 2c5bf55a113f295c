"""Fetch or verify MNIST (LeCun, Cortes and Burges), and print its counts."""

import argparse

import numpy as np

from cmikeras.datasets import load_mnist


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m data_prep.mnist", description=__doc__)
    parser.add_argument(
        "source",
        nargs="?",
        default="tfds",
        help="a folder with the four IDX files; without it, tensorflow-datasets downloads them",
    )
    source = parser.parse_args(argv).source
    try:
        for split in ("train", "validation", "test"):
            images, digits = load_mnist(split, source=source)
            print(f"{split}: {len(images)} images; of each digit {np.bincount(digits).tolist()}")
    except (ImportError, OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
