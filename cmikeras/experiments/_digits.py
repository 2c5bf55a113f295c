"""The experiments of Funke et al. on occluded digit pairs."""

import functools
import itertools
import time
from collections.abc import Sequence

import keras
import numpy as np
import pandas as pd
from scipy import special

from cmikeras import datasets, evaluation, models
from cmikeras._compare.digits import NOISE
from cmikeras._core.attributes import Labels
from cmikeras._core.groups import group_numbers, joint
from cmikeras._core.methods import METHODS
from cmikeras._core.runs import fingerprint
from cmikeras._core.types import Batches, Config
from cmikeras._encoders.networks import mlp
from cmikeras.estimators._programs import Recipe
from cmikeras.estimators._training import train
from cmikeras.evaluation._scorer import GroupScores, hits
from cmikeras.experiments._catalogue import OBJECTIVES, Profile
from cmikeras.experiments._sweep import sweep

CORRELATION = 0.9
HEADLINE = {"correlation": CORRELATION, "noise": NOISE}
STEPS = {"quick": 4000, "full": 8000}
_KEYS = ["method", "correlation", "noise", "seed"]

RATES = (1e-5, 1e-4, 1e-3)
PLAYERS = ("encoder_rate", "head_rate", "adversary_rate")

CHECKS = 10  # Points of a learning curve.
EVALUATION_ROWS = {"validation": 4000, "test": 20_000}
TEST_CORRELATIONS = (-0.9, -0.6, -0.3, 0.0, 0.3, 0.6, 0.9)
_SETS = {"as in training": 1, "uncorrelated": 0, "anticorrelated": -1}


def _tests(table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(subset="accuracy")[[*_KEYS, "test_correlation", "accuracy", "seconds"]]


def run_mnist(profile: Profile) -> dict[str, pd.DataFrame]:
    """Figures 6 and 11 to 13: the hardest setting and, at full scale, the paper's 45 runs."""
    seeds = {"cmi": 5, "base": 3, "mi": 3} if profile.full else dict.fromkeys(OBJECTIVES, 1)
    points = [
        {"method": method, **HEADLINE, "seed": seed, "curves": seed == 0}
        for method in seeds
        for seed in range(seeds[method])
    ]
    steps = STEPS[profile.name]
    table = sweep_pairs(points, profile, "mnist", steps=steps)
    table = table.sort_values(
        "method", key=lambda names: names.map(OBJECTIVES.index), kind="stable"
    )
    curves = table[table["curves"]].dropna(subset="step")
    curves = curves[[*_KEYS, "split", "step", "loss", "left_accuracy", "right_accuracy"]]
    tables = {
        "mnist_headline": describe(_tests(table), profile, steps),
        "mnist_curves": describe(curves, profile, steps),
    }
    if profile.full:
        grid = itertools.product((0.0, 0.6, 0.9), (0.0, 0.2, 0.4, 0.6, 0.8), OBJECTIVES)
        points = [{"method": m, "correlation": c, "noise": n, "seed": 0} for c, n, m in grid]
        table = sweep_pairs(points, profile, "mnist", steps=steps)
        tables["mnist_grid"] = describe(_tests(table), profile, steps)
    return tables


def run_learning_rates(profile: Profile) -> dict[str, pd.DataFrame]:
    """CMI with plain Adam at each of the 27 combinations, ranked on validation pairs alone."""
    points = [
        {"method": "cmi", **HEADLINE, "seed": 0, "rates": list(rates)}
        for rates in itertools.product(RATES, repeat=len(PLAYERS))
    ]
    steps = STEPS[profile.name]
    table = sweep_pairs(points, profile, "learning_rates", steps=steps)
    table = table[table["split"] == "uncorrelated"]
    ranking = pd.DataFrame(table["rates"].tolist(), columns=PLAYERS)
    both = table[["left_accuracy", "right_accuracy"]]
    ranking["validation_accuracy"] = both.mean(axis=1).to_numpy()
    ranking = ranking.sort_values("validation_accuracy", ascending=False)
    return {"learning_rates": describe(ranking, profile, steps, "constant rates, seed 0")}


def one_label_table(profile: Profile) -> pd.DataFrame:
    steps, seeds = (12_000, 3) if profile.full else (2000, 1)
    table = sweep(
        _train_on_stream,
        {"seed": range(seeds), "method": ["base", "cmi", "uncorrelated"]},
        fixed={"source": profile.mnist, "steps": steps},
        directory=profile.runs("weak_supervision"),
        version=digits_version(profile),
        progress=profile.full,
    )
    table = describe(table, profile, steps)
    table.attrs["labels"] = (
        f"noise {NOISE}; base and cmi: correlation {CORRELATION}, one label a row, and so "
        "batches of 200; uncorrelated: Base at correlation 0 with both labels"
    )
    return table


def _train_on_stream(
    seed: int, method: str, source: str | None, steps: int
) -> list[dict[str, float]]:
    digits = datasets.load_mnist("train", source=source)
    if method == "uncorrelated":
        pairs = datasets.digit_pairs(*digits, 0, noise=NOISE, seed=seed)
    else:
        pairs = one_label_pairs(digits, seed)
    model = pair_model("cmi" if method == "cmi" else "base", pairs, Recipe(steps), seed)
    x, labels = held_out(source, "test", NOISE)
    return accuracies(labels, model.predict(x), TEST_CORRELATIONS)


def one_label_pairs(digits: tuple[np.ndarray, np.ndarray], seed: int) -> Batches:
    """Rows are drawn independently, so hiding by position is hiding at random."""
    even = np.arange(200, dtype="int32") % 2
    keep = {"left": even, "right": 1 - even}
    return datasets.digit_pairs(*digits, CORRELATION, noise=NOISE, batch_size=200, seed=seed).map(
        lambda x, labels: (x, {name: (labels[name] + 1) * keep[name] - 1 for name in keep})
    )


# Training runs


def digits_version(profile: Profile) -> str:
    """It changes with any pixel or label, so that no run is resumed on other digits."""
    return fingerprint(*datasets.load_mnist("train", source=profile.mnist))


def sweep_pairs(points: list[Config], profile: Profile, name: str, *, steps: int) -> pd.DataFrame:
    data = digits_version(profile)
    fixed = {"source": profile.mnist, "steps": steps}
    return sweep(train_on_pairs, points, fixed=fixed, directory=profile.runs(name), version=data)


def describe(
    table: pd.DataFrame,
    profile: Profile,
    steps: int,
    rates: str = "default optimizers, cosine decay",
) -> pd.DataFrame:
    table = table.reset_index(drop=True)
    size = "50,000 / 10,000 / 10,000" if profile.mnist else "3,500 / 500 / 1,000"
    table.attrs = {
        "data": f"the 3s and 8s of MNIST split {size}; uncorrelated held-out pairs, reweighted",
        "settings": f"MLP 50-50-10 on centred pixels, batch 100, {steps} steps, {rates}",
    }
    return table


@functools.lru_cache(maxsize=2)
def held_out(source: str | None, split: str, noise: float) -> tuple[np.ndarray, Labels]:
    """Uncorrelated pairs, which can be reweighted to any correlation."""
    pairs = datasets.digit_pairs(*datasets.load_mnist(split, source=source), 0, noise=noise, seed=1)
    return datasets.take(pairs, EVALUATION_ROWS[split] // (1 if source else 2))


def pair_model(
    method: str,
    pairs: Batches,
    recipe: Recipe,
    seed: int,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> models.SubspaceModel:
    """The paper's MLP, trained."""
    encoder = functools.partial(mlp, (32, 64, 1), scale=1.0, offset=-0.5, seed=seed)
    sizes = {"left": 2, "right": 2}
    return train(
        METHODS[method],
        encoder,
        sizes,
        pairs,
        architecture="digit mlp",
        recipe=recipe,
        seed=seed,
        callbacks=callbacks,
    )


def train_on_pairs(
    method: str,
    correlation: float,
    noise: float,
    seed: int,
    *,
    source: str | None,
    steps: int,
    curves: bool = False,
    rates: list[float] | None = None,
) -> list[Config]:
    """Train `pair_model`. Returns test accuracies, then validation rows with a `step`."""
    start = time.process_time()
    pairs = datasets.digit_pairs(
        *datasets.load_mnist("train", source=source), correlation, noise=noise, seed=seed
    )
    recipe = Recipe(steps, checks=CHECKS if curves else 1, constant_rates=rates)
    rows: list[Config] = []

    def validate(epoch: int, logs: Config) -> None:
        x, labels = held_out(source, "validation", noise)
        logits = checks.model.predict(x, batch_size=1000)
        for split, sign in _SETS.items():
            point = curve_point(labels, logits, sign * correlation)
            loss = (point.pop("left_loss") + point.pop("right_loss")) / 2
            step = (epoch + 1) * steps // recipe.checks
            rows.append({"split": split, "step": step, "loss": loss, **point})

    checks = keras.callbacks.LambdaCallback(on_epoch_end=validate)
    model = pair_model(method, pairs, recipe, seed, [checks])
    x, labels = held_out(source, "test", noise)
    tests = accuracies(labels, model.predict(x, batch_size=1000), TEST_CORRELATIONS)
    seconds = round(time.process_time() - start, 1)  # Of all threads together.
    return [{**row, "seconds": seconds} for row in tests] + rows


# Rows of results from predictions on uncorrelated data


def accuracies(
    labels: Labels, logits: dict[str, np.ndarray], correlations: Sequence[float]
) -> list[dict[str, float]]:
    report = evaluation.shift_report(labels, logits)
    return [{"test_correlation": at, "accuracy": report.accuracy_at(at)} for at in correlations]


def curve_point(
    labels: Labels, logits: dict[str, np.ndarray], correlation: float
) -> dict[str, float]:
    """Each attribute's loss and accuracy, with the groups weighted to `correlation`."""
    sizes = {name: scores.shape[1] for name, scores in logits.items()}
    guesses = {name: scores.argmax(axis=1) for name, scores in logits.items()}
    weights, right = joint(list(sizes.values()), correlation).ravel(), hits(labels, [guesses])
    groups, point = GroupScores(group_numbers(labels, sizes), right, len(weights)), {}
    for (name, scores), is_right in zip(logits.items(), right[0], strict=True):
        losses = -special.log_softmax(scores, axis=1)[np.arange(len(scores)), labels[name]]
        point[f"{name}_loss"] = float(weights @ groups.means(losses))
        point[f"{name}_accuracy"] = float(weights @ groups.means(is_right))
    return point
