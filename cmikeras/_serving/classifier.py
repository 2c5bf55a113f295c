"""What a run leaves: the encoder up to its last wide layer, and a linear head for each label."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import keras
import numpy as np

from cmikeras._core.attributes import Labels, layer_name
from cmikeras._core.types import ArrayLike, Outputs
from cmikeras._data.rows import chunks
from cmikeras._data.splits import at_most
from cmikeras._data.task import Task
from cmikeras._encoders.archives import load_keras
from cmikeras._encoders.convnet import CropAndFlip
from cmikeras.models import SubspaceModel
from cmikeras.models._refit import balanced_head

Heads = dict[str, list[np.ndarray]]  # A kernel and a bias for each label.

_LOGIT_VARIANCE = 10.0  # Of DFR's prior. It keeps a head on many features from learning by heart.
_PROBE_ROWS = 2000


def apply(network: keras.Model, x: ArrayLike) -> ArrayLike:
    """The outputs for all rows. A few eager calls cost less than compiling would."""
    with warnings.catch_warnings():  # Keras 3.10 loads a lone input as a list, and then complains.
        warnings.filterwarnings("ignore", "The structure of `inputs`")
        batches = [
            keras.tree.map_structure(keras.ops.convert_to_numpy, network(chunk, training=False))
            for chunk in chunks(x)
        ]
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts, dtype="float32"), *batches)


def head_logits(heads: Heads, features: np.ndarray) -> Outputs:
    return {name: features @ kernel + bias for name, (kernel, bias) in heads.items()}


@dataclasses.dataclass(frozen=True)
class Classifier:
    trunk: keras.Model
    heads: Heads
    folds: Outputs | None = None  # For the training rows, from fits that left each of them out.

    @classmethod
    def of(cls, model: SubspaceModel) -> "Classifier":
        """The latent layer and the heads are both linear, so each pair folds into one."""
        *layers, latent = (each for each in model.encoder.layers if type(each) is not CropAndFlip)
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
    def load(cls, path: Path, labels: Iterable[str]) -> "Classifier":
        """What `save` wrote. `labels` are the names of its heads, in their order."""
        network = load_keras(path, "The run's model")
        heads = {
            name: network.get_layer(layer_name("head", index, name)).get_weights()
            for index, name in enumerate(labels, 1)
        }
        return cls(network.get_layer("encoder"), heads)

    @classmethod
    def averaged(cls, members: Sequence["Classifier"]) -> "Classifier":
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

    def behind(self, trunk: keras.Model) -> "Classifier":
        """This linear model as heads on `trunk`, whose outputs are its inputs."""
        width = self.trunk.input_shape[1]
        at_zero = self.outputs(np.zeros((1, width), "float32"))
        scaling, product = self.trunk.layers
        kernel = np.float32(scaling.scale).reshape(-1, 1) * product.get_weights()[0]
        heads = {name: [kernel @ top, at_zero[name][0]] for name, (top, _) in self.heads.items()}
        return Classifier(trunk, heads)

    def refitted(self, x: ArrayLike, labels: Labels) -> "Classifier":
        """With heads fitted on the wide layer, where every group counts alike (DFR)."""
        features = apply(self.trunk, x)
        strength = features.shape[1] / _LOGIT_VARIANCE
        heads = {
            name: balanced_head(name, features, labels[name], len(bias), labels, strength)
            for name, (_, bias) in self.heads.items()
        }
        return dataclasses.replace(self, heads=heads)

    def with_probes(self, task: Task) -> "Classifier":
        """With a head for every label, which is what tells one mix of groups from another."""
        if not task.has_groups:
            return self
        heads = {
            name: self.heads.get(name) or self._probe(task, name) for name in task.groups.labels
        }
        return dataclasses.replace(self, heads=heads)

    def _probe(self, task: Task, name: str) -> list[np.ndarray]:
        label, size = task.groups.labels[name], task.groups.sizes[name]
        train = task.split["train"]
        rows = train[at_most(_PROBE_ROWS // size, label[train])]
        features, classes = apply(self.trunk, task.rows(rows)[0]), label[rows]
        return balanced_head(name, features, classes, size, {name: classes}, features.shape[1])

    def outputs(self, x: ArrayLike) -> Outputs:
        return head_logits(self.heads, apply(self.trunk, x))

    def network(self, decide: Callable[[Outputs], Outputs] = dict) -> keras.Model:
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
        self.network().save(path)
