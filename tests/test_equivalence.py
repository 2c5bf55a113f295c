"""One job gives one result: on a device, two replicas, two workers and each backend."""

import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SCRIPT = Path(__file__).parent / "scripts" / "training_case.py"
SAVED = "subspace_model.keras"
TIMEOUT = 600
CASES = ["subspace", "autoencoder", "pipeline", "layers"]


def start(out, *arguments, **environment):
    environment = {**os.environ, "KERAS_BACKEND": "tensorflow", **environment}
    environment["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, SCRIPT, out, *map(str, arguments)]
    with out.with_suffix(".log").open("w") as log:
        return subprocess.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)


def finish(process, out):
    try:
        process.wait(TIMEOUT)
    finally:
        process.kill()
    printed = out.with_suffix(".log").read_text()
    assert process.returncode == 0, printed
    return dict(np.load(out)), printed


def run(folder, *arguments, **environment):
    out = folder / "out.npz"
    return finish(start(out, *arguments, **environment), out)


def assert_same(found, expected, cases, tolerance=1e-4):
    keys = [key for key in expected if key.split("/")[0] in cases and "epochs" not in key]
    assert {key.split("/")[0] for key in keys} == set(cases)
    for key in keys:
        np.testing.assert_allclose(found[key], expected[key], rtol=0, atol=tolerance, err_msg=key)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory, fixtures):
    cases = [*CASES, "joint", "stock", "nuisances", "default_batches"]
    return run(tmp_path_factory.mktemp("one"), "--load", fixtures / SAVED, "--cases", *cases)[0]


def test_two_replicas_end_where_one_device_does(one_device, tmp_path):
    cases = [*CASES, "joint", "stock", "nuisances"]
    found, printed = run(tmp_path, "--replicas", 2, "--cases", *cases)
    assert_same(found, one_device, cases)
    assert "must be a multiple of the 2 replicas. Received: 33. Use 34" in printed


def test_default_batches_and_pipelines_suit_three_replicas(one_device, tmp_path):
    cases = ["default_batches", "pipeline"]
    assert_same(run(tmp_path, "--replicas", 3, "--cases", *cases)[0], one_device, cases)


def test_jax_without_tensorflow_trains_and_predicts_alike(one_device, tmp_path, fixtures):
    cases = ["subspace", "joint", "autoencoder", "layers", "stock", "nuisances"]
    arguments = ["--without-tensorflow", "--load", fixtures / SAVED, "--cases", *cases]
    found, _ = run(tmp_path, *arguments, KERAS_BACKEND="jax")
    assert_same(found, one_device, [*cases, "loaded"])


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_pytorch_runs_the_layers_and_refuses_to_train(one_device, tmp_path, fixtures):
    arguments = ["--without-tensorflow", "--load", fixtures / SAVED, "--cases", "layers"]
    found, printed = run(tmp_path, *arguments, KERAS_BACKEND="torch")
    assert_same(found, one_device, ["layers", "loaded"])
    assert "train on the backends ['tensorflow', 'jax']" in printed


def start_workers(folder, *arguments, victim=()):
    with socket.socket() as first, socket.socket() as second:
        for listener in (first, second):
            listener.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    workers = []
    for index in (0, 1):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        out = folder / f"worker{index}.npz"
        own = victim if index else ()
        workers.append((start(out, *arguments, *own, TF_CONFIG=config, no_proxy="127.0.0.1"), out))
    return workers


def test_two_workers_survive_a_kill_and_end_where_one_device_does(one_device, tmp_path):
    backup = ["--backup", tmp_path / "backup"]
    (chief, _), (victim, log) = start_workers(tmp_path, *backup, victim=["--die-after", 2])
    try:
        assert victim.wait(TIMEOUT) == -9, log.with_suffix(".log").read_text()
    finally:
        for process in (chief, victim):
            process.kill()
            process.wait()

    workers = start_workers(tmp_path, *backup)
    try:
        first, second = (finish(*worker)[0] for worker in workers)
    finally:
        for process, _ in workers:
            process.kill()
    assert first["subspace/epochs"] in (2, 3), "the restarted job must skip the finished epochs"
    assert_same(first, second, CASES, tolerance=0)
    assert_same(first, one_device, CASES)
