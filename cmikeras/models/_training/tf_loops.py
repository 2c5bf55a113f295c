"""Loops that take up to `limit` steps from a `tf.data` iterator in one graph, and count them."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from cmikeras._core.tf_data import stack_height
from cmikeras._core.types import Inputs, Tensor
from cmikeras.models._training import compat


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
