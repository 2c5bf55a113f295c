import pandas as pd
import pytest

from cmikeras import plots, theory


def test_shift_curves_average_the_seeds():
    table = pd.DataFrame(
        {"method": "cmi", "test_correlation": [0, 0, 1], "accuracy": [0.5, 0.7, 0.9]}
    )
    (line,) = plots.shift_curves(table).get_lines()
    assert line.get_label() == "CMI"
    assert line.get_ydata().tolist() == pytest.approx([0.6, 0.9])
    with pytest.raises(ValueError, match="must have the columns"):
        plots.shift_curves(table, value="loss")


def test_the_noise_grid_has_a_panel_for_each_method_and_correlation():
    table = theory.linear_grid([0, 0.8], [0.1, 1], [0, 0.8])
    axes = plots.noise_grid(table, value="variance_explained", noise="noise_variance")
    assert axes.shape == (2, 3)
    assert axes[1, 0].get_lines()[0].get_ydata()[0] == pytest.approx(0.876, abs=1e-3)


def test_confusion_shows_each_true_group_in_per_cent():
    ax = plots.confusion(pd.DataFrame([[3, 1], [0, 0]]))
    assert [text.get_text() for text in ax.texts] == ["75", "25", "", ""]
