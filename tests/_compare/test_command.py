import io
import os
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pandas as pd
import pytest

from cmikeras._compare import comparison
from cmikeras.cli import main

# Older Keras takes a `None` in `sys.modules` for an imported TensorFlow.
HIDE_TENSORFLOW = """
import sys
class Absent:
    def find_spec(name, *_):
        if name == "tensorflow":
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent)
"""

WITHOUT_TENSORFLOW = f"""{HIDE_TENSORFLOW}
import runpy
runpy.run_module("cmikeras", run_name="__main__")
"""

STOCK_KERAS = f"""{HIDE_TENSORFLOW}
sys.modules["cmikeras"] = None
import keras, numpy as np
logits = keras.saving.load_model(sys.argv[1])(np.full((1, 16, 16, 3), [200, 30, 0], "uint8"))
print(logits["colour"].argmax(), logits["ripe"].argmax())
"""

TWO_DEVICES = """
import sys, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from cmikeras.estimators import _steps as network
from cmikeras.cli import main
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
train = network.train
network.train = lambda *a, **k: print((m := train(*a, **k)).distribute_strategy is strategy) or m
with strategy.scope():
    sys.exit(main())
"""


def python(script, *arguments, backend):
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        env={**os.environ, "KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_images_on_jax_alone_give_a_model_for_stock_keras(photos, tmp_path, capsys):
    out = tmp_path / "report"
    options = ["--methods=cmi+logits", "--seeds=1", "--steps=100", "--image-size=16"]
    printed = python(WITHOUT_TENSORFLOW, "compare", photos, "--out", out, *options, backend="jax")
    assert "Fitting CMI + logits, on 1 fold" in printed
    assert python(STOCK_KERAS, out / "model.keras", backend="jax").split() == ["1", "0"]

    assert main(["predict", str(out), str(photos / "img"), str(photos / "img/p03.png")]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    truth = pd.read_csv(photos / "labels.csv").iloc[[*range(60), 3]]
    assert table.file.str[-7:].tolist() == truth.file.str[-7:].tolist()
    np.testing.assert_array_equal(table[["colour", "ripe"]], truth[["colour", "ripe"]])


def test_it_trains_on_every_device_of_the_callers_strategy(draw_table, tmp_path):
    draw_table(2000, noise=0.2).to_csv(tmp_path / "fruit.csv")
    options = ["--attributes=colour, ripe", "--methods=weights,dfr", "--seeds=1", "--steps=100"]
    arguments = ["compare", tmp_path / "fruit.csv", "--out", tmp_path, "--batch-size=59", *options]
    assert python(TWO_DEVICES, *arguments, backend="tensorflow").split("\n").count("True") == 2
    assert pd.read_csv(tmp_path / "results.csv").test_worst_group.min() > 0.85


def test_without_data_it_runs_on_the_digits(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(comparison, "_DEMO_THOUSANDS", (10, 1, 1))
    assert main(["compare", "--out", str(tmp_path), "--methods", "base", "--steps", "200"]) == 0
    assert "real MNIST" in capsys.readouterr().out
    row = pd.read_csv(tmp_path / "results.csv").iloc[0]
    assert row.accuracy_as_trained > max(0.7, row.accuracy_reversed + 0.1)
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_bad_input_is_one_message_and_no_traceback(photos, tmp_path, capsys):
    (photos / "img/p07.png").unlink()
    assert main(["compare", str(photos), "--out", str(tmp_path / "out")]) == 2
    error = capsys.readouterr().err
    assert error.startswith("cmikeras compare: error: 1 of 60 images")
    assert "p07.png: missing" in error


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--help"], 0, "compare"),
        (["--version"], 0, "cmikeras 0."),
        (["compare", "absent.csv"], 2, "`data` is 'absent.csv', which does not exist"),
        (["compare", ".", "--encoder", "absent.keras"], 2, "`encoder` is 'absent.keras'"),
        (["predict", ".", ".", "absent.png"], 2, "`data` is 'absent.png'"),
    ],
)
def test_the_script_answers_before_it_imports_keras(arguments, status, said):
    script = shutil.which("cmikeras", path=sysconfig.get_path("scripts"))
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([script, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == status
    assert said in done.stdout + done.stderr
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"keras", "numpy"}


@pytest.mark.parametrize("start", [["cmikeras"], [sys.executable, "-m", "cmikeras"]])
def test_the_command_prints_its_own_lines_alone(fixtures, tmp_path, start):
    (tmp_path / "new.csv").write_text("hue,grams\n2.5,4300\n")
    program = shutil.which(start[0], path=sysconfig.get_path("scripts"))
    arguments = ["predict", fixtures / "compare_model_2.keras", tmp_path / "new.csv"]
    environment = {key: value for key, value in os.environ.items() if "LOG_LEVEL" not in key}
    done = subprocess.run([program, *start[1:], *arguments], env=environment, capture_output=True)
    assert (done.stderr, len(done.stdout.splitlines())) == (b"", 2)
