"""The peak memory of one process after 8 and after 96 runs of the papers' digit-pair sweep."""

import warnings

from memory import peak_megabytes

from cmikeras import experiments
from cmikeras.experiments._digits import train_on_pairs


def run(seed, noise, method):
    train_on_pairs(method, 0.9, noise, seed, source=None, steps=200)
    return {"peak": peak_megabytes()}


def main():
    warnings.simplefilter("ignore")  # The runs end within the penalty's warm-up.
    grid = {"seed": range(16), "noise": [0.4, 0.6], "method": ["base", "mi", "cmi"]}
    peaks = experiments.sweep(run, grid, progress=False)["peak"]
    print(f"After 8 runs {peaks[7]:.0f} MB, after 96 {peaks[95]:.0f}: {peaks[95] / peaks[7]:.3f}")


if __name__ == "__main__":
    main()
