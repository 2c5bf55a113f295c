"""The model of Funke et al. (2022): an encoder, a linear head per subspace, and a penalty."""

import functools
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import (
    Labels,
    SubspaceDims,
    check_labels,
    check_names,
    check_subspace_dims,
    class_counts,
    is_labelled,
    layer_name,
    split,
    split_widths,
)
from cmikeras._core.checks import check_choice, check_integer, check_number
from cmikeras._core.devices import Tensors, read_labels
from cmikeras._core.types import Config, FilePath, Inputs, Tensor
from cmikeras.models import _advice
from cmikeras.models._balance import METHODS, Balance, JointBalance
from cmikeras.models._heads import HeadLosses, balanced_head, head_log_keys
from cmikeras.models._training.base import Batch, Logged, Losses
from cmikeras.models._training.fitting import AttributeModel
from cmikeras.models._training.optimizer import Optimizer, SteadyAdam, adam
from cmikeras.models._training.outputs import ByOutput
from cmikeras.models._training.weights import by_output, without_weightless
from cmikeras.penalties._information import BY_NAME
from cmikeras.penalties._penalty import Penalty

_PENALTY_KEYS = ("penalty", "adversary_loss", "adversary_accuracy")


@keras.saving.register_keras_serializable(package="cmikeras")
class SubspaceModel(AttributeModel):
    """Predict each attribute from its own part of an encoder's output.

    The loss is the mean over attributes of the cross-entropy (or, for a continuous attribute, the
    squared error in units of its variance), plus `penalty_weight` times the penalty.

    Args:
        encoder: Any Keras model with a flat output.
        attributes: A dict from name to a class count or "continuous". Its order is kept.
        penalty: `None` for the plain classifier, "mi", "cmi", or a `cmikeras.penalties` object.
        penalty_weight: Higher is more robust, until training collapses. By default 5, and 1 with
            `balance="joint"`, which leaves the penalty less to do.
        subspace_dims: The subspaces' widths, as a dict or a list. Equal by default.
        balance: `None`, "weights" (each group counts alike), "logits" (logit adjustment) or "dro"
            (GroupDRO), where a row that lacks a class label has no group and trains unbalanced.
            "joint" learns from rows with any of their labels, and keeps how the labels go together
            in `prior`. `predict` leaves that out, and `layers.JointPrior` puts any prior in.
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
        penalty_weight: float | None = None,
        subspace_dims: SubspaceDims = None,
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
        if penalty_weight is None:
            penalty_weight = 1.0 if balance == "joint" else 5.0
        self.penalty_weight = check_number("penalty_weight", penalty_weight)
        self.subspace_dims = check_subspace_dims(subspace_dims, self.attributes)
        self.head_steps = check_integer("head_steps", head_steps, minimum=0)
        check_choice("balance", balance, [None, *METHODS, "joint"])
        self.balance = balance
        self._classes = class_counts(self.attributes)
        self._balancer = Balance(balance, self._classes) if balance in METHODS else None
        self._joint = JointBalance(self._classes) if balance == "joint" else None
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
        if any(name.startswith("_") for name in self.attributes):
            raise ValueError(
                f"Attribute names must not start with '_'. Received: {list(self.attributes)}."
            )
        penalty_keys = _PENALTY_KEYS if self.penalty is not None else ()
        self._finish_init(["loss", *penalty_keys, *head_log_keys(self.attributes)])

    @property
    def warmed_up(self) -> bool:
        """Whether the penalty has reached its full strength. True without a penalty."""
        return self.penalty is None or (self.built and self.penalty._progress() == 1)

    @property
    def prior(self) -> np.ndarray | None:
        """The groups' learned shares, an axis for each class attribute. For `balance="joint"`."""
        return None if self._joint is None else self._joint.prior

    def _build_parts(self, x: Inputs) -> None:
        shape = keras.tree.map_structure(lambda latent: latent.shape, self.encoder(x))
        self.subspace_dims = split_widths(shape, self.subspace_dims, self.attributes)
        for head, width in zip(self.heads, self.subspace_dims, strict=True):
            head.build((None, width))
        if self.penalty is not None:
            self.penalty._attach(self.attributes, self.subspace_dims, self.seed)

    def compile(
        self,
        optimizer: Optimizer | str | None = None,
        loss: ByOutput = None,
        loss_weights: ByOutput = None,
        metrics: ByOutput = None,
        *,
        head_optimizer: Optimizer | str | None = None,
        adversary_optimizer: Optimizer | str | None = None,
        learning_rate: float = 1e-3,
        decay_steps: int | None = None,
        weight_decay: float = 0.0,
        **options: Any,
    ) -> None:
        """Choose the optimizers. No argument is needed.

        Args:
            optimizer: Moves the encoder. Learning-rate callbacks act on this one.
            loss: A Keras loss for all attributes, or a dict of them, in place of the defaults.
            loss_weights: A dict of factors for the attributes' losses.
            metrics: A list for all attributes, or a dict of lists. Logged as `<name>_<metric>`.
            head_optimizer: Moves the heads.
            adversary_optimizer: Moves the penalty's adversary.
            learning_rate: The rate of the default Adam optimizers.
            decay_steps: If given, the default rates fall to zero on a cosine over this many steps.
                Pass the length of the training for the most accurate model.
            weight_decay: Of the default encoder optimizer, as in AdamW. About 0.3 helps where the
                encoder would learn its rows by heart, which hides dependence from the penalty.
            **options: Keras' `weighted_metrics`, `run_eagerly`, `auto_scale_loss`, `jit_compile`
                ("auto" uses XLA, except with several replicas or convolutions on a CPU) and
                `steps_per_execution` ("auto" is up to 50, unless a callback watches batches).
        """
        if self.head_steps and (self._overrides("call") or self._overrides("compute_loss")):
            raise ValueError(
                "`head_steps` trains the heads alone, which passes over a subclass's `call` and "
                f"`compute_loss`. Received: head_steps={self.head_steps}. Leave it at 0."
            )
        # Momentum would carry the encoder past the point where the adversary is fooled.
        momentum = 0.9 if self.penalty is None else 0.0
        decay = check_number("weight_decay", weight_decay)
        if decay and optimizer is not None:
            raise ValueError(
                "`weight_decay` is for the default optimizer. Received: `optimizer` too. "
                "Set the decay on that optimizer instead."
            )
        steady = functools.partial(adam, decay_steps=decay_steps, kind=SteadyAdam)
        of_heads = decay_steps and decay_steps * (1 + self.head_steps)  # Each of theirs counts.
        optimizers = {
            "optimizer": optimizer
            or steady(learning_rate, beta_1=momentum, boost_narrow=True, annealed_decay=decay),
            "head_optimizer": head_optimizer or steady(learning_rate, decay_steps=of_heads),
            "adversary_optimizer": adversary_optimizer
            or steady(3 * learning_rate, beta_1=0.5, annealed_decay=0.2),
        }
        self._compile(optimizers, loss=loss, loss_weights=loss_weights, metrics=metrics, **options)

    def call(self, x: Inputs, training: bool | None = None) -> Tensors:
        return self._outputs(self._encode(x, training))

    def compute_loss(
        self,
        x: Inputs = None,
        y: Inputs = None,
        y_pred: Inputs = None,
        sample_weight: Inputs = None,
        training: bool = True,
    ) -> Tensor:
        """The heads' loss with the regularisers. Training adds the penalty to it.

        For a subclass's own, `balance` has already gone into `y_pred` and `sample_weight`.
        """
        heads = self._head_losses(read_labels(y, self.attributes)[0], y_pred)
        weights = by_output(sample_weight, self.attributes)
        return ops.mean(heads.means(weights)) + self._regularisation()

    def predict(self, x: Inputs, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        """Return each attribute's logits `(rows, classes)`, or its values `(rows,)`."""
        outputs = super().predict(x, *args, **kwargs)
        return {name: outputs[name] for name in (*self.attributes, *outputs)}

    def encode(self, x: Inputs, *, batch_size: int | None = None) -> dict[str, np.ndarray]:
        """Return each attribute's subspace `(rows, width)`."""
        latent = self._latents(x, batch_size)
        self.subspace_dims = split_widths(latent.shape, self.subspace_dims, self.attributes)
        return dict(zip(self.attributes, split(latent, self.subspace_dims), strict=True))

    def inference_model(self) -> keras.Model:
        """Return the encoder and heads as a Functional model of stock layers, sharing weights."""
        self._check_built()
        inputs = self._symbolic_input(self._input_shape())
        if self._overrides("call"):  # Its code comes along.
            return keras.Model(inputs, self(inputs), name="inference")
        outputs = self._head_outputs(self.encoder(inputs))
        for name, (centre, spread) in zip(self.attributes, self._units.numpy(), strict=True):
            if name not in self._classes:
                rescale = keras.layers.Rescaling(float(spread), float(centre), dtype="float32")
                outputs[name] = rescale(outputs[name])[:, 0]
        return keras.Model(inputs, outputs, name="inference")

    def export(self, filepath: FilePath, *args: Any, **kwargs: Any) -> Any:
        """Export `inference_model()`, by default as a SavedModel. See `keras.Model.export`."""
        return self.inference_model().export(filepath, *args, **kwargs)

    def refit_heads(self, x: Inputs, labels: Inputs, *, regularisation: float = 1.0) -> None:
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

    def get_config(self) -> Config:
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
    def from_config(cls, config: Config) -> "SubspaceModel":
        config = {**config, "attributes": dict(config["attributes"])}
        for key in ("encoder", "penalty"):
            config[key] = keras.saving.deserialize_keras_object(config[key])
        return cls(**config)

    def _head_outputs(self, latent: Tensor) -> Tensors:
        assert self.subspace_dims is not None
        parts = zip(self.attributes, self.heads, split(latent, self.subspace_dims), strict=True)
        return {name: head(subspace) for name, head, subspace in parts}

    def _outputs(self, latent: Tensor) -> Tensors:
        """Logits, and continuous attributes in their own unit."""
        outputs = self._head_outputs(latent)
        for index, name in enumerate(self.attributes):
            if name not in self._classes:
                outputs[name] = outputs[name][:, 0] * self._units[index, 1] + self._units[index, 0]
        return outputs

    def _players(self) -> dict[str, list[keras.Variable]]:
        heads = [variable for head in self.heads for variable in head.trainable_variables]
        adversaries = self.penalty.trainable_variables if self.penalty else []
        taken = {id(variable) for variable in heads + adversaries}
        return {
            "optimizer": [v for v in self.trainable_variables if id(v) not in taken],
            "head_optimizer": heads,
            "adversary_optimizer": adversaries,
        }

    def _head_losses(
        self, labels: Tensors, outputs: Tensors, shifts: Tensors | None = None
    ) -> HeadLosses:
        spreads = {
            name: self._units[index, 1]
            for index, name in enumerate(self.attributes)
            if name not in self._classes
        }
        compiled = self._memory.outputs
        return HeadLosses(
            self.attributes, compiled, labels, outputs, shifts=shifts, spreads=spreads
        )

    def _update(self, batch: Batch) -> Logged:
        logged, latent, shifts, weights = self._descend(
            lambda: self._losses_and_latent(batch, True), self._optimizer_names
        )

        def heads_alone() -> tuple[Losses, None]:
            outputs, taught = self._outputs(latent), without_weightless(batch.labels, batch.weights)
            current = self._joint.shifts(taught, outputs)[0] if self._joint else shifts
            heads = self._head_losses(batch.labels, outputs, current)
            return {"head_optimizer": ops.mean(heads.means(weights))}, None

        for _ in range(self.head_steps):
            self._descend(heads_alone, ["head_optimizer"])
        return logged

    def _objectives(self, batch: Batch, training: bool) -> tuple[Losses, Logged]:
        losses, (logged, *_) = self._losses_and_latent(batch, training)
        return losses, logged

    def _losses_and_latent(
        self, batch: Batch, training: bool
    ) -> tuple[Losses, tuple[Logged, Tensor, Tensors, Tensors]]:
        """Also the latent, the logits' shifts and the rows' weights, for `head_steps`."""
        latent, y_pred = self._forward(batch.x, training)
        regularisation = self._regularisation()
        check_names(y_pred, None, "call(x)")
        latent = self._gather(latent)
        outputs = {name: self._gather(y_pred[name]) for name in self.attributes}
        taught, weights = without_weightless(batch.labels, batch.weights), batch.weights
        balancer = self._balancer if training else None
        shifts = balancer.shifts(taught) if balancer else {}
        if self._joint and training:
            shifts, posteriors = self._joint.shifts(taught, outputs)
            shares = self._joint.learn(taught, posteriors)
            weights = weights | {name: shares[name] * weights.get(name, 1.0) for name in shares}
        heads = self._head_losses(batch.labels, outputs, shifts)
        if balancer:
            balance = balancer.row_weights(taught, heads.row_means())
            weights = {name: balance * weights.get(name, 1.0) for name in self.attributes}
        supervised = ops.mean(heads.means(weights))
        if self._overrides("compute_loss"):
            total = self._users_loss(batch, y_pred | heads.shifted, weights, training)
        else:
            total = supervised + regularisation
        losses, sums = {"head_optimizer": total}, heads.sums(batch.weights)
        size = ops.cast(ops.shape(latent)[0], "float32")
        if self.penalty is not None:
            weighted = len(batch.weights) == len(self.attributes)
            present = sum(batch.weights.values()) > 0 if weighted else None
            game = self.penalty._play(latent, taught, self._step, training, present=present)
            strength = self.penalty._strength(supervised, self._step, training)
            total += self.penalty_weight * strength * game["penalty"]
            losses["adversary_optimizer"] = sum(self.penalty.losses, game["adversary_loss"])
            sums |= {key: (game[key] * size, size) for key in _PENALTY_KEYS}
        losses["optimizer"] = total
        logged = Logged({"loss": (total * size, size), **sums}, heads.scored, y_pred)
        return losses, (logged, latent, shifts, weights)

    def _before_fit(self, batch: Labels, seen: Labels) -> None:
        _advice.on_labels(self, batch, seen)
        self._before_batch(seen)

    def _before_selecting(self, key: str, held_out: Labels) -> None:
        _advice.on_selection(self, key, held_out)

    def _before_batch(self, labels: Labels) -> None:
        if len(self._classes) < len(self.attributes) and self._steps_done() == 0:
            units = self._units.numpy().copy()
            for index, name in enumerate(self.attributes):
                values = labels[name][is_labelled(labels[name])]
                if name not in self._classes and len(values):
                    units[index] = values.mean(dtype="float64"), values.std(dtype="float64") or 1
            self._units.assign(units)

    def _after_fit(self, epochs: list[dict[str, float]]) -> None:
        _advice.on_outcome(self, epochs[-1])
