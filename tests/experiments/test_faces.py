"""The notebooks train these experiments. Here is what needs no training."""

import numpy as np
import pandas as pd
import pytest

from cmikeras.datasets import write_drawn_faces
from cmikeras.experiments import Profile, _faces_runs, run
from cmikeras.experiments._faces import load_faces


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


@pytest.mark.parametrize("method", ["cmi", "mi"])
def test_a_batch_holds_about_a_hundred_labels_of_each_attribute(profile, method, monkeypatch):
    class Recorder:
        def fit(self, x, labels, *, batch_size, **_):
            self.known, self.batch_size = pd.DataFrame(labels) >= 0, batch_size
            raise InterruptedError

    model = Recorder()
    monkeypatch.setattr(_faces_runs, "_model", lambda *_: model)
    point = {"method": method, "correlation": 0.8, "seed": 0, "steps": 10, "share": 0.25}
    with pytest.raises(InterruptedError):
        _faces_runs.run_all(profile, load_faces(profile, 8), [point])
    assert np.allclose(model.known.mean() * model.batch_size, 100, atol=1)
    assert model.known.any(axis=1).all() == (method == "cmi"), "only MI sees unlabelled rows"
