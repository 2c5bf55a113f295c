"""Gradient routing on TensorFlow, and everything that `tf.distribute` needs."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cmikeras._core.tf_data import STACK_BATCHES, prefetch_depth, stack_height, untuned
from cmikeras._core.types import ArrayLike, Batches, Inputs, Tensor
from cmikeras.models._training import compat
from cmikeras.models._training.backend import replicas
from cmikeras.models._training.inputs import is_sparse, map_parts, parts

STEPS_PER_CALL = 50


def scope(model: keras.Model) -> contextlib.AbstractContextManager[object]:
    strategy = model.distribute_strategy
    return (
        contextlib.nullcontext() if strategy is tf.distribute.get_strategy() else strategy.scope()
    )


def as_tensors(batch: Inputs) -> Inputs:
    """SciPy's matrices as sparse tensors, and text as string tensors."""

    def convert(part: ArrayLike) -> Tensor:
        if is_sparse(part):
            entries = part.tocoo()
            places = np.stack([entries.row, entries.col], axis=1).astype("int64")
            return tf.sparse.reorder(tf.SparseTensor(places, entries.data, entries.shape))
        return tf.constant(part, tf.string) if part.dtype == object else part

    return map_parts(convert, batch)


def _spec(part: Tensor) -> tf.TypeSpec:
    if part is None:
        return tf.NoneTensorSpec()
    shape = (None, *part.shape[1:])
    if isinstance(part, tf.RaggedTensor):
        return tf.RaggedTensorSpec(shape, part.dtype, part.ragged_rank, part.row_splits.dtype)
    kind = tf.SparseTensorSpec if isinstance(part, tf.SparseTensor) else tf.TensorSpec
    return kind(shape, part.dtype)


def as_dataset(batches: keras.utils.PyDataset) -> tf.data.Dataset:
    """A sequence of batches as Keras would wrap it, but without tf.data's autotuning."""
    count, first = len(batches), as_tensors(batches[0])
    dataset = tf.data.Dataset.from_generator(
        lambda: (as_tensors(batches[index]) for index in range(count)),
        output_signature=tf.nest.map_structure(_spec, first),
    )
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    return dataset.prefetch(prefetch_depth(parts(first))).with_options(untuned())


def gradients(
    model: keras.Model, objectives: Callable[[], Any], variables: dict[str, list[keras.Variable]]
) -> tuple[dict[str, list[Tensor]], Any]:
    """Run `objectives` once, and differentiate each player's loss by that player's variables."""
    with tf.GradientTape(persistent=True) as tape:
        losses, extra = objectives()
        # Every replica computes the loss of the global batch, and optimizers add up the replicas.
        shares = {name: losses[name] / replicas(model) for name in variables}
    found = {name: tape.gradient(shares[name], variables[name]) for name in variables}
    return found, extra


def step(model: keras.Model, work: Callable[[Any], Any], arguments: tuple[Any, ...]) -> Any:
    """The body of `train_step(data)` and `test_step(data)`."""
    return work(*arguments)


def make_function(model: keras.Model, training: bool) -> Callable[[Any], Any]:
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

    def run(data: Inputs) -> Any:
        return strategy.experimental_local_results(strategy.run(step_function, args=(data,)))[0]

    def run_silently(data: Inputs) -> None:
        run(data)

    one_step = compiled(run, jit_compile=model.jit_compile)
    silent_step = compiled(run_silently, jit_compile=model.jit_compile)  # Logs cost time.

    traced_step = compiled(run_silently)
    stacked_steps = compiled(functools.partial(through_stack, traced_step), jit_compile=True)

    def run_many(iterator: Batches, limit: Tensor, stacks: bool) -> tuple[Tensor, Any]:
        if stacks and can_stack(model, iterator):
            done = in_stacks(stacked_steps, iterator, limit)
        else:
            done = one_by_one(silent_step, iterator, limit)
        return done, model.get_metrics_result()

    many_steps = compiled(run_many)

    # A loop in the graph reports the metrics alone, and a subclass's step may return more.
    loops = not any(map(model._overrides, ("train_step", "test_step", "compute_metrics")))

    def function(iterator: Batches) -> Any:
        if loops and isinstance(iterator, tf.data.Iterator) and model.steps_per_execution > 1:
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


def loops_in_xla(model: keras.Model) -> bool:
    """Whether `stack_launcher` is safe, for a model or for its encoder. Run on CPUs alone."""
    alone = not tf.distribute.has_strategy() and _is_on_cpu(model)
    compiles = all(layer.supports_jit for layer in compat.all_layers(model))
    return alone and compiles and is_stock(model) and prefers_xla(model)


def stack_launcher(model: keras.Model, stack: Inputs) -> Callable[[Inputs, int], None]:
    """Trace a function that trains on the first so many batches of a stack like this one."""
    steps = functools.partial(through_stack, model.train_step)
    traced = tf.function(steps, jit_compile=True, autograph=False).get_concrete_function(
        tf.nest.map_structure(lambda part: tf.TensorSpec(part.shape, part.dtype), stack),
        tf.TensorSpec((), tf.int32),
    )
    return lambda stack, count: traced(
        tf.nest.map_structure(tf.constant, stack), tf.constant(count)
    )


def traced_call(model: keras.Model) -> Callable[..., Inputs]:
    """`model.__call__` as a plain graph, which is quick to make and takes any number of rows."""
    return tf.function(functools.partial(model), reduce_retracing=True, autograph=False)


def zero_unless(condition: Tensor, gradient: Tensor) -> Tensor:
    if isinstance(gradient, tf.IndexedSlices):  # From an embedding.
        values = zero_unless(condition, gradient.values)
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    return tf.where(condition, gradient, tf.zeros((), gradient.dtype))


def prefers_xla(model: keras.Model) -> bool:
    """Collectives cannot run inside XLA, and on a CPU its convolutions are the slower ones."""
    convolves = any("Conv" in type(layer).__name__ for layer in compat.all_layers(model))
    return replicas(model) == 1 and (not convolves or not _is_on_cpu(model))


def _is_on_cpu(model: keras.Model) -> bool:
    pinned = {"CPU" in weight.value.device for weight in model.weights} == {True}
    return pinned or not tf.config.get_visible_devices("GPU")


# Loops that take up to `limit` steps from a `tf.data` iterator in one graph, and count them


def one_by_one(step: Callable[[Inputs], None], iterator: tf.data.Iterator, limit: Tensor) -> Tensor:
    def advance(done: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        batch = iterator.get_next_as_optional()

        def take_step() -> Tensor:
            step(batch.get_value())
            return done + 1

        return tf.cond(batch.has_value(), take_step, lambda: done), batch.has_value()

    return tf.while_loop(lambda done, more: more & (done < limit), advance, (0, True))[0]


def is_stock(model: keras.Model) -> bool:
    """Custom code may take a shape from the values in a batch, which XLA cannot do in a loop."""
    return all(
        type(layer).__module__.startswith(("keras.", "cmikeras."))
        and not isinstance(layer, keras.layers.Lambda)
        for layer in compat.all_layers(model)
    )


def can_stack(model: keras.Model, iterator: tf.data.Iterator) -> bool:
    """Whether `in_stacks` is safe. It has been run on CPUs alone."""
    stock = is_stock(model) and not model._memory.outputs.given  # Those may be custom code too.
    dense = all(
        isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None and spec.dtype != tf.string
        for spec in tf.nest.flatten(iterator.element_spec)
    )
    return stock and dense and model.jit_compile and not tf.config.get_visible_devices("GPU")


def through_stack(step: Callable[[Inputs], None], stack: Inputs, count: Tensor) -> None:
    """Take a step on each of the first `count` batches of `stack`."""

    def advance(index: Tensor) -> list[Tensor]:
        step(tf.nest.map_structure(lambda part: part[index], stack))
        return [index + 1]

    tf.while_loop(lambda index: index < count, advance, [0])


def in_stacks(
    steps: Callable[[Inputs, Tensor], None], iterator: tf.data.Iterator, limit: Tensor
) -> Tensor:
    """Hand `steps` stacks of neighbouring batches that have one shape, and how many each holds.

    Launching an XLA program costs a good part of a small model's step, so a stack shares one
    launch. A short stack is padded to its full height, since each shape is compiled anew.
    """
    specs = iterator.element_spec

    def fetch(taken: Tensor) -> Any:
        nothing = tf.experimental.Optional.empty
        return tf.cond(taken < limit, iterator.get_next_as_optional, lambda: nothing(specs))

    def pile_up(
        done: Tensor, batch: tf.experimental.Optional, height: Tensor
    ) -> tuple[Any, Tensor, Any]:
        shape = _shape(batch)

        def fits(count: Tensor, batch: tf.experimental.Optional, _: Any) -> Tensor:
            room = batch.has_value() & (count < height)
            return tf.cond(room, lambda: tf.reduce_all(_shape(batch) == shape), lambda: False)

        def add(
            count: Tensor, batch: tf.experimental.Optional, piles: Any
        ) -> tuple[Tensor, Any, Any]:
            parts = zip(piles, tf.nest.flatten(batch.get_value()), strict=True)
            return count + 1, fetch(done + count + 1), [p.write(count, part) for p, part in parts]

        piles = [
            tf.TensorArray(spec.dtype, height, element_shape=spec.shape)
            for spec in tf.nest.flatten(specs)
        ]
        count, batch, piles = tf.while_loop(fits, add, (0, batch, piles))
        return tf.nest.pack_sequence_as(specs, [pile.stack() for pile in piles]), count, batch

    def run_stack(done: Tensor, batch: tf.experimental.Optional) -> tuple[Tensor, Any]:
        first = batch.get_value()
        height = stack_height(first)
        stack, count, following = tf.cond(
            height > 1,
            lambda: pile_up(done, batch, height),
            # A large batch goes by itself, and is not copied.
            lambda: (tf.nest.map_structure(lambda part: part[None], first), 1, fetch(done + 1)),
        )
        steps(stack, count)
        return done + count, following

    return tf.while_loop(lambda _, batch: batch.has_value(), run_stack, (0, fetch(0)))[0]


def _shape(batch: tf.experimental.Optional) -> Tensor:
    """The shapes of all parts of an optional batch, end to end."""
    return tf.concat([tf.shape(part) for part in tf.nest.flatten(batch.get_value())], axis=0)
