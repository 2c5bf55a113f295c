import os
import shutil

import numpy as np
import pandas as pd
import pytest

from cmikeras import experiments
from cmikeras.experiments import _catalogue, _digits, _learning_rates

CALLS = []


def scaled_sum(scale, data, offset=0):
    if CALLS == ["die on 2"] and scale == 2:
        raise KeyboardInterrupt
    if CALLS != ["die on 2"]:
        CALLS.append(scale)
    return {"total": np.float32(scale * data.sum() + offset)}


def sweep(directory, data=(1, 2), **options):
    fixed = {"data": np.array(data, "int64"), **options.pop("fixed", {})}
    return experiments.sweep(
        scaled_sum, {"scale": [1, 2, 3]}, fixed=fixed, directory=directory, **options
    )


@pytest.fixture(autouse=True)
def _no_calls_yet():
    CALLS.clear()


def test_an_interrupted_sweep_loses_only_the_run_in_progress(tmp_path):
    CALLS.append("die on 2")
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path)
    CALLS.clear()
    resumed = sweep(tmp_path)
    assert CALLS == [2, 3]
    pd.testing.assert_frame_equal(resumed, sweep(None))


@pytest.mark.parametrize("change", [{"data": (1, 3)}, {"fixed": {"offset": 1}}, {"version": 1}])
def test_a_changed_setting_is_run_anew(tmp_path, change):
    sweep(tmp_path)
    sweep(tmp_path, **change)
    assert CALLS == [1, 2, 3] * 2


def test_a_damaged_run_is_repeated(tmp_path):
    sweep(tmp_path)
    next(tmp_path.iterdir()).write_text('{"format": 1, "res')
    with pytest.warns(UserWarning, match="damaged"):
        assert sweep(tmp_path)["total"].tolist() == [3, 6, 9]
    assert len(CALLS) == 4


def test_released_sweep_files_are_still_found(tmp_path, fixtures):
    shutil.copytree(fixtures / "sweep", tmp_path / "sweep")
    assert sweep(tmp_path / "sweep")["total"].tolist() == [3, 6, 9]
    assert not CALLS


def test_settings_that_cannot_identify_a_run_are_refused(tmp_path):
    with pytest.raises(TypeError, match="settings and results must be"):
        sweep(tmp_path, fixed={"offset": object()})
    with pytest.raises(TypeError, match="list of values"):
        experiments.sweep(scaled_sum, {"scale": "12"})
    assert not CALLS


def test_a_stored_table_keeps_its_notes(tmp_path):
    table = pd.DataFrame({"method": ["a # b"], "accuracy": [0.5]})
    table.attrs["settings"] = "steps: 3"
    _catalogue.store(table, tmp_path / "table.csv", "make it")
    found = experiments.stored("table", profile=experiments.Profile(results=tmp_path))
    pd.testing.assert_frame_equal(found, table)
    assert list(found.attrs.values())[:2] == ["make it", "steps: 3"]


def test_the_learning_rate_grid_is_ranked_on_validation_pairs(monkeypatch):
    monkeypatch.setattr(_learning_rates, "RATES", (1e-3,))
    monkeypatch.setitem(_learning_rates.STEPS, "quick", 150)
    monkeypatch.setattr(_digits, "EVALUATION_ROWS", {"validation": 400, "test": 400})
    table = experiments.run("learning_rates", profile=experiments.Profile())["learning_rates"]
    assert list(table) == ["encoder_rate", "head_rate", "adversary_rate", "validation_accuracy"]
    assert table["validation_accuracy"].item() > 0.55


def test_child_processes_are_replaced_after_their_runs():
    table = experiments.sweep(lambda n: {"pid": os.getpid()}, {"n": [1, 2, 3]}, runs_per_process=2)
    first, second, third = table["pid"]
    assert first == second != third != os.getpid()
