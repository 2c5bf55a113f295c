"""What tuning the decision and averaging three seeds each give, on the built-in digit pairs.

python tests/benchmarks/seed_average.py
"""

import tempfile
from pathlib import Path

from cmikeras._compare.contest import fit_all
from cmikeras._compare.finalists import finalist
from cmikeras._data.scoring import score
from cmikeras._entrants.entry import choose_entrants
from cmikeras._entrants.setup import make_setup

from cmikeras._compare.digits import digit_task
from cmikeras._data.sources import MEASURED_PARTS
from cmikeras._encoders.choice import make_encoder


def main():
    task = digit_task((100, 4, 8))
    setup = make_setup(task, make_encoder("mlp", task), 2000)
    with tempfile.TemporaryDirectory() as out:
        entrants = choose_entrants(task, setup, ["joint"])[0]
        runs = fit_all(task, entrants, range(3), Path(out), progress=False)
    best, averaged = (finalist(task, runs, average=each) for each in (False, True))
    ways = {"Best seed": best.pooled, "Best seed, tuned": best.run, "Averaged, tuned": averaged.run}
    for name, run in ways.items():
        found = {p: score(task, p, [run.at(task, p)]).worst().value for p in MEASURED_PARTS}
        print(f"{name}: worst group {found['validation']:.3f} (validation), {found['test']:.3f}")


if __name__ == "__main__":
    main()
