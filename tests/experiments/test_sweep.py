import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from cmikeras import experiments
from cmikeras.experiments import _catalogue, _digits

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

    def scaled_sum(scale, data, offset=0):
        return {"total": 0}

    scaled_sum.__qualname__ = "scaled_sum"
    options = {"fixed": {"data": np.array([1, 2], "int64")}, "directory": tmp_path / "sweep"}
    assert not experiments.sweep(scaled_sum, {"scale": [1, 2, 3]}, **options)["total"].any()
    assert sweep(tmp_path / "sweep")["total"].tolist() == [3, 6, 9] and not CALLS


SCRIPT = """
import functools
import numpy as np
RATE, SETTINGS, DATA, CALLS = 1, {"depth": 10}, np.array([100]), []
class Model:
    def fit(self): return 1000
@functools.cache
def helper(kind="b"): return 10_000 * (kind in {"a", "b", "c"})
def make(bonus):
    def train(seed):
        CALLS.append(seed)
        return {"y": RATE + SETTINGS["depth"] + DATA[0] + Model().fit() + helper() + bonus + 0}
    return train
train = make(100_000)
"""


def swept(script, directory):
    exec(script, names := {"__name__": "script"})
    table = experiments.sweep(names["train"], {"seed": [0]}, directory=directory, progress=False)
    return table.y.item(), bool(names["CALLS"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ 0}", "+ 7}"),
        ("= 1,", "= 2,"),
        (": 10}", ": 20}"),
        ("[100]", "[200]"),
        ("return 1000", "return 2000"),
        ("10_000", "20_000"),
        ('kind="b"', 'kind="d"'),
        ("100_000", "200_000"),
    ],
)
def test_results_of_other_code_are_kept_but_not_returned(tmp_path, old, new):
    assert swept(SCRIPT, tmp_path) == (111_111, True)
    assert swept(SCRIPT.replace(old, new), tmp_path) == swept(SCRIPT.replace(old, new), None)
    assert swept(f"# A comment.\n{SCRIPT}\nUNUSED = 1", tmp_path) == (111_111, False)


def test_a_new_process_resumes_until_a_module_of_the_users_changes(tmp_path, monkeypatch):
    script = SCRIPT.replace("CALLS.append", "import mine; CALLS.append")
    (tmp_path / "mine.py").write_text("BONUS = 0")
    start = "import cmikeras; cmikeras.experiments.sweep(train, {'seed': [0]}, directory='runs')"
    subprocess.run([sys.executable, "-c", script + start], cwd=tmp_path, check=True)
    monkeypatch.syspath_prepend(tmp_path)
    assert swept(script, tmp_path / "runs") == (111_111, False)
    (tmp_path / "mine.py").write_text("BONUS = 1")
    assert swept(script, tmp_path / "runs") == (111_111, True)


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
    monkeypatch.setattr(_digits, "RATES", (1e-3,))
    monkeypatch.setitem(_digits.STEPS, "quick", 150)
    monkeypatch.setattr(_digits, "EVALUATION_ROWS", {"validation": 400, "test": 400})
    table = experiments.run("learning_rates", profile=experiments.Profile())["learning_rates"]
    assert list(table) == ["encoder_rate", "head_rate", "adversary_rate", "validation_accuracy"]
    assert table["validation_accuracy"].item() > 0.55


def test_child_processes_are_replaced_after_their_runs():
    table = experiments.sweep(lambda n: {"pid": os.getpid()}, {"n": [1, 2, 3]}, runs_per_process=2)
    first, second, third = table["pid"]
    assert first == second != third != os.getpid()
