import numpy as np
import pandas as pd
import pytest

from cmikeras.plots import accuracy_by, group_counts


def test_each_panel_shows_every_group_even_an_absent_one():
    table = pd.DataFrame(
        [("train", 0, 0, 9), ("train", 1, 0, 4), ("test", 1, 0, 2)],
        columns=["split", "a", "b", "count"],
    )
    (axes,) = group_counts(table, ["a", "b"])
    heights = {ax.get_title(): [bar.get_height() for bar in ax.patches] for ax in axes}
    assert heights == {"Train": [9, 4], "Test": [0, 2]}


def test_repeats_get_students_interval_and_a_single_run_gets_none():
    table = pd.DataFrame({"method": "cmi", "share": [1, 1, 1, 2], "accuracy": [0.7, 0.8, 0.9, 0.6]})
    ax = accuracy_by(table, "share", confidence=0.95)[0, 0]
    line, _, (bars,) = ax.containers[0]
    assert list(line.get_ydata()) == pytest.approx([0.8, 0.6])
    repeated, single = bars.get_segments()
    half = 4.3027 * 0.1 / np.sqrt(3)
    assert repeated[:, 1] == pytest.approx([0.8 - half, 0.8 + half], abs=1e-4)
    assert not len(single)
    assert "95%" in ax.get_ylabel()


def test_an_absent_column_is_named():
    with pytest.raises(ValueError, match="share"):
        accuracy_by(pd.DataFrame({"method": ["cmi"], "accuracy": [1]}), "share")
