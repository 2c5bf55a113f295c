"""The model of Funke et al. (2022): an encoder, a linear head per subspace, and a penalty."""

import functools
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import Labels, check_labels, class_counts, is_labelled, layer_name
from cmikeras._core.checks import check_choice, check_integer, check_number
from cmikeras._core.types import Tensor
from cmikeras.models import _advice
from cmikeras.models._balance import METHODS, Balance
from cmikeras.models._base import Losses, MultiOptimizerModel, adam
from cmikeras.models._latent import check_subspace_dims, split, split_widths
from cmikeras.models._optimizer import SteadyAdam
from cmikeras.models._refit import balanced_head
from cmikeras.models._tally import Sums, mean
from cmikeras.penalties._information import BY_NAME
from cmikeras.penalties._penalty import Penalty

_PENALTY_KEYS = ("penalty", "adversary_loss", "adversary_accuracy")


@keras.saving.register_keras_serializable(package="cmikeras")
class SubspaceModel(MultiOptimizerModel):
    """Predict each attribute from its own part of an encoder's output.

    The loss is the mean over attributes of the cross-entropy (or, for a continuous attribute, the
    squared error in units of its variance), plus `penalty_weight` times the penalty.

    Args:
        encoder: Any Keras model with a flat output.
        attributes: A dict from name to a class count or "continuous". Its order is kept.
        penalty: `None` for the plain classifier, "mi", "cmi", or a `cmikeras.penalties` object.
        penalty_weight: Higher is more robust, until training collapses.
        subspace_dims: The subspaces' widths, as a dict or a list. Equal by default.
        balance: `None`, "weights" (each group counts alike), "logits" (logit adjustment) or "dro"
            (GroupDRO). A row that lacks a class label has no group, and trains unbalanced.
        head_steps: Extra steps that the heads take on each batch.
        seed: Fixes the heads, the adversary, the shuffles and the order of arrays.

    >>> x = np.random.default_rng(0).normal(size=(256, 2))
    >>> labels = {"a": x[:, 0] > 0, "b": x[:, 1] > 0}
    >>> encoder = keras.Sequential([keras.Input((2,)), keras.layers.Dense(6)])
    >>> model = SubspaceModel(encoder, {"a": 2, "b": 2}, penalty="cmi", seed=0)
    >>> model.compile()
    >>> history = model.fit(x, labels, verbose=0)
    >>> model.predict(x)["a"].shape, model.encode(x)["b"].shape
    ((256, 2), (256, 3))
    """

    def __init__(
        self,
        encoder: keras.Model,
        attributes: Mapping[str, int | str],
        *,
        penalty: str | Penalty | None = "cmi",
        penalty_weight: float = 5.0,
        subspace_dims: Any = None,
        balance: str | None = None,
        head_steps: int = 0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(encoder, attributes, seed, **kwargs)
        if not isinstance(penalty, Penalty):
            check_choice("penalty", penalty, [None, *BY_NAME])
        self.penalty = BY_NAME[penalty]() if isinstance(penalty, str) else penalty
        if self.penalty is not None and len(self.attributes) < 2:
            raise ValueError(
                "A penalty separates subspaces, so `attributes` must name two or more. "
                f"Received: {list(self.attributes)}. Add one, or pass `penalty=None`."
            )
        self.penalty_weight = check_number("penalty_weight", penalty_weight)
        self.subspace_dims = check_subspace_dims(subspace_dims, self.attributes)
        self.head_steps = check_integer("head_steps", head_steps, minimum=0)
        check_choice("balance", balance, [None, *METHODS])
        self.balance = balance
        self._classes = class_counts(self.attributes)
        self._balancer = Balance(balance, self._classes) if balance else None
        self.heads = [
            keras.layers.Dense(
                self._classes.get(name, 1),
                kernel_initializer=keras.initializers.GlorotUniform((self.seed + 7919 * i) % 2**31),
                dtype="float32",
                name=layer_name("head", i, name),
            )
            for i, name in enumerate(self.attributes, 1)
        ]
        # The mean and spread of each continuous attribute, so that its unit does not matter.
        self._units = self.add_weight(
            name="units",
            shape=(len(self.attributes), 2),
            initializer=lambda shape, dtype: ops.tile(ops.array([[0, 1]], dtype), (shape[0], 1)),
            dtype="float32",
            autocast=False,
            trainable=False,
            aggregation="only_first_replica",
        )
        keys = ["loss", *(_PENALTY_KEYS if self.penalty is not None else ())]
        for name in self.attributes:
            keys += [f"{name}_loss", *([f"{name}_accuracy"] if name in self._classes else [])]
        if any(name.startswith("_") for name in self.attributes):
            raise ValueError(
                f"Attribute names must not start with '_'. Received: {list(self.attributes)}."
            )
        keys += [f"_{kind}_{name}" for name in self.attributes for kind in ("error", "chance")]
        self._finish_init(keys)

    def build(self, input_shape: Any) -> None:
        if self.built:
            return
        latent = self.encoder(self._symbolic_input(input_shape))
        self.subspace_dims = split_widths(latent, self.subspace_dims, self.attributes)
        for head, width in zip(self.heads, self.subspace_dims, strict=True):
            head.build((None, width))
        if self.penalty is not None:
            self.penalty._attach(self.attributes, self.subspace_dims, self.seed)

    def compile(
        self,
        optimizer: Any = None,
        *,
        head_optimizer: Any = None,
        adversary_optimizer: Any = None,
        learning_rate: float = 1e-3,
        decay_steps: int | None = None,
        weight_decay: float = 0.0,
        jit_compile: bool | str = "auto",
        steps_per_execution: int | str = "auto",
        run_eagerly: bool = False,
    ) -> None:
        """Choose the optimizers. No argument is needed.

        Args:
            optimizer: Moves the encoder. Learning-rate callbacks act on this one.
            head_optimizer: Moves the heads.
            adversary_optimizer: Moves the penalty's adversary.
            learning_rate: The rate of the default Adam optimizers.
            decay_steps: If given, the default rates fall to zero on a cosine over this many steps.
                Pass the length of the training for the most accurate model.
            weight_decay: Of the default encoder optimizer, as in AdamW. About 0.3 helps where the
                encoder would learn its rows by heart, which hides dependence from the penalty.
            jit_compile: "auto" uses XLA, except with several replicas or convolutions on a CPU.
            steps_per_execution: "auto" runs up to 50 steps a call, so batch callbacks fire once
                a call. Pass 1 to see every batch.
            run_eagerly: For debugging.
        """
        # Momentum would carry the encoder past the point where the adversary is fooled.
        momentum = 0.9 if self.penalty is None else 0.0
        shrink = check_number("weight_decay", weight_decay)
        if shrink and optimizer is not None:
            raise ValueError(
                "`weight_decay` is for the default optimizer. Received: `optimizer` too. "
                "Set the decay on that optimizer instead."
            )
        steady = functools.partial(adam, decay_steps=decay_steps, kind=SteadyAdam)
        optimizers = {
            "optimizer": optimizer
            or steady(learning_rate, beta_1=momentum, hurry=True, shrink=shrink),
            "head_optimizer": head_optimizer or steady(learning_rate),
            "adversary_optimizer": adversary_optimizer
            or steady(3 * learning_rate, beta_1=0.5, shrink=0.2),
        }
        self._compile(
            optimizers,
            jit_compile=jit_compile,
            steps_per_execution=steps_per_execution,
            run_eagerly=run_eagerly,
        )

    def call(self, x: Any, training: bool | None = None) -> dict[str, Tensor]:
        outputs = self._outputs(self.encoder(x, training=training))
        for index, name in enumerate(self.attributes):
            if name not in self._classes:
                outputs[name] = outputs[name][:, 0] * self._units[index, 1] + self._units[index, 0]
        return outputs

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        """Return each attribute's logits `(rows, classes)`, or its values `(rows,)`."""
        outputs = super().predict(x, *args, **kwargs)
        return {name: outputs[name] for name in self.attributes}

    def encode(self, x: Any, *, batch_size: int | None = None) -> dict[str, np.ndarray]:
        """Return each attribute's subspace `(rows, width)`."""
        latent = self.encoder.predict(self._inference_feed(x, batch_size), verbose=0)
        self.subspace_dims = split_widths(
            keras.KerasTensor(latent.shape), self.subspace_dims, self.attributes
        )
        parts = split(latent.astype("float32"), self.subspace_dims)
        return dict(zip(self.attributes, parts, strict=True))

    def inference_model(self) -> keras.Model:
        """Return the encoder and heads as a Functional model of stock layers, sharing weights."""
        if not self.built:
            raise ValueError("The encoder has no input shape yet. Call `fit` or `build` first.")
        inputs = self._symbolic_input(self.get_build_config()["input_shape"])
        outputs = self._outputs(self.encoder(inputs))
        for name, (centre, spread) in zip(self.attributes, self._units.numpy(), strict=True):
            if name not in self._classes:
                rescale = keras.layers.Rescaling(float(spread), float(centre), dtype="float32")
                outputs[name] = rescale(outputs[name])[:, 0]
        return keras.Model(inputs, outputs, name="inference")

    def export(self, filepath: Any, *args: Any, **kwargs: Any) -> Any:
        """Export `inference_model()`, by default as a SavedModel. See `keras.Model.export`."""
        return self.inference_model().export(filepath, *args, **kwargs)

    def refit_heads(self, x: Any, labels: Any, *, regularisation: float = 1.0) -> None:
        """Refit the heads with every group weighted alike, and leave the encoder (DFR).

        Give it rows that the encoder was not trained on. Rows that lack a class label have no
        group and are left out. `regularisation` is the inverse of scikit-learn's `C`.
        """
        regularisation = check_number("regularisation", regularisation, low=1e-12)
        subspaces = self.encode(x)
        labels = check_labels(labels, self.attributes, rows=len(next(iter(subspaces.values()))))
        fitted = []
        for name, (centre, spread) in zip(self.attributes, self._units.numpy(), strict=True):
            target = labels[name] if name in self._classes else (labels[name] - centre) / spread
            groups = {other: labels[other] for other in self._classes}
            classes = self._classes.get(name)
            fitted.append(
                balanced_head(name, subspaces[name], target, classes, groups, regularisation)
            )
        for head, weights in zip(self.heads, fitted, strict=True):
            head.set_weights(weights)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "encoder": serialize(self.encoder),
            # Pairs, since Keras sorts the keys of a dict.
            "attributes": [[name, kind] for name, kind in self.attributes.items()],
            "penalty": serialize(self.penalty),
            "penalty_weight": self.penalty_weight,
            "subspace_dims": self.subspace_dims and list(self.subspace_dims),
            "balance": self.balance,
            "head_steps": self.head_steps,
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SubspaceModel":
        config = {**config, "attributes": dict(config["attributes"])}
        for key in ("encoder", "penalty"):
            config[key] = keras.saving.deserialize_keras_object(config[key])
        return cls(**config)

    def _outputs(self, latent: Tensor) -> dict[str, Tensor]:
        assert self.subspace_dims is not None
        parts = zip(self.attributes, self.heads, split(latent, self.subspace_dims), strict=True)
        return {name: head(subspace) for name, head, subspace in parts}

    def _players(self) -> dict[str, list[Any]]:
        return {
            "optimizer": self.encoder.trainable_variables,
            "head_optimizer": [v for head in self.heads for v in head.trainable_variables],
            "adversary_optimizer": self.penalty.trainable_variables if self.penalty else [],
        }

    def _update(self, x: Any, labels: dict[str, Tensor]) -> Sums:
        sums, latent, weights = self._descend(
            lambda: self._objectives(x, labels, True), self._optimizer_names
        )

        def heads_alone() -> tuple[Losses, None]:
            rows, known, _ = self._row_losses(latent, labels, True)
            return {"head_optimizer": _supervised(rows * weights, known)}, None

        for _ in range(self.head_steps):
            self._descend(heads_alone, ["head_optimizer"])
        return sums

    def _measure(self, x: Any, labels: dict[str, Tensor]) -> Sums:
        return self._objectives(x, labels, False)[1][0]

    def _objectives(self, x: Any, labels: dict[str, Tensor], training: bool) -> tuple[Losses, Any]:
        latent = self._gather(self.encoder(x, training=training))
        rows, known, sums = self._row_losses(latent, labels, training)
        weights = 1.0
        if training and self._balancer is not None:
            weights = self._balancer.row_weights(labels, ops.mean(rows, axis=0))
        supervised = _supervised(rows * weights, known)
        losses = {"head_optimizer": supervised}
        total = supervised + self._regularisation(self.encoder)
        size = ops.cast(ops.shape(latent)[0], "float32")
        if self.penalty is not None:
            game = self.penalty._play(latent, labels, self._step, training)
            strength = self.penalty._strength(supervised, self._step, training)
            total += self.penalty_weight * strength * game["penalty"]
            losses["adversary_optimizer"] = game["adversary_loss"] + self._regularisation(
                self.penalty
            )
            sums |= {key: (game[key] * size, size) for key in _PENALTY_KEYS}
        losses["optimizer"] = total
        return losses, ({"loss": (total * size, size), **sums}, latent, weights)

    def _row_losses(
        self, latent: Tensor, labels: dict[str, Tensor], training: bool
    ) -> tuple[Tensor, Tensor, Sums]:
        """The losses `(attributes, rows)`, 0 where a label is missing, and the label counts."""
        shifts = self._balancer.shifts(labels) if training and self._balancer else {}
        rows, counts, sums = [], [], {}
        for index, (name, output) in enumerate(self._outputs(latent).items()):
            if name in self._classes:
                target = labels[name]
                known = ops.cast(target >= 0, "float32")
                chosen = target[:, None] == np.arange(self._classes[name], dtype="int32")
                logits = output + shifts[name] if name in shifts else output
                loss = -ops.sum(ops.log_softmax(logits) * ops.cast(chosen, "float32"), axis=1)
                guess = ops.argmax(output, axis=1)
                guesses = ops.stack([guess, ops.flip(guess, axis=0)])
                errors = ops.cast(ops.not_equal(guesses, target), "float32") * known
            else:
                target = (labels[name] - self._units[index, 0]) / self._units[index, 1]
                known = 1.0 - ops.cast(ops.isnan(target), "float32")
                guesses = ops.stack([output[:, 0], ops.flip(output[:, 0], axis=0)])
                errors = ops.square(guesses - ops.where(known > 0, target, 0.0)) * known
                loss = errors[0]
            # Guesses that were meant for other rows show the error of chance.
            count, (error, chance) = ops.sum(known), ops.unstack(ops.sum(errors, axis=1))
            sums[f"{name}_loss"] = ops.sum(loss), count
            sums[f"{name}_accuracy"] = count - error, count
            sums[f"_error_{name}"], sums[f"_chance_{name}"] = (error, count), (chance, count)
            rows.append(loss)
            counts.append(count)
        return ops.stack(rows), ops.stack(counts), sums

    def _before_fit(self, batch: Labels, seen: Labels) -> None:
        _advice.on_labels(self, batch, seen)
        if self._steps_done() == 0:
            units = self._units.numpy().copy()
            for index, name in enumerate(self.attributes):
                values = seen[name][is_labelled(seen[name])]
                if name not in self._classes and len(values):
                    units[index] = values.mean(dtype="float64"), values.std(dtype="float64") or 1
            self._units.assign(units)

    def _after_fit(self, epochs: list[dict[str, float]]) -> None:
        _advice.on_outcome(self, epochs[-1])


def _supervised(rows: Tensor, counts: Tensor) -> Tensor:
    """The mean over attributes of the mean over their labelled rows."""
    return ops.mean(mean(ops.sum(rows, axis=1), counts))
