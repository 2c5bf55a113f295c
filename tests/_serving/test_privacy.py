"""A saved model and its export give no row away: every byte of both is read."""

import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import cmikeras

ROWS, TIMES = 400, 4
RICHEST, POOREST = 987_653.0, -123_457.0
PLANTED = [b"zq7", b"quarrie", b"hepatitis", b"tristan"]  # Every id and file name holds the first.
WORDS = [f"word{each}" for each in range(8)]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def people(random, rows):
    ill = np.arange(rows) % 2
    site = ill ^ (random.random(rows) < 0.3)
    patient = [f"zq7p{each:04d}" for each in np.arange(rows) // 2]
    return pd.DataFrame({"ill": ill, "site": np.where(site, "north", "south"), "patient": patient})


def table(random, rows, folder):
    frame = people(random, rows)
    frame["income"] = random.normal(30_000 + 9000 * frame.ill, 9000).round()
    frame.loc[[10, 11], "income"] = RICHEST, POOREST
    frame["town"] = random.choice(["leeds", "york", "hull"], rows).astype(object)
    frame.loc[:3, "town"] = "Tristan da Cunha"
    frame["record"] = [f"zq7r{each:05d}" for each in random.permutation(rows)]
    # Not named as ids. Each has six rows, or a few more.
    frame["carer"] = [f"zq7c{each:04d}" for each in random.permutation(rows) // 6]
    return {"data": frame, "subject": "patient"}


def texts(random, rows, folder):
    frame = people(random, rows)
    frame["note"] = [
        f"{'weak' if ill else 'fit'}. {', '.join(random.choice(WORDS, 4))}, zq7n{at}"
        for at, ill in enumerate(frame.ill)
    ]
    frame.loc[:3, "note"] += ". Zebulon Quarrie"
    frame.loc[20:49, "note"] = ["Has hepatitis", "HAS  hepatitis!", "has hepatitis."] * 10
    return {"data": frame, "text": "note", "subject": "patient"}


def images(random, rows, folder):
    frame = people(random, rows).assign(file=[f"zq7f{each}.png" for each in range(rows)])
    (folder := folder / "zq7images").mkdir()
    for name, ill in zip(frame.file, frame.ill, strict=True):
        Image.fromarray(random.integers(0, 200 + 50 * ill, (8, 8), "uint8")).save(folder / name)
    network = {"encoder": "mlp", "seeds": 1, "steps": 20}
    return {"data": folder, "labels": frame, "subject": "patient", "image_size": 8} | network


def both(random, rows, folder):
    given = images(random, rows, folder)
    given["labels"] = table(random, rows, folder)["data"].assign(file=given["labels"].file)
    layers = [keras.layers.Conv2D(2, 1, trainable=False), keras.layers.GlobalAveragePooling2D()]
    encoder = keras.Sequential([keras.Input((8, 8, 3)), *layers])
    return given | {"features": ["income", "town", "carer"], "encoder": encoder}


def unpacked(name, content):
    """The file, and all that is packed inside it."""
    if not content.startswith(b"PK"):
        return {name: content}
    found = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.namelist():
            found |= unpacked(f"{name}/{member}", archive.read(member))
    return found


def lists_in(value, place):
    """How long each list of some JSON is."""
    if isinstance(value, list):
        yield place, len(value)
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, each in value.items():
            yield from lists_in(each, f"{place}/{key}")


def sizes_in(name, content):
    if name.endswith(".json"):
        return dict(lists_in(json.loads(content), name))
    if name.endswith(".npy"):
        return {name: np.load(io.BytesIO(content)).size}
    if name.endswith(".h5"):
        with h5py.File(io.BytesIO(content)) as file:
            file.visit((keys := []).append)
            return {key: file[key].size for key in keys if isinstance(file[key], h5py.Dataset)}
    return {}


def written(draw, rows, folder):
    """Every file of the model and of its export."""
    folder.mkdir()
    quick = {"methods": "joint", "encoder": "linear", "progress": False}
    given = draw(np.random.default_rng(0), rows, folder)
    model = cmikeras.compare(target="ill", nuisance="site", out=folder, **quick | given).model
    export = cmikeras.export(model, folder / "export", mix="training")
    files = {}
    for path in [model, *filter(lambda path: path.is_file(), export.rglob("*"))]:
        files |= unpacked(path.relative_to(folder).as_posix(), path.read_bytes())
    return files


def assert_nothing_planted_shows(few, many):
    for name, content in [*few.items(), *many.items()]:
        plain = content.lower().replace(b"\0", b"")  # NumPy stores four bytes a letter.
        assert not [each for each in PLANTED if each in plain], name
        if name.endswith(".json"):
            assert b"987653" not in plain and b"123457" not in plain, name


@pytest.mark.parametrize("draw", [table, texts, images, both])
def test_no_member_holds_a_row_or_grows_with_the_rows(draw, tmp_path):
    """A vocabulary can fill up to 8,192 categories or 16,384 terms; here the common ones are few.

    A number's bins, of which there are at most 64, and a profile's 23 cells may differ a little.
    """
    few, many = (written(draw, rows, tmp_path / str(rows)) for rows in (ROWS, TIMES * ROWS))
    assert few.keys() == many.keys() and "model.keras/calibration.npz/format.npy" in few
    assert_nothing_planted_shows(few, many)
    if draw is not images:
        assert any(b"leeds" in each or b"word3" in each for each in few.values())

    for name in few:
        before, after = sizes_in(name, few[name]), sizes_in(name, many[name])
        for key, size in after.items():
            has_bins = draw in (table, both) and ".npz" not in name
            most = 23 if "/profiles/" in key else before.get(key, 0) * (1.3 if has_bins else 1)
            assert size <= most, key
        assert len(many[name]) - len(few[name]) < (TIMES - 1) * ROWS, "less than a byte a row"


def test_a_network_trained_on_images_with_columns_holds_no_row(tmp_path):
    """Each further bin adds a row of weights, so this starts where the bins grow slowly."""

    def trained(*given):
        return both(*given) | {"encoder": "mlp"}

    rows = TIMES * ROWS
    few, many = (written(trained, each, tmp_path / str(each)) for each in (rows, TIMES * rows))
    assert few.keys() == many.keys() and any(b"leeds" in each for each in few.values())
    assert_nothing_planted_shows(few, many)
    for name in few:
        assert len(many[name]) - len(few[name]) < (TIMES - 1) * rows, "less than a byte a row"
