"""The chosen model: a stock .keras archive with one more member, the card, which Keras ignores."""

import dataclasses
import json
import shutil
import zipfile
from pathlib import Path

import keras

from cmikeras._core.files import existing_path
from cmikeras._core.methods import METHODS
from cmikeras._core.types import FilePath
from cmikeras._inputs.archives import load_keras
from cmikeras._inputs.labels import ClassValue
from cmikeras._inputs.task import Task

FORMAT = 2
_MEMBER = "cmikeras.json"


@dataclasses.dataclass(frozen=True)
class Card:
    """What is needed to feed a model and to read its output. Format 1 lacks the last two."""

    format: int
    method: str
    classes: dict[str, list[ClassValue]]  # Of each target.
    input_shape: list[int]
    from_image_files: bool
    columns: list[str] | None
    nuisances: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    calibrated_for: str | None = None  # The mix of groups: "even" or "training".


def write_model(source: Path, path: Path, task: Task, method: str) -> None:
    """Copy the model at `source`, and add its card."""
    card = Card(
        FORMAT,
        method,
        {name: task.values[name] for name in task.targets},
        list(task.x.shape[1:]),
        task.is_image,
        task.columns,
        {name: task.classes[name] for name in task.nuisances},
        "even" if METHODS[method].balances and task.has_groups else "training",
    )
    shutil.copyfile(source, path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(_MEMBER, json.dumps(dataclasses.asdict(card), indent=1))


def model_path(value: FilePath) -> Path:
    path = existing_path(value, "`model`")
    return path / "model.keras" if path.is_dir() else path


def read_model(value: FilePath) -> tuple[keras.Model, Card]:
    path = model_path(value)
    try:
        with zipfile.ZipFile(path) as archive:
            fields = json.loads(archive.read(_MEMBER))
        card = Card(**fields) if fields["format"] <= FORMAT else None
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise ValueError(
            f"`model` must be the model.keras that `compare` wrote. Received: {path}, which has "
            "no class names. Saving the model again with Keras drops them."
        ) from error
    if card is None:
        raise ValueError(f"{path} has format {fields['format']}, from a later cmikeras. Upgrade.")
    return load_keras(path, "`model`"), card
