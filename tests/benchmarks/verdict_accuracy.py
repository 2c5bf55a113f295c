"""How often the intervals cover, and the paired test errs, on hits drawn with a known accuracy.

python tests/benchmarks/verdict_accuracy.py [TRIALS]
"""

import itertools
import sys

import numpy as np
import pandas as pd

from cmikeras.evaluation._paired import is_ahead
from cmikeras.evaluation._scorer import GroupScores

GROUPS = (4, 16, 64, 256)
PROFILES = {  # Each group's true accuracy, from that of the worst.
    "alike": lambda worst, groups: np.full(groups, worst),
    "one low": lambda worst, groups: np.r_[worst, np.full(groups - 1, (1 + worst) / 2)],
    "graded": lambda worst, groups: np.linspace(worst, (1 + worst) / 2, groups),
}


def draw(random, truths, rows, *, seeds=1, luck=0.0, shared=0.0):
    """Scores for each of `truths` on the same rows. `shared` of the rows are hard for all alike."""
    group = np.repeat(np.arange(len(truths[0])), rows)
    hardness = random.random(len(group), "float32")
    common = random.random(len(group), "float32") < shared
    scores = []
    for truth in truths:
        chance = truth + random.normal(0, luck, (seeds, 1))
        own = np.where(common, hardness, random.random((seeds, len(group)), "float32"))
        scores.append(GroupScores(group, (own < chance[:, group])[:, None], len(truth)))
    return scores


def coverage(random, trials, truth, rows, **seeds):
    shares = random.dirichlet(np.ones(len(truth)))
    covered = []
    for _ in range(trials):
        scores, other = draw(random, [truth, truth - 0.05], rows, shared=0.5, **seeds)
        pairs = {
            "worst": (scores.worst(), truth.min()),
            "mix": (scores.in_mix(shares), shares @ truth),
            "lead": (scores.in_mix(shares, minus=other), 0.05),
        }
        groups = np.array(scores.by_group()).T
        covered.append(
            {name: low <= true <= high for name, ((_, low, high), true) in pairs.items()}
        )
        covered[-1]["group"] = np.mean((groups[:, 1] <= truth) & (truth <= groups[:, 2]))
    return pd.DataFrame(covered).mean().to_dict()


def called_different(random, trials, first, second, rows, **options):
    pairs = (draw(random, [first, second], rows, **options) for _ in range(trials))
    return np.mean([is_ahead(a, b) or is_ahead(b, a) for a, b in pairs])


def found(random, trials, first, second, **options):
    return np.mean(
        [is_ahead(*draw(random, [first, second], 2000, **options)) for _ in range(trials)]
    )


def main(trials):
    random = np.random.default_rng(0)
    covers, ties = [], []
    for groups, (name, profile) in itertools.product(GROUPS, PROFILES.items()):
        about = {"groups": groups, "profile": name}
        for worst, rows, seeds in ((0.7, 50, 1), (0.9, 20, 1), (0.7, 200, 3)):
            options = {"seeds": seeds, "luck": 0.02 * (seeds > 1)}
            shares = coverage(random, trials, profile(worst, groups), rows, **options)
            covers.append({**about, "accuracy": worst, "rows": rows, "seeds": seeds, **shares})
        truth, count = profile(0.8, groups), trials * 16 // max(groups, 8) + trials // 5
        ties.append(
            {
                **about,
                "equal": called_different(random, count, truth, truth, 200),
                "equal, alike": called_different(random, count, truth, truth, 200, shared=0.8),
                "equal, seeds": called_different(
                    random, count, truth, truth, 200, seeds=3, luck=0.02
                ),
                "gap": found(random, count, truth, truth - 0.05),
                "gap in one": found(random, count, truth, truth - 0.05 * (np.arange(groups) == 0)),
                "gap to one low": found(random, count, truth, PROFILES["one low"](0.75, groups)),
            }
        )
    for title, rows in (("Coverage of 95% intervals", covers), ("Called different", ties)):
        print(title, pd.DataFrame(rows).round(3).to_string(index=False), sep="\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
