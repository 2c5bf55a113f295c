"""A fitted Keras model: the encoder up to its last wide layer, and a linear head for each label."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import keras
import numpy as np

from cmikeras._core.attributes import Labels, layer_name
from cmikeras._core.types import ArrayLike, Outputs
from cmikeras._data.rows import Subset, chunks
from cmikeras._encoders import joined
from cmikeras._encoders.keras_models import load_keras
from cmikeras._encoders.networks import CropAndFlip
from cmikeras.estimators._solver import LinearHeads, places
from cmikeras.evaluation._folds import at_most
from cmikeras.evaluation._labelling import Labelling
from cmikeras.models import SubspaceModel
from cmikeras.models._heads import balanced_head

Heads = dict[str, list[np.ndarray]]  # A kernel and a bias for each label.

_LOGIT_VARIANCE = 10.0  # Of DFR's prior. It keeps a head on many features from learning by heart.
_PROBE_ROWS = 2000


def apply(network: keras.Model, x: ArrayLike) -> ArrayLike:
    """The outputs for all rows. A few eager calls cost less than compiling would."""
    # Keras 3.10 loads a lone input as a list, and complains if it then gets none.
    listed = isinstance(getattr(network, "_inputs_struct", None), list)
    outputs = (network([chunk] if listed else chunk, training=False) for chunk in chunks(x))
    batches = [keras.tree.map_structure(keras.ops.convert_to_numpy, each) for each in outputs]
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts, dtype="float32"), *batches)


def _unaugmented(layer: keras.Layer) -> keras.Layer:
    """So that a saved model holds stock layers alone."""
    if layer.name == joined.NAME:
        return keras.models.clone_model(layer, clone_function=_unaugmented)
    return keras.layers.Identity() if type(layer) is CropAndFlip else layer


@dataclasses.dataclass(frozen=True)
class Network:
    trunk: keras.Model
    heads: Heads

    @classmethod
    def of(cls, model: SubspaceModel) -> "Network":
        """The latent layer and the heads are both linear, so each pair folds into one."""
        *layers, latent = map(_unaugmented, model.encoder.layers)
        inputs = keras.Input(model.encoder.input_shape[1:], dtype=model.encoder.inputs[0].dtype)
        edges = np.cumsum([head.kernel.shape[0] for head in model.heads])[:-1]
        kernels, biases = (np.split(weight, edges, axis=-1) for weight in latent.get_weights())
        heads = {}
        for name, head, kernel, bias in zip(
            model.attributes, model.heads, kernels, biases, strict=True
        ):
            top, offset = head.get_weights()
            heads[name] = [kernel @ top, bias @ top + offset]
        trunk = keras.Sequential([inputs, *layers], name="encoder")
        trunk.dtype_policy = "float32"  # Or mixed precision would round the raw inputs.
        return cls(trunk, heads)

    @classmethod
    def load(cls, path: Path, labels: Iterable[str]) -> "Network":
        """What `save` wrote. `labels` are the names of its heads, in their order."""
        network = load_keras(path, "The run's model")
        heads = {
            name: network.get_layer(layer_name("head", index, name)).get_weights()
            for index, name in enumerate(labels, 1)
        }
        return cls(network.get_layer("encoder"), heads)

    @classmethod
    def averaged(cls, members: Sequence["Network"]) -> "Network":
        """One network whose logits are the mean of theirs."""
        first = members[0]
        if len(members) == 1:
            return first
        inputs = keras.Input(first.trunk.input_shape[1:], dtype=first.trunk.inputs[0].dtype)
        for index, member in enumerate(members, 1):
            member.trunk.name = f"seed_{index}"
        features = keras.layers.Concatenate()([member.trunk(inputs) for member in members])
        heads = {}
        for name in first.heads:
            kernels, biases = zip(*(member.heads[name] for member in members), strict=True)
            heads[name] = [np.vstack(kernels) / len(members), np.mean(biases, axis=0)]
        return cls(keras.Model(inputs, features, name="encoder"), heads)

    @classmethod
    def solved(cls, found: LinearHeads, linear: Callable[[np.ndarray], keras.Model]) -> "Network":
        """`linear` makes the model whose output is the features times a kernel."""
        picks, bias = np.eye(len(found.bias), dtype="float32"), found.bias.astype("float32")
        heads = {name: [picks[:, at], bias[at]] for name, at in places(found.sizes).items()}
        return cls(linear(found.kernel), heads)

    def refitted(self, x: ArrayLike, labels: Labels) -> "Network":
        """With heads fitted on the wide layer, where every group counts alike (DFR)."""
        features = apply(self.trunk, x)
        strength = features.shape[1] / _LOGIT_VARIANCE
        heads = {
            name: balanced_head(name, features, labels[name], len(bias), labels, strength)
            for name, (_, bias) in self.heads.items()
        }
        return dataclasses.replace(self, heads=heads)

    def with_probes(self, x: ArrayLike, labelling: Labelling, rows: np.ndarray) -> "Network":
        """With a head for every label, which is what tells one mix of groups from another."""
        heads = dict(self.heads)
        for name in [each for each in labelling.nuisances if each not in heads]:
            label, size = labelling.groups.labels[name], labelling.groups.sizes[name]
            some = rows[at_most(max(_PROBE_ROWS // size, 2), label[rows])]
            if len(np.unique(label[some])) < size:
                return self
            features, classes = apply(self.trunk, Subset(x, some)), label[some]
            groups, strength = {name: classes}, features.shape[1]
            heads[name] = balanced_head(name, features, classes, size, groups, strength)
        return dataclasses.replace(self, heads=heads)

    def outputs(self, x: ArrayLike) -> Outputs:
        features = apply(self.trunk, x)
        return {name: features @ kernel + bias for name, (kernel, bias) in self.heads.items()}

    def as_keras(self, decide: Callable[[Outputs], Outputs] = dict) -> keras.Model:
        """A Functional model of stock layers, which returns `decide` of the heads' logits."""
        inputs = keras.Input(self.trunk.input_shape[1:], dtype=self.trunk.inputs[0].dtype)
        features, outputs = self.trunk(inputs), {}
        for index, name in enumerate(self.heads, 1):
            title = layer_name("head", index, name)
            head = keras.layers.Dense(len(self.heads[name][1]), dtype="float32", name=title)
            outputs[name] = head(features)
            head.set_weights(self.heads[name])
        return keras.Model(inputs, decide(outputs), name="inference")

    def save(self, path: Path) -> None:
        self.as_keras().save(path)
