"""`export`: the chosen model as a SavedModel, which needs neither cmikeras nor Keras."""

import re
from pathlib import Path

import keras

from cmikeras._compare.model_file import read_model
from cmikeras._core.files import atomic_path
from cmikeras._core.types import FilePath, Tensor


def export(model: FilePath, out: FilePath, *, overwrite: bool = False) -> Path:
    """Write a TensorFlow SavedModel that takes raw inputs, and return its folder.

    Its function `serve`, which is also its default signature, takes a dict with a vector for each
    column of a table; or `images`, as uint8 pixels of any one size; or else `x`. Numbers and
    booleans are float32, with NaN for a gap. Categories, texts and ISO dates are strings, empty for
    a gap. It returns `<target>`, the classes, and `<target>_probabilities`, with a column for each
    class. The signature spells a column's other characters than letters and digits as `_`.

    Args:
        model: The model.keras that `compare` wrote, or its folder.
        out: The folder to make.
        overwrite: Whether an earlier SavedModel there may be replaced.

    >>> export("no-report/model.keras", "serving")
    Traceback (most recent call last):
    FileNotFoundError: `model` is 'no-report/model.keras', which does not exist.
    """
    if keras.config.backend() != "tensorflow":
        raise NotImplementedError(
            "`export` needs KERAS_BACKEND=tensorflow. The model may come from any backend."
        )
    import tensorflow as tf

    from cmikeras._compare.serving_inputs import ServingInputs

    folder = Path(out).expanduser()
    taken = folder.is_file() or (folder.exists() and any(folder.iterdir()))
    if taken and not (overwrite and (folder / "saved_model.pb").exists()):
        raise FileExistsError(
            f"{folder} exists. Choose a new folder. An earlier SavedModel, and nothing else, can "
            "be replaced with `overwrite=True` (--overwrite)."
        )
    network, card = read_model(model)
    preprocessor, frozen = card.preparation.preprocessor, card.preparation.frozen
    stages = [frozen.model, network] if frozen else [network]
    dtype, shape = stages[0].inputs[0].dtype, card.input_shape
    preprocess = ServingInputs(preprocessor) if preprocessor else None
    if card.columns:
        names = _identifiers(card.columns)
        columns = preprocessor.columns if preprocessor else []
        types = {each.name: "string" for each in columns if each.kind not in ("number", "boolean")}
        spec = {c: tf.TensorSpec([None], types.get(c, "float32"), names[c]) for c in names}
    elif card.from_image_files:
        spec = tf.TensorSpec([None, None, None, shape[2]], "uint8", "images")
    else:
        spec = tf.TensorSpec([None, *shape], dtype, "x")

    def serve(x: Tensor) -> dict[str, Tensor]:
        if preprocess:
            x = preprocess(x)
        elif card.columns:
            x = tf.stack([x[name] for name in card.columns], axis=1)
        elif card.from_image_files:  # The centre, as for image files.
            x = keras.ops.image.resize(
                tf.cast(x, "float32"), shape[:2], antialias=True, crop_to_aspect_ratio=True
            )
        logits, outputs = tf.cast(x, dtype), {}
        for stage in stages:
            logits = stage(logits, training=False)
        for name, classes in card.classes.items():
            values = tf.constant(classes, {int: "int64", float: "float64"}.get(type(classes[0])))
            outputs[name] = tf.gather(values, tf.argmax(logits[name], axis=1))
            outputs[f"{name}_probabilities"] = tf.nn.softmax(logits[name])
        return outputs

    archive = keras.export.ExportArchive()
    for part in [*stages, *(preprocess.resources if preprocess else ())]:
        archive.track(part)
    archive.add_endpoint("serve", serve, input_signature=[spec])
    with atomic_path(folder.resolve()) as temporary:
        archive.write_out(str(temporary), verbose=False)
    return folder


def _identifiers(columns: list[str]) -> dict[str, str]:
    """A distinct name for each column that TensorFlow accepts in a signature."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"[^A-Za-z0-9]", "_", column)
        name = name if name[:1].isalpha() else f"x{name}"
        while name.lower() in map(str.lower, names.values()):
            name += "_"
        names[column] = name
    return names
