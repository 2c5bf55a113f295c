"""`features=`: columns beside images."""

import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import cmikeras
from cmikeras.cli import main

ROLES = {"target": "ill", "nuisance": "site", "progress": False}
COLUMNS = ["age", "ward"]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """The illness is the sum of the image's redness, the age and the ward."""
    folder, random = tmp_path_factory.mktemp("scans"), np.random.default_rng(0)
    red, age, ward = *random.normal(size=(2, 500)), random.integers(2, size=500)
    pixels = random.integers(100, 120, (500, 12, 12, 3))
    pixels[..., 0] += (30 * red.clip(-3, 3)).astype(int)[:, None, None]
    for row, each in enumerate(pixels.astype("uint8")):
        Image.fromarray(each).save(folder / f"{row:03}.png")
    table = {
        "file": [f"{row:03}.png" for row in range(500)],
        "age": np.where(random.random(500) < 0.02, np.nan, (50 + 10 * age).round()),
        "ward": np.array(["east", "west"])[ward],
        "site": random.choice(["a", "b"], 500),
        "ill": np.where(red + age + ward > 0.5, "yes", "no"),
    }
    return folder, pd.DataFrame(table), pixels.astype("uint8")


def frozen_encoder():
    layers = [keras.layers.Conv2D(4, 1, trainable=False), keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((12, 12, 3)), *layers])


@pytest.fixture(scope="module", params=["frozen", "convnet"])
def result(request, scans, tmp_path_factory):
    options = {"encoder": frozen_encoder(), "cv": 2}
    if request.param == "convnet":
        options = {"image_size": 12, "methods": "joint", "seeds": 1, "steps": 300}
    out = tmp_path_factory.mktemp(request.param)
    return cmikeras.compare(*scans[:2], features=COLUMNS, out=out, **ROLES, **options)


def test_both_beat_either_alone(scans, tmp_path):
    folder, table, _ = scans
    quick = {"methods": "base", "cv": 2, **ROLES}
    both, image = (
        cmikeras.compare(folder, table, encoder=frozen_encoder(), out=tmp_path / name, **more)
        for name, more in {"both": quick | {"features": COLUMNS}, "image": quick}.items()
    )
    columns = cmikeras.compare(table.drop(columns="file"), out=tmp_path / "columns", **quick)
    assert both.table.auc["base"] > max(each.table.auc["base"] for each in (image, columns)) + 0.08


def test_without_a_target_the_other_labels_are_predicted(scans, tmp_path):
    options = {"encoder": frozen_encoder(), "methods": "base", "cv": 2, "progress": False}
    result = cmikeras.compare(*scans[:2], features=COLUMNS, out=tmp_path, **options)
    assert list(cmikeras.load(result.model).classes) == ["site", "ill"]


def test_the_result_follows_the_table(result, scans, tmp_path):
    folder, table, pixels = scans
    model, some = cmikeras.load(result.model), table.iloc[::-3].drop(columns=["ill", "site"])
    found = model.predict(folder, some)
    assert model.columns == COLUMNS and found.index.equals(some.index)
    assert (found.ill == table.ill[some.index]).mean() > 0.88
    pd.testing.assert_frame_equal(model.predict(pixels[::-3], some).iloc[:, 1:], found.iloc[:, 1:])
    assert list(result.estimator.predict((folder, some))) == list(found.ill)
    twice = pd.DataFrame({"file": ["007.png"] * 2, "age": [15, 85], "ward": "east"})
    assert model.predict(folder, twice).ill.tolist() == ["no", "yes"]
    some.rename(columns=str.upper).to_csv(tmp_path / "new.csv", sep=";", index=False)
    words = ["predict", result.model, folder, "--table", tmp_path / "new.csv"]
    assert main([*map(str, words), "--out", str(tmp_path / "out.csv")]) == 0
    assert list(pd.read_csv(tmp_path / "out.csv").ill) == list(found.ill)


def test_the_export_takes_both_and_the_file_holds_stock_layers(result, scans, tmp_path):
    folder, table, pixels = scans
    served = tf.saved_model.load(cmikeras.export(result.model, tmp_path / "1"))
    given = {
        "images": pixels,
        "age": table.age.to_numpy("float32"),
        "ward": tf.constant(table.ward),
    }
    wanted = cmikeras.predict(result.model, folder, table, probabilities=True).ill_probability_yes
    np.testing.assert_allclose(served.serve(given)["ill_probabilities"][:, 1], wanted, atol=1e-3)
    code = "import sys, keras; keras.saving.load_model(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, result.model], check=True)


def test_monitor_and_scan_see_the_columns(result, scans, tmp_path):
    folder, table, _ = scans
    with pytest.warns(UserWarning, match="outside the training range|No mix"):
        drift = cmikeras.monitor(result.model, folder, table.assign(age=table.age * 12)).attrs[
            "drift"
        ]
    assert drift["age"]["drifted"] and not drift["mean value"]["drifted"]
    found = cmikeras.scan(
        folder, table, target="ill", model=result.model, out=tmp_path, progress=False
    )
    assert found.table.effect["age"] > 0.1 and np.isnan(found.table.effect["site"])


def test_scan_gives_both_to_a_function_and_to_its_own_model(scans, tmp_path):
    folder, table, _ = scans
    options = {"target": "ill", "features": "age", "image_size": 12, "progress": False}

    def model(pixels, columns):
        return pixels[..., 0].mean(axis=(1, 2)) / 30 + columns.age.fillna(50).to_numpy() / 10

    found = cmikeras.scan(folder, table, model=model, out=tmp_path / "own", **options)
    assert found.table.effect["age"] > 0.5
    found = cmikeras.scan(folder, table, encoder=frozen_encoder(), out=tmp_path, **options)
    assert found.table.flagged["age"] and not found.table.flagged["site"]


def test_what_cannot_be_used_is_refused(result, scans, tmp_path):
    folder, table, pixels = scans
    for given, error, words in [
        ((folder,), ValueError, "beside each image.*`table`"),
        ((folder, table.drop(columns="age")), ValueError, "age"),
        ((pixels[:5], table), ValueError, "a row for each of the 5"),
        ((folder, table.replace("003.png", "lost.png")), FileNotFoundError, "lost.png"),
    ]:
        with pytest.raises(error, match=words):
            cmikeras.predict(result.model, *given)
    for data, name, words in [
        ((folder, table), "site", r"'site' \(nuisance\)"),
        ((folder, table), "file", r"'file' \(image files\)"),
        ((folder, table), "weight", "`features`"),
        ((table,), "age", "features already"),
    ]:
        with pytest.raises(ValueError, match=words):
            cmikeras.compare(*data, features=name, out=tmp_path, **ROLES)
