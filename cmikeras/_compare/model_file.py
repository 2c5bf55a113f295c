"""The chosen model: a stock .keras archive with further members, which Keras ignores.

One is the card, which holds the preprocessor. A pretrained text model is two more. A frozen model
for images or arrays is a part of the network itself, which so takes raw inputs.
"""

import dataclasses
import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import keras

from cmikeras._core.files import existing_path
from cmikeras._core.methods import METHODS
from cmikeras._core.types import Config, FilePath
from cmikeras._inputs.archives import load_keras
from cmikeras._inputs.embeddings import Frozen
from cmikeras._inputs.labels import ClassValue
from cmikeras._inputs.preparation import Preparation
from cmikeras._inputs.preprocessor import Feature, Preprocessor
from cmikeras._inputs.pretrained import TextModel, import_hub
from cmikeras._inputs.ranges import Ranges
from cmikeras._inputs.task import Task

FORMAT = 3
_MEMBER = "cmikeras.json"
_TEXT_MEMBERS = ("tokenizer.keras", "text_model.keras")


@dataclasses.dataclass(frozen=True)
class Card:
    """What is needed to feed a model and to read its output. Earlier formats lack the defaults."""

    format: int
    method: str
    classes: dict[str, list[ClassValue]]  # Of each target.
    input_shape: list[int]
    from_image_files: bool
    columns: list[str] | None
    nuisances: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    calibrated_for: str | None = None  # The mix of groups: "even" or "training".
    pixel_max: float | None = None
    features: list[Config] = dataclasses.field(default_factory=list)  # Each a `Column`.
    preparation: Preparation = dataclasses.field(default_factory=Preparation)


def write_model(
    source: Path, path: Path, task: Task, method: str, preparation: Preparation
) -> None:
    """Copy the model at `source`, and add what comes before it and its card."""
    shape: tuple = preparation.frozen.shape if preparation.frozen else task.x.shape[1:]
    card = Card(
        FORMAT,
        method,
        {name: task.values[name] for name in task.targets},
        list(shape),
        task.is_image,
        task.columns,
        {name: task.classes[name] for name in task.nuisances},
        "even" if METHODS[method].balances and task.has_groups else "training",
        task.pixel_max,
        [dataclasses.asdict(column) for column in task.features],
    )
    if frozen := preparation.frozen:
        _write_behind(frozen, source, path)
    else:
        shutil.copyfile(source, path)
    features = preparation.preprocessor.features if preparation.preprocessor else None
    text_model = preparation.preprocessor and preparation.preprocessor.text_model
    fields = vars(card) | {
        "preparation": {
            "ranges": preparation.ranges,
            "features": features,
            "frozen": bool(frozen),
            "pretrained": bool(text_model or (frozen and frozen.pretrained)),
        }
    }
    with zipfile.ZipFile(path, "a") as archive, tempfile.TemporaryDirectory() as folder:
        text = json.dumps(fields, indent=1, default=dataclasses.asdict)
        archive.writestr(_MEMBER, text, zipfile.ZIP_DEFLATED)
        if text_model:
            parts = (text_model.tokenizer, text_model.frozen.model)
            for name, part in zip(_TEXT_MEMBERS, parts, strict=True):
                keras.saving.save_model(part, Path(folder, name))
                archive.write(Path(folder, name), name)


def _write_behind(frozen: Frozen, source: Path, path: Path) -> None:
    network = load_keras(source, "The run's model")
    inputs = keras.Input(frozen.shape, dtype=frozen.model.inputs[0].dtype)
    keras.Model(inputs, network(frozen.model(inputs))).save(path)
    with zipfile.ZipFile(source) as run, zipfile.ZipFile(path, "a") as archive:
        for name in sorted(set(run.namelist()) - set(archive.namelist())):
            archive.writestr(name, run.read(name))


def model_path(value: FilePath) -> Path:
    path = existing_path(value, "`model`")
    return path / "model.keras" if path.is_dir() else path


def read_model(value: FilePath) -> tuple[keras.Model, Card]:
    """The trained network, and the card, whose `preparation` leads to that network's inputs."""
    path = model_path(value)
    try:
        with zipfile.ZipFile(path) as archive:
            fields = json.loads(archive.read(_MEMBER))
        steps = dict(fields).pop("preparation", None)
        card = (
            Card(**fields | {"preparation": Preparation()}) if fields["format"] <= FORMAT else None
        )
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise ValueError(
            f"`model` must be the model.keras that `compare` wrote. Received: {path}, which has "
            "no class names. Saving the model again with Keras drops them."
        ) from error
    if card is None:
        raise ValueError(f"{path} has format {fields['format']}, from a later cmikeras. Upgrade.")
    if steps is None:
        return load_keras(path, "`model`"), card
    if steps["pretrained"]:
        import_hub()
    network, frozen = load_keras(path, "`model`"), None
    if steps["frozen"]:
        _, start, network = network.layers
        frozen = Frozen(start, tuple(card.input_shape), pretrained=steps["pretrained"])
    preparation = Preparation(Ranges(**steps["ranges"]), _read_preprocessor(path, steps), frozen)
    return network, dataclasses.replace(card, preparation=preparation)


def _read_preprocessor(path: Path, steps: Config) -> Preprocessor | None:
    if steps["features"] is None:
        return None
    text_model = None
    if steps["pretrained"]:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            files = (archive.extract(name, folder) for name in _TEXT_MEMBERS)
            tokenizer, model = (load_keras(file, "`model`") for file in files)
        text_model = TextModel(tokenizer, Frozen(model, (None,), pretrained=True))
    return Preprocessor([Feature.from_config(each) for each in steps["features"]], text_model)
