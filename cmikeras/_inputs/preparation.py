"""All that happens to the inputs once, before any method trains on them."""

import dataclasses

import keras

from cmikeras._core.runs import run_key
from cmikeras._inputs.embeddings import Frozen
from cmikeras._inputs.encoders import Choice, Encoder, check_shape, make_encoder, on_embeddings
from cmikeras._inputs.own_encoder import encoder_key, split_frozen
from cmikeras._inputs.preprocessor import Preprocessor
from cmikeras._inputs.pretrained import Pretrained
from cmikeras._inputs.ranges import Ranges
from cmikeras._inputs.rows import check_inputs
from cmikeras._inputs.table_net import TableNet
from cmikeras._inputs.task import Task

_PIXELS = Ranges({"values": [0.0, 255.0]}, 255.0)


@dataclasses.dataclass(frozen=True)
class Preparation:
    """The steps before the trained network: the preprocessor, and then the frozen model."""

    ranges: Ranges | None = None
    preprocessor: Preprocessor | None = None
    frozen: Frozen | None = None


def prepare(choice: Choice, task: Task, *, progress: bool) -> tuple[Task, Encoder, Preparation]:
    """The task with the inputs that the encoder takes, the encoder, and how to get such inputs."""
    train, preprocessor = task.split["train"], None
    if task.frame is None:
        ranges = _PIXELS if task.is_image else Ranges.of_array(task.rows(train)[0], task.columns)
    else:
        ranges = Ranges.of_table(task.frame, train)
        task, preprocessor = _preprocess(choice, task, progress)
    preparation = Preparation(ranges, preprocessor)
    if preprocessor and not isinstance(choice, keras.Model):
        name = f"a dense network on {choice.name}" if isinstance(choice, Pretrained) else "mlp"
        build = TableNet(preprocessor, task.x, train).build
        key = run_key({"table": [[each.column.kind, each.width] for each in preprocessor.features]})
        return task, Encoder(name, key, build), preparation

    if isinstance(choice, Pretrained):
        frozen, rest, name = _for_images(choice, task, ranges), None, choice.name
    elif isinstance(choice, keras.Model) and (parts := split_frozen(choice)):
        check_shape(choice, task.x.shape[1:])
        frozen, rest = Frozen(parts[0], task.x.shape[1:], encoder_key(parts[0])), parts[1]
        name = f"your own ({choice.count_params():,} weights)"
    else:
        return task, make_encoder(choice, task), preparation
    x = frozen.embed_array(task.x, progress=progress)
    task = dataclasses.replace(task, x=x, x_digest=run_key({"x": [task.x_digest, frozen.key]}))
    if isinstance(choice, Pretrained):
        encoder = on_embeddings(task)
    else:
        encoder = make_encoder(
            rest or keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Identity()]), task
        )
        note = "The frozen part of your encoder saw each row once, without dropout or augmentation."
        encoder = dataclasses.replace(encoder, notes=(*encoder.notes, note))
    encoder = dataclasses.replace(encoder, name=name)
    return task, encoder, dataclasses.replace(preparation, frozen=frozen)


def _preprocess(choice: Choice, task: Task, progress: bool) -> tuple[Task, Preprocessor]:
    columns, text_model = task.features, None
    has_text, own = any(each.kind == "text" for each in columns), isinstance(choice, keras.Model)
    if isinstance(choice, Pretrained) and has_text:
        text_model = choice.for_text()
    elif isinstance(choice, Pretrained):
        raise ValueError(
            f"`encoder` {choice.name} needs images, or a table with `text` (--text). Received: a "
            "table without it. Name the columns of text, or leave `encoder` out."
        )
    elif own:
        columns = [each for each in columns if each.kind in ("number", "boolean")]
        if has_text or not columns:
            raise ValueError(
                "A Keras model as `encoder` takes a table's numbers. Received: a table with "
                "`text`, or without numbers. Leave `encoder` out, or name a pretrained text model."
            )
        if left := [each.name for each in task.features if each not in columns]:
            why = "left out: your encoder takes numbers"
            task = dataclasses.replace(
                task,
                uses=task.uses | dict.fromkeys(left, why),
                notes=[*task.notes, f"Left out after all, as your encoder takes numbers: {left}."],
            )
    elif choice not in (None, "mlp"):
        raise ValueError(f"The encoder {choice!r} takes images. Received: a table. Use 'mlp'.")
    preprocessor = Preprocessor.fit(
        task.frame, columns, task.split["train"], text_model, flag_gaps=not own
    )
    x = preprocessor.transform(task.frame, progress=progress)
    digest = run_key(
        {"x": [task.x_digest, text_model.frozen.key if text_model else check_inputs(x, "`data`")]}
    )
    names = [column.name for column in columns]
    return dataclasses.replace(task, x=x, x_digest=digest, columns=names, frame=None), preprocessor


def _for_images(model: Pretrained, task: Task, ranges: Ranges) -> Frozen:
    shape = tuple(task.x.shape[1:])
    if len(shape) != 3 or shape[2] != 3:
        raise ValueError(
            f"`encoder` {model.name} needs image files, an array (rows, height, width, 3), or a "
            f"table with `target` and `text`. Received: rows of shape {shape}."
        )
    low, high = ranges.bounds["values"]
    if low < 0 or not 1 < high <= 255:
        raise ValueError(
            f"`encoder` {model.name} takes pixels from 0 to 255, and scales them itself. "
            f"Received: {low:.3g} to {high:.3g}."
        )
    return model.for_images(shape[:2])
