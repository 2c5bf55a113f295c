"""The makers' files, and a hub that is a mock transport."""

import hashlib
import json

import numpy as np
import pytest

from cmikeras._encoders.choice import open_encoder
from cmikeras._encoders.hub import download
from cmikeras._encoders.text_model import TextRecipe

client = pytest.importorskip("huggingface_hub")
safetensors = pytest.importorskip("safetensors.numpy")

NAME = "hf://maker/model"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "find", "ripe", "pear"]
MODULES = [
    {"type": "models.Transformer", "path": ""},
    {"type": "models.Pooling", "path": "1_Pooling"},
]


class Hub:
    """It lists one file on a page. Requests whose path holds `broken` fail."""

    def __init__(self, http):
        self.http, self.commit, self.broken, self.requests = http, "1" * 40, None, []
        self.files = {
            "modules.json": json.dumps(MODULES),
            "config.json": '{"model_type": "mpnet", "vocab_size": 7}',
            "sentence_bert_config.json": "{}",
            "model.safetensors": "weights",
        }

    def __call__(self, request):
        self.requests.append(request)
        path, respond = request.url.path, self.http.Response
        if self.broken and self.broken in path:
            raise RuntimeError("The proxy refuses")
        if "/tree/" in path:
            page = int(request.url.params.get("page", 0))
            link = f'<{request.url.copy_set_param("page", page + 1)}>; rel="next"'
            headers = {"Link": link} if page + 1 < len(self.files) else {}
            listed = [{"type": "file", "path": list(self.files)[page]}]
            return respond(200, json=listed, headers=headers)
        if not path.startswith("/maker/model/"):
            return respond(404)
        content = self.files[path.rpartition("/")[2]].encode()
        headers = {"X-Repo-Commit": self.commit, "Content-Length": str(len(content))}
        headers["ETag"] = hashlib.sha1(content + self.commit.encode()).hexdigest()
        return respond(200, headers=headers, content=content * (request.method == "GET"))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    http = pytest.importorskip("httpx2")
    served = Hub(http)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    client.set_client_factory(
        lambda: http.Client(transport=http.MockTransport(served), timeout=None)
    )
    yield served
    client.set_client_factory(client.utils._http.default_client_factory)


def fetch(name=NAME):
    return download(name, check=lambda folder: None)


def test_every_listed_file_arrives_and_every_request_has_a_timeout(hub):
    assert {path.name for path in fetch().iterdir()} == set(hub.files)
    assert all(request.extensions["timeout"]["read"] for request in hub.requests)


@pytest.mark.parametrize("has_modules", [True, False])
@pytest.mark.parametrize("broken", ["/", "/tree/", "sentence_bert", "model.safetensors"])
def test_a_failed_update_leaves_the_cached_revision(hub, has_modules, broken):
    if not has_modules:
        del hub.files["modules.json"]
    first = fetch()
    hub.commit, hub.broken = "2" * 40, broken
    assert fetch() == first
    hub.broken = None
    assert fetch().name == hub.commit
    hub.broken = "/"
    assert fetch().name == hub.commit
    assert fetch(f"{NAME}@{first.name}") == first


@pytest.mark.parametrize("broken", ["/", "sentence_bert"])
def test_weights_without_their_settings_are_not_taken_for_the_model(hub, broken):
    for name in ("config.json", "model.safetensors"):
        client.hf_hub_download("maker/model", name)
    hub.broken = broken
    with pytest.raises(ConnectionError, match="may lack its pooling"):
        fetch()


def test_a_failed_download_gives_its_remedy(hub):
    for name in ("hf://maker/other", "hf://not/a/name"):
        with pytest.raises(FileNotFoundError, match="Check the spelling"):
            fetch(name)
    hub.broken = "/"
    with pytest.raises(ConnectionError, match=r"its folder.*The proxy refuses"):
        fetch()


@pytest.mark.parametrize(
    ("weights", "message"),
    [("model.safetensors", "no converter"), ("pytorch_model.bin", "must have safetensors")],
)
def test_an_unusable_model_is_refused_before_its_weights(hub, weights, message):
    pytest.importorskip("keras_hub")
    hub.files[weights] = hub.files.pop("model.safetensors")
    with pytest.raises(ValueError, match=message):
        open_encoder(NAME)
    assert not any(weights in request.url.path for request in hub.requests)


def write_json(folder, files):
    for name, settings in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(settings))


@pytest.mark.parametrize(
    ("modules", "stated", "length"), [(MODULES, 384, 384), (MODULES, 1e30, 512), ([], 384, 256)]
)
def test_a_sentence_model_may_state_its_length_in_its_tokenizer(tmp_path, modules, stated, length):
    files = {
        "config.json": {"max_position_embeddings": 512},
        "modules.json": modules,
        "1_Pooling/config.json": {"pooling_mode": "mean"},
        "tokenizer_config.json": {"model_max_length": stated},
    }
    write_json(tmp_path, files)
    assert TextRecipe.read(tmp_path).length == length


@pytest.mark.parametrize(("prefix", "pools_prompt"), [("", False), ("roberta.", True)])
def test_a_roberta_embeds_as_its_makers_define_it(tmp_path, prefix, pools_prompt):
    """It has no attention blocks, so a token's vector is the normalised sum of three."""
    pytest.importorskip("keras_hub")
    config = {"model_type": "roberta", "vocab_size": 7, "max_position_embeddings": 34}
    config |= {"num_hidden_layers": 0, "num_attention_heads": 1, "hidden_dropout_prob": 0}
    prompt = {"prompts": {"query": "find "}, "default_prompt_name": "query"}
    files = {
        "config.json": config | {"hidden_size": 4, "intermediate_size": 4},
        "modules.json": MODULES,
        "1_Pooling/config.json": {"pooling_mode": "mean", "include_prompt": pools_prompt},
        "config_sentence_transformers.json": prompt,
    }
    write_json(tmp_path, files)
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    words, places, types = np.split(np.random.default_rng(0).random((42, 4), "float32"), [7, 41])
    weights = {
        "word_embeddings.weight": words,
        "position_embeddings.weight": places,
        "token_type_embeddings.weight": types,
        "LayerNorm.weight": np.ones(4, "float32"),
        "LayerNorm.bias": np.zeros(4, "float32"),
    }
    named = {f"{prefix}embeddings.{name}": values for name, values in weights.items()}
    safetensors.save_file(named, tmp_path / "model.safetensors")

    x = words[[2, 4, 5, 6, 3]] + places[2:7] + types
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    found = open_encoder(tmp_path).for_text().embed(["ripe pear"], progress=False)
    np.testing.assert_allclose(found[0], x[0 if pools_prompt else 2 :].mean(axis=0), atol=1e-3)
