"""A model's files from Hugging Face: its settings first, and its weights if they can be used."""

import fnmatch
from collections.abc import Callable, Iterable
from pathlib import Path

PREFIX = "hf://"
EXAMPLES = "hf://facebook/dinov2-small or hf://sentence-transformers/all-MiniLM-L6-v2"
_SETTINGS = ("*.json", "*vocab*.txt", "*merges.txt", "*.model", "*.spm")
_WEIGHTS = ("model.safetensors", "model-*.safetensors", "*.weights.h5", "*_Dense/model.safetensors")


def download(name: str, check: Callable[[Path], None]) -> Path:
    """The folder of `hf://OWNER/NAME[@REVISION]`. `check` sees it before new weights arrive."""
    from huggingface_hub import hf_hub_download, list_repo_files

    repository, _, revision = name.removeprefix(PREFIX).partition("@")
    # The client passes on whatever its HTTP library raises, and that library has changed.
    try:
        listed = list_repo_files(repository, revision=revision or None)
        folder = Path(hf_hub_download(repository, "config.json", revision=revision or None)).parent
    except Exception as error:
        cached = _cached(repository, revision)
        if cached is None:
            raise _failure(name, error) from error
        return cached

    def fetch(files: Iterable[str]) -> None:
        for file in files:
            try:  # The folder's name is the commit, so that all files come from one.
                hf_hub_download(repository, file, revision=folder.name)
            except Exception as error:
                raise _failure(name, error) from error

    weights = _matching(listed, _WEIGHTS)
    if not weights:
        raise ValueError(
            f"`encoder` must have safetensors or Keras weights, as {EXAMPLES} has. "
            f"Received: {name}, with the files {listed[:20]}."
        )
    fetch(_matching(listed, _SETTINGS))
    if not all((folder / file).exists() for file in weights):
        check(folder)
        fetch(weights)
    return folder


def _matching(files: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return [file for file in files if any(fnmatch.fnmatch(file, each) for each in patterns)]


def _cached(repository: str, revision: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(repository, "config.json", revision=revision or None)
    except ValueError:
        return None
    if not isinstance(found, str):
        return None
    folder = Path(found).parent
    return folder if _matching((path.name for path in folder.iterdir()), _WEIGHTS) else None


def _failure(name: str, error: Exception) -> OSError:
    answer = getattr(error, "response", None)
    if answer is None:
        answer = getattr(error.__cause__, "response", None)
    if isinstance(error, ValueError) or getattr(answer, "status_code", 0) in (401, 403, 404):
        return FileNotFoundError(
            f"`encoder` must name a model that Hugging Face gives you, such as {EXAMPLES}. "
            f"Received: {name}. Check the spelling; for a private or gated model, set HF_TOKEN."
        )
    return ConnectionError(
        f"{name} is not on this machine, and could not be downloaded. Check the network, or "
        f"download it elsewhere and give its folder as `encoder`. ({error})"
    )
