"""How often a dependence is flagged, and how close the stake of a number is to the true loss.

python tests/benchmarks/leaning_accuracy.py dependence [TRIALS]
python tests/benchmarks/leaning_accuracy.py numbers [TRIALS]
python tests/benchmarks/leaning_accuracy.py ages ABIDE_FOLDER [TRIALS]

It calls the function that `scan` and `compare` share, since thousands of pages would take long.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale

from cmikeras.evaluation._leaning import measure_leaning

ROWS, MANY = 2000, 200_000


def idle_candidates(random, count):
    kinds = [
        lambda: random.integers(2, size=ROWS),
        lambda: random.normal(size=ROWS),
        lambda: random.integers(8, size=ROWS),
        lambda: (random.random(ROWS) < 0.03).astype(int),
        lambda: random.integers(40, size=ROWS),
    ]
    return {f"idle {number}": kinds[number % len(kinds)]() for number in range(count)}


def two_classes(random, pull):
    y = random.integers(2, size=ROWS)
    score = random.normal(1.5 * y) + pull
    return np.column_stack([-score, score]), y


def guessed_classes(random, pull):
    y = random.integers(2, size=ROWS)
    return np.eye(2)[(random.normal(3 * y) + pull > 1.5).astype(int)], y


def five_classes(random, pull):
    y = random.integers(5, size=ROWS)
    logits = random.normal(2 * np.eye(5)[y]) + np.outer(pull, [1, -1, 1, -1, 0])
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True), y


def skewed_numbers(random, pull):
    y = random.lognormal(0, 0.6, ROWS)
    return random.normal(0.7 * y, 0.5 + 0.4 * y) + pull, y


def dependence(trials=200):
    """On balanced rows, with 50 candidates. A pull is in standard deviations of the noise."""
    for model in (two_classes, guessed_classes, five_classes, skewed_numbers):
        rates = {}
        for pull in (0, 0.3, 0.5, 1):
            hits = 0
            for seed in range(int(trials)):
                random = np.random.default_rng(seed)
                site = random.integers(2, size=ROWS)
                candidates = {"site": site} | idle_candidates(random, 0 if pull else 49)
                found = measure_leaning(*model(random, pull * (site - 0.5)), candidates, tried=50)
                hits += any(each.uses or each.costs for each in found.values())
            rates[f"pull {pull}" if pull else "any of 50 idle"] = f"{hits / int(trials):.1%}"
        print(model.__name__, rates, flush=True)


def sites(count, noise=2.0):
    def world(random, rows):
        site = random.integers(count, size=rows)
        return random.normal(10 * site / count, noise), site

    return world


def amount(random, rows):
    value = random.normal(size=rows)
    return random.normal(3 * value, 2), value


def skewed(random, rows):
    site = random.integers(5, size=rows)
    return random.lognormal(0.3 * site, 0.4), site


# Each has a world, which gives the truth and the candidate, and a model's outputs for any pair.
WORLDS = {
    "10 sites, looked up": (sites(10), lambda random, y, c: 1.0 * c),
    "10 sites, and a cause": (sites(10), lambda random, y, c: random.normal(y / 2 + c / 2)),
    "2 sites": (sites(2), lambda random, y, c: random.normal(0.6 * y + 2 * c)),
    "200 sites": (sites(200), lambda random, y, c: random.normal(y / 2 + c / 40)),
    "an amount": (amount, lambda random, y, c: random.normal(y / 2 + 1.5 * c)),
    "a skewed target": (skewed, lambda random, y, c: random.normal(y / 2 + 0.3 * c + 0.4, 0.3)),
    "more noise at one site": (sites(2), lambda random, y, c: random.normal(y / 2 + 2 * c, 1 + c)),
    "a slope for each site": (
        sites(3, noise=3),
        lambda random, y, c: random.normal((0.3 + 0.15 * c) * y + 1.5 * c),
    ),
    "a link that is not used": (sites(10), lambda random, y, c: random.normal(0.7 * y + 1)),
}


def rmse(outputs, y):
    return np.sqrt(np.mean((outputs - y) ** 2))


def true_loss(world, model):
    random = np.random.default_rng(12345)
    y, c = world(random, MANY)
    without = model(np.random.default_rng(1), y, random.permutation(c))
    return rmse(without, y) - rmse(model(np.random.default_rng(1), y, c), y)


def report(title, world, model, rows, trials):
    truth, stakes = true_loss(world, model), []
    for seed in range(int(trials)):
        random = np.random.default_rng(seed)
        y, c = world(random, rows)
        stakes.append(measure_leaning(model(random, y, c), y, {"c": c})["c"].stake)
    value, low, high = np.transpose(stakes)
    print(
        f"{title}: true {truth:.3f}, mean {value.mean():.3f}; within 15% in "
        f"{np.mean(abs(value - truth) <= 0.15 * truth):.1%} of trials, and covered in "
        f"{np.mean((low <= truth) & (truth <= high)):.1%}",
        flush=True,
    )


def numbers(trials=500):
    for title, (world, model) in WORLDS.items():
        report(title, world, model, ROWS, trials)


def read_abide(folder):
    """Each person's age, site and cortical thicknesses."""
    people = pd.read_csv(Path(folder, "Phenotypic_V1_0b_preprocessed1.csv")).set_index("SUB_ID")
    halves = [Path(folder, f"{side}.aparc_table_thickness.tsv") for side in ("lh", "rh")]
    brains = pd.concat([pd.read_csv(each, sep="\t", index_col=0) for each in halves], axis=1)
    brains.index = brains.index.astype(str).str.extract(r"(\d+)$")[0].astype(int)
    people = people.loc[brains.index]
    x = scale(brains.filter(like="thickness").to_numpy())
    return people.AGE_AT_SCAN.to_numpy(), pd.factorize(people.SITE_ID)[0], x


def ages(folder, trials=500):
    """Real ages and sites. A scan is its age's mean, plus the rest of a real one of its site.

    The models are trained on half of the real scans, and the other half lend their rests.
    """
    age, site, x = read_abide(folder)
    by_site = np.argsort(site, kind="stable")
    train, lent = by_site[::2], by_site[1::2]
    sizes = np.bincount(site[lent])

    def curve(years):
        return np.polynomial.polynomial.polyvander(np.log(years / 15), 3)[:, 1:]

    slopes = np.linalg.lstsq(np.hstack([curve(age), np.eye(len(sizes))[site]]), x)[0][:3]
    rests = (x - curve(age) @ slopes)[lent]

    def world(random, rows):
        people = random.integers(len(age), size=rows)
        return age[people], site[people]

    def scanned_by(model):
        def outputs(random, y, c):
            donors = (sizes.cumsum() - sizes)[c] + random.integers(sizes[c])
            return model.predict(curve(y) @ slopes + rests[donors])

        return outputs

    means = np.bincount(site, age) / np.bincount(site)
    trees = HistGradientBoostingRegressor(max_leaf_nodes=8, random_state=0)
    ridge = scanned_by(RidgeCV(np.logspace(0, 4, 9)).fit(x[train], age[train]))
    models = {
        "the site's mean age": lambda random, y, c: means[c],
        "ridge": ridge,
        "the mean of those two": lambda random, y, c: (means[c] + ridge(random, y, c)) / 2,
        "boosted trees": scanned_by(trees.fit(x[train], age[train])),
    }
    for title, model in models.items():
        report(f"{len(age):,} people, {title}", world, model, len(age), trials)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (dependence, numbers, ages)}
    parts[sys.argv[1]](*sys.argv[2:])
