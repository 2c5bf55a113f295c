"""All that happens to the inputs before a method trains on them.

A frozen model sees each row once, since it learns nothing from them. What is fitted to the rows
is fitted again for each fold.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np
import pandas as pd

from cmikeras._core.runs import run_key
from cmikeras._core.types import ArrayLike
from cmikeras._data.columns import Column
from cmikeras._data.rows import Subset, whole
from cmikeras._data.task import Inputs
from cmikeras._encoders.choice import Choice, Encoder, check_shape, make_encoder
from cmikeras._encoders.embeddings import Frozen
from cmikeras._encoders.joined import Joined, join
from cmikeras._encoders.keras_models import copy_encoder, encoder_key, own_name, split_frozen
from cmikeras._encoders.pretrained import Pretrained
from cmikeras._encoders.table_net import TableNet
from cmikeras._encoders.text_model import TextModel
from cmikeras._features.feature import Feature
from cmikeras._features.masking import TermSets, masked
from cmikeras._features.preprocessor import Preprocessor
from cmikeras._features.profiles import Profile, array_columns
from cmikeras._features.ranges import Ranges
from cmikeras.evaluation._labelling import Labelling

_PIXELS = Ranges({"values": [0.0, 255.0]}, 255.0)
_PROFILED_ROWS, _PROFILED_IMAGES = 10_000, 1_000


@dataclasses.dataclass(frozen=True)
class Preparation:
    """The steps before the trained network: the preprocessor, and then the frozen model."""

    ranges: Ranges | None = None
    preprocessor: Preprocessor | None = None
    frozen: Frozen | None = None
    profiles: dict[str, Profile] = dataclasses.field(default_factory=dict)

    def by_column(
        self, x: ArrayLike, images: ArrayLike = None
    ) -> Iterator[tuple[str, pd.Series, Feature | None]]:
        """Raw inputs as the columns that have a profile. `images` may lie beside a table."""
        for name, cells in ({} if images is None else array_columns(images, None)).items():
            yield name, cells, None
        if self.preprocessor:
            for feature in self.preprocessor.features:
                name, sets = feature.column.name, feature.masked
                yield name, pd.Series(masked(x[name], sets)) if sets else x[name], feature
        elif self.ranges:
            for name, cells in array_columns(x, self.ranges.columns).items():
                yield name, cells, None


@dataclasses.dataclass(frozen=True)
class _Embedded:
    """It stands in for a text model, with the embeddings of the texts that there are."""

    texts: pd.Index
    vectors: np.ndarray

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    def embed(self, texts: Sequence[str], *, progress: bool) -> np.ndarray:
        return self.vectors[self.texts.get_indexer(texts)]


class Prepared(NamedTuple):
    x: ArrayLike  # All rows, as the encoder takes them.
    encoder: Encoder
    preprocessor: Preprocessor | None = None
    frozen: Frozen | None = None
    tuned: "Backbone | None" = None  # If one was fine-tuned for these training rows.


@dataclasses.dataclass(frozen=True)
class Features:
    """The rows after any pretrained model, and what is to train on them."""

    x: ArrayLike
    key: str
    choice: str | keras.Model | None
    name: str | None = None  # Of the encoder, if it is not `choice` alone.
    columns: Sequence[Column] = ()  # Of a table.
    is_image: bool = False
    texts: _Embedded | None = None
    notes: tuple[str, ...] = ()
    beside: Inputs | None = None

    def prepare(self, labelling: Labelling, train: np.ndarray) -> Prepared:
        """With everything fitted on the rows `train`."""
        if self.beside:
            own = dataclasses.replace(self, beside=None).prepare(labelling, train)
            columns = Features(self.beside.x, self.key, None, columns=self.beside.features)
            table = columns.prepare(labelling, train)
            encoder = join(own.encoder, own.x.shape[1:], table.encoder, table.x.shape[1])
            return Prepared(Joined(own.x, table.x), encoder, table.preprocessor)
        x, choice, preprocessor, frozen = self.x, self.choice, None, None
        if self.columns:
            is_own = isinstance(choice, keras.Model)
            texts: ArrayLike = self.texts
            preprocessor = Preprocessor.fit(x, self.columns, train, texts, flag_gaps=not is_own)
            x = preprocessor.transform(x, progress=False)
            if not is_own:
                encoder = self._on_table(x, preprocessor, labelling.at(train), train)
                return Prepared(x, encoder, preprocessor)
            frozen, choice = _split_own(choice, x)
            x = frozen.embed_array(x, progress=False) if frozen else x
        encoder = make_encoder(choice, Subset(x, train), is_image=self.is_image)
        named = dataclasses.replace(encoder, name=self.name or encoder.name)
        return Prepared(x, named, preprocessor, frozen)

    def _on_table(
        self, x: np.ndarray, preprocessor: Preprocessor, trained: Labelling, rows: np.ndarray
    ) -> Encoder:
        # The bins follow the first target: its classes' marks, or the ranks of its numbers.
        first = trained.targets[0]
        if trained.is_numeric:
            wanted = pd.Series(trained.numbers[first]).rank().fillna(len(rows) / 2).to_frame()
        else:
            commonest = np.argsort(-trained.frequencies(first), kind="stable")[:50]
            wanted = trained.groups.labels[first][:, None] == commonest
        net = TableNet(preprocessor, x, rows, np.asarray(wanted))
        is_linear = self.choice == "linear" or not net.has_cells
        name = "linear" if is_linear else "mlp"
        places = preprocessor.places()
        return Encoder(
            f"{name}, on {self.name}" if self.name else name,
            net.key,
            net.build,
            categories=tuple(at.start for each, at in places if each.column.kind == "category"),
            blocks=net.blocks if net.can_solve(len(rows)) else None,
            linear=net.linear,
            is_linear=is_linear,
        )


@dataclasses.dataclass(frozen=True)
class Backbone:
    """The pretrained models that made `features`. Workers need not be sent them."""

    inputs: Inputs
    features: Features
    frozen: Frozen | None = None
    text_model: TextModel | None = None
    terms: TermSets = dataclasses.field(default_factory=dict)  # Those masked in `inputs`.

    @classmethod
    def of(cls, choice: Choice, inputs: Inputs, *, progress: bool) -> "Backbone":
        if inputs.is_typed:
            return _for_table(choice, inputs, progress)
        frozen, rest, name, notes = None, choice, None, tuple[str, ...]()
        if isinstance(choice, Pretrained):
            frozen, rest, name = _for_images(choice, inputs), None, choice.name
        elif isinstance(choice, keras.Model):
            (frozen, rest), name = _split_own(choice, inputs.x), own_name(choice)
        digests = [inputs.digest, inputs.beside and inputs.beside.digest]
        key = run_key({"x": [*digests, inputs.is_image, _key(frozen), _key(rest)]})
        features = Features(inputs.x, key, rest, name, beside=inputs.beside)
        if frozen is None:
            return cls(inputs, dataclasses.replace(features, is_image=inputs.is_image))
        if isinstance(choice, keras.Model):
            notes = ("The frozen part of your encoder saw each row once, without augmentation.",)
        x = frozen.embed_array(inputs.x, progress=progress)
        head = rest or _head(x.shape[1:])
        return cls(inputs, dataclasses.replace(features, x=x, choice=head, notes=notes), frozen)

    @classmethod
    def to_fine_tune(cls, choice: Choice, inputs: Inputs, *, progress: bool) -> "Backbone":
        """A Keras model counts as pretrained in all of its layers."""
        is_own = isinstance(choice, keras.Model) and not inputs.is_typed and choice.weights
        if not (is_own or isinstance(choice, Pretrained)):
            raise ValueError(
                "`fine_tune` (--fine-tune) needs a pretrained `encoder`: 'hf://OWNER/NAME' or its "
                f"folder, or for images a Keras model. Received: {choice!r}."
            )
        if isinstance(choice, keras.Model):
            own = copy_encoder(choice, 0)
            own = keras.Model(own.inputs[0], keras.layers.Flatten(name="embedding")(own.outputs[0]))
            own.trainable, choice = False, own
        found = cls.of(choice, inputs, progress=progress)
        return dataclasses.replace(found, features=dataclasses.replace(found.features, notes=()))

    @property
    def model(self) -> Frozen:
        """The pretrained one."""
        found = self.text_model.frozen if self.text_model else self.frozen
        assert found is not None
        return found

    def model_inputs(self, rows: np.ndarray) -> list[np.ndarray]:
        """What `model` gets for these rows: their pixels, or the tokens of each column of text."""
        if not self.text_model:
            return [whole(Subset(self.inputs.x, rows)).astype(self.model.model.inputs[0].dtype)]
        return [self.text_model.batch(self.inputs.x[name].iloc[rows]) for name in self._prose]

    @property
    def lengths(self) -> np.ndarray | None:
        """Each row's characters, if `model` takes texts."""
        found = [self.inputs.x[name].str.len().to_numpy() for name in self._prose]
        return np.sum(found, axis=0) if self.text_model else None

    def with_model(self, model: Frozen, progress: bool) -> "Backbone":
        """With the rows embedded by a fine-tuned copy of `model`."""
        key, name = run_key({"x": [self.features.key, model.key]}), self.features.name
        features = dataclasses.replace(self.features, key=key, name=f"{name}, fine-tuned")
        if not (self.text_model and features.texts):
            x = model.embed_array(self.inputs.x, progress=progress)
            return dataclasses.replace(
                self, features=dataclasses.replace(features, x=x), frozen=model
            )
        text_model, texts = dataclasses.replace(self.text_model, frozen=model), features.texts.texts
        embedded = _Embedded(texts, text_model.embed(list(texts), progress=progress))
        features = dataclasses.replace(features, texts=embedded)
        return dataclasses.replace(self, features=features, text_model=text_model)

    @property
    def _prose(self) -> list[str]:
        return [each.name for each in self.features.columns if each.kind == "text"]

    @property
    def embeddings(self) -> np.ndarray | None:
        """What a frozen model made of the images or the texts, if there is one."""
        x, texts = self.features.x, self.features.texts
        if self.frozen:
            return x.mean(axis=tuple(range(1, x.ndim - 1))) if x.ndim > 2 else x
        if texts is None:
            return None
        return np.hstack([texts.embed(x[name], progress=False) for name in self._prose])

    def preparation(self, prepared: Prepared, train: np.ndarray) -> Preparation:
        """How new rows become what `prepared` holds, and what the rows `train` looked like."""
        if prepared.tuned:
            return prepared.tuned.preparation(prepared._replace(tuned=None), train)
        inputs, preprocessor = self.inputs, prepared.preprocessor
        some = train[:: -(-len(train) // (_PROFILED_IMAGES if inputs.is_image else _PROFILED_ROWS))]
        if preprocessor:
            table = (inputs.beside or inputs).x
            ranges, sample = Ranges.of_table(table, train), table.iloc[some]
            preprocessor = dataclasses.replace(preprocessor, text_model=self.text_model)
        else:
            ranges, sample = _ranges(inputs, Subset(inputs.x, train)), Subset(inputs.x, some)
        columns = Preparation(ranges, preprocessor).by_column(
            sample, inputs.beside and Subset(inputs.x, some)
        )
        profiles = {name: Profile.of(cells, feature) for name, cells, feature in columns}
        preprocessor = preprocessor and preprocessor.masking(self.terms)
        return Preparation(ranges, preprocessor, self.frozen or prepared.frozen, profiles)


def _ranges(inputs: Inputs, x: ArrayLike) -> Ranges:
    return _PIXELS if inputs.is_image else Ranges.of_array(x, inputs.columns)


def _key(part: Frozen | keras.Model | str | None) -> str | None:
    if isinstance(part, keras.Model):
        return encoder_key(part)
    return part.key if isinstance(part, Frozen) else part


def _head(shape: tuple[int, ...]) -> str | keras.Model:
    """What trains on the output of a model that is wholly frozen."""
    if len(shape) == 1:
        return "linear"
    return keras.Sequential([keras.Input(shape), keras.layers.Identity()])


def _split_own(model: keras.Model, x: ArrayLike) -> tuple[Frozen | None, str | keras.Model]:
    check_shape(model, x.shape[1:])
    parts = split_frozen(model)
    if parts is None:
        return None, model
    start, rest = parts
    return Frozen(start, x.shape[1:], encoder_key(start)), rest or _head(start.output_shape[1:])


def _for_table(choice: Choice, inputs: Inputs, progress: bool) -> Backbone:
    columns, notes, name, text_model, texts = inputs.features, tuple[str, ...](), None, None, None
    prose = [each.name for each in columns if each.kind == "text"]
    if isinstance(choice, Pretrained) and prose:
        text_model, name, choice = choice.for_text(), choice.name, None
        distinct = pd.Index(pd.concat([inputs.x[each] for each in prose]).unique(), object)
        texts = _Embedded(distinct, text_model.embed(list(distinct), progress=progress))
    elif isinstance(choice, Pretrained):
        raise ValueError(
            f"`encoder` {choice.name} needs images, or a table with `text` (--text). Received: a "
            "table without it. Name the columns of text, or leave `encoder` out."
        )
    elif isinstance(choice, keras.Model):
        columns = [each for each in columns if each.kind in ("number", "boolean")]
        if not columns:
            raise ValueError(
                "A Keras model as `encoder` takes a table's numbers. Received: a table "
                "without any. Leave `encoder` out, or name a pretrained text model."
            )
        left = [each.name for each in inputs.features if each not in columns]
        name = own_name(choice)
        notes = (f"Left out after all, as your encoder takes numbers: {left}.",) * bool(left)
    elif choice not in (None, "mlp", "linear"):
        raise ValueError(f"The encoder {choice!r} takes images. Received: a table. Use 'mlp'.")
    key = run_key({"x": [inputs.digest, _key(choice), text_model and text_model.frozen.key]})
    features = Features(inputs.x, key, choice, name, columns, texts=texts, notes=notes)
    return Backbone(inputs, features, text_model=text_model)


def _for_images(model: Pretrained, inputs: Inputs) -> Frozen:
    shape = tuple(inputs.x.shape[1:])
    if len(shape) != 3 or shape[2] != 3:
        raise ValueError(
            f"`encoder` {model.name} needs image files, an array (rows, height, width, 3), or a "
            f"table with `target` and `text`. Received: rows of shape {shape}."
        )
    low, high = _ranges(inputs, inputs.x).bounds["values"]
    if low < 0 or not 1 < high <= 255:
        raise ValueError(
            f"`encoder` {model.name} takes pixels from 0 to 255, and scales them itself. "
            f"Received: {low:.3g} to {high:.3g}."
        )
    return model.for_images(shape[:2])
