"""Gradient routing on TensorFlow, and everything that `tf.distribute` needs."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from cmikeras._core.tf_data import STACK_BATCHES, prefetch_depth, untuned
from cmikeras._core.types import Tensor
from cmikeras.models._tf_loops import can_stack, in_stacks, one_by_one, through_stack

STEPS_PER_CALL = 50


def replicas(model: Any) -> int:
    return int(model.distribute_strategy.num_replicas_in_sync)


def scope(model: Any) -> Any:
    """Where the model's variables must be made."""
    strategy = model.distribute_strategy
    return (
        contextlib.nullcontext() if strategy is tf.distribute.get_strategy() else strategy.scope()
    )


def as_dataset(batches: Any) -> tf.data.Dataset:
    """A sequence of batches as Keras would wrap it, but without tf.data's autotuning."""
    count, first = len(batches), batches[0]
    signature = tf.nest.map_structure(
        lambda part: tf.TensorSpec((None, *part.shape[1:]), part.dtype), first
    )
    dataset = tf.data.Dataset.from_generator(
        lambda: (batches[index] for index in range(count)), output_signature=signature
    )
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    return dataset.prefetch(prefetch_depth(first)).with_options(untuned())


def gradients(
    model: Any, objectives: Callable[[], Any], variables: dict[str, list[Any]]
) -> tuple[dict[str, list[Tensor]], Any]:
    """Run `objectives` once, and differentiate each player's loss by that player's variables."""
    with tf.GradientTape(persistent=True) as tape:
        losses, extra = objectives()
        # Every replica computes the loss of the global batch, and optimizers add up the replicas.
        shares = {name: losses[name] / replicas(model) for name in variables}
    found = {name: tape.gradient(shares[name], variables[name]) for name in variables}
    return found, extra


def gather(rows: Tensor) -> Tensor:
    """The rows of all replicas, in order. Gradients reach this replica's own rows.

    TensorFlow's gradient of `all_gather` assumes shards of equal size, so the own rows are spliced
    in as a term that is worth zero. Its factor undoes the division of the loss in `gradients`.
    """
    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return rows
    frozen = tf.stop_gradient(rows)
    everyone = tf.stop_gradient(context.all_gather(frozen, axis=0))
    everyone = tf.ensure_shape(everyone, [None, *rows.shape[1:]])
    if not rows.dtype.is_floating:
        return everyone
    sizes = context.all_gather(tf.shape(rows)[:1], axis=0)
    own = context.replica_id_in_sync_group
    padding = [[tf.reduce_sum(sizes[:own]), tf.reduce_sum(sizes[own + 1 :])]]
    padding += [[0, 0]] * (rows.shape.rank - 1)
    return everyone + tf.pad((rows - frozen) * context.num_replicas_in_sync, padding)


def step(model: Any, work: Callable[[Any], None], arguments: tuple[Any, ...]) -> Any:
    """The body of `train_step(data)` and `test_step(data)`."""
    work(*arguments)
    return model.get_metrics_result()


def make_function(model: Any, training: bool) -> Callable[[Any], Any]:
    """Return the function that `fit` calls with an iterator, to run several steps.

    Keras' own fails on several workers while it averages the logs, and with several steps a call
    under any strategy. Our replicas all hold the same logs, so the first one's will do.
    """
    strategy = model.distribute_strategy
    step_function = model.train_step if training else model.test_step

    def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        if model.run_eagerly:
            return function
        # Without the wrapper, TensorFlow takes each new model for a needless retracing, and warns.
        own = functools.partial(function)
        return tf.function(own, reduce_retracing=True, autograph=False, **options)

    def run(data: Any) -> Any:
        return strategy.experimental_local_results(strategy.run(step_function, args=(data,)))[0]

    def run_silently(data: Any) -> None:
        run(data)

    one_step = compiled(run, jit_compile=model.jit_compile)
    silent_step = compiled(run_silently, jit_compile=model.jit_compile)  # Logs cost time.

    traced_step = compiled(run_silently)
    stacked_steps = compiled(functools.partial(through_stack, traced_step), jit_compile=True)

    def run_many(iterator: Any, limit: Tensor, stacks: bool) -> tuple[Tensor, Any]:
        if stacks and can_stack(model, iterator):
            done = in_stacks(stacked_steps, iterator, limit)
        else:
            done = one_by_one(silent_step, iterator, limit)
        return done, model.get_metrics_result()

    many_steps = compiled(run_many)

    def function(iterator: Any) -> Any:
        if isinstance(iterator, tf.data.Iterator) and model.steps_per_execution > 1:
            # Stacks take longer to compile, which short epochs and evaluation would not repay.
            stacks = training and model.steps_per_execution >= STACK_BATCHES
            done, logs = many_steps(iterator, tf.constant(model.steps_per_execution), stacks)
            if not done:
                raise StopIteration
            return logs
        logs = None
        for _, data in zip(range(model.steps_per_execution), iterator, strict=False):
            logs = one_step(data)
        if logs is None:
            raise StopIteration
        return logs

    return function


def zero_unless(condition: Tensor, gradient: Any) -> Any:
    if isinstance(gradient, tf.IndexedSlices):  # From an embedding.
        values = zero_unless(condition, gradient.values)
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    return tf.where(condition, gradient, tf.zeros((), gradient.dtype))


def prefers_xla(model: Any) -> bool:
    """Collectives cannot run inside XLA, and on a CPU its convolutions are the slower ones."""
    convolves = any("Conv" in type(layer).__name__ for layer in model._flatten_layers())
    return replicas(model) == 1 and (not convolves or bool(tf.config.get_visible_devices("GPU")))
