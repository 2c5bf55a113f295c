"""`compare` on real numeric targets whose link to a nuisance is shifted by choosing rows.

python tests/benchmarks/real_numbers.py DATA RUNS [TASK ...] [--store notebooks/results]

DATA is as for `real_data.py`. A row is kept with probability sigmoid(s u v), where u and v are the
ranks of target and nuisance, from -1 to 1. A quarter of the rows is set aside first, and `predict`
is scored on those, weighted by that probability for s, 0 and -s, with each label's own
distribution kept as in training. The peer is the best on validation of ridge regressions and, on
tables, boosted trees, with `balancing_weights`.
Figures are means of 3 draws.
"""

import numpy as np
import pandas as pd
from PIL import Image
from real_tasks import peer_inputs, read, run_all, utk_faces
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklego.datasets import load_abalone

import cmikeras

DRAWS, MIXES = 3, {"as_trained": 1, "uncorrelated": 0, "reversed": -1}
PENALTIES, LEAVES = 10.0 ** np.arange(6), (4, 31)


def faces(folder, nuisance):
    x, labels = utk_faces(folder)
    if nuisance == "brightness":
        pictures = (Image.open(folder / "utk" / file).convert("L") for file in labels.file)
        labels[nuisance] = [np.mean(picture) for picture in pictures]
    adults = labels.age.between(18, 80).to_numpy()
    return x[adults], labels.loc[adults, ["age", nuisance]]


def columns(frame, target, nuisance):
    return frame.drop(columns=[target, nuisance]), frame[[target, nuisance]]


def hours(folder):
    people = read(folder, "adult.csv.gz").drop(columns="split")
    return columns(people.sample(24_000, random_state=0), "hours_per_week", "sex")


def rings(_):
    shells = load_abalone(as_frame=True)
    return columns(shells.assign(sex=shells.sex != "I"), "rings", "sex")


def wages(folder):
    return columns(read(folder, "CPS1988.csv"), "wage", "experience")


def coin(folder):
    x, labels = wages(folder)
    flips = np.random.default_rng(9).integers(2, size=len(x))
    return x.assign(experience=labels.pop("experience")), labels.assign(coin=flips)


TASKS = {  # The inputs and the two labels, and s.
    "age, sex": (lambda folder: faces(folder, "sex"), 16),  # Its two ranks lie near -0.5 and 0.5.
    "age, brightness": (lambda folder: faces(folder, "brightness"), 20),
    "hours, sex": (hours, 8),
    "rings, adult": (rings, 4),
    "wage, coin": (coin, 0),
}


def take(x, rows):
    return x.iloc[rows] if isinstance(x, pd.DataFrame) else x[rows]


def best_peer(x, seen, labels):
    """Its guesses for all rows of `x`. A fifth of those `seen` choose it, and all then train it."""
    y, is_held = labels.iloc[:, 0].to_numpy(float), np.arange(len(seen)) % 5 == 0
    weights = cmikeras.balancing_weights(y[seen], labels.iloc[seen, 1], numeric=True)
    for_trees, for_lines = peer_inputs(x, seen)
    models = [(Ridge(penalty), for_lines) for penalty in PENALTIES]
    for leaves in LEAVES if isinstance(x, pd.DataFrame) else ():
        models.append(
            (HistGradientBoostingRegressor(max_leaf_nodes=leaves, random_state=0), for_trees)
        )

    def guesses(model, inputs, kept):
        return model.fit(take(inputs, seen[kept]), y[seen[kept]], weights[kept]).predict(inputs)

    def loss(pair):
        return np.square(guesses(*pair, ~is_held) - y)[seen[is_held]] @ weights[is_held]

    return guesses(*min(models, key=loss), slice(None))


def shifted(u, v, strength, sign):
    """Weights that change the link alone. Uneven ranks would move the labels too."""
    trained, weights = expit(strength * u * v), expit(sign * strength * u * v)
    for ranks in [u, v] * 50:
        ranges = np.floor(5 * ranks + 5).astype(int)
        weights *= np.bincount(ranges, trained)[ranges] / np.bincount(ranges, weights)[ranges]
    return weights


def one_draw(x, labels, strength, seed, out):
    (target, nuisance), random = labels.columns, np.random.default_rng(seed)
    u, v = (2 * labels[name].rank(pct=True).to_numpy() - 1 for name in labels)
    aside = random.random(len(u)) < 0.25
    seen = np.flatnonzero(~aside & (random.random(len(u)) < expit(strength * u * v)))
    options = {"target": target, "nuisance": nuisance, "numeric": True, "overwrite": True}
    options |= {"encoder": "linear" if isinstance(x, np.ndarray) else None, "progress": False}
    given = take(x, seen), labels.iloc[seen]
    result = cmikeras.compare(*given, out=out, **options)
    print(result, flush=True)
    guesses = {"saved": cmikeras.predict(result.model, x)[target].to_numpy()}
    base = cmikeras.compare(*given, out=out, methods="base", **options)  # It reuses the runs.
    guesses["base"] = cmikeras.predict(base.model, x)[target].to_numpy()
    guesses["peer"] = best_peer(x, seen, labels)
    codes = labels.iloc[seen].apply(
        lambda column: pd.factorize(column, sort=True)[0] if column.dtype == "str" else column
    )
    found = {"correlation": codes.corr().iloc[0, 1], "leans": result.leans}
    for mix, sign in MIXES.items():
        for name, each in guesses.items():
            squares = (each - labels[target].to_numpy())[aside] ** 2
            weights = shifted(u[aside], v[aside], strength, sign)
            found[f"{name}_{mix}"] = np.sqrt(np.average(squares, weights=weights))
        found[f"reported_{mix}"] = result.table.loc[result.recommended, f"error_{mix}"]
    return found, result.recommended


def measure(name, folder, out):
    make, strength = TASKS[name]
    x, labels = make(folder)
    draws = [one_draw(x, labels, strength, seed, out / str(seed)) for seed in range(DRAWS)]
    figures, methods = zip(*draws, strict=True)
    return [{"task": name, "methods": " ".join(methods), **pd.DataFrame(figures).mean().to_dict()}]


if __name__ == "__main__":
    about = f"root mean squared errors on rows that compare never saw; means of {DRAWS} draws"
    table = run_all(TASKS, measure, "real_numbers", about).set_index("task")
    for rival in ("base", "peer"):
        change = table.saved_reversed / table[f"{rival}_reversed"] - 1
        print(f"Reversed, against {rival}:", change.map("{:+.1%}".format).to_dict())
