import json
import os
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import cmikeras
from cmikeras._encoders import embeddings
from cmikeras._encoders.choice import open_encoder
from cmikeras._encoders.embeddings import Frozen
from cmikeras._encoders.keras_models import load_keras
from cmikeras._encoders.pretrained import Pretrained, import_hub
from cmikeras._encoders.text_model import TextRecipe
from cmikeras._encoders.tokenizing import MakersTokenizer
from cmikeras._features.graph import Graph

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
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
    name = f"hf://{MINILM}"
    needed(lambda: Pretrained.find(name))
    things = ["dog", "truck", "cat", "bus", "horse", "van", "rabbit", "car", "goat", "taxi"]
    forms = ["I saw the {}", "A {} stops", "Our {} is old", "That {} again", "One {}", "A big {}"]
    texts = [form.format(thing) for form in forms for thing in things]
    frame = pd.DataFrame({"note": texts, "topic": ["animal", "vehicle"] * 30})
    result = cmikeras.compare(
        frame, target="topic", text="note", encoder=name, out=tmp_path, **QUICK
    )
    new = ["My púppy and her kítten", "Lórries on mótorways", "", "“Größe”… 맛있는 [SEP] суп"]
    table = cmikeras.predict(result.model, new, probabilities=True)
    assert table.topic[:2].tolist() == ["animal", "vehicle"]
    with pytest.warns(UserWarning, match="import tensorflow_text") as said:
        served = tf.saved_model.load(cmikeras.export(result.model, tmp_path / "serving"))
    assert not any("other tokens" in str(each.message) for each in said)
    chances = served.serve({"note": tf.constant(new)})["topic_probabilities"]
    np.testing.assert_allclose(chances[:, 0], table.topic_probability_animal, atol=1e-3)
    code = "import sys, tensorflow as tf, tensorflow_text; tf.saved_model.load(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, tmp_path / "serving"], check=True)


def test_a_fine_tuned_text_model_is_saved_and_keeps_its_word_vectors(tmp_path):
    name = f"hf://{MINILM}"
    before = needed(lambda: Pretrained.find(name)).for_text().frozen.model
    things = ["dog", "truck", "cat", "bus", "horse", "van", "rabbit", "car", "goat", "taxi"]
    texts = [f"{count} {thing}s" for count in range(2, 12) for thing in things]
    frame = pd.DataFrame({"note": texts, "topic": ["animal", "vehicle"] * 50})
    options = {"encoder": name, "fine_tune": True, "steps": 6, "methods": "base", "progress": False}
    result = cmikeras.compare(frame, target="topic", text="note", out=tmp_path, **options)
    model = cmikeras.load(result.model)
    assert model.predict(["3 kittens", "5 lorries"]).topic.tolist() == ["animal", "vehicle"]
    after = model._served.card.preparation.preprocessor.text_model.frozen.model
    pairs = list(zip(before.get_weights(), after.get_weights(), strict=True))
    assert np.array_equal(*max(pairs, key=lambda pair: pair[0].size))
    assert sum(not np.array_equal(*pair) for pair in pairs) > len(pairs) / 2


def test_an_image_model_is_saved_whole_and_predicts_from_files(photos, tmp_path):
    name = "hf://timm/resnet18.a1_in1k"
    needed(lambda: Pretrained.find(name))
    result = cmikeras.compare(
        photos, target="ripe", encoder=name, image_size=16, out=tmp_path / "out", **QUICK
    )
    assert cmikeras.predict(result.model, photos).ripe.tolist() == ["no", "no", "yes", "yes"] * 15
    assert name in result.report.read_text(encoding="utf-8")
    if keras.config.backend() == "tensorflow" and not tf.config.get_visible_devices("GPU"):
        assert not cmikeras.load(result.model)._served.card.preparation.frozen._runner.jit_compile


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"pip install \"cmikeras\[pretrained\]\""):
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


def write_json(folder, files):
    for name, settings in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(settings))


def test_the_makers_recipe_is_followed(hub, tmp_path):
    from safetensors.numpy import save_file

    backbone = hub.models.BertBackbone(8, 1, 1, 4, 4, max_sequence_length=16)
    backbone.save_to_preset(tmp_path)
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nquery\n:\ncreme\nsoup\n")
    modes = ["cls_token", "max_tokens", "mean_tokens", "lasttoken"]
    steps = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3"}
    files = {
        "modules.json": [{"type": f"models.{kind}", "path": path} for kind, path in steps.items()],
        "1_Pooling/config.json": {f"pooling_mode_{mode}": True for mode in modes},
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        "sentence_bert_config.json": {"max_seq_length": 7},
        "config_sentence_transformers.json": {
            "prompts": {"q": "query: "},
            "default_prompt_name": "q",
        },
    }
    write_json(tmp_path, files)
    kernel = np.random.default_rng(0).normal(0, 0.3, (3, 16)).astype("float32")
    save_file({"linear.weight": kernel}, tmp_path / "2_Dense/model.safetensors")
    found = Pretrained.find(str(tmp_path)).for_text().embed(["Crème", "soup " * 9], progress=False)
    for vector, tokens in zip(found, ([2, 4, 5, 6, 3], [2, 4, 5, 7, 7, 7, 3]), strict=True):
        ids = np.array([tokens])
        inputs = {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": 0 * ids + 1}
        x = keras.ops.convert_to_numpy(backbone(inputs)["sequence_output"])[0]
        expected = np.tanh(kernel @ np.concatenate([x[0], x.max(axis=0), x.mean(axis=0), x[-1]]))
        np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=1e-4)


def test_e5_gets_its_prefix(tmp_path):
    assert (
        TextRecipe.read(tmp_path / "models--intfloat--e5-small-v2/snapshots/0").prefix == "query: "
    )
    assert TextRecipe.read(tmp_path / "ace5-small").prefix == ""


def test_registers_stay_out_of_the_mean_and_the_precision_is_in_the_key(hub, tmp_path, monkeypatch):
    shapes = {"image_shape": (8, 8, 3), "position_embedding_shape": (8, 8)}
    backbone = hub.models.DINOV2Backbone(4, 1, 4, 1, 4, num_register_tokens=3, **shapes)
    backbone.save_to_preset(tmp_path)
    write_json(
        tmp_path, {"preprocessor_config.json": {"image_mean": [0] * 3, "image_std": [1] * 3}}
    )
    x = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3)).astype("uint8")
    tokens = keras.ops.convert_to_numpy(backbone({"images": x / 255}))
    models = {}
    for name in ("bfloat16", "float32"):
        monkeypatch.setenv("CMIKERAS_PRECISION", name)
        models[name] = Pretrained.find(str(tmp_path)).for_images((8, 8))
    found = {name: each.embed_array(x, progress=False) for name, each in models.items()}
    np.testing.assert_allclose(found["float32"][:, 4:], tokens[:, -4:].mean(axis=1), atol=1e-4)
    assert 0 < np.abs(found["float32"] - found["bfloat16"]).max() < 0.2
    models["bfloat16"].model.save(tmp_path / "half.keras")
    loaded = Frozen(load_keras(tmp_path / "half.keras", "It"), (8, 8, 3), pretrained=True)
    np.testing.assert_array_equal(loaded.embed_array(x, progress=False), found["bfloat16"])
    exported = tf.function(loaded.in_graph(Graph())).get_concrete_function(x.astype("float32"))
    assert "_XlaMustCompile" not in str(exported.graph.as_graph_def())
    np.testing.assert_allclose(exported(x.astype("float32")), found["float32"], atol=1e-4)


def tiny_dino(hub, folder, **pixel_settings):
    shapes = {"image_shape": (8, 8, 3), "position_embedding_shape": (8, 8)}
    backbone = hub.models.DINOV2Backbone(4, 1, 4, 1, 4, **shapes)
    backbone.save_to_preset(folder)
    scale = {"image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    write_json(folder, {"preprocessor_config.json": scale | pixel_settings})
    return backbone


def test_pixels_beyond_the_last_whole_patch_count(hub, tmp_path):
    tiny_dino(hub, tmp_path)
    x = np.zeros((2, 10, 10, 3), "uint8")
    x[1, -2:] = 255
    plain, marked = Pretrained.find(str(tmp_path)).for_images((10, 10)).model.predict_on_batch(x)
    assert np.abs(plain - marked).max() > 1e-3


@pytest.mark.parametrize(
    ("settings", "scaled"),
    [
        ({"do_normalize": False}, lambda x: x / 255),
        ({"do_rescale": False}, lambda x: (x - 0.5) / 0.2),
    ],
)
def test_pixels_are_scaled_as_the_makers_state(hub, tmp_path, settings, scaled):
    tiny_dino(hub, tmp_path, **settings)
    x = np.random.default_rng(0).uniform(0, 255, (1, 8, 8, 3)).astype("float32")
    rescaling = Pretrained.find(str(tmp_path)).for_images((8, 8)).model.layers[1]
    np.testing.assert_allclose(rescaling(x), scaled(x), rtol=1e-4)


def test_a_keras_vit_has_its_own_size_and_dino_takes_any(hub, tmp_path):
    hub.models.ViTBackbone((24, 24, 3), 8, 1, 1, 4, 4).save_to_preset(tmp_path / "vit")
    tiny_dino(hub, tmp_path / "dino")
    assert [open_encoder(tmp_path / name).image_size for name in ("vit", "dino")] == [24, 112]


@pytest.mark.parametrize("kind", ["ByteLevelBPETokenizer", "SentencePieceUnigramTokenizer"])
def test_the_export_cuts_a_text_as_the_makers_tokenizer_does(hub, kind):
    import tokenizers

    tokenizer = getattr(tokenizers, kind)()
    unknown = {"unk_token": "<unk>"} if "Unigram" in kind else {}
    corpus = ["we'll eat the crème, then the soup 20", "aaaa the other bread"] * 3
    tokenizer.train_from_iterator(
        corpus, 300, show_progress=False, special_tokens=["<unk>"], **unknown
    )
    makers = MakersTokenizer(tokenizer.to_str())
    texts = ["", "the other crème, we'll  eat 200", "суп then"]
    if not unknown:  # Unigram's equally likely cuts of such a run are chosen in either order.
        texts.append("aaaaa")
    assert makers.in_graph(Graph())(tf.constant(texts)).to_list() == makers.split(texts)


def test_a_text_model_of_the_release_predicts_as_it_did(hub, fixtures):
    expected = json.loads((fixtures / "text_model.json").read_bytes())
    table = cmikeras.predict(fixtures / "text_model.keras", list(expected), probabilities=True)
    np.testing.assert_allclose(table.y_probability_1, list(expected.values()), atol=1e-5)


def test_a_model_file_that_expands_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", b" " * 5_000_000)
    for read in (open_encoder, cmikeras.load):
        with pytest.raises(ValueError, match="over the limit for an archive"):
            read(tmp_path / "a.keras")


def test_bfloat16_is_the_default_only_where_it_was_measured_to_help(monkeypatch, tmp_path):
    monkeypatch.delenv("CMIKERAS_PRECISION", raising=False)
    monkeypatch.setattr(embeddings, "_PROCESSOR", tmp_path / "cpuinfo")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    (tmp_path / "cpuinfo").write_text("flags: avx2")
    assert embeddings.embedding_policy("dinov2") == "float32"
    (tmp_path / "cpuinfo").write_text("flags: avx2 amx_bf16")
    assert embeddings.embedding_policy("dinov2") == "mixed_bfloat16"
    assert embeddings.embedding_policy("bert") == "float32"
    monkeypatch.setenv("CMIKERAS_PRECISION", "float32")
    assert embeddings.embedding_policy("dinov2") == "float32"
