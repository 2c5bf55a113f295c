"""The default comparison, on a real shortcut, a coin flip and noise."""

import dataclasses

import keras
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import cmikeras
from cmikeras._compare.contest import fit_all
from cmikeras._compare.finalists import finalist
from cmikeras._core.methods import METHODS
from cmikeras._data.loading import load_task
from cmikeras._encoders.preparation import prepare
from cmikeras._entrants.entry import choose_entrants
from cmikeras._entrants.network import Network
from cmikeras._entrants.setup import make_setup
from cmikeras._serving.decision import Tuned

ROLES = {"target": "y", "nuisance": "site", "progress": False}


def noise(rows):
    return pd.DataFrame(np.random.default_rng(1).normal(size=(rows, 4)), columns=list("abcd"))


@pytest.fixture(scope="module")
def shortcut(tmp_path_factory):
    """The target shows more plainly at one site, so an even mix leaves the groups unequal."""
    random, table = np.random.default_rng(0), noise(15_000)
    y = random.random(len(table)) < 0.3
    site = np.where(random.random(len(table)) < 0.85, y, ~y)
    table = table.assign(a=table.a + y * (1 + 1.5 * site), b=table.b + 3 * site, y=y, site=site)
    table["split"] = np.arange(len(table)) % 3
    return table, cmikeras.compare(
        table, encoder="linear", out=tmp_path_factory.mktemp("shortcut"), **ROLES
    )


def test_a_real_shortcut_is_found_and_cured_by_solved_methods(shortcut):
    result = shortcut[1]
    worst = result.table.test_worst_group
    assert result.leans is True and "Use " in result.recommendation
    assert worst[result.recommended] > max(worst["base"], worst["balanced"]) + 0.2
    assert worst["cmi"] > worst["base"] + 0.1 and (result.table.auc > 0.7).all()
    assert "False positives and false negatives" in result.report.read_text("utf-8")


def test_the_decision_beats_an_even_mix_and_keeps_its_probabilities(shortcut):
    table, result = shortcut
    test = table[table.split == 2]
    found = cmikeras.predict(result.model, test, probabilities=True)
    worst = (found.y == test.y).groupby([test.y, test.site]).mean().min()
    assert worst == pytest.approx(result.table.test_worst_group[result.recommended])
    # The best decision for an even mix, from the true densities.
    means = np.array([[0, 0], [0, 3], [1, 0], [2.5, 3]])
    density = np.exp(-np.square(test[["a", "b"]].to_numpy()[:, None] - means).sum(axis=2) / 2)
    even = density[:, 2:].sum(axis=1) > density[:, :2].sum(axis=1)
    assert worst > (even == test.y).groupby([test.y, test.site]).mean().min() + 0.01
    chance, weights = (
        found.y_probability_True,
        0.25 / test.groupby(["y", "site"]).a.transform("size"),
    )
    assert (chance > 0.5).equals(found.y)
    assert np.abs(np.bincount((chance * 5).astype(int), weights * (chance - test.y))).sum() < 0.06


def test_a_coin_flip_is_no_shortcut(tmp_path):
    random, table = np.random.default_rng(0), noise(6000)
    y = table.a + random.normal(size=6000) > 1.5
    table = table.assign(y=y, site=random.integers(2, size=6000))
    result = cmikeras.compare(table, encoder="linear", out=tmp_path, **ROLES)
    assert result.leans is False and result.recommended == "balanced"
    assert "Balance the classes" in result.recommendation and "Use " not in result.recommendation


def test_nothing_is_recommended_on_noise(tmp_path):
    random = np.random.default_rng(0)
    y = random.random(2000) < 0.2
    table = noise(2000).assign(y=y, site=np.where(random.random(2000) < 0.8, y, ~y))
    result = cmikeras.compare(table, encoder="linear", out=tmp_path, **ROLES)
    assert "Do not rely" in result.recommendation and "Use " not in result.recommendation
    assert result.leans is False and "recommended" not in set(result.table.verdict)


def test_seeds_are_averaged_and_spared_where_a_method_is_out(draw_table, tmp_path, monkeypatch):
    fitted, fit = [], Network.fit
    monkeypatch.setattr(Network, "fit", lambda e, *rest: fitted.append(e.method) or fit(e, *rest))
    table = draw_table(9000).assign(split=np.arange(9000) % 3)
    options = {"target": "ripe", "nuisance": "colour", "steps": 200, "learning_rate": 0.01}
    monkeypatch.setitem(METHODS, "twin", dataclasses.replace(METHODS["base"], penalty_scale=2))
    methods = ["base", "balanced", "joint", "twin"]
    result = cmikeras.compare(table, methods=methods, out=tmp_path, progress=False, **options)
    assert result.recommended == "joint"
    assert result.table.seeds.tolist() == [3, 3, 3, 1] and len(fitted) == 7
    assert len(keras.saving.load_model(result.model).get_layer("encoder").layers) == 5
    test = table[table.split == 2]
    right = cmikeras.predict(result.model, test).ripe == test.ripe
    worst = right.groupby([test.ripe, test.colour]).mean().min()
    assert worst == pytest.approx(result.table.test_worst_group["joint"])


@pytest.mark.parametrize("crossed", [False, True])
def test_the_pilot_keeps_the_network_only_where_columns_interact(tmp_path, crossed):
    table = noise(2000)
    table["y"] = (table.a * table.b if crossed else table.a + table.b) + table.pop("c") / 3 > 0
    table["site"] = table.pop("d") > 0
    result = cmikeras.compare(table, methods="joint", seeds=1, out=tmp_path, **ROLES)
    assert any("every method was solved" in note for note in result.notes) != crossed
    assert result.table.test_worst_group["joint"] > 0.72


def test_a_handful_of_validation_rows_are_joined_by_cross_validated_ones(tmp_path):
    table = noise(1200).assign(y=lambda t: t.a + t.b > 0, site=lambda t: t.a + t.c > 0)
    table["split"] = np.select([table.index < 30, table.index < 400], [1, 2], 0)
    task = load_task(table.drop(columns="b"), target="y", nuisance="site")
    task, encoder, _ = prepare("linear", task, progress=False)
    entrants = choose_entrants(task, make_setup(task, encoder), ["joint"])[0]
    (run,) = fit_all(task, entrants, range(1), tmp_path, progress=False)
    assert isinstance(finalist(task, [run], average=True).decision, Tuned)
    train = task.split["train"]
    seen = entrants["joint"].fit(task, 0).outputs(task.rows(train)[0])["y"]
    own = np.arange(len(train)), task.targets["y"].values[train]
    losses = [-log_softmax(each, axis=1)[own].mean() for each in (seen, run.outputs["folds"]["y"])]
    assert losses[0] < losses[1] < losses[0] + 0.1
