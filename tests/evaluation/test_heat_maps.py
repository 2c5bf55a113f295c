import keras
import numpy as np
import pytest

import cmikeras
from cmikeras.evaluation import heat_maps


def corner_share(maps):
    return maps[:, :4, :4].sum() / maps.sum() * maps[0].size / 16


@pytest.fixture(scope="module")
def pictures():
    random = np.random.default_rng(0)
    y, x = np.arange(200) % 2, random.integers(100, size=(200, 16, 24, 3), dtype="uint8")
    x[y == 1, :4, :4] = 255
    return x, y


class Reader(keras.Model):
    """It reads one corner."""

    def __init__(self, corner, finish):
        super().__init__()
        self.corner, self.finish = corner, finish

    def call(self, x):
        logit = keras.ops.mean(x[:, self.corner, self.corner], axis=(1, 2, 3))[:, None] / 20 - 6
        return self.finish(logit)


def both(logit):
    return keras.ops.concatenate([-logit, logit], axis=1)


@pytest.mark.parametrize(
    "finish",
    [lambda z: z, keras.ops.sigmoid, both, lambda z: {"y": keras.ops.softmax(both(z)), "a": z}],
)
def test_the_heat_lies_where_the_model_reads(pictures, finish):
    marked = pictures[0][1:6:2]
    maps = heat_maps(Reader(slice(4), finish), marked, target="y")
    assert maps.shape == (3, 16, 24) and maps.min() == 0 and maps.max() == 1
    assert corner_share(maps) > 10
    assert not heat_maps(Reader(slice(-4, None), finish), marked, target="y")[:, :4, :4].any()


def test_a_model_from_compare_is_taken_loaded_or_by_its_path(pictures, tmp_path):
    x, y = pictures
    quick = {"methods": "balanced", "seeds": 1, "steps": 40, "progress": False}
    cmikeras.compare(x, {"y": y}, target="y", encoder="mlp", out=tmp_path, **quick)
    by_path, loaded = (heat_maps(each, x[1:4:2]) for each in (tmp_path, cmikeras.load(tmp_path)))
    assert corner_share(by_path) > 3
    np.testing.assert_allclose(by_path, loaded, atol=0.01)


def test_what_is_no_batch_of_images_is_refused(pictures):
    with pytest.raises(ValueError, match="`images` must"):
        heat_maps(np.sum, pictures[0][0])
    with pytest.raises(ValueError, match="score for each class"):
        heat_maps(lambda x: x, pictures[0][:1])
