import json
import os
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import cmikeras
from cmikeras._encoders.choice import open_encoder
from cmikeras._encoders.pretrained import Pretrained, import_hub

QUICK = {"methods": ["weights"], "seeds": 1, "steps": 100, "learning_rate": 0.01, "progress": False}


def needed(get):
    try:
        return get()
    except (ImportError, OSError) as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def hub():
    return needed(import_hub)


def test_a_text_model_knows_words_that_training_never_showed(tmp_path):
    name = "hf://sentence-transformers/all-MiniLM-L6-v2"
    needed(lambda: Pretrained.find(name))
    texts = ["I fed the dog", "I drove the truck", "A cat sleeps", "A bus stops"] * 15
    frame = pd.DataFrame({"note": texts, "topic": ["animal", "vehicle"] * 30})
    result = cmikeras.compare(
        frame, target="topic", text="note", encoder=name, out=tmp_path, **QUICK
    )
    new = ["My puppy and her kitten", "Lorries on motorways", ""]
    table = cmikeras.predict(result.model, new, probabilities=True)
    assert table.topic[:2].tolist() == ["animal", "vehicle"]
    served = tf.saved_model.load(cmikeras.export(result.model, tmp_path / "serving"))
    chances = served.serve({"note": tf.constant(new)})["topic_probabilities"]
    np.testing.assert_allclose(chances[:, 0], table.topic_probability_animal, atol=1e-3)


def test_an_image_model_is_saved_whole_and_predicts_from_files(photos, tmp_path):
    name = "hf://timm/resnet18.a1_in1k"
    needed(lambda: Pretrained.find(name))
    result = cmikeras.compare(
        photos, target="ripe", encoder=name, image_size=16, out=tmp_path / "out", **QUICK
    )
    assert cmikeras.predict(result.model, photos).ripe.tolist() == ["no", "no", "yes", "yes"] * 15
    assert name in result.report.read_text(encoding="utf-8")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"pip install \"cmikeras\[pretrained\]\""):
        open_encoder("hf://owner/name")


@pytest.mark.parametrize(("status", "remedy"), [(404, "Check the spelling"), (None, "its folder")])
def test_a_failed_download_gives_its_remedy(hub, monkeypatch, status, remedy):
    def fail(*_, **__):
        cause = OSError()
        cause.response = status and type("Response", (), {"status_code": status})
        raise FileNotFoundError("not cached") from cause

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    with pytest.raises(OSError, match=remedy):
        open_encoder("hf://owner/name")


def test_a_models_own_code_is_never_run(hub, tmp_path):
    mark = str(tmp_path / "ran")
    (tmp_path / "modeling.py").write_text(f"open({mark!r}, 'w')")
    remote = {"model_type": "own", "auto_map": {"AutoModel": "modeling.Model"}}
    touch = lambda x, mark=mark: (open(mark, "w").close(), x)[1]  # noqa: E731, PTH123
    layer = keras.layers.Lambda(touch, (8, 8, 3))
    inputs = keras.Input((8, 8, 3))
    inline = keras.saving.serialize_keras_object(keras.Model(inputs, layer(inputs)))
    for config in (remote, inline):
        (tmp_path / "config.json").write_text(json.dumps(config))
        with pytest.raises(ValueError, match="that keras-hub can load"):
            open_encoder(tmp_path).for_images((8, 8))
    assert not (tmp_path / "ran").exists()
