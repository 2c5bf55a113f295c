"""What a run leaves: the encoder up to its last wide layer, and a linear head for each target."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np
from scipy import optimize, special

from cmikeras._core.attributes import Labels, layer_name
from cmikeras._core.types import ArrayLike
from cmikeras._inputs.convnet import CropAndFlip
from cmikeras._inputs.rows import chunks
from cmikeras.models import SubspaceModel
from cmikeras.models._refit import balanced_head

Heads = dict[str, list[np.ndarray]]  # A kernel and a bias for each label.

_LOGIT_VARIANCE = 10.0  # Of DFR's prior. It keeps a head on many features from learning by heart.
_TEMPERATURES = (1 / 20, 20)


def apply(network: keras.Model, x: ArrayLike) -> ArrayLike:
    """The outputs for all rows. A few eager calls cost less than compiling would."""
    with warnings.catch_warnings():  # Keras 3.10 loads a lone input as a list, and then complains.
        warnings.filterwarnings("ignore", "The structure of `inputs`")
        batches = [
            keras.tree.map_structure(keras.ops.convert_to_numpy, network(chunk, training=False))
            for chunk in chunks(x)
        ]
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts, dtype="float32"), *batches)


def head_logits(heads: Heads, features: np.ndarray) -> dict[str, np.ndarray]:
    return {name: features @ kernel + bias for name, (kernel, bias) in heads.items()}


def guesses(logits: dict[str, np.ndarray]) -> Labels:
    return {name: each.argmax(axis=1) for name, each in logits.items()}


@dataclasses.dataclass(frozen=True)
class Classifier:
    trunk: keras.Sequential  # It shares its weights with the model in training.
    heads: Heads
    nuisance_heads: Heads = dataclasses.field(default_factory=dict)  # Where they were learned.
    members: Sequence[Callable[[Path], None]] = ()  # Each adds one to the saved archive.
    guessed: dict[str, Labels] = dataclasses.field(default_factory=dict)  # By measured part.

    @classmethod
    def of(cls, model: SubspaceModel, targets: Sequence[str]) -> "Classifier":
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
        return cls(trunk, {name: heads.pop(name) for name in targets}, heads)

    def refitted(self, x: ArrayLike, labels: Labels) -> "Classifier":
        """With heads fitted on the wide layer, where every group counts alike (DFR)."""
        features = apply(self.trunk, x)
        strength = features.shape[1] / _LOGIT_VARIANCE
        heads = {
            name: balanced_head(name, features, labels[name], len(bias), labels, strength)
            for name, (_, bias) in self.heads.items()
        }
        return dataclasses.replace(self, heads=heads)

    def calibrated(self, features: np.ndarray, labels: Labels, weights: np.ndarray) -> "Classifier":
        """With a temperature folded into each head. That changes no predicted class."""
        heads = {}
        for name, logits in head_logits(self.heads, features).items():
            known = labels[name] >= 0
            temperature = _temperature(logits[known], labels[name][known], weights[known])
            heads[name] = [weight / temperature for weight in self.heads[name]]
        return dataclasses.replace(self, heads=heads)

    def logits(self, x: ArrayLike) -> dict[str, np.ndarray]:
        return head_logits(self.heads, apply(self.trunk, x))

    def network(self) -> keras.Model:
        """A Functional model of stock layers, which returns each target's logits."""
        inputs = keras.Input(self.trunk.input_shape[1:], dtype=self.trunk.inputs[0].dtype)
        features, outputs = self.trunk(inputs), {}
        for index, (name, weights) in enumerate(self.heads.items(), 1):
            title = layer_name("head", index, name)
            head = keras.layers.Dense(len(weights[1]), dtype="float32", name=title)
            outputs[name] = head(features)
            head.set_weights(weights)
        return keras.Model(inputs, outputs, name="inference")

    def save(self, path: Path) -> None:
        self.network().save(path)
        for add in self.members:
            add(path)


def _temperature(logits: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> float:
    """The likeliest one. Platt's smoothing keeps rows that are all right from giving certainty."""
    if not weights.any():
        return 1.0
    doubt = 2 / (len(classes) + 2)
    logits = np.ascontiguousarray(logits.T, float)  # NumPy is slow to reduce a short last axis.
    right = classes == np.arange(len(logits))[:, None]
    wanted = ((1 - doubt) * right + doubt / len(logits)) * weights

    def loss(log_temperature: float) -> float:
        chances = special.log_softmax(logits / np.exp(log_temperature), axis=0)
        return -np.vdot(wanted, chances)

    return float(np.exp(optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x))
