"""The autoencoder of Anand and Xu: each subspace has the other attributes projected out."""

import functools
import inspect
import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import (
    CONTINUOUS,
    Labels,
    SubspaceDims,
    check_subspace_dims,
    class_counts,
    is_labelled,
    layer_name,
    split,
    split_widths,
)
from cmikeras._core.checks import check_choice, check_integer, check_number
from cmikeras._core.devices import Tensors
from cmikeras._core.shuffling import add_counter
from cmikeras._core.types import ArrayLike, Config, FilePath, Inputs, Shape, Tensor
from cmikeras.layers import INLP, LEACE, RLACE
from cmikeras.layers._batches import read_batches
from cmikeras.layers._eraser import Eraser
from cmikeras.layers._probed_rows import ProbedRows
from cmikeras.layers._rlace import LeakWarning
from cmikeras.models._balance import Balance
from cmikeras.models._heads import HeadLosses, head_log_keys
from cmikeras.models._obstructed_leakage import alike, label_columns, leakage, similarity
from cmikeras.models._training.base import Batch, Logged, Losses
from cmikeras.models._training.feeds import ArrayFeed, for_keras
from cmikeras.models._training.fitting import AttributeModel
from cmikeras.models._training.optimizer import Optimizer, adam
from cmikeras.models._training.outputs import ByOutput, Kinds, Scored
from cmikeras.models._training.weights import by_output, without_weightless

_RECONSTRUCTION = "reconstruction"
_LEARNING_RATE = 3e-3
# The names keep the paper's rank of 1.
_ERASERS: dict[str, Callable[[], Eraser]] = {
    "rlace": functools.partial(RLACE, 1),
    "leace": LEACE,
    "inlp": functools.partial(INLP, 1),
}
_ERASE_ROWS = 10_000
_WARM_UP_STEPS = 300  # The penalty waits for the heads to claim their subspaces.
_BATCH_SIZE = 256
_Targets = dict[str, tuple[Tensor, Tensor]]  # What `label_columns` gives for each attribute.


@keras.saving.register_keras_serializable(package="cmikeras")
class ObstructedAutoencoder(AttributeModel):
    """An autoencoder whose latent has one subspace for each attribute.

    The defaults are the paper's alternation: train on the mean squared error, then adapt each
    subspace's eraser to the other attributes, and repeat. A stronger configuration, for inputs
    in [0, 1], is `conditional=True, head_weight=0.02, penalty_weight=0.1, balance="weights"`,
    with an eraser of a rank that can hide the other attributes.

    Args:
        encoder: Any Keras model with one input and a flat output.
        decoder: Any Keras model from that output back to the input's shape and scale.
        attributes: A dict from name to a class count or "continuous". Its order is kept.
        eraser: "rlace", "leace", "inlp", `None`, or a layer such as `RLACE(rank=2)` whose
            settings each subspace copies. `erasers` holds the copies.
        erase_every: Epochs between adaptations, each on up to 10,000 training rows.
        erase_until: The last epoch that may end in an adaptation, counted from 1 over all calls of
            `fit`. Later epochs let the decoder learn the final projection.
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

    _main_output = _RECONSTRUCTION

    def __init__(
        self,
        encoder: keras.Model,
        decoder: keras.Model,
        attributes: Mapping[str, int | str],
        eraser: str | Eraser | None = "rlace",
        *,
        erase_every: int = 1,
        erase_until: int | None = None,
        conditional: bool = False,
        head_weight: float = 0.0,
        penalty_weight: float = 0.0,
        balance: str | None = None,
        subspace_dims: SubspaceDims = None,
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
        if erase_until is not None:
            erase_until = check_integer("erase_until", erase_until, minimum=self.erase_every)
        self.erase_until = erase_until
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
        # Saved, so that the alternation keeps its rhythm over several calls of `fit`.
        self._epochs = add_counter(self, "epochs")
        self._finish_init(keys + (head_log_keys(self.attributes) if head_weight else []))

    @property
    def warmed_up(self) -> bool:
        """Whether the erasers have been adapted and the penalty has reached its full strength."""
        erased = not self.erasers or int(ops.convert_to_numpy(self._epochs)) >= self.erase_every
        return erased and (not self.penalty_weight or self._steps_done() >= _WARM_UP_STEPS)

    def _build_parts(self, x: Inputs) -> None:
        latent = self.encoder(x)
        if isinstance(x, list) and len(x) == 1:  # As Keras 3.10 loads a single input.
            x = x[0]
        shape = keras.tree.map_structure(lambda part: part.shape, latent)
        self.subspace_dims = split_widths(shape, self.subspace_dims, self.attributes)
        output = self.decoder(latent)
        shapes: list[Shape] = [getattr(tensor, "shape", tensor) for tensor in (x, output)]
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
        optimizer: Optimizer | str | None = None,
        loss: ByOutput = None,
        loss_weights: ByOutput = None,
        metrics: ByOutput = None,
        *,
        learning_rate: float = _LEARNING_RATE,
        decay_steps: int | None = None,
        **options: Any,
    ) -> None:
        """Choose the optimizer. No argument is needed.

        Args:
            optimizer: Moves the encoder, the decoder and the heads.
            loss: Of the reconstruction, in place of the squared error. Like `loss_weights` and
                `metrics`, it may be a dict by "reconstruction" and, with heads, by attribute.
            learning_rate: The rate of the default Adam.
            decay_steps: If given, that rate falls to zero on a cosine over this many steps.
            **options: As for `SubspaceModel`.
        """
        if optimizer is not None and (decay_steps or learning_rate != _LEARNING_RATE):
            warnings.warn(
                "`learning_rate` and `decay_steps` are for the default optimizer, and have no "
                "effect beside `optimizer`. Set the rate on that optimizer instead.",
                stacklevel=2,
            )
        optimizers = {"optimizer": optimizer or adam(learning_rate, decay_steps)}
        self._compile(optimizers, loss=loss, loss_weights=loss_weights, metrics=metrics, **options)

    def fit(self, x: Inputs = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Train as `SubspaceModel.fit` does, and adapt the erasers between epochs."""
        if self.erasers and inspect.isgenerator(x):
            raise TypeError(
                "The erasers read the data a second time, so `x` must be arrays or a dataset. "
                "Received: a generator."
            )
        return super().fit(x, *args, **kwargs)

    def call(self, x: Inputs, training: bool | None = None) -> Tensor:
        subspaces = self._subspaces(self._encode(x, training))
        return self.decoder(ops.concatenate(subspaces, axis=1), training=training)

    def compute_loss(
        self,
        x: Inputs = None,
        y: Inputs = None,
        y_pred: Inputs = None,
        sample_weight: Inputs = None,
        training: bool = True,
    ) -> Tensor:
        """The reconstruction's loss with the regularisers. Training adds heads and penalty."""
        weights = by_output(sample_weight, self._output_kinds())
        return self._reconstruction_loss(self._errors(x, y_pred, weights)) + self._regularisation()

    def encode(self, x: Inputs, *, batch_size: int | None = None) -> dict[str, np.ndarray]:
        """Return each attribute's subspace `(rows, width)`, after its eraser."""
        latent = self._latents(x, batch_size)
        self._check_built()
        subspaces = map(ops.convert_to_numpy, self._subspaces(latent))
        return dict(zip(self.attributes, subspaces, strict=True))

    def decode(
        self, subspaces: Mapping[str, ArrayLike], *, batch_size: int | None = None
    ) -> np.ndarray:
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
        expected = {name: (*rows, width) for name, width in widths}
        if shapes != expected:
            raise ValueError(f"`subspaces` must have the shapes {expected}. Received: {shapes}.")
        latent = np.hstack([parts[name] for name in self.attributes])
        if not len(latent):
            raise ValueError(f"`subspaces` must hold at least one row. Received: {shapes}.")
        data = for_keras(ArrayFeed(latent, None, batch_size or _BATCH_SIZE))
        return self.decoder.predict(data, verbose=0)

    def export(self, filepath: FilePath, *args: Any, **kwargs: Any) -> Any:
        """Export the reconstruction, by default as a SavedModel. See `keras.Model.export`."""
        self._check_built()
        x = self._symbolic_input(self._input_shape())
        output = self(x) if self._overrides("call") else self.call(x)
        return keras.Model(x, output).export(filepath, *args, **kwargs)

    def get_config(self) -> Config:
        serialize = keras.saving.serialize_keras_object
        plain = "name", "trainable", "erase_every", "conditional", "head_weight", "penalty_weight"
        return {
            **{key: getattr(self, key) for key in (*plain, "erase_until", "balance", "seed")},
            "dtype": self.dtype_policy.name,
            "encoder": serialize(self.encoder),
            "decoder": serialize(self.decoder),
            "eraser": serialize(self.erasers[0]) if self.erasers else None,
            "attributes": [list(pair) for pair in self.attributes.items()],  # Keras sorts dicts.
            "subspace_dims": self.subspace_dims and list(self.subspace_dims),
        }

    @classmethod
    def from_config(cls, config: Config) -> "ObstructedAutoencoder":
        parts = "encoder", "decoder", "eraser"
        loaded = {key: keras.saving.deserialize_keras_object(config[key]) for key in parts}
        return cls(**{**config, **loaded, "attributes": dict(config["attributes"])})

    def _subspaces(self, latent: Tensor) -> list[Tensor]:
        assert self.subspace_dims is not None
        parts = split(ops.cast(latent, "float32"), self.subspace_dims)
        return [erase(part) for erase, part in zip(self.erasers, parts, strict=False)] or parts

    def _output_kinds(self) -> Kinds:
        return {_RECONSTRUCTION: "raw", **(self.attributes if self.head_weight else {})}

    def _players(self) -> dict[str, list[keras.Variable]]:
        return {"optimizer": self.trainable_variables}

    def _errors(self, x: Tensor, output: Tensor, weights: Tensors) -> Tensor:
        """Each row's weighted reconstruction loss."""
        x, output = ops.cast(x, "float32"), ops.cast(output, "float32")
        custom = self._memory.outputs.losses.get(_RECONSTRUCTION)
        if custom:
            errors = custom(x, output)
        else:
            errors = ops.mean(ops.square(output - x), axis=tuple(range(1, len(output.shape))))
        return self._gather(errors) * weights.get(_RECONSTRUCTION, 1.0)

    def _reconstruction_loss(self, errors: Tensor) -> Tensor:
        factor = self._memory.outputs.loss_weights.get(_RECONSTRUCTION, 1.0)
        return factor * ops.mean(errors)

    def _objectives(self, batch: Batch, training: bool) -> tuple[Losses, Logged]:
        latent, output = self._forward(batch.x, training)
        regularisation = self._regularisation()
        errors = self._errors(batch.x, output, batch.weights)
        size = ops.cast(ops.shape(errors)[0], "float32")
        sums, scored = {"reconstruction_loss": (ops.sum(errors), size)}, {}
        if self._memory.outputs.measures(_RECONSTRUCTION):
            pair = self._gather(batch.x), self._gather(output)
            scored[_RECONSTRUCTION] = Scored(*pair, ops.ones_like(errors))
        if self._overrides("compute_loss"):
            total = self._users_loss(batch, output, batch.weights, training)
        else:
            total = self._reconstruction_loss(errors) + regularisation
        if self.head_weight or self.penalty_weight:
            codes = dict(
                zip(self.attributes, map(self._gather, self._subspaces(latent)), strict=True)
            )
            rows = batch.weights.get(_RECONSTRUCTION)
            taught = without_weightless(without_weightless(batch.labels, rows), batch.weights)
            targets = {n: label_columns(taught[n], self._classes.get(n)) for n in self.attributes}
        if self.head_weight:
            heads, weights = self._head_losses(codes, batch.labels, targets), batch.weights
            if training and self._balancer is not None:
                balance = self._balancer.row_weights(taught, errors)
                weights = {name: balance * weights.get(name, 1.0) for name in self.attributes}
            total += self.head_weight * ops.sum(heads.means(weights))
            sums, scored = sums | heads.sums(batch.weights), scored | heads.scored
        if self.penalty_weight:
            penalty = self._penalty(codes, targets, rows)
            ramp = ops.minimum(ops.cast(self._step, "float32") / _WARM_UP_STEPS, 1.0)
            total += self.penalty_weight * (ramp if training else 1.0) * penalty
            sums["penalty"] = penalty * size, size
        return {"optimizer": total}, Logged({"loss": (total * size, size), **sums}, scored, output)

    def _head_losses(self, codes: Tensors, labels: Tensors, targets: _Targets) -> HeadLosses:
        """A continuous attribute is predicted in standard deviations of the batch."""
        labels, outputs = dict(labels), {}
        for (name, kind), head in zip(self.attributes.items(), self.heads, strict=True):
            outputs[name] = head(codes[name])
            if kind == CONTINUOUS:
                columns, known = targets[name]
                labels[name] = ops.where(known > 0, columns[:, 0], np.float32("nan"))
                outputs[name] = outputs[name][:, 0]
        return HeadLosses(self.attributes, self._memory.outputs, labels, outputs)

    def _penalty(self, codes: Tensors, targets: _Targets, weights: Tensor | None) -> Tensor:
        """The sum over subspaces of their mean leakage of the other attributes."""
        total = 0.0
        for name, code in codes.items():
            columns, known = targets[name]
            kernel = similarity(code, weights)
            pairs = alike(columns, known, self._classes.get(name))
            total += sum(leakage(kernel, pairs, *targets[n]) for n in targets if n != name)
        return total / (len(codes) - 1)

    def _erased(self, name: str, labels: Labels) -> tuple[Labels, np.ndarray | None]:
        """The `concept` and `given` of a subspace's eraser."""
        # As a column, an amount of whole numbers is not taken for classes.
        labels = {n: c if n in self._classes else c[:, None] for n, c in labels.items()}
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
                ProbedRows(read_batches(blank, *self._erased(name, seen), None))
            except ValueError as error:
                raise ValueError(
                    f"`labels` cannot adapt the eraser of '{name}', whose concept is the other "
                    f"attributes. {error}"
                ) from error

    def _before_batch(self, labels: Labels) -> None:
        if self.erasers and self._steps_done() == 0:
            warnings.warn(
                "The erasers are adapted between the epochs of `fit`, and never by "
                "`train_on_batch`. Call `fit`, or each of `model.erasers`' `adapt` yourself.",
                stacklevel=3,
            )

    def _after_epoch(self, epoch: int, sample: Callable[[int], tuple[Inputs, Labels]]) -> None:
        done = int(ops.convert_to_numpy(self._epochs)) + 1
        self._epochs.assign(done)
        if not self.erasers or done % self.erase_every or done > (self.erase_until or done):
            return
        x, labels = sample(_ERASE_ROWS)
        # Plain calls, since `predict` would share the rows out among workers that each need all.
        batches = (x[start : start + _BATCH_SIZE] for start in range(0, len(x), _BATCH_SIZE))
        codes = [ops.cast(self._latent(rows), "float32") for rows in batches]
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
        leaking = [name for name, report in reports.items() if report and not report.converged]
        if leaking:
            remedy = "add a `head_weight` and a `penalty_weight`"
            if self.head_weight and self.penalty_weight:
                remedy = "its `tolerance` if `model.erasers[i].report` shows a leak you can accept"
            warnings.warn(
                f"A linear probe still finds other attributes in the subspaces {leaking}. Raise "
                f"the eraser's rank, or {remedy}.",
                LeakWarning,
                stacklevel=2,
            )
