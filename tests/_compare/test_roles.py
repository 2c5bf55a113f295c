"""A target and its nuisance, from `compare` to `predict` and `export`."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import cmikeras
from cmikeras.cli import main

QUICK = {"seeds": 1, "steps": 300, "learning_rate": 0.01, "progress": False}


@pytest.fixture(scope="module")
def fruit(draw_table):
    """Few ripe fruit, with the target as booleans and a column name that TensorFlow dislikes."""
    frame = draw_table(24_000).rename(columns={"grams": "Mass (g)"})
    frame = frame.assign(ripe=frame.ripe == "yes", split=np.arange(24_000) % 3)
    return frame[~frame.ripe | (frame.index % 4 == 0)]


@pytest.fixture(scope="module")
def result(fruit, tmp_path_factory):
    options = {"target": "ripe", "nuisance": "colour", "methods": ["base", "weights"], **QUICK}
    return cmikeras.compare(fruit, out=tmp_path_factory.mktemp("roles"), **options)


def test_the_reported_figures_are_those_of_predict(result, fruit):
    test, row = fruit[fruit.split == 2], result.table.loc["weights"]
    table = cmikeras.predict(result.model, test[["Mass (g)", "hue"]])
    assert list(table) == ["row", "ripe", "ripe_probability"]
    assert table.ripe.dtype == bool
    right = test.ripe == table.ripe.to_numpy()
    assert row.test_worst_group == pytest.approx(
        right.groupby([test.ripe, test.colour]).mean().min()
    )
    assert row.accuracy_as_trained == pytest.approx(right.mean(), abs=0.01)
    assert list(keras.saving.load_model(result.model).output) == ["ripe", "ripe (decision)"]
    assert (result.estimator.predict(test) == table.ripe).all()


def test_probabilities_are_calibrated_without_the_link_and_apart_from_decisions(result, fruit):
    test = fruit[fruit.split == 2]
    table = cmikeras.predict(result.model, test, probabilities=True)
    chance = table.ripe_probability_True
    shares = [
        test.groupby(by).hue.transform("size") / len(test)
        for by in ("ripe", "colour", ["ripe", "colour"])
    ]
    weights = shares[0] * shares[1] / shares[2] / len(test)
    gaps = np.bincount((chance * 5).astype(int).clip(0, 4), weights * (chance - test.ripe))
    assert np.abs(gaps).sum() < 0.04
    assert chance[~table.ripe].max() <= chance[table.ripe].min() < 0.4
    assert table.ripe_probability.equals(chance.where(table.ripe, table.ripe_probability_False))


def test_probabilities_are_calibrated_for_an_even_mix_by_name(result, fruit):
    test = fruit[fruit.split == 2]
    table = cmikeras.predict(result.model, test, probabilities=True, mix="even")
    chance = table.ripe_probability_True.to_numpy()
    np.testing.assert_allclose(chance + table.ripe_probability_False, 1)
    assert ((chance > 0.5) == table.ripe).all()
    weights = 0.25 / test.groupby(["ripe", "colour"]).hue.transform("size")
    gaps = np.bincount((chance * 5).astype(int).clip(0, 4), weights * (chance - test.ripe))
    assert np.abs(gaps).sum() < 0.05


def test_the_saved_model_takes_the_raw_columns(result, fruit, tmp_path, capsys):
    rows, out = fruit.head(50), tmp_path / "serving"
    expected = cmikeras.predict(result.model, rows, probabilities=True)
    assert main(["export", str(result.model), str(out)]) == 0
    loaded = tf.saved_model.load(out)
    columns = {name: tf.constant(rows[name], "float32") for name in ("Mass (g)", "hue")}
    signature = loaded.signatures["serving_default"]
    for outputs in (
        loaded.serve(columns),
        signature(Mass__g_=columns["Mass (g)"], hue=columns["hue"]),
    ):
        assert outputs["ripe"].numpy().tolist() == expected.ripe.tolist()
        chances = outputs["ripe_probabilities"][:, 1]
        np.testing.assert_allclose(chances, expected.ripe_probability_True, atol=1e-4)
    with pytest.raises(FileExistsError, match="--overwrite"):
        cmikeras.export(result.model, out)
    with pytest.raises(FileExistsError, match="and nothing else"):
        cmikeras.export(result.model, tmp_path, overwrite=True)


def test_without_a_nuisance_the_classes_are_balanced_and_the_rest_is_not_claimed(photos, tmp_path):
    options = {"methods": ["weights"], "image_size": 8, "encoder": "mlp", **QUICK, "steps": 50}
    found = cmikeras.compare(photos, target="ripe", out=tmp_path / "out", **options)
    assert found.groups.group.tolist() == ["ripe: no", "ripe: yes"]
    assert "leaning on one was not measured" in found.recommendation
    assert found.curves.empty

    loaded = tf.saved_model.load(cmikeras.export(found.model, tmp_path / "serving"))
    pixels = np.stack([Image.open(photos / f"img/p0{row}.png") for row in range(4)])
    assert loaded.serve(pixels)["ripe"].numpy().tolist() == [b"no", b"no", b"yes", b"yes"]


def test_a_model_of_the_second_format_still_predicts(fixtures):
    new = pd.DataFrame({"hue": [2.5, -2.5], "grams": [4300, 5700]})
    table = cmikeras.predict(fixtures / "compare_model_2.keras", new, probabilities=True)
    assert table.ripe.tolist() == [False, True]
    assert table.ripe_probability_True.round().tolist() == [0, 1]


@pytest.mark.parametrize("kind", ["table", "array", "linear table", "linear array"])
def test_mixed_precision_leaves_raw_numbers_whole(tmp_path, kind):
    frame = pd.DataFrame({"year": np.random.default_rng(0).integers(2016, 2024, 600)})
    x, y = frame if "table" in kind else frame.to_numpy(), frame.year >= 2020
    options = {"target": "y", "methods": "base", "out": tmp_path, **QUICK}
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        found = cmikeras.compare(
            x, {"y": y}, encoder="linear" * ("linear" in kind) or None, **options
        )
    finally:
        keras.config.set_dtype_policy("float32")
    assert found.table.test_worst_group.iloc[0] > 0.95
    assert cmikeras.predict(found.model, x).y.equals(y.rename("y"))
