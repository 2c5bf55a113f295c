"""Write cartoon faces in CelebA's file layout. They are drawings, not CelebA."""

import argparse
import sys
from pathlib import Path

from cmikeras.datasets import write_drawn_faces


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m data_prep.drawn_faces", description=__doc__)
    parser.add_argument("root", type=Path, help="a new or empty folder")
    parser.add_argument("--count", type=int, default=6000, help="number of faces (default 6000)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    try:
        write_drawn_faces(arguments.root, count=arguments.count, seed=arguments.seed)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"Drew {arguments.count:,} faces in {arguments.root}")


if __name__ == "__main__":
    main()
