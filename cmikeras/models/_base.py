"""A Keras model whose parts have their own losses and optimizers.

A subclass writes its mathematics once, in `keras.ops`, and gets training on TensorFlow and JAX,
`tf.distribute`, saving and exact resuming. It provides:

- `build(input_shape)`, which makes every variable, and `call`.
- `_players()`: each optimizer's attribute name, with the variables that it moves.
- `_objectives(x, labels, training)`: each player's loss, and the sums for the logs. `labels` cover
  the global batch, so per-row results of the networks must go through `_gather` first.
- `compile`, which passes its optimizers to `_compile`.
"""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import Labels, check_attributes, check_names, class_counts
from cmikeras._core.checks import check_integer, check_number, check_seed
from cmikeras._core.shuffling import add_counter
from cmikeras._core.types import Tensor
from cmikeras.models._backend import TRAINS_ON, backend
from cmikeras.models._fitting import Fitting
from cmikeras.models._tally import Sums, Tally

Losses = dict[str, Tensor]


def adam(
    rate: float, decay_steps: int | None, kind: Any = keras.optimizers.Adam, **options: Any
) -> keras.optimizers.Optimizer:
    """Adam at a constant rate, or on a cosine that reaches zero after `decay_steps`."""
    rate = check_number("learning_rate", rate)
    if decay_steps is None:
        return kind(rate, **options)
    steps = check_integer("decay_steps", decay_steps)
    return kind(keras.optimizers.schedules.CosineDecay(rate, steps), **options)


class MultiOptimizerModel(Fitting):
    train_function: Any
    test_function: Any

    def __init__(self, encoder: Any, attributes: Any, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(encoder, keras.Model):
            raise TypeError(
                f"`encoder` must be a `keras.Model`. Received: {type(encoder).__name__}. "
                "Wrap a single layer in `keras.Sequential`."
            )
        self.encoder = encoder
        self.attributes = check_attributes(attributes)
        self.seed = check_seed(seed)
        self._optimizer_names: tuple[str, ...] = ()
        # Every random draw and every batch follows from this counter, and it is saved.
        self._step = add_counter(self, "step")

    def _finish_init(self, log_keys: Sequence[str]) -> None:
        """Declare the keys of the sums, and build if the encoder knows its input."""
        if len(set(log_keys)) < len(log_keys):
            raise ValueError(
                f"The names in `attributes` must give distinct log keys. Received: {log_keys}. "
                "Rename the attribute that clashes."
            )
        self._tally = Tally([*log_keys, "_out_of_range"])
        if getattr(self.encoder, "inputs", None):
            self.build(self.encoder.input_shape)

    # What a subclass provides.

    def _players(self) -> dict[str, list[Any]]:
        raise NotImplementedError

    def _objectives(self, x: Any, labels: dict[str, Tensor], training: bool) -> tuple[Losses, Any]:
        raise NotImplementedError

    def _update(self, x: Any, labels: dict[str, Tensor]) -> Sums:
        """One training step. Override it to descend more than once."""
        return self._descend(lambda: self._objectives(x, labels, True), self._optimizer_names)

    def _measure(self, x: Any, labels: dict[str, Tensor]) -> Sums:
        return self._objectives(x, labels, False)[1]

    def _before_fit(self, batch: Labels, seen: Labels) -> None:
        """Look at the labels of one batch, and of all rows that were checked."""

    def _after_epoch(self, epoch: int, sample: Callable[[int], tuple[Any, Labels]]) -> None:
        """Runs before validation and other callbacks. `sample(n)` gives training rows."""

    def _after_fit(self, epochs: list[dict[str, float]]) -> None:
        """Look at each epoch's means, the hidden ones too."""

    # What a subclass may call.

    def _gather(self, rows: Tensor) -> Tensor:
        """The rows of all replicas, in float32 unless they are integers."""
        floating = keras.backend.is_float_dtype(rows.dtype)
        return backend().gather(ops.cast(rows, "float32") if floating else rows)

    def _steps_done(self) -> int:
        return int(ops.convert_to_numpy(self._step))

    def _scope(self) -> Any:
        trains = keras.config.backend() in TRAINS_ON
        return backend().scope(self) if trains else contextlib.nullcontext()

    def _symbolic_input(self, input_shape: Any) -> Any:
        """Placeholders for the encoder, with its own dtypes where it has declared them."""
        if inputs := getattr(self.encoder, "inputs", None):
            structure = getattr(self.encoder, "input", inputs[0])
            return keras.tree.map_structure(
                lambda x: keras.Input(x.shape[1:], dtype=x.dtype, name=x.name), structure
            )
        return keras.tree.map_shape_structure(lambda shape: keras.Input(shape[1:]), input_shape)

    def _regularisation(self, *networks: Any) -> Tensor:
        """The sum of the regularisers and `add_loss` terms of the latest call."""
        terms = [ops.sum(ops.cast(t, "float32")) for network in networks for t in network.losses]
        return sum(terms, ops.zeros(()))

    def _descend(self, objectives: Callable[[], tuple[Losses, Any]], names: Sequence[str]) -> Any:
        """Move the named players down their own losses. Returns what came with the losses."""
        variables = {name: group for name, group in self._players().items() if name in names}
        variables = {name: group for name, group in variables.items() if group}

        def scaled() -> Any:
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

    def _compile(
        self,
        optimizers: dict[str, Any],
        *,
        jit_compile: bool | str = "auto",
        steps_per_execution: int | str = "auto",
        run_eagerly: bool = False,
    ) -> None:
        """`optimizers` has the keys of `_players`; Keras' callbacks act on "optimizer"."""
        given = [id(each) for each in optimizers.values() if not isinstance(each, str)]
        if len(set(given)) < len(given):
            raise ValueError(
                f"Each of {list(optimizers)} needs its own optimizer. Received: one object twice."
            )
        automatic = steps_per_execution == "auto"
        with self._scope():
            optimizers = {name: self._wrap(each) for name, each in optimizers.items()}
            keras.Model.compile(
                self,
                optimizer=optimizers["optimizer"],
                run_eagerly=run_eagerly,
                steps_per_execution=(
                    1 if automatic else check_integer("steps_per_execution", steps_per_execution)
                ),
                jit_compile=jit_compile,
            )
            if jit_compile == "auto" and not run_eagerly and keras.config.backend() in TRAINS_ON:
                with warnings.catch_warnings(action="ignore"):  # Keras declines where it must.
                    self.jit_compile = backend().prefers_xla(self)
        self._loss_tracker = None  # The tally holds the loss.
        for name, optimizer in optimizers.items():
            setattr(self, name, optimizer)
        self._optimizer_names = tuple(optimizers)
        self._compile_options = {
            "jit_compile": jit_compile,
            "steps_per_execution": steps_per_execution,
            "run_eagerly": run_eagerly,
        }
        if self.built:
            self._build_optimizers()

    def _wrap(self, optimizer: Any) -> Any:
        optimizer = keras.optimizers.get(optimizer)
        half = any(layer.compute_dtype == "float16" for layer in self._flatten_layers())
        if half and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            return keras.optimizers.LossScaleOptimizer(optimizer)
        return optimizer

    def _build_optimizers(self) -> None:
        # Keras takes `self.optimizer` to know every variable, for instance to average them.
        players = {**self._players(), "optimizer": self.trainable_variables}
        with self._scope():
            for name in self._optimizer_names:
                if not (optimizer := getattr(self, name)).built:
                    optimizer.build(players[name])

    # Keras' side.

    def train_step(self, *arguments: Any) -> Any:
        def work(data: Any) -> None:
            x, labels, faults = self._unpack(data)
            self._tally.update_state({**self._update(x, labels), **faults})
            self._step.assign_add(1)

        return backend().step(self, work, arguments)

    def test_step(self, *arguments: Any) -> Any:
        def work(data: Any) -> None:
            x, labels, faults = self._unpack(data)
            self._tally.update_state({**self._measure(x, labels), **faults})

        return backend().step(self, work, arguments)

    def _unpack(self, data: Any) -> tuple[Any, dict[str, Tensor], Sums]:
        """A graph cannot raise, so a class out of range is counted, and read as missing."""
        x, given, _ = keras.utils.unpack_x_y_sample_weight(data)
        check_names(given, self.attributes, "labels")
        classes, labels, faults = class_counts(self.attributes), {}, ops.zeros((), "int32")
        for name in self.attributes:
            dtype = "int32" if name in classes else "float32"
            column = self._gather(ops.reshape(ops.cast(given[name], dtype), [-1]))
            if name in classes:
                wrong = ops.logical_or(column < -1, column >= classes[name])
                faults += ops.sum(ops.cast(wrong, "int32"))
                column = ops.where(wrong, -1, column)
            labels[name] = column
        return x, labels, {"_out_of_range": (faults, 1.0)}

    def make_train_function(self, force: bool = False) -> None:
        if hasattr(backend(), "make_function") and (force or self.train_function is None):
            self._build_optimizers()
            self.train_function = backend().make_function(self, training=True)
        else:
            super().make_train_function(force)

    def make_test_function(self, force: bool = False) -> None:
        if hasattr(backend(), "make_function") and (force or self.test_function is None):
            self.test_function = backend().make_function(self, training=False)
        else:
            super().make_test_function(force)

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """Replace Keras' build from a batch, which fails on several workers and uneven shards."""
        if data_batch is not None:
            self._build_for(self._inputs(data_batch[0]))
        self._build_optimizers()

    @property
    def metrics(self) -> list[Any]:
        return [self._tally]

    @property
    def metrics_names(self) -> list[str]:
        return list(self._tally.logged)

    @property
    def non_trainable_variables(self) -> list[Any]:
        variables = list(super().non_trainable_variables)
        if keras.config.backend() == "jax":
            # JAX carries one optimizer's state through a step. The others' travels here.
            others = [name for name in self._optimizer_names if name != "optimizer"]
            variables += [v for name in others for v in getattr(self, name).variables]
        return variables

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        serialize = keras.optimizers.serialize
        optimizers = {name: serialize(getattr(self, name)) for name in self._optimizer_names}
        return {"optimizers": optimizers, **self._compile_options}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        options = dict(config)
        stored = options.pop("optimizers")
        self._compile({n: keras.optimizers.deserialize(c) for n, c in stored.items()}, **options)

    def _seed_states(self) -> list[Any]:
        """The states of dropout and other random layers, which Keras does not save."""
        weights = {id(weight) for weight in self.weights}
        return [variable for variable in self.variables if id(variable) not in weights]

    def save_own_variables(self, store: Any) -> None:
        for variable in self._trainable_variables + self._non_trainable_variables:
            store[variable.name] = variable
        states = [ops.convert_to_numpy(state) for state in self._seed_states()]
        store["seed_states"] = np.array(states, "int64").reshape(-1, 2)

    def load_own_variables(self, store: Any) -> None:
        for variable in self._trainable_variables + self._non_trainable_variables:
            variable.assign(np.asarray(store[variable.name]))
        for state, value in zip(self._seed_states(), store["seed_states"], strict=False):
            state.assign(np.asarray(value).astype(state.dtype))
