import json
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import cmikeras

MARKED = np.arange(60) % 2 == 1


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Images that differ only at their left edge, their files, and a model of them."""
    folder = tmp_path_factory.mktemp("wide")
    pixels = np.random.default_rng(0).integers(100, size=(60, 8, 32, 3)).astype("uint8")
    pixels[MARKED, :, :4] = 255
    files = [folder / "photos" / ["plain", "marked"][row % 2] / f"{row}.png" for row in range(60)]
    for image, file in zip(pixels, files, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    quick = {"methods": "base", "seeds": 1, "steps": 60, "learning_rate": 0.01, "progress": False}
    result = cmikeras.compare(
        folder / "photos", target="label", encoder="mlp", image_size=8, out=folder / "out", **quick
    )
    return pixels, files, result.model


def chances(model, data):
    return cmikeras.predict(model, data, probabilities=True).label_probability_marked.to_numpy()


def exported_chances(model, pixels, folder):
    served = tf.saved_model.load(cmikeras.export(model, folder))
    return served.serve(pixels)["label_probabilities"][:, 0]


def test_a_mark_at_the_edge_is_learned_predicted_and_exported(wide, tmp_path):
    pixels, files, model = wide
    found = chances(model, files)
    np.testing.assert_array_equal(found > 0.5, MARKED)
    np.testing.assert_allclose(exported_chances(model, pixels, tmp_path / "a"), found, atol=0.02)


def test_a_model_of_an_earlier_format_sees_the_centre_alone(wide, tmp_path):
    pixels, files, model = wide
    earlier = tmp_path / "earlier.keras"
    with zipfile.ZipFile(model) as source, zipfile.ZipFile(earlier, "w") as copy:
        members = {name: source.read(name) for name in source.namelist()}
        card = json.loads(members["cmikeras.json"]) | {"format": 4}
        for name, content in (members | {"cmikeras.json": json.dumps(card)}).items():
            copy.writestr(name, content)
    expected = chances(earlier, pixels[:, :, 12:20])
    np.testing.assert_allclose(chances(earlier, files), expected, atol=1e-5)
    np.testing.assert_allclose(
        exported_chances(earlier, pixels, tmp_path / "a"), expected, atol=1e-4
    )
