"""A model's files from Hugging Face: its settings first, and its weights if they can be used."""

import contextlib
import fnmatch
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

PREFIX = "hf://"
EXAMPLES = "hf://facebook/dinov2-small or hf://sentence-transformers/all-MiniLM-L6-v2"
_MODULES = "modules.json"
_SETTINGS = ("*.json", "*vocab*.txt", "*merges.txt", "*.model", "*.spm")
_WEIGHTS = ("model.safetensors", "model-*.safetensors", "*.weights.h5", "*_Dense/model.safetensors")
_PREFIXED = ("albert", "deit", "distilbert", "roberta", "vit")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def download(name: str, check: Callable[[Path], None]) -> Path:
    """The folder of `hf://OWNER/NAME[@REVISION]`. `check` sees it before new weights arrive."""
    import huggingface_hub as hub

    repository, _, revision = name.removeprefix(PREFIX).partition("@")
    revision = revision or "main"
    try:
        with _requests(
            name
        ):  # Asked for by its commit, a file leaves the cached revision as it is.
            url = hub.hf_hub_url(repository, "config.json", revision=revision)
            commit = hub.get_hf_file_metadata(url).commit_hash
            listed = _list_files(repository, commit)
            for file in sorted(_matching(listed, _SETTINGS), key=lambda file: file == _MODULES):
                hub.hf_hub_download(repository, file, revision=commit)
            folder = Path(hub.hf_hub_download(repository, "config.json", revision=commit)).parent
        weights = _matching(listed, _WEIGHTS)
        if not weights:
            raise ValueError(
                f"`encoder` must have safetensors or Keras weights, as {EXAMPLES} has. "
                f"Received: {name}, with the files {listed[:20]}."
            )
        if not all((folder / file).exists() for file in weights):
            check(folder)
        with _requests(name):
            for file in weights:
                hub.hf_hub_download(repository, file, revision=commit)
            hub.hf_hub_download(repository, "config.json", revision=revision)  # Now it may move.
    except OSError:
        with contextlib.suppress(ValueError):  # The name is none that the hub could have.
            if cached := _cached(repository, revision):
                return cached
        raise
    if _MODULES not in listed:  # The cache's own way to note that.
        with contextlib.suppress(OSError):  # The cache may be read-only.
            absent = folder.parents[1] / ".no_exist" / folder.name
            absent.mkdir(parents=True, exist_ok=True)
            (absent / _MODULES).touch()
    return folder


@contextlib.contextmanager
def loadable(folder: Path) -> Iterator[Path]:
    """The folder, or a copy of its weights in the form that keras-hub's converter needs."""
    from safetensors.numpy import load_file, save_file

    kind, file = read_json(folder / "config.json").get("model_type"), "model.safetensors"
    if kind not in _PREFIXED or not (folder / file).exists():
        yield folder
        return
    # Only a model that was saved with a head has this prefix.
    weights = load_file(folder / file)
    weights = {f"{kind}.{name.removeprefix(f'{kind}.')}": weights[name] for name in weights}
    if kind == "roberta":  # The converter drops the one token type, which every position adds.
        types = weights["roberta.embeddings.token_type_embeddings.weight"]
        weights["roberta.embeddings.position_embeddings.weight"] += types[0]
        types[:] = 0
    with tempfile.TemporaryDirectory() as copy:
        shutil.copy(folder / "config.json", copy)
        save_file(weights, Path(copy, file))
        del weights
        yield Path(copy)


def _list_files(repository: str, commit: str | None) -> list[str]:
    """The client's own `list_repo_files` has no timeout."""
    from huggingface_hub import constants, get_session, utils

    url, files = f"{constants.ENDPOINT}/api/models/{repository}/tree/{commit}?recursive=true", []
    while url:
        page = get_session().get(url, headers=utils.build_hf_headers(), timeout=30)
        utils.hf_raise_for_status(page)
        files += [each["path"] for each in page.json() if each["type"] == "file"]
        url = page.links.get("next", {}).get("url", "")
    return files


def _matching(files: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return [file for file in files if any(fnmatch.fnmatch(file, each) for each in patterns)]


def _cached(repository: str, revision: str) -> Path | None:
    """transformers fetches none of sentence-transformers' settings. Ours end with modules.json."""
    from huggingface_hub import try_to_load_from_cache as look_up

    found = look_up(repository, "config.json", revision=revision)
    folder = Path(found).parent if isinstance(found, str) else None
    if not folder or not _matching((path.name for path in folder.iterdir()), _WEIGHTS):
        return None
    is_text = "vocab_size" in read_json(folder / "config.json")
    if is_text and look_up(repository, _MODULES, revision=revision) is None:
        raise ConnectionError(
            f"{repository} could not be fetched, and its cached files may lack its pooling. Check "
            f"the network. If the model has no {_MODULES}, give {folder} as `encoder`."
        )
    return folder


@contextlib.contextmanager
def _requests(name: str) -> Iterator[None]:
    """The client passes on whatever its HTTP library raises, and that library has changed."""
    try:
        yield
    except Exception as error:
        answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if isinstance(error, ValueError) or getattr(answer, "status_code", 0) in (401, 403, 404):
            raise FileNotFoundError(
                f"`encoder` must name a model that Hugging Face gives you, such as {EXAMPLES}. "
                f"Received: {name}. Check the spelling; for a private or gated model, set HF_TOKEN."
            ) from error
        raise ConnectionError(
            f"{name} is not on this machine, and could not be downloaded. Check the network, or "
            f"download it elsewhere and give its folder as `encoder`. ({error})"
        ) from error
