import keras
import numpy as np
import pytest
from keras import layers

import cmikeras
from cmikeras._encoders.embeddings import Frozen
from cmikeras._encoders.keras_models import split_frozen
from cmikeras._features.ranges import Ranges

X = np.random.default_rng(0).normal(size=(100, 4)).astype("float32")


class Killed(BaseException):
    pass


@pytest.fixture
def batches(monkeypatch, tmp_path):
    """Every batch that is embedded, with an empty cache. The third is killed."""
    seen, predict = [], keras.Model.predict_on_batch

    def watched(model, x):
        seen.append(x)
        if len(seen) == 3:
            raise Killed
        return predict(model, x)

    monkeypatch.setattr(keras.Model, "predict_on_batch", watched)
    monkeypatch.setenv("CMIKERAS_CACHE", str(tmp_path))
    return seen


def test_each_row_is_embedded_once_despite_a_kill_and_a_new_order(batches, tmp_path):
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3)])
    frozen = Frozen(model, (4,), "key")
    with pytest.raises(Killed):
        frozen.embed_array(X, progress=False)
    np.testing.assert_allclose(
        frozen.embed_array(X[::-1], progress=False), model(X[::-1]), atol=1e-5
    )
    del batches[2]
    assert sum(len(np.unique(batch, axis=0)) for batch in batches) == len(X)

    (tmp_path / "embeddings/key.sqlite").write_text("not a database" * 100)
    with pytest.raises(OSError, match="Delete that file"):
        frozen.embed_array(X, progress=False)


@pytest.mark.parametrize("form", ["sequential", "functional", "bypassed"])
def test_a_model_is_cut_where_its_training_starts(form):
    base = keras.Sequential([keras.Input((4,)), layers.Dense(4)])
    base.trainable = False
    dropout, head, inputs = layers.Dropout(0.5), layers.Dense(4), keras.Input((4,))
    if form == "sequential":
        model = keras.Sequential([inputs, base, dropout, head])
    else:
        outputs = head(dropout(base(inputs)))
        model = keras.Model(inputs, outputs + inputs if form == "bypassed" else outputs)
    if form == "bypassed":
        assert split_frozen(model) is None
        return
    frozen, rest = split_frozen(model)
    assert dropout in rest.layers
    assert not frozen.trainable_weights
    np.testing.assert_allclose(rest(frozen(X)), model(X), atol=1e-5)


def test_the_saved_model_holds_your_frozen_encoder(photos, tmp_path):
    own = keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling(1 / 64), layers.Conv2D(8, 8)])
    own.layers[1].set_weights([np.tile(np.eye(3, 8), (8, 8, 1, 1)) / 64, np.zeros(8)])
    own.trainable = False
    quick = {"methods": ["weights"], "seeds": 1, "steps": 100, "learning_rate": 0.03}
    result = cmikeras.compare(
        photos, target="ripe", nuisance="colour", encoder=own, out=tmp_path / "out", **quick
    )
    assert any("saw each row once" in note for note in result.notes)
    assert cmikeras.predict(result.model, photos).ripe.tolist() == ["no", "no", "yes", "yes"] * 15
    blue = np.tile(np.array([0, 30, 200], "float32"), (1, 8, 8, 1))
    assert np.argmax(keras.saving.load_model(result.model)(blue)["ripe"]) == 1
    with pytest.warns(UserWarning, match=r"span only 0 to 0\.78\d+, against 0 to 255"):
        cmikeras.predict(result.model, blue / 255)


def test_shifted_columns_are_odd_and_fresh_rows_are_not():
    x = X * [1, 10, 100, 1] + [0, 50, 5000, 0]
    ranges = Ranges.of_array(x[:50], list("abcd"))
    assert ranges.oddities_of_array(x[50:]) == []
    odd = ranges.oddities_of_array(np.roll(x[50:51], 1, axis=1))
    assert [each[:3] for each in odd] == ["'c'", "'d'"]
