"""The notebooks train these experiments. Here is what needs no training."""

import numpy as np
import pandas as pd
import pytest

from cmikeras.datasets import write_drawn_faces
from cmikeras.experiments import Profile, _faces, run
from cmikeras.experiments._faces import Faces, load_faces


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    root = tmp_path_factory.mktemp("faces")
    write_drawn_faces(root, count=400)
    return Profile("full", celeba=str(root))


@pytest.mark.parametrize("name", ["celeba", "weak_supervision"])
def test_the_full_profile_never_falls_back_to_drawings(name):
    with pytest.raises(ValueError, match="CMIKERAS_CELEBA"):
        run(name, profile=Profile("full"))


def test_one_changed_label_changes_the_digest(profile):
    faces = load_faces(profile, 8)
    before = faces.digest()
    faces.test[1]["Male"][0] ^= 1
    assert faces.digest() != before == load_faces(profile, 8).digest()


def test_a_batch_holds_about_a_hundred_labels_of_each_attribute(profile, monkeypatch):
    seen = {}

    def record(method, encoder, attributes, x, labels, *, recipe, **_):
        seen.update(known=pd.DataFrame(labels) >= 0, batch_size=recipe.batch_size)
        raise InterruptedError

    monkeypatch.setattr(_faces, "train", record)
    point = {"method": "cmi", "correlation": 0.8, "seed": 0, "steps": 10, "share": 0.25}
    with pytest.raises(InterruptedError):
        _faces.run_all(profile, load_faces(profile, 8), [point])
    assert np.allclose(seen["known"].mean() * seen["batch_size"], 115, atol=25)
    assert seen["known"].any(axis=1).all()
    assert len(seen["known"]) % seen["batch_size"] == 0


def test_codes_are_scored_against_their_own_images_labels():
    class Perfect:
        def encode(self, x):
            return {"Male": x[:, :1], "Smiling": x[:, 1:]}

    x = np.random.default_rng(0).integers(2, size=(200, 2))
    split = x, {"Male": x[:, 0], "Smiling": x[:, 1]}
    scores = _faces._scores(Perfect(), Faces(split, split, split, ""), seed=0)
    assert scores["mig"] == pytest.approx(1)
    assert scores["mutual_info_score"] == pytest.approx(0, abs=1e-9), "the rows are uncorrelated"
