"""All that happens to the inputs once, before any method trains on them."""

import dataclasses
from collections.abc import Iterator

import keras
import numpy as np
import pandas as pd

from cmikeras._core.runs import run_key
from cmikeras._core.types import ArrayLike
from cmikeras._data.rows import check_inputs
from cmikeras._data.task import Task
from cmikeras._encoders.choice import Choice, Encoder, check_shape, make_encoder
from cmikeras._encoders.embeddings import Frozen
from cmikeras._encoders.linear import Linear
from cmikeras._encoders.own_encoder import encoder_key, split_frozen
from cmikeras._encoders.pretrained import Pretrained
from cmikeras._encoders.table_net import TableNet
from cmikeras._features.feature import Feature
from cmikeras._features.preprocessor import Preprocessor
from cmikeras._features.profiles import Profile, array_columns
from cmikeras._features.ranges import Ranges

_PIXELS = Ranges({"values": [0.0, 255.0]}, 255.0)
_PROFILED_ROWS, _PROFILED_IMAGES = 10_000, 1_000


@dataclasses.dataclass(frozen=True)
class Preparation:
    """The steps before the trained network: the preprocessor, and then the frozen model."""

    ranges: Ranges | None = None
    preprocessor: Preprocessor | None = None
    frozen: Frozen | None = None
    profiles: dict[str, Profile] = dataclasses.field(default_factory=dict)

    def by_column(self, x: ArrayLike) -> Iterator[tuple[str, pd.Series, Feature | None]]:
        """Raw inputs as the columns that have a profile."""
        if self.preprocessor:
            for feature in self.preprocessor.features:
                yield feature.column.name, x[feature.column.name], feature
        elif self.ranges:
            for name, cells in array_columns(x, self.ranges.columns).items():
                yield name, cells, None


def prepare(choice: Choice, task: Task, *, progress: bool) -> tuple[Task, Encoder, Preparation]:
    """The task with the inputs that the encoder takes, the encoder, and how to get such inputs."""
    train, preprocessor = task.split["train"], None
    profiled = _PROFILED_IMAGES if task.inputs.is_image else _PROFILED_ROWS
    some = train[:: -(-len(train) // profiled)]
    sample = task.inputs.x.iloc[some] if task.inputs.is_typed else task.rows(some)[0]
    if not task.inputs.is_typed:
        ranges = (
            _PIXELS
            if task.inputs.is_image
            else Ranges.of_array(task.rows(train)[0], task.inputs.columns)
        )
    else:
        ranges = Ranges.of_table(task.inputs.x, train)
        task, preprocessor = _preprocess(choice, task, progress)
    columns = Preparation(ranges, preprocessor).by_column(sample)
    profiles = {name: Profile.of(cells, feature) for name, cells, feature in columns}
    preparation = Preparation(ranges, preprocessor, profiles=profiles)
    if preprocessor and not isinstance(choice, keras.Model):
        return task, _on_table(choice, task, preprocessor), preparation

    if isinstance(choice, Pretrained):
        frozen, rest, name = _for_images(choice, task, ranges), None, choice.name
    elif isinstance(choice, keras.Model) and (parts := split_frozen(choice)):
        check_shape(choice, task.inputs.x.shape[1:])
        frozen, rest = Frozen(parts[0], task.inputs.x.shape[1:], encoder_key(parts[0])), parts[1]
        name = f"your own ({choice.count_params():,} weights)"
    else:
        return task, make_encoder(choice, task), preparation
    x = frozen.embed_array(task.inputs.x, progress=progress)
    task = task.with_inputs(x=x, digest=run_key({"x": [task.inputs.digest, frozen.key]}))
    if rest is None and len(x.shape) == 2:
        encoder = make_encoder("linear", task)
    else:
        encoder = make_encoder(
            rest or keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Identity()]), task
        )
    if not isinstance(choice, Pretrained):
        note = "The frozen part of your encoder saw each row once, without dropout or augmentation."
        encoder = dataclasses.replace(encoder, notes=(*encoder.notes, note))
    encoder = dataclasses.replace(encoder, name=name)
    return task, encoder, dataclasses.replace(preparation, frozen=frozen)


def _on_table(choice: Choice, task: Task, preprocessor: Preprocessor) -> Encoder:
    # The bins follow the first target: its classes' marks, or the ranks of its numbers.
    first = next(iter(task.targets.values()))
    rows = task.split["train"]
    if first.classes is None:
        wanted = pd.Series(first.values[rows]).rank().fillna(len(rows) / 2).to_numpy()[:, None]
    else:
        wanted = first.values[rows, None] == np.arange(len(first.classes))
    net = TableNet(preprocessor, task.inputs.x, rows, wanted)
    parts = (task.rows(task.split[part])[0] for part in ("train", "validation"))
    linear = Linear(net.blocks, net.linear, *parts) if net.can_solve(len(rows)) else None
    is_linear = choice == "linear" or not net.has_cells
    name = "linear" if is_linear else "mlp"
    places = preprocessor.places()
    return Encoder(
        f"{name}, on {choice.name}" if isinstance(choice, Pretrained) else name,
        run_key({name: [[each.column.kind, each.width] for each in preprocessor.features]}),
        net.build,
        categories=tuple(at.start for each, at in places if each.column.kind == "category"),
        linear=linear,
        is_linear=is_linear,
    )


def _preprocess(choice: Choice, task: Task, progress: bool) -> tuple[Task, Preprocessor]:
    columns, text_model = task.inputs.features, None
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
        left = [each.name for each in task.inputs.features if each not in columns]
        if left:
            why = "left out: your encoder takes numbers"
            task = dataclasses.replace(
                task,
                uses=task.uses | dict.fromkeys(left, why),
                notes=[*task.notes, f"Left out after all, as your encoder takes numbers: {left}."],
            )
    elif choice not in (None, "mlp", "linear"):
        raise ValueError(f"The encoder {choice!r} takes images. Received: a table. Use 'mlp'.")
    preprocessor = Preprocessor.fit(
        task.inputs.x, columns, task.split["train"], text_model, flag_gaps=not own
    )
    x = preprocessor.transform(task.inputs.x, progress=progress)
    digest = run_key(
        {
            "x": [
                task.inputs.digest,
                text_model.frozen.key if text_model else check_inputs(x, "`data`"),
            ]
        }
    )
    return task.with_inputs(x=x, digest=digest, features=columns), preprocessor


def _for_images(model: Pretrained, task: Task, ranges: Ranges) -> Frozen:
    shape = tuple(task.inputs.x.shape[1:])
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
