"""Keras is not imported here, since the process that hands out the tests would wait for it."""

import importlib
import inspect
import json
import shutil
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent


def pytest_collection_modifyitems(items):
    """The slowest file starts first. Otherwise one core idles for minutes at the end."""
    items.sort(key=lambda item: item.path.name != "test_equivalence.py")


@pytest.fixture(scope="session")
def reference():
    """Synthetic inputs, with the outputs that other implementations give for them."""
    return ROOT / "tests" / "fixtures" / "reference"


def without_newer_arguments(entry):
    """Drop the unset arguments that a stock class gained after this Keras, and the ops' names."""
    if entry.get("module") in ("keras.layers", "keras.initializers"):
        kind = getattr(importlib.import_module(entry["module"]), entry["class_name"])
        known = {
            name for base in kind.__mro__ for name in inspect.signature(base.__init__).parameters
        }
        defaults = {"renorm_momentum": 0.99}
        entry["config"] = {
            key: value
            for key, value in entry["config"].items()
            if key in known or (value and value != defaults.get(key))
        }
    elif entry.get("module", "").startswith("keras.src.ops."):
        entry["config"].pop("name", None)
    return entry


@pytest.fixture(scope="session")
def fixtures(tmp_path_factory):
    """The released files. An older Keras than wrote them gets copies that it can read."""
    folder = ROOT / "tests" / "fixtures"
    if tuple(map(int, version("keras").split(".")[:2])) >= (3, 15):
        return folder
    copies = shutil.copytree(folder, tmp_path_factory.mktemp("older") / "fixtures")
    for path in folder.glob("*.keras"):
        with zipfile.ZipFile(path) as given, zipfile.ZipFile(copies / path.name, "w") as copy:
            for name in given.namelist():
                data = given.read(name)
                if name == "config.json":
                    data = json.dumps(json.loads(data, object_hook=without_newer_arguments))
                copy.writestr(name, data)
    return copies


@pytest.fixture(scope="session")
def draw_table():
    """Two labels at correlation 0.8, each with a noisy feature, the second in other units."""

    def draw(rows, *, noise=1.0, seed=0):
        generator = np.random.default_rng(seed)
        first = generator.integers(2, size=rows)
        second = np.where(generator.random(rows) < 0.9, first, 1 - first)
        x = np.stack([first, second], 1) * 2 - 1 + generator.normal(0, noise, (rows, 2))
        return pd.DataFrame(
            {
                "hue": x[:, 0],
                "grams": 5000 + 300 * x[:, 1],
                "colour": np.array(["green", "red"])[first],
                "ripe": np.array(["no", "yes"])[second],
            }
        )

    return draw


@pytest.fixture
def photos(tmp_path):
    """Sixty flat images and labels.csv. Red shows the colour, and blue whether it is ripe."""
    folder = tmp_path / "photos"
    (folder / "img").mkdir(parents=True)
    lines = ["file,colour,ripe"]
    for row in range(60):
        red, ripe = row % 2, row // 2 % 2
        Image.new("RGB", (24, 20), (200 * red, row, 200 * ripe)).save(folder / f"img/p{row:02}.png")
        lines.append(f"img/p{row:02}.png,{['green', 'red'][red]},{['no', 'yes'][ripe]}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder
