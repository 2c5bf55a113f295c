"""Run an experiment at full scale and store its tables. It resumes after a kill."""

import argparse
import dataclasses
from pathlib import Path

from cmikeras._core.devices import grow_gpu_memory
from cmikeras.experiments._catalogue import EXPERIMENTS, Profile, run


def main() -> None:
    grow_gpu_memory()
    parser = argparse.ArgumentParser(prog="python -m cmikeras.experiments", description=__doc__)
    parser.add_argument("name", choices=EXPERIMENTS)
    parser.add_argument("--out", type=Path, help="default: notebooks/results")
    arguments = parser.parse_args()
    profile = Profile.from_environment(name="full")
    profile = dataclasses.replace(profile, results=arguments.out or profile.results)
    for title, table in run(arguments.name, profile=profile).items():
        print(f"{profile.results / title}.csv: {len(table)} rows")


if __name__ == "__main__":
    main()
