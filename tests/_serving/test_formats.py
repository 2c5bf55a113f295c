"""Models of the fourth and fifth card formats, with the second and third of their calibration."""

import numpy as np
import pandas as pd
import pytest

import cmikeras

NEW = pd.DataFrame(
    {
        "hue": [0, 1.4, 1.6, 3, None],
        "crate": ["card", "wood", "card", "tin", "wood"],
        "picked": "2025-03-01 09:00",  # In Tokyo, as in training.
    }
)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_of_classes_still_predicts_and_monitors(fixtures):
    model = cmikeras.load(fixtures / "compare_model_4.keras")
    stored = {
        "even": [0.0492, 0.3624, 0.4543, 0.8209, 0.4962],
        "training": [0.0251, 0.4369, 0.4228, 0.914, 0.5968],
    }
    for mix, expected in stored.items():
        table = model.predict(NEW, probabilities=True, mix=mix)
        np.testing.assert_allclose(table.ripe_probability_yes, expected, atol=2e-4)
    mix = model.monitor(NEW.iloc[[0, 0, 0, 3] * 10])
    assert mix.share["no", "hill"] == pytest.approx(0.742, abs=1e-3)
    assert mix.attrs["drift"]["hue"]["drift"] == pytest.approx(0.7933, abs=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_whose_decisions_are_apart_still_predicts_and_monitors(fixtures):
    model = cmikeras.load(fixtures / "compare_model_5.keras")
    stored = {
        "default": [0.0231, 0.2412, 0.4633, 0.8834, 0.2212],
        "even": [0.0481, 0.4018, 0.6476, 0.9408, 0.3753],
    }
    for mix, expected in stored.items():
        table = model.predict(NEW, probabilities=True, mix=mix)
        np.testing.assert_allclose(table.ripe_probability_yes, expected, atol=2e-4)
        assert table.ripe.tolist() == ["no", "no", "yes", "yes", "no"]
    mix = model.monitor(NEW.iloc[[0, 0, 0, 3] * 10])
    assert mix.share["no", "hill"] == pytest.approx(0.742, abs=1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_fine_tuned_model_with_columns_beside_its_images_still_predicts(fixtures):
    pixels = np.full((3, 8, 8, 3), 100, "uint8")
    pixels[1:, ..., 2] = 108
    columns = {"age": [40, 40, 70], "ward": ["east"] * 3}
    model = cmikeras.load(fixtures / "compare_model_5_both.keras")
    table = model.predict(pixels, columns, probabilities=True)
    np.testing.assert_allclose(table.marked_probability_1, [0.0024, 0.5523, 0.9037], atol=2e-3)


@pytest.mark.parametrize(
    ("version", "expected", "error"),
    [
        (4, [96.746, 124.707, 135.636, 156.977, 131.783], 8.9018),
        (5, [100.875, 134.734, 133.704, 165.934, 127.512], 8.9676),
    ],
)
@pytest.mark.filterwarnings("ignore:'crate' has an unknown category")
def test_a_model_of_numbers_still_predicts_and_monitors(fixtures, version, expected, error):
    model = cmikeras.load(fixtures / f"compare_model_{version}_numbers.keras")
    np.testing.assert_allclose(model.predict(NEW).grams, expected, atol=2e-3)
    assert model.monitor(NEW).attrs["error"]["grams"]["reversed"][0] == pytest.approx(error, 1e-4)
