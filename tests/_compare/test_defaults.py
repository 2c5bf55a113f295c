"""The default comparison, on a real shortcut, a coin flip and noise."""

import keras
import numpy as np
import pandas as pd
import pytest

import cmikeras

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
    return table, cmikeras.compare(table, out=tmp_path_factory.mktemp("shortcut"), **ROLES)


def test_a_real_shortcut_is_found_and_cured_by_solved_methods(shortcut):
    result = shortcut[1]
    worst = result.table.test_worst_group
    assert result.leans is True and "Use " in result.recommendation
    assert worst[result.recommended] > max(worst["base"], worst["balanced"]) + 0.2
    assert list(worst.index) == ["base", "balanced", "joint"] and (result.table.auc > 0.7).all()
    assert "Tuning the threshold gives" in result.recommendation
    assert "False positive" in result.report.read_text("utf-8")


def test_evening_out_beats_an_even_mix_and_keeps_the_probabilities(shortcut, tmp_path):
    table, usual = shortcut
    result = cmikeras.compare(table, methods="joint", even_out=True, out=tmp_path, **ROLES)
    assert "Each group has its own rule" in result.report.read_text("utf-8")
    test = table[table.split == 2]
    found, one_rule = (
        cmikeras.predict(each.model, test, probabilities=True) for each in (result, usual)
    )
    pd.testing.assert_series_equal(found.y_probability_True, one_rule.y_probability_True)
    worst = (found.y == test.y).groupby([test.y, test.site]).mean().min()
    assert worst == pytest.approx(result.table.test_worst_group["joint"])
    # The best decision for an even mix, from the true densities.
    means = np.array([[0, 0], [0, 3], [1, 0], [2.5, 3]])
    density = np.exp(-np.square(test[["a", "b"]].to_numpy()[:, None] - means).sum(axis=2) / 2)
    even = density[:, 2:].sum(axis=1) > density[:, :2].sum(axis=1)
    assert worst > (even == test.y).groupby([test.y, test.site]).mean().min() + 0.01


def test_a_coin_flip_is_no_shortcut(tmp_path):
    random, table = np.random.default_rng(0), noise(6000)
    y = table.a + random.normal(size=6000) > 1.5
    table = table.assign(y=y, site=random.integers(2, size=6000))
    result = cmikeras.compare(table, cv=2, out=tmp_path, **ROLES)
    assert result.leans is False and result.recommended == "balanced"
    assert "Balance the classes" in result.recommendation and "Use " not in result.recommendation


def test_nothing_is_recommended_on_noise(tmp_path):
    random = np.random.default_rng(0)
    y = random.random(2000) < 0.2
    table = noise(2000).assign(y=y, site=np.where(random.random(2000) < 0.8, y, ~y))
    result = cmikeras.compare(table, cv=2, out=tmp_path, **ROLES)
    assert "Do not rely" in result.recommendation and "Use " not in result.recommendation
    assert result.leans is False and "recommended" not in set(result.table.verdict)


def test_seeds_are_averaged_and_the_baselines_share_theirs(draw_table, tmp_path):
    table = draw_table(9000).assign(split=np.arange(9000) % 3)
    options = {"target": "ripe", "nuisance": "colour", "steps": 200, "learning_rate": 0.01}
    result = cmikeras.compare(table, out=tmp_path, progress=False, **options)
    assert result.recommended == "joint" and result.table.seeds.tolist() == [3, 3, 3]
    assert len(list(tmp_path.glob("runs/*/*.keras"))) == 6
    assert len(keras.saving.load_model(result.model).get_layer("encoder").layers) == 5
    test = table[table.split == 2]
    right = cmikeras.predict(result.model, test).ripe == test.ripe
    worst = right.groupby([test.ripe, test.colour]).mean().min()
    assert worst == pytest.approx(result.table.test_worst_group["joint"])


@pytest.mark.parametrize("crossed", [False, True])
def test_the_pilot_keeps_the_network_only_where_columns_interact(tmp_path, crossed):
    table = noise(1200)
    table["y"] = (table.a * table.b if crossed else table.a + table.b) + table.pop("c") / 3 > 0
    table["site"] = table.pop("d") > 0
    result = cmikeras.compare(table, methods="joint", seeds=1, out=tmp_path, **ROLES)
    assert f"The encoder was {'mlp' if crossed else 'linear'}" in result.report.read_text("utf-8")
    assert result.table.test_worst_group["joint"] > 0.72


def test_a_handful_of_validation_rows_are_joined_by_cross_validated_ones(tmp_path):
    table = noise(1200).assign(y=lambda t: t.a + t.b > 0, site=lambda t: t.a + t.c > 0)
    table["split"] = np.select([table.index < 30, table.index < 400], [1, 2], 0)
    options = {"methods": "joint", "even_out": True, "out": tmp_path}
    result = cmikeras.compare(table.drop(columns="b"), **options, **ROLES)
    # That takes ten held-out rows of every group, which the 30 validation rows lack.
    assert "Each group has its own rule" in result.report.read_text("utf-8")
