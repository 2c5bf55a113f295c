"""The chosen model: a stock .keras archive with further members, which Keras ignores.

One is the card, which holds the preprocessor. A pretrained text model adds its own. A frozen model
for images or arrays is a part of the network itself, which so takes raw inputs.
"""

import dataclasses
import json
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import keras

from cmikeras._core.files import existing_path
from cmikeras._core.types import Config, FilePath
from cmikeras._data.columns import Column
from cmikeras._data.labels import ClassValue
from cmikeras._data.task import Task
from cmikeras._encoders.embeddings import Frozen
from cmikeras._encoders.keras_models import check_archive, load_keras
from cmikeras._encoders.preparation import Preparation
from cmikeras._encoders.pretrained import import_hub
from cmikeras._encoders.text_model import TextModel
from cmikeras._features.preprocessor import Preprocessor
from cmikeras._features.profiles import Profile
from cmikeras._features.ranges import Ranges

FORMAT = 5
_MEMBER = "cmikeras.json"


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
    calibrated_for: str | None = None  # Before format 5, the mix of groups: "even" or "training".
    pixel_max: float | None = None
    features: list[Config] = dataclasses.field(default_factory=list)  # Each a `Column`.
    # For each numeric target, its test errors by mix. Its `classes` are empty.
    errors: dict[str, dict[str, list[float]]] = dataclasses.field(default_factory=dict)
    preparation: Preparation = dataclasses.field(default_factory=Preparation)
    has_both: bool = False  # Rows of `input_shape`, and beside them the `columns`.

    @property
    def is_numeric(self) -> bool:
        return not any(self.classes.values())

    @property
    def typed_columns(self) -> list[Column]:
        """Empty for arrays and images, and for tables in the first two formats."""
        if self.preparation.preprocessor:
            return self.preparation.preprocessor.columns
        return [Column(**each) for each in self.features or ()]


def decision_name(target: str) -> str:
    """The network's output whose highest entry is the decision. Before format 5 it had none."""
    return f"{target} (decision)"


def make_card(
    task: Task,
    method: str,
    shape: Sequence[int | None],
    nuisances: dict[str, list[str]],
    errors: Config,
    preparation: Preparation,
) -> Card:
    columns = preparation.preprocessor.columns if preparation.preprocessor else []
    return Card(
        FORMAT,
        method,
        task.classes,
        list(shape),  # type: ignore[arg-type]
        task.inputs.is_image,
        [each.name for each in columns] or None,
        nuisances,
        "classes",
        task.inputs.pixel_max,
        errors=errors,
        preparation=preparation,
        has_both=bool(task.inputs.beside),
    )


def write_model(network: keras.Model, path: Path, card: Card) -> None:
    """Save the network with what comes before it, and its card."""
    preparation = card.preparation
    frozen = preparation.frozen
    if frozen:
        inputs = keras.Input(frozen.shape, dtype=frozen.model.inputs[0].dtype)
        x = frozen.model(inputs)
        if card.has_both:
            x = keras.layers.Flatten(dtype="float32")(x)
            inputs = [inputs, keras.Input((network.input_shape[1] - x.shape[1],))]
            x = keras.ops.concatenate([x, inputs[1]], axis=1)
        network = keras.Model(inputs, network(x))
    network.save(path)
    features = preparation.preprocessor.features if preparation.preprocessor else None
    text_model = preparation.preprocessor and preparation.preprocessor.text_model
    fields = vars(card) | {
        "preparation": {
            "ranges": preparation.ranges,
            "features": features,
            "profiles": preparation.profiles,
            "frozen": bool(frozen),
            "pretrained": bool(text_model or (frozen and frozen.pretrained)),
        }
    }
    with zipfile.ZipFile(path, "a") as archive:
        text = json.dumps(fields, indent=1, default=dataclasses.asdict)
        archive.writestr(_MEMBER, text, zipfile.ZIP_DEFLATED)
        if isinstance(text_model, TextModel):
            text_model.write(archive)


def model_path(value: FilePath) -> Path:
    path = existing_path(value, "`model`")
    return existing_path(path / "model.keras", "`model`") if path.is_dir() else path


def read_model(value: FilePath) -> tuple[keras.Model, Card]:
    """The trained network, and the card, whose `preparation` leads to that network's inputs."""
    path = model_path(value)
    _check_whole(path)
    try:
        with zipfile.ZipFile(path) as archive:
            fields = json.loads(archive.read(_MEMBER))
        steps = dict(fields).pop("preparation", None)
        card = (
            Card(**fields | {"preparation": Preparation()}) if fields["format"] <= FORMAT else None
        )
    except (KeyError, ValueError, TypeError) as error:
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
        start, network = (each for each in network.layers if isinstance(each, keras.Model))
        frozen = Frozen(start, tuple(card.input_shape), pretrained=steps["pretrained"])
    profiles = {name: Profile(**each) for name, each in steps.get("profiles", {}).items()}
    preparation = Preparation(
        Ranges(**steps["ranges"]), _read_preprocessor(path, steps), frozen, profiles
    )
    return network, dataclasses.replace(card, preparation=preparation)


def _check_whole(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            check_archive(path, archive)
            is_whole = archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, zlib.error):
        is_whole = False
    if not is_whole:
        raise ValueError(
            f"{path} is damaged or incomplete, or no model at all. Copy the model.keras that "
            "`compare` wrote again, or repeat `compare` with `overwrite=True` (--overwrite)."
        )


def _read_preprocessor(path: Path, steps: Config) -> Preprocessor | None:
    if steps["features"] is None:
        return None
    text_model = TextModel.read(path) if steps["pretrained"] and not steps["frozen"] else None
    return Preprocessor.from_config(steps["features"], text_model)
