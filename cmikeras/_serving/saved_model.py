"""`export`: the chosen model as a SavedModel, which needs neither cmikeras nor Keras."""

import keyword
import re
import tempfile
from pathlib import Path

import keras

from cmikeras._core.checks import check_choice
from cmikeras._core.files import full_disk
from cmikeras._core.types import Tensor
from cmikeras._features.graph import Graph
from cmikeras._serving.model_file import Card
from cmikeras._serving.prediction import warn_of_unseen_groups
from cmikeras._serving.served import Served

_GRAPH = "saved_model.pb"
_OTHER_FORMATS = re.compile(
    r"\.(onnx|ort|tflite|lite|litert|keras|h5|hdf5|pb|pt2?|pth|safetensors|gguf|mlmodel|mlpackage"
    r"|engine|pmml|pkl|pickle|joblib|json|zip|tar|gz|tgz)",
    re.IGNORECASE,
)
_NUMERIC = ("number", "boolean", "vector")


def check_export(folder: Path, mix: str, overwrite: bool) -> None:
    check_choice("mix", mix, ["default", "even", "training"])
    if _OTHER_FORMATS.fullmatch(folder.suffix):
        raise ValueError(
            f"`out` must name a folder, since `export` writes a TensorFlow SavedModel and no "
            f"{folder.suffix} file. Received: {folder}. Leave the ending out."
        )
    if keras.config.backend() != "tensorflow":
        raise NotImplementedError(
            "`export` needs KERAS_BACKEND=tensorflow. The model may come from any backend."
        )
    taken = folder.is_file() or (folder.exists() and any(folder.iterdir()))
    if taken and not (overwrite and (folder / _GRAPH).exists()):
        raise FileExistsError(
            f"{folder} exists. Choose a new folder. An earlier SavedModel, and nothing else, can "
            "be replaced with `overwrite=True` (--overwrite)."
        )


def write_saved_model(served: Served, folder: Path, mix: str) -> None:
    import tensorflow as tf

    card, graph, prior = served.card, Graph(), None
    if not served.is_own(mix):
        prior = served.prior(mix)
        warn_of_unseen_groups(served.reference, card)
    preprocessor, frozen = card.preparation.preprocessor, card.preparation.frozen
    dtype = (frozen.model if frozen else served.network).inputs[0].dtype
    preprocess = preprocessor.in_graph(graph) if preprocessor else None
    embed = frozen.in_graph(graph) if frozen else None

    def serve(x: Tensor) -> dict[str, Tensor]:
        columns = None
        if preprocess and card.has_both:
            x, columns = x[_array_spec(card, dtype).name], preprocess(x)
        elif preprocess:
            x = preprocess(x)
        elif card.columns:
            fills = {column.name: column.fill or 0.0 for column in card.typed_columns}
            x = tf.stack([x[name] for name in card.columns], axis=1)
            x = tf.where(tf.math.is_nan(x), list(fills.values()), x) if fills else x
        if card.from_image_files:  # As image files are read.
            x = keras.ops.image.resize(
                tf.cast(x, "float32"),
                card.input_shape[:2],
                antialias=True,
                crop_to_aspect_ratio=card.format < 5,
            )
        x = tf.cast(x, dtype)
        x = embed(x) if embed else x
        if columns is not None:
            x = tf.concat([tf.reshape(tf.cast(x, "float32"), [tf.shape(x)[0], -1]), columns], 1)
            x = tf.ensure_shape(x, served.network.input_shape)
        logits = served.in_graph(x, prior)
        outputs = {}
        for name, classes in card.classes.items():
            if card.is_numeric:
                outputs[name] = logits[name][:, 0]
                continue
            values = tf.constant(classes, {int: "int64", float: "float64"}.get(type(classes[0])))
            outputs[name] = tf.gather(values, tf.argmax(served.votes(logits)[name], axis=1))
            outputs[f"{name}_probabilities"] = tf.nn.softmax(logits[name])
        return outputs

    archive = keras.export.ExportArchive()
    for part in [served.network, *graph.resources]:
        archive.track(part)
    archive.add_endpoint("serve", serve, input_signature=[_signature(card, dtype)])
    _write(archive, folder.resolve())


def _signature(card: Card, dtype: str) -> Tensor:
    import tensorflow as tf

    if not card.columns:
        return _array_spec(card, dtype)
    dtypes = {each.name: "float64" for each in card.typed_columns if each.centre}
    dtypes |= {each.name: "string" for each in card.typed_columns if each.kind not in _NUMERIC}
    shapes = {each.name: [None, each.size] for each in card.typed_columns if each.size}
    specs = {
        column: tf.TensorSpec(shapes.get(column, [None]), dtypes.get(column, "float32"), name)
        for column, name in _identifiers(card.columns).items()
    }
    if card.has_both:
        array = _array_spec(card, dtype)
        if array.name in [each.name.lower() for each in specs.values()]:
            raise ValueError(f"A column is called {array.name!r}, as the images are. Rename it.")
        specs[array.name] = array
    return specs


def _array_spec(card: Card, dtype: str) -> Tensor:
    import tensorflow as tf

    if card.from_image_files:
        return tf.TensorSpec([None, None, None, card.input_shape[2]], "uint8", "images")
    return tf.TensorSpec([None, *card.input_shape], dtype, "x")


def _write(archive: keras.export.ExportArchive, folder: Path) -> None:
    """Each new file replaces its namesake, once all are written. Nothing else is touched."""
    import tensorflow as tf

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        new = Path(scratch, "model")
        try:
            archive.write_out(str(new), verbose=False)
        except tf.errors.ResourceExhaustedError as error:
            raise full_disk(folder) from error
        if not folder.exists():  # At once, as a server may be watching for it.
            new.replace(folder)
            return
        for path in sorted(new.rglob("*"), key=lambda path: path.name == _GRAPH):
            target = folder / path.relative_to(new)
            if path.is_file():
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)


def _identifiers(columns: list[str]) -> dict[str, str]:
    """A distinct name for each column that TensorFlow accepts in a signature."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"[^A-Za-z0-9]", "_", column)
        name = name if name[:1].isalpha() else f"x{name}"
        if keyword.iskeyword(name) or name == "self":  # It becomes a Python parameter.
            name += "_"
        while name.lower() in map(str.lower, names.values()):
            name += "_"
        names[column] = name
    return names
