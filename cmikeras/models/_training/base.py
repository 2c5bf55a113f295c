"""A Keras model whose parts have their own losses and optimizers.

A subclass writes its mathematics once, in `keras.ops`, and gets training on TensorFlow and JAX,
`tf.distribute`, saving and exact resuming. It provides:

- `_build_parts(x)`, which makes every variable, and a `call` that encodes through `_encode`.
- `_players()`: each optimizer's attribute name, with the variables that it moves.
- `_objectives(batch, training)`: each player's loss, and what is logged. Labels and weights cover
  the global batch, so per-row results of the networks must go through `_gather` first.
- `compile`, which passes its optimizers to `_compile`.
"""

import dataclasses
import json
import warnings
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeVar

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import Labels, check_attributes
from cmikeras._core.checks import check_integer, check_seed
from cmikeras._core.devices import Tensors, gather, read_labels
from cmikeras._core.shuffling import add_counter
from cmikeras._core.types import Config, Inputs, Shape, Tensor
from cmikeras.models._training import compat, inputs
from cmikeras.models._training.backend import backend, replicas, scope, trains_here
from cmikeras.models._training.inputs import Columns
from cmikeras.models._training.optimizer import Optimizer, wrap_optimizers
from cmikeras.models._training.outputs import (
    ByOutput,
    CompiledOutputs,
    Kinds,
    RunningMeans,
    Scored,
    Sums,
)
from cmikeras.models._training.weights import ClassTables, as_given, by_output, with_class_weights

Losses = dict[str, Tensor]
Extra = TypeVar("Extra")


class Batch(NamedTuple):
    x: Inputs  # This replica's rows.
    labels: Tensors
    weights: Tensors  # The user's, for the outputs that have any.


class Logged(NamedTuple):
    """What a step leaves for the logs and the metrics."""

    sums: Sums
    scored: dict[str, Scored]
    y_pred: Inputs


@dataclasses.dataclass
class Memory:
    """What the model keeps out of sight of Keras, which tracks and saves dicts and lists."""

    outputs: CompiledOutputs
    compile_options: Config = dataclasses.field(default_factory=dict)
    class_weights: ClassTables = dataclasses.field(default_factory=dict)
    columns: Columns = dataclasses.field(default_factory=dict)
    traced: dict[Hashable, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    latents: list[Tensor] | None = None  # Collects what `_encode` gives during one `_forward`.


class MultiOptimizerModel(compat.BuiltAhead):
    train_function: Callable[..., Any] | None
    test_function: Callable[..., Any] | None
    jit_compile: bool
    _main_output: str | None = None

    def __init__(
        self,
        encoder: keras.Model,
        attributes: Mapping[str, int | str],
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        # Under mixed precision, autocast would round the raw inputs: 2019 is 2016 in bfloat16.
        super().__init__(**{"autocast": False, **kwargs})
        if not isinstance(encoder, keras.Model):
            raise TypeError(
                f"`encoder` must be a `keras.Model`. Received: {type(encoder).__name__}. "
                "Wrap a single layer in `keras.Sequential`."
            )
        if isinstance(encoder, keras.Sequential):
            encoder.autocast = False  # It would round them too, before its first layer sees them.
        self.encoder = encoder
        self.attributes = check_attributes(attributes)
        self.seed = check_seed(seed)
        self._optimizer_names: tuple[str, ...] = ()
        self._memory = Memory(CompiledOutputs({}))
        # Every random draw and every batch follows from this counter, and it is saved.
        self._step = add_counter(self, "step")

    def _finish_init(self, log_keys: Sequence[str]) -> None:
        """Declare the keys of the sums, and build if the encoder knows its input."""
        if len(set(log_keys)) < len(log_keys):
            raise ValueError(
                f"The names in `attributes` must give distinct log keys. Received: {log_keys}. "
                "Rename the attribute that clashes."
            )
        self._means = RunningMeans([*log_keys, "_out_of_range"])
        if getattr(self.encoder, "inputs", None):
            self.build(self.encoder.input_shape)
            compat.allow_new_state(self)

    # What a subclass provides.

    def _build_parts(self, x: Inputs) -> None:
        raise NotImplementedError

    def _output_kinds(self) -> Kinds:
        """The outputs that take a loss, metrics and weights."""
        return dict(self.attributes)

    def _players(self) -> dict[str, list[keras.Variable]]:
        raise NotImplementedError

    def _objectives(self, batch: Batch, training: bool) -> tuple[Losses, Logged]:
        raise NotImplementedError

    def _update(self, batch: Batch) -> Logged:
        """One training step. Override it to descend more than once."""
        return self._descend(lambda: self._objectives(batch, True), self._optimizer_names)

    def _before_fit(self, batch: Labels, seen: Labels) -> None:
        """Look at the labels of one batch, and of all rows that were checked."""

    def _before_selecting(self, key: str, held_out: Labels) -> None:
        """Look at the validation labels, by whose log `key` a callback will pick an epoch."""

    def _before_batch(self, labels: Labels) -> None:
        """Look at the labels of a `train_on_batch`."""

    def _after_epoch(self, epoch: int, sample: Callable[[int], tuple[Inputs, Labels]]) -> None:
        """Runs before validation and other callbacks. `sample(n)` gives training rows."""

    def _after_fit(self, epochs: list[dict[str, float]]) -> None:
        """Look at each epoch's means, the hidden ones too."""

    # What a subclass may call.

    def _gather(self, rows: Tensor) -> Tensor:
        """The rows of all replicas, in float32."""
        return gather(ops.cast(rows, "float32"))

    def _quick_call(self) -> Callable[..., Inputs]:
        """The model, for many calls on batches in memory, where `predict` takes long to set up."""
        if keras.config.backend() != "tensorflow":
            return self
        if "call" not in self._memory.traced:
            self._memory.traced["call"] = backend().traced_call(self)
        return self._memory.traced["call"]

    def _steps_done(self) -> int:
        return int(ops.convert_to_numpy(self._step))

    def _overrides(self, method: str) -> bool:
        """Whether a user's subclass has its own `method`."""
        owner = next(kind for kind in type(self).__mro__ if method in vars(kind))
        return not owner.__module__.startswith(("cmikeras.models.", "keras."))

    def _encode(self, x: Inputs, training: bool | None) -> Tensor:
        latent = self.encoder(x, training=training)
        if self._memory.latents is not None:
            self._memory.latents.append(latent)
        return latent

    def _forward(self, x: Inputs, training: bool) -> tuple[Tensor, Inputs]:
        """The latent and the outputs of `call`, which may be a user's."""
        latents: list[Tensor] = []
        self._memory.latents = latents
        try:
            outputs = self(x, training=training)
        finally:
            self._memory.latents = None
        if len(latents) != 1:
            raise TypeError(
                f"`{type(self).__name__}.call` must call `super().call` once, so that training "
                f"sees the latent. Received: {len(latents)} calls. Put the rest in the encoder."
            )
        return latents[0], outputs

    def _regularisation(self) -> Tensor:
        """The sum of the regularisers and `add_loss` terms of the latest call.

        Read it before any `_gather`, at which another replica's call replaces those terms.
        """
        return sum((ops.sum(ops.cast(term, "float32")) for term in self.losses), ops.zeros(()))

    def _users_loss(self, batch: Batch, y_pred: Inputs, weights: Tensors, training: bool) -> Tensor:
        """The result of a subclass's `compute_loss`."""
        given = as_given(weights, self._output_kinds())
        loss = compat.compute_loss(self, batch.x, batch.labels, y_pred, given, training)
        return ops.sum(ops.cast(loss, "float32"))

    def _descend(
        self, objectives: Callable[[], tuple[Losses, Extra]], names: Sequence[str]
    ) -> Extra:
        """Move the named players down their own losses. Returns what came with the losses."""
        variables = {name: group for name, group in self._players().items() if name in names}
        variables = {name: group for name, group in variables.items() if group}

        def scaled() -> tuple[Losses, tuple[Extra, Tensor]]:
            losses, extra = objectives()
            finite = ops.isfinite(sum(losses.values()))
            return {n: getattr(self, n).scale_loss(losses[n]) for n in variables}, (extra, finite)

        found, (extra, finite) = backend().gradients(self, scaled, variables)
        for name, group in variables.items():
            pairs = [(g, v) for g, v in zip(found[name], group, strict=True) if g is not None]
            if pairs:
                safe = [backend().zero_unless(finite, gradient) for gradient, _ in pairs]
                getattr(self, name).apply(safe, [variable for _, variable in pairs])
        return extra

    # Building.

    def build(self, input_shape: Shape) -> None:
        if not self.built:
            self._build_parts(self._symbolic_input(input_shape))

    def _build_added_layers(self) -> None:
        """Before a load. Keras would skip the weights of a subclass's unbuilt layers silently."""
        if self.built and self._awaits_data():
            self(self._symbolic_input(self._input_shape()))

    def _check_built(self) -> None:
        if not self.built:
            raise ValueError("The encoder has no input shape yet. Call `fit` or `build` first.")

    def _input_shape(self) -> Shape:
        """`None` until the encoder or the data has shown it."""
        return (self.get_build_config() or {}).get("input_shape") if self.built else None

    def _declared_inputs(self) -> list[keras.KerasTensor]:
        return getattr(self.encoder, "inputs", None) or []

    def _takes_sparse(self) -> bool:
        return any(x.sparse for x in self._declared_inputs())

    def _symbolic_input(self, input_shape: Shape) -> Inputs:
        """Placeholders for the encoder, like its own where it has declared them."""
        if declared := self._declared_inputs():
            return keras.tree.map_structure(
                lambda x: keras.Input(
                    x.shape[1:], dtype=x.dtype, sparse=x.sparse, ragged=x.ragged, name=x.name
                ),
                getattr(self.encoder, "input", declared[0]),
            )
        return keras.tree.map_shape_structure(lambda shape: keras.Input(shape[1:]), input_shape)

    def _awaits_data(self) -> bool:
        """Whether some layer has no weights yet, as those that a subclass adds may not."""
        return not self.built or (
            self._overrides("call") and not all(layer.built for layer in compat.all_layers(self))
        )

    def _build_for(self, x: Inputs) -> None:
        """Make every variable, and choose XLA only for a batch `x` that it can take."""
        with scope(self):
            if not self.built:
                self.build(inputs.shape_of(x))
            if self._awaits_data():
                self(x, training=False)
        if not self.compiled:
            return
        self._build_optimizers()
        automatic = self._memory.compile_options["jit_compile"] == "auto"
        needs_graph = keras.config.backend() == "tensorflow" and not all(
            map(inputs.is_dense_numeric, inputs.parts(x))
        )
        if automatic and needs_graph and self.jit_compile:
            self.jit_compile = False
            self.train_function = self.test_function = self.predict_function = None

    def _build_optimizers(self) -> None:
        unbuilt = [name for name in self._optimizer_names if not getattr(self, name).built]
        if unbuilt:
            # Keras takes `self.optimizer` to know every variable, for instance to average them.
            players = {**self._players(), "optimizer": self.trainable_variables}
            with scope(self):
                for name in unbuilt:
                    getattr(self, name).build(players[name])

    # Compiling.

    def _compile(
        self,
        optimizers: Mapping[str, Optimizer | str],
        *,
        loss: ByOutput = None,
        loss_weights: ByOutput = None,
        metrics: ByOutput = None,
        weighted_metrics: ByOutput = None,
        run_eagerly: bool = False,
        steps_per_execution: int | str = "auto",
        jit_compile: bool | str = "auto",
        auto_scale_loss: bool = True,
    ) -> None:
        """`optimizers` has the keys of `_players`; Keras' callbacks act on "optimizer"."""
        if self._overrides("compute_loss") and replicas(self) > 1:
            raise NotImplementedError(
                f"A subclass's `compute_loss` runs on one device. Received: {replicas(self)} "
                "replicas. Use `compile(loss=)`, or `add_loss` in the encoder."
            )
        automatic = steps_per_execution == "auto"
        steps = 1 if automatic else check_integer("steps_per_execution", steps_per_execution)
        half = any(layer.compute_dtype == "float16" for layer in compat.all_layers(self))
        with scope(self):
            outputs = CompiledOutputs(
                self._output_kinds(),
                self._main_output,
                loss=loss,
                loss_weights=loss_weights,
                metrics=metrics,
                weighted_metrics=weighted_metrics,
            )
            wrapped = wrap_optimizers(optimizers, scale_loss=half and auto_scale_loss)
            keras.Model.compile(
                self,
                optimizer=wrapped["optimizer"],
                run_eagerly=run_eagerly,
                steps_per_execution=steps,
                jit_compile=jit_compile,
                auto_scale_loss=False,
            )
            if jit_compile == "auto" and not run_eagerly and trains_here():
                with warnings.catch_warnings(action="ignore"):  # Keras declines where it must.
                    self.jit_compile = backend().prefers_xla(self)
        compat.drop_loss_tracker(self)  # The running means hold the loss.
        for name, optimizer in wrapped.items():
            setattr(self, name, optimizer)
        self._optimizer_names = tuple(wrapped)
        self._memory.outputs = outputs
        self._memory.compile_options = {
            "jit_compile": jit_compile,
            "steps_per_execution": steps_per_execution,
            "run_eagerly": run_eagerly,
            "auto_scale_loss": auto_scale_loss,
        }
        if not self._awaits_data():
            self._build_optimizers()

    def get_compile_config(self) -> Config:
        if not self.compiled:
            return {}
        optimizers = {name: getattr(self, name) for name in self._optimizer_names}
        objects = {"optimizers": optimizers, **self._memory.outputs.given}
        return {**keras.saving.serialize_keras_object(objects), **self._memory.compile_options}

    def compile_from_config(self, config: Config) -> None:
        self._build_added_layers()
        self._compile(**keras.saving.deserialize_keras_object(config))

    # The steps.

    def train_step(self, *arguments: Any) -> Any:
        return backend().step(self, lambda data: self._run_step(data, True), arguments)

    def test_step(self, *arguments: Any) -> Any:
        return backend().step(self, lambda data: self._run_step(data, False), arguments)

    def _run_step(self, data: Inputs, training: bool) -> Tensors:
        x, given, weights = keras.utils.unpack_x_y_sample_weight(data)
        labels, faults = read_labels(given, self.attributes)
        weights = by_output(weights, self._output_kinds())
        if training:
            weights = with_class_weights(weights, self._memory.class_weights, labels)
            logged = self._update(Batch(x, labels, weights))
            self._step.assign_add(1)
        else:
            logged = self._objectives(Batch(x, labels, weights), False)[1]
        self._means.update_state({**logged.sums, "_out_of_range": (faults, 1.0)})
        self._memory.outputs.update(logged.scored, weights, replicas(self))
        sample_weight = as_given(weights, self._output_kinds())
        return self.compute_metrics(x, labels, logged.y_pred, sample_weight=sample_weight)

    def make_train_function(self, force: bool = False) -> None:
        if not hasattr(backend(), "make_function"):
            super().make_train_function(force)
        elif force or self.train_function is None:
            self.train_function = backend().make_function(self, training=True)

    def make_test_function(self, force: bool = False) -> None:
        if not hasattr(backend(), "make_function"):
            super().make_test_function(force)
        elif force or self.test_function is None:
            self.test_function = backend().make_function(self, training=False)

    # The logs. A subclass may replace `metrics`, so ours do not rely on it.

    def _metrics_by_key(self) -> dict[str, keras.metrics.Metric]:
        found = {"": self._means, **self._memory.outputs.metrics}
        ours = {id(metric) for metric in found.values()}
        return found | {metric.name: metric for metric in self.metrics if id(metric) not in ours}

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [*super().metrics, *self._memory.outputs.metrics.values()]

    @property
    def metrics_names(self) -> list[str]:
        return list(dict.fromkeys([*self._means.logged, *filter(None, self._metrics_by_key())]))

    @property
    def metrics_variables(self) -> list[keras.Variable]:
        return [v for metric in self._metrics_by_key().values() for v in metric.variables]

    def reset_metrics(self) -> None:
        for metric in self._metrics_by_key().values():
            metric.reset_state()

    def get_metrics_result(self) -> Tensors:
        logs: Tensors = {}
        for key, metric in self._metrics_by_key().items():
            result = metric.result()
            logs |= result if isinstance(result, dict) else {key: result}
        return logs

    def _best_direction(self, key: str) -> str | None:
        """ "max" or "min" for a log that a callback monitors, where that is known."""
        metric = self._metrics_by_key().get(key)
        if metric is not None and (direction := compat.best_direction(metric)):
            return direction
        if key.endswith("accuracy") and key != "adversary_accuracy":
            return "max"
        return "min" if key in self._means.logged else None

    # Saving.

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        variables = list(super().non_trainable_variables)
        if keras.config.backend() == "jax":
            # JAX carries one optimizer's state through a step. The others' travels here.
            others = [name for name in self._optimizer_names if name != "optimizer"]
            variables += [v for name in others for v in getattr(self, name).variables]
        return variables

    def _seed_states(self) -> list[keras.Variable]:
        """The states of dropout and other random layers, which Keras does not save."""
        weights = {id(weight) for weight in self.weights}
        return [variable for variable in self.variables if id(variable) not in weights]

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        for variable in compat.own_variables(self):
            store[variable.name] = variable
        states = [ops.convert_to_numpy(state) for state in self._seed_states()]
        store["seed_states"] = np.array(states, "int64").reshape(-1, 2)
        store["columns"] = np.frombuffer(json.dumps(self._memory.columns).encode(), "uint8")

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        self._build_added_layers()
        for variable in compat.own_variables(self):
            variable.assign(np.asarray(store[variable.name]))
        for state, value in zip(self._seed_states(), store["seed_states"], strict=False):
            state.assign(np.asarray(value).astype(state.dtype))
        if "columns" in list(store.keys()):  # Files of 0.2.0 have none.
            self._memory.columns = json.loads(np.asarray(store["columns"]).tobytes())
