"""The audit's error on Gaussian cases with a known answer, and its rate of false alarms."""

import numpy as np
import pandas as pd

from cmikeras.evaluation import audit

ROWS, REPEATS = 8000, 2
NULL_ROWS, NULL_REPEATS = 200, 500


def case(rng, rows, correlation, dimensions, kind):
    label = rng.normal(size=rows) if kind == "continuous" else rng.integers(3, size=rows)
    own, fresh = rng.normal(size=(2, rows, dimensions))
    other = correlation * own + np.sqrt(1 - correlation**2) * fresh
    return {"a": own + 2 * label[:, None], "b": other + np.sin(2 * label)[:, None]}, {"a": label}


def main():
    rng = np.random.default_rng(0)
    for kind in ("classes", "continuous"):
        rows = []
        for dimensions, correlation in [(5, 0), (1, 0.5), (5, 0.5), (1, 0.9), (3, 0.8)]:
            truth = -dimensions / 2 * np.log(1 - correlation**2)
            cases = (case(rng, ROWS, correlation, dimensions, kind) for _ in range(REPEATS))
            errors = [abs(audit(*c).loc["a", "nats"] - truth) for c in cases]
            rows.append((dimensions, correlation, truth, max(errors)))
        print(kind, pd.DataFrame(rows, columns=["dims", "r", "nats", "error"]).round(3), sep="\n")
        cases = (case(rng, NULL_ROWS, 0, 2, kind) for _ in range(NULL_REPEATS))
        p = [audit(*c, permutations=99, seed=i).loc["a", "p_value"] for i, c in enumerate(cases)]
        print(f"rejected at 0.05: {np.sum(np.array(p) <= 0.05)} of {NULL_REPEATS}")


if __name__ == "__main__":
    main()
