"""Models of the fourth card format, with the second format of their calibration."""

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


def test_a_model_of_numbers_still_predicts_and_monitors(fixtures):
    model = cmikeras.load(fixtures / "compare_model_4_numbers.keras")
    expected = [96.746, 124.707, 135.636, 156.977, 131.783]
    np.testing.assert_allclose(model.predict(NEW).grams, expected, atol=2e-3)
    assert model.monitor(NEW).attrs["error"]["grams"]["reversed"][0] == pytest.approx(8.9018, 1e-4)
