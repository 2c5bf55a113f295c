"""The autoencoder of Anand and Xu: each subspace has the other attributes projected out."""

import inspect
import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import Labels, class_counts, is_labelled, layer_name
from cmikeras._core.checks import check_choice, check_integer, check_number
from cmikeras._core.types import Tensor
from cmikeras.layers import INLP, LEACE, RLACE
from cmikeras.layers._batches import read_batches
from cmikeras.layers._eraser import Eraser
from cmikeras.layers._problem import Problem
from cmikeras.layers._rlace import LeakWarning
from cmikeras.models._balance import Balance
from cmikeras.models._base import Losses, MultiOptimizerModel, adam
from cmikeras.models._feeds import ArrayFeed, for_keras
from cmikeras.models._latent import check_subspace_dims, split, split_widths
from cmikeras.models._obstructed_leakage import alike, label_columns, leakage, similarity
from cmikeras.models._tally import Sums, mean

_ERASERS = {"rlace": RLACE, "leace": LEACE, "inlp": INLP}
_ERASE_ROWS = 10_000
_WARM_UP_STEPS = 300  # The penalty waits for the heads to claim their subspaces.
_BATCH_SIZE = 256


@keras.saving.register_keras_serializable(package="cmikeras")
class ObstructedAutoencoder(MultiOptimizerModel):
    """An autoencoder whose latent has one subspace for each attribute.

    The defaults are the paper's alternation: train on the mean squared error, then adapt each
    subspace's eraser to the other attributes, and repeat. A stronger configuration, for inputs
    in [0, 1], is `eraser=None, head_weight=0.005, penalty_weight=0.1, balance="weights"`.

    Args:
        encoder: Any Keras model with one input and a flat output.
        decoder: Any Keras model from that output back to the input's shape and scale.
        attributes: A dict from name to a class count or "continuous". Its order is kept.
        eraser: "rlace", "leace", "inlp", `None`, or a layer such as `RLACE(rank=2)` whose
            settings each subspace copies. `erasers` holds the copies.
        erase_every: Epochs between adaptations, each on up to 10,000 training rows.
        conditional: Erase only what the other attributes add beyond a subspace's own label.
        head_weight: The weight of a linear head's loss, for each attribute from its subspace.
        penalty_weight: The weight of a kernel measure of linear and nonlinear leakage, among
            rows that share the subspace's own label. It needs batches of 100 rows or more.
        balance: `None`, or "weights" to let each label combination count alike for the heads.
        subspace_dims: The subspaces' widths, as a dict or a list. Equal by default.
        seed: Fixes the heads and the order of arrays.

    >>> x = np.random.default_rng(0).normal(size=(256, 8)).astype("float32")
    >>> labels = {"a": x[:, 0] > 0, "b": x[:, 1] > 0}
    >>> encoder = keras.Sequential([keras.Input((8,)), keras.layers.Dense(6)])
    >>> decoder = keras.Sequential([keras.Input((6,)), keras.layers.Dense(8)])
    >>> model = ObstructedAutoencoder(encoder, decoder, {"a": 2, "b": 2}, seed=0)
    >>> model.compile(run_eagerly=True)
    >>> history = model.fit(x, labels, verbose=0)
    >>> codes = model.encode(x)
    >>> model.decode({"a": codes["a"], "b": codes["b"][::-1]}).shape
    (256, 8)
    """

    def __init__(
        self,
        encoder: keras.Model,
        decoder: keras.Model,
        attributes: Mapping[str, int | str],
        eraser: str | Eraser | None = "rlace",
        *,
        erase_every: int = 1,
        conditional: bool = False,
        head_weight: float = 0.0,
        penalty_weight: float = 0.0,
        balance: str | None = None,
        subspace_dims: Any = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(encoder, attributes, seed, **kwargs)
        if not isinstance(decoder, keras.Model):
            raise TypeError(
                f"`decoder` must be a `keras.Model`. Received: {type(decoder).__name__}. "
                "Wrap a single layer in `keras.Sequential`."
            )
        self.decoder = decoder
        if not isinstance(eraser, Eraser):
            check_choice("eraser", eraser, [None, *_ERASERS])
            eraser = None if eraser is None else _ERASERS[eraser]()
        self.erase_every = check_integer("erase_every", erase_every)
        self.conditional = bool(conditional)
        self.head_weight = check_number("head_weight", head_weight)
        self.penalty_weight = check_number("penalty_weight", penalty_weight)
        self.subspace_dims = check_subspace_dims(subspace_dims, self.attributes)
        check_choice("balance", balance, [None, "weights"])
        self.balance = balance
        if balance and not head_weight:
            raise ValueError("`balance` weights the heads, so it needs a `head_weight` above 0.")
        if len(self.attributes) < 2 and (eraser is not None or penalty_weight):
            raise ValueError(
                "An eraser or a penalty separates subspaces, so `attributes` must name two or "
                f"more. Received: {list(self.attributes)}."
            )
        self._classes = class_counts(self.attributes)
        self._balancer = Balance(balance, self._classes) if balance else None
        self.erasers, self.heads = [], []
        keys = ["loss", "reconstruction_loss", *(["penalty"] if penalty_weight else [])]
        for index, name in enumerate(self.attributes, 1):
            if isinstance(eraser, Eraser):
                config = {**eraser.get_config(), "name": layer_name("eraser", index, name)}
                self.erasers.append(eraser.from_config(config))
            if head_weight:
                start = keras.initializers.GlorotUniform((self.seed + index) % 2**31)
                outputs = self._classes.get(name, 1)
                self.heads.append(
                    keras.layers.Dense(outputs, kernel_initializer=start, dtype="float32")
                )
                keys += [f"{name}_loss", *([f"{name}_accuracy"] if name in self._classes else [])]
        # Saved, so that the alternation keeps its rhythm over several calls of `fit`.
        self._epochs = self.add_weight(
            name="epochs", shape=(), dtype="int32", initializer="zeros", trainable=False
        )
        self._finish_init(keys)

    def build(self, input_shape: Any) -> None:
        if self.built:
            return
        x = self._symbolic_input(input_shape)
        latent = self.encoder(x)
        self.subspace_dims = split_widths(latent, self.subspace_dims, self.attributes)
        output = self.decoder(latent)
        shapes = [getattr(tensor, "shape", tensor) for tensor in (x, output)]
        if not isinstance(x, keras.KerasTensor) or shapes[0][1:] != shapes[1][1:]:
            raise ValueError(
                f"`decoder` must return one tensor shaped like the encoder's one input, "
                f"{shapes[0]}. Received: {shapes[1]}."
            )
        for layers in self.erasers, self.heads:
            for layer, width in zip(layers, self.subspace_dims, strict=False):
                layer.build((None, width))
        for name, eraser, width in zip(
            self.attributes, self.erasers, self.subspace_dims, strict=False
        ):
            rank = sum(self._classes.get(n, 2) - 1 for n in self.attributes if n != name)
            if isinstance(eraser, LEACE) and rank >= width:
                raise ValueError(
                    f"LEACE removes {rank} directions from the subspace of '{name}', so it must be "
                    f"wider. Received: width {width}. Widen it, or use `RLACE` with a lower rank."
                )

    def compile(
        self,
        optimizer: Any = None,
        *,
        learning_rate: float = 3e-3,
        decay_steps: int | None = None,
        **options: Any,
    ) -> None:
        """Choose the optimizer. No argument is needed.

        Args:
            optimizer: Moves the encoder, the decoder and the heads.
            learning_rate: The rate of the default Adam.
            decay_steps: If given, that rate falls to zero on a cosine over this many steps.
            **options: `jit_compile`, `steps_per_execution`, `run_eagerly`, as for `SubspaceModel`.
        """
        self._compile({"optimizer": optimizer or adam(learning_rate, decay_steps)}, **options)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Train as `SubspaceModel.fit` does, and adapt the erasers between epochs."""
        if self.erasers and inspect.isgenerator(x):
            raise TypeError(
                "The erasers read the data a second time, so `x` must be arrays or a dataset. "
                "Received: a generator."
            )
        return super().fit(x, *args, **kwargs)

    def call(self, x: Any, training: bool | None = None) -> Tensor:
        subspaces = self._subspaces(self.encoder(x, training=training))
        return self.decoder(ops.concatenate(subspaces, axis=1), training=training)

    def encode(self, x: Any, *, batch_size: int | None = None) -> dict[str, np.ndarray]:
        """Return each attribute's subspace `(rows, width)`, after its eraser."""
        data = self._inference_feed(x, batch_size)
        if not self.built:
            raise ValueError("The encoder has no input shape yet. Call `fit` or `build` first.")
        latent = self.encoder.predict(data, verbose=0)
        subspaces = map(ops.convert_to_numpy, self._subspaces(latent))
        return dict(zip(self.attributes, subspaces, strict=True))

    def decode(self, subspaces: Mapping[str, Any], *, batch_size: int | None = None) -> np.ndarray:
        """Return the inputs that these subspaces describe. They may come from different rows."""
        if not isinstance(subspaces, Mapping):
            raise TypeError(
                "`subspaces` must be a dict from attribute name to an array, as `encode` returns. "
                f"Received: {type(subspaces).__name__}."
            )
        parts = {name: np.asarray(part, "float32") for name, part in subspaces.items()}
        shapes = {name: part.shape for name, part in parts.items()}
        rows = next(iter(shapes.values()), ())[:1]
        widths = zip(self.attributes, self.subspace_dims or (), strict=False)
        if shapes != (expected := {name: (*rows, width) for name, width in widths}):
            raise ValueError(f"`subspaces` must have the shapes {expected}. Received: {shapes}.")
        latent = np.hstack([parts[name] for name in self.attributes])
        if not len(latent):
            raise ValueError(f"`subspaces` must hold at least one row. Received: {shapes}.")
        data = for_keras(ArrayFeed(latent, None, batch_size or _BATCH_SIZE))
        return self.decoder.predict(data, verbose=0)

    def export(self, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        """Export the reconstruction, by default as a SavedModel. See `keras.Model.export`."""
        if not self.built:
            raise ValueError("The encoder has no input shape yet. Call `fit` or `build` first.")
        x = self._symbolic_input(self.get_build_config()["input_shape"])
        return keras.Model(x, self.call(x)).export(filepath, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        plain = "name", "trainable", "erase_every", "conditional", "head_weight", "penalty_weight"
        return {
            **{key: getattr(self, key) for key in (*plain, "balance", "seed")},
            "dtype": self.dtype_policy.name,
            "encoder": serialize(self.encoder),
            "decoder": serialize(self.decoder),
            "eraser": serialize(self.erasers[0]) if self.erasers else None,
            "attributes": [list(pair) for pair in self.attributes.items()],  # Keras sorts dicts.
            "subspace_dims": self.subspace_dims and list(self.subspace_dims),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ObstructedAutoencoder":
        parts = "encoder", "decoder", "eraser"
        loaded = {key: keras.saving.deserialize_keras_object(config[key]) for key in parts}
        return cls(**{**config, **loaded, "attributes": dict(config["attributes"])})

    def _subspaces(self, latent: Tensor) -> list[Tensor]:
        assert self.subspace_dims is not None
        parts = split(ops.cast(latent, "float32"), self.subspace_dims)
        return [erase(part) for erase, part in zip(self.erasers, parts, strict=False)] or parts

    def _players(self) -> dict[str, list[Any]]:
        return {"optimizer": self.trainable_variables}

    def _objectives(self, x: Any, labels: dict[str, Tensor], training: bool) -> tuple[Losses, Sums]:
        subspaces = self._subspaces(self.encoder(x, training=training))
        output = self.decoder(ops.concatenate(subspaces, axis=1), training=training)
        squares = ops.square(ops.cast(output, "float32") - ops.cast(x, "float32"))
        errors = self._gather(ops.mean(squares, axis=tuple(range(1, len(squares.shape)))))
        size = ops.cast(ops.shape(errors)[0], "float32")
        sums = {"reconstruction_loss": (ops.sum(errors), size)}
        total = ops.mean(errors) + self._regularisation(self.encoder, self.decoder)
        if self.head_weight or self.penalty_weight:
            codes = dict(zip(self.attributes, map(self._gather, subspaces), strict=True))
            targets = {n: label_columns(labels[n], self._classes.get(n)) for n in self.attributes}
        if self.head_weight:
            weights = 1.0
            if training and self._balancer is not None:
                weights = self._balancer.row_weights(labels, errors)
            for name, head in zip(self.attributes, self.heads, strict=True):
                loss = self._head_loss(name, head(codes[name]), *targets[name], sums)
                total += self.head_weight * mean(ops.sum(weights * loss), ops.sum(targets[name][1]))
        if self.penalty_weight:
            penalty = self._penalty(codes, targets)
            ramp = ops.minimum(ops.cast(self._step, "float32") / _WARM_UP_STEPS, 1.0)
            total += self.penalty_weight * (ramp if training else 1.0) * penalty
            sums["penalty"] = penalty * size, size
        return {"optimizer": total}, {"loss": (total * size, size), **sums}

    def _head_loss(
        self, name: str, output: Tensor, columns: Tensor, known: Tensor, sums: Sums
    ) -> Tensor:
        """The loss of each row, 0 without a label. Adds the head's logs to `sums`."""
        if name in self._classes:
            loss = -ops.sum(ops.log_softmax(output) * columns, axis=1)
            guesses = label_columns(ops.argmax(output, axis=1), self._classes[name])[0]
            sums[f"{name}_accuracy"] = ops.sum(guesses * columns), ops.sum(known)
        else:
            loss = ops.square(output - columns)[:, 0] * known
        sums[f"{name}_loss"] = ops.sum(loss), ops.sum(known)
        return loss

    def _penalty(self, codes: dict[str, Tensor], targets: dict[str, Any]) -> Tensor:
        """The sum over subspaces of their mean leakage of the other attributes."""
        total = 0.0
        for name, code in codes.items():
            columns, known = targets[name]
            kernel, pairs = similarity(code), alike(columns, known, self._classes.get(name))
            total += sum(leakage(kernel, pairs, *targets[n]) for n in targets if n != name)
        return total / (len(codes) - 1)

    def _erased(self, name: str, labels: Labels) -> tuple[Labels, np.ndarray | None]:
        """The `concept` and `given` of a subspace's eraser."""
        others = {other: labels[other] for other in self.attributes if other != name}
        return others, labels[name] if self.conditional else None

    def _before_fit(self, batch: Labels, seen: Labels) -> None:
        pairs = itertools.combinations(map(is_labelled, seen.values()), 2)
        if self.penalty_weight and not any((a & b).any() for a, b in pairs):
            raise ValueError(
                "The penalty needs rows in `labels` with two labels. Received: none. "
                "Label some rows fully, or pass `penalty_weight=0`."
            )
        for name in self.attributes if self.erasers else ():
            blank = np.zeros((len(seen[name]), 1))
            try:
                Problem(read_batches(blank, *self._erased(name, seen), None))
            except ValueError as error:
                raise ValueError(
                    f"`labels` cannot adapt the eraser of '{name}', whose concept is the other "
                    f"attributes. {error}"
                ) from error

    def _after_epoch(self, epoch: int, sample: Callable[[int], tuple[Any, Labels]]) -> None:
        done = int(ops.convert_to_numpy(self._epochs)) + 1
        self._epochs.assign(done)
        if not self.erasers or done % self.erase_every:
            return
        x, labels = sample(_ERASE_ROWS)
        # Plain calls, since `predict` would share the rows out among workers that each need all.
        batches = (x[start : start + _BATCH_SIZE] for start in range(0, len(x), _BATCH_SIZE))
        codes = [ops.cast(self.encoder(rows, training=False), "float32") for rows in batches]
        assert self.subspace_dims is not None
        parts = split(np.concatenate(list(map(ops.convert_to_numpy, codes))), self.subspace_dims)
        with warnings.catch_warnings(action="ignore", category=LeakWarning):  # Said once, below.
            for name, eraser, part in zip(self.attributes, self.erasers, parts, strict=True):
                eraser.adapt(part, *self._erased(name, labels))

    def _after_fit(self, epochs: list[dict[str, float]]) -> None:
        reports = {
            name: getattr(eraser, "report", None)
            for name, eraser in zip(self.attributes, self.erasers, strict=False)
        }
        if leaking := [name for name, report in reports.items() if report and not report.converged]:
            warnings.warn(
                f"A linear probe still finds other attributes in the subspaces {leaking}. Raise "
                "the eraser's rank, or add a `head_weight` and a `penalty_weight`.",
                LeakWarning,
                stacklevel=2,
            )
