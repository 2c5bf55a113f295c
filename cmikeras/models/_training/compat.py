"""Every private Keras name that the library uses. Each has a test that fails when it moves."""

from collections.abc import Mapping

import keras

from cmikeras._core.types import Inputs, Tensor


class BuiltAhead(keras.Model):
    """A model that builds itself before it hands data to Keras' loops."""

    def _maybe_symbolic_build(self, iterator: object = None, data_batch: object = None) -> None:
        """Keras' own build from a batch fails on several workers and on uneven shards."""


def all_layers(model: keras.Model) -> list[keras.layers.Layer]:
    """The model and every layer in it, however deeply nested."""
    return list(model._flatten_layers())


def own_variables(layer: keras.layers.Layer) -> list[keras.Variable]:
    """Those of the layer itself, without its sublayers'."""
    return layer._trainable_variables + layer._non_trainable_variables


def allow_new_state(model: keras.Model) -> None:
    """Let a built model take more layers, as a subclass adds them after our `__init__`."""
    model._tracker.unlock()


def drop_loss_tracker(model: keras.Model) -> None:
    model._loss_tracker = None


def compute_loss(
    model: keras.Model, x: Inputs, y: Inputs, y_pred: Inputs, weights: Inputs, training: bool
) -> Tensor:
    """Call `model.compute_loss`, with `training` only if it takes that."""
    return model._compute_loss(x, y, y_pred, weights, training=training)


def resumed_epoch(model: keras.Model) -> int | None:
    """The epoch at which a restored backup goes on."""
    return model._initial_epoch


def resume_at(model: keras.Model, epoch: int | None) -> None:
    model._initial_epoch = epoch


def is_validation(arguments: Mapping[str, object]) -> bool:
    """Whether `evaluate` got these arguments from `fit`."""
    return bool(arguments.get("_use_cached_eval_dataset"))


def schedule(
    optimizer: keras.optimizers.Optimizer,
) -> keras.optimizers.schedules.LearningRateSchedule | None:
    """The learning rate if it is a function of the step, and so cannot be set."""
    rate = getattr(optimizer, "inner_optimizer", optimizer)._learning_rate
    return None if isinstance(rate, keras.Variable) else rate


def velocity(adam: keras.optimizers.Adam, variable: keras.Variable) -> keras.Variable:
    """Adam's running mean of the variable's squared gradient."""
    return adam._velocities[adam._get_variable_index(variable)]


def best_direction(metric: keras.metrics.Metric) -> str | None:
    """ "max" or "min", if Keras knows which is better for this metric."""
    return {"up": "max", "down": "min"}.get(getattr(metric, "_direction", ""))
