"""`fit`, `evaluate`, `predict` and `*_on_batch`: Keras' loops, behind checks and our batches."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from cmikeras._core.attributes import Labels, check_labels, class_counts
from cmikeras._core.checks import check_integer
from cmikeras._core.devices import whole_batch
from cmikeras._core.types import Batches, Inputs, Tensor
from cmikeras.models._training import compat, feeds, guard, inputs
from cmikeras.models._training.backend import backend, replicas
from cmikeras.models._training.base import MultiOptimizerModel
from cmikeras.models._training.feeds import ArrayFeed, for_keras
from cmikeras.models._training.guard import TrainingGuard
from cmikeras.models._training.inputs import Columns, match_columns
from cmikeras.models._training.weights import (
    ClassWeight,
    SampleWeight,
    check_class_weight,
    check_sample_weight,
)

BATCH_SIZE = 128
_INFERENCE_BATCH_SIZE = 256
Callbacks = Sequence[keras.callbacks.Callback] | None
Scores = dict[str, float] | list[float]


class AttributeModel(MultiOptimizerModel):
    """The side of both models that faces the data."""

    steps_per_execution: int

    def fit(
        self,
        x: Inputs = None,
        labels: Inputs = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Callbacks = None,
        validation_split: float = 0.0,
        validation_data: Batches = None,
        shuffle: bool = True,
        class_weight: ClassWeight = None,
        sample_weight: SampleWeight = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
        *,
        y: Inputs = None,
    ) -> keras.callbacks.History:
        """Train as `keras.Model.fit` does, after checking the labels.

        Args:
            x: Arrays, or a dataset of batches `(x, labels)` or `(x, labels, sample_weight)`.
                Anything with `shape`, `dtype` and `x[rows]` is read a batch at a time.
            labels: A dict from attribute name to a 1-D array. Keras' name `y` works too.
            batch_size: For arrays; 128 by default. Under `tf.distribute` it is the global size.
            class_weight: A dict from attribute name to a dict from class to weight.
            sample_weight: A weight for each row, or a dict of such arrays by attribute.
        """
        self._check_compiled("fit")
        callbacks = guard.as_list(callbacks)
        optimizers = [getattr(self, name) for name in self._optimizer_names]
        guard.prepare(callbacks, optimizers, self._best_direction)
        if steps_per_epoch is not None:
            check_integer("steps_per_epoch", steps_per_epoch)
        _refuse_endless(x, steps_per_epoch, "steps_per_epoch")
        self._set_class_weight(class_weight)
        data, columns = self._feed(
            x,
            labels if y is None else y,
            sample_weight,
            self._training_batch_size(x, batch_size),
            seed=self.seed if shuffle else None,
            steps=steps_per_epoch,
        )
        arrays = isinstance(data, ArrayFeed)
        validation_batch_size = validation_batch_size or (data.batch_size if arrays else BATCH_SIZE)
        if validation_split and validation_data is None:
            if not arrays:
                raise ValueError("`validation_split` is for arrays. Pass `validation_data`.")
            data, validation_data = data.split(validation_split, validation_batch_size)
        glimpse = self._glimpse(data)
        if validation_data is not None:
            validation_data, validation_steps, held_out = self._evaluation_feed(
                *_unpack_validation(validation_data),
                batch_size=validation_batch_size,
                steps=validation_steps,
                steps_name="validation_steps",
                columns=columns,
            )
            monitored = [callback.monitor for callback in guard.selecting(callbacks)]
            if keys := [key for key in monitored if key.removeprefix("val_") in self.metrics_names]:
                self._before_selecting(keys[0], held_out)
        initial_epoch = guard.restore_backup(self, callbacks) or initial_epoch
        try:
            self._before_fit(glimpse.first, glimpse.seen)
            self._memory.columns |= columns
            data = glimpse.data
            callbacks_with_guard = [TrainingGuard(data, callbacks), *callbacks]
            if arrays:
                steps_per_epoch = None
            elif steps_per_epoch:
                resumed = initial_epoch * steps_per_epoch
                data = feeds.continue_from(data, self._steps_done(), resumed)
            hooks = guard.TRAIN_HOOKS + guard.TEST_HOOKS
            watched = guard.watch_batches(callbacks, hooks)
            # Keras shuffles the batches of a finite `PyDataset`, and of no other dataset.
            indexed = not arrays and isinstance(data, keras.utils.PyDataset) and data.num_batches
            with self._steps_per_call(data, steps_per_epoch, validation_steps, watched or None):
                return super().fit(
                    for_keras(data),
                    epochs=epochs,
                    verbose=verbose,
                    callbacks=callbacks_with_guard,
                    validation_data=validation_data,
                    validation_steps=validation_steps,
                    validation_freq=validation_freq,
                    shuffle=bool(shuffle and indexed),
                    initial_epoch=initial_epoch,
                    steps_per_epoch=steps_per_epoch,
                )
        finally:
            compat.resume_at(self, None)  # Or a later `fit` would resume too.

    def evaluate(
        self,
        x: Inputs = None,
        labels: Inputs = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: SampleWeight = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        return_dict: bool = False,
        *,
        y: Inputs = None,
        **kwargs: Any,
    ) -> Scores:
        """Return the logs on labelled data: a dict, or a list in the order of `metrics_names`."""
        self._check_compiled("evaluate")
        options = {"verbose": verbose, "callbacks": callbacks, "return_dict": True, **kwargs}
        if compat.is_validation(kwargs):  # `fit` has prepared the data.
            return super().evaluate(x, steps=steps, **options)
        labels = labels if y is None else y
        data, steps, _ = self._evaluation_feed(
            x, labels, sample_weight, batch_size=batch_size, steps=steps
        )
        hooks = guard.TEST_HOOKS
        watched = guard.watch_batches(guard.as_list(callbacks), hooks)
        with self._steps_per_call(data, steps, watched or None):
            return self._scores(super().evaluate(data, steps=steps, **options), return_dict)

    def predict(
        self,
        x: Inputs,
        batch_size: int | None = None,
        verbose: int | str = 0,
        steps: int | None = None,
        callbacks: Callbacks = None,
    ) -> Inputs:
        """Return the model's outputs for arrays or a dataset, as NumPy arrays."""
        data = self._inference_feed(x, batch_size, steps)
        with self._steps_per_call(data, 1):  # Keras would compile one copy of the network a step.
            return super().predict(data, verbose=verbose, steps=steps, callbacks=callbacks)

    def train_on_batch(
        self,
        x: Inputs,
        y: Inputs = None,
        sample_weight: SampleWeight = None,
        class_weight: ClassWeight = None,
        return_dict: bool = False,
    ) -> Scores:
        """Take one step. Returns that batch's logs, as `evaluate` does."""
        self._check_compiled("train_on_batch")
        self._set_class_weight(class_weight)
        batch, feed, columns = self._one_batch(x, y, sample_weight)
        self._before_batch(feed.labels_of(feed.rows))
        self._memory.columns |= columns
        return self._scores(super().train_on_batch(*batch, return_dict=True), return_dict)

    def test_on_batch(
        self,
        x: Inputs,
        y: Inputs = None,
        sample_weight: SampleWeight = None,
        return_dict: bool = False,
    ) -> Scores:
        """Return one batch's logs, as `evaluate` does."""
        self._check_compiled("test_on_batch")
        batch = self._one_batch(x, y, sample_weight)[0]
        return self._scores(super().test_on_batch(*batch, return_dict=True), return_dict)

    def predict_on_batch(self, x: Inputs) -> Inputs:
        """Return the model's outputs for one batch."""
        feed = self._unlabelled_feed(x, None)
        return super().predict_on_batch(_as_tensors(feed.take(feed.rows))[0])

    def _latent(self, x: Inputs) -> Tensor:
        """The encoder's output for one batch, after whatever a subclass's `call` does first."""
        if self._overrides("call"):
            return self._forward(x, False)[0]
        return self.encoder(x, training=False)

    def _latents(self, x: Inputs, batch_size: int | None) -> np.ndarray:
        """The encoder's output for arrays or a dataset."""
        data = self._inference_feed(x, batch_size)
        if not self._overrides("call"):
            return self.encoder.predict(data, verbose=0).astype("float32")
        batches = map(keras.utils.unpack_x_y_sample_weight, feeds.iterate(data))
        latents = (self._latent(batch[0]) for batch in batches)
        return np.concatenate([keras.ops.convert_to_numpy(latent) for latent in latents])

    def _check_compiled(self, method: str) -> None:
        backend()
        if not self.compiled:
            raise ValueError(f"You must call `compile()` before `{method}()`.")

    def _scores(self, logs: dict[str, Tensor], return_dict: bool) -> Scores:
        arrays = {key: np.asarray(logs[key]) for key in (*self.metrics_names, *logs) if key in logs}
        logs = {key: value if value.ndim else float(value) for key, value in arrays.items()}
        return logs if return_dict else list(logs.values())

    def _set_class_weight(self, class_weight: ClassWeight) -> None:
        tables = check_class_weight(class_weight, class_counts(self._output_kinds()))
        if tables != self._memory.class_weights:  # They are constants of the step.
            self._memory.class_weights, self.train_function = tables, None

    def _training_batch_size(self, x: Inputs, batch_size: int | None) -> int:
        count = replicas(self)
        if batch_size is None:
            return whole_batch(BATCH_SIZE, count)
        if feeds.is_batched(x):
            raise ValueError("`batch_size` is for arrays. Received: a dataset, which has its own.")
        if check_integer("batch_size", batch_size) % count:
            raise ValueError(
                f"The global batch size must be a multiple of the {count} replicas. "
                f"Received: {batch_size}. Use {whole_batch(batch_size, count)}."
            )
        return batch_size

    def _arrays(
        self, x: Inputs, rows: int | None = None, columns: Columns | None = None
    ) -> tuple[Inputs, Columns]:
        """`x` as parts that can be indexed, and the column names of its DataFrames."""
        x = inputs.as_nest(x, self._input_shape(), rows)
        x, columns = match_columns(x, self._memory.columns | (columns or {}))
        return inputs.as_inputs(x), columns

    def _feed(
        self,
        x: Inputs,
        labels: Inputs,
        weights: SampleWeight,
        batch_size: int,
        *,
        columns: Columns | None = None,
        partial: bool = False,
        **order: int | None,
    ) -> tuple[Batches, Columns]:
        """A dataset as it is, or checked arrays in batches; and the column names."""
        if feeds.is_batched(x):
            for name, given in {"labels": labels, "sample_weight": weights}.items():
                if given is not None:
                    raise ValueError(
                        f"A dataset yields its own {name}, so `{name}` must be left out. "
                        f"Received: {type(given).__name__}."
                    )
            return x, {}
        labels = check_labels(labels, self.attributes, partial=partial)
        x, columns = self._arrays(x, len(next(iter(labels.values()))), columns)
        rows = inputs.parts(x)[0].shape[0]
        labels = check_labels(labels, self.attributes, rows=rows, partial=True)
        weights = check_sample_weight(weights, self._output_kinds(), rows)
        inputs.check_finite(x)
        options = {"weights": weights, "keep_sparse": self._takes_sparse(), **order}
        return ArrayFeed(x, labels, batch_size, **options), columns

    def _glimpse(self, data: Batches) -> feeds.Glimpse:
        """Look into labelled data, and build for it."""
        glimpse = feeds.glimpse(data, self.attributes, self._output_kinds())
        inputs.check_finite(glimpse.x)
        self._build_for(glimpse.x)
        return glimpse

    def _one_batch(
        self, x: Inputs, labels: Inputs, weights: SampleWeight
    ) -> tuple[Inputs, ArrayFeed, Columns]:
        if feeds.is_batched(x):
            raise TypeError("`x` must be one batch. Received: a dataset. Pass it to `fit`.")
        feed, columns = self._feed(x, labels, weights, 1, partial=True)
        batch = feed.take(feed.rows)
        self._build_for(batch[0])
        self.reset_metrics()
        return _as_tensors(batch), feed, columns

    def _unlabelled_feed(self, x: Inputs, batch_size: int | None) -> ArrayFeed:
        size = batch_size or whole_batch(_INFERENCE_BATCH_SIZE, replicas(self))
        feed = ArrayFeed(self._arrays(x)[0], None, size, keep_sparse=self._takes_sparse())
        self._build_for(feed.take(feed.rows[:2])[0])
        return feed

    def _inference_feed(
        self, x: Inputs, batch_size: int | None, steps: int | None = None
    ) -> Batches:
        if feeds.is_batched(x):
            _refuse_endless(x, steps, "steps")
            return x
        return for_keras(self._unlabelled_feed(x, batch_size))

    def _evaluation_feed(
        self,
        x: Inputs,
        labels: Inputs,
        weights: SampleWeight,
        *,
        batch_size: int | None,
        steps: int | None,
        steps_name: str = "steps",
        columns: Columns | None = None,
    ) -> tuple[Batches, int | None, Labels]:
        """The data for Keras, its steps, and the labels that were checked."""
        _refuse_endless(x, steps, steps_name)
        if steps and feeds.is_dataset(x):
            x, steps = x.take(steps), None
        size = batch_size or whole_batch(_INFERENCE_BATCH_SIZE, replicas(self))
        data = self._feed(x, labels, weights, size, columns=columns)[0]
        glimpse = self._glimpse(data)
        return for_keras(glimpse.data), steps, glimpse.seen

    @contextlib.contextmanager
    def _steps_per_call(self, data: Batches, *lengths: int | None) -> Iterator[None]:
        """Run as many steps a call as divide all `lengths`, since Keras would overrun an epoch."""
        before = self.steps_per_execution
        if self.compiled and self._memory.compile_options["steps_per_execution"] == "auto":
            trains = keras.config.backend() != "torch" and not self.run_eagerly
            most = backend().STEPS_PER_CALL if trains and replicas(self) == 1 else 1
            if (total := feeds.length(data)) and not any(lengths):
                most = math.ceil(total / math.ceil(total / most))  # Keeps the progress bar right.
            self.steps_per_execution = max(
                steps for steps in range(1, most + 1) if not any(n and n % steps for n in lengths)
            )
        try:
            yield
        finally:
            self.steps_per_execution = before


def _as_tensors(batch: Inputs) -> Inputs:
    on_tensorflow = keras.config.backend() == "tensorflow"
    return backend().as_tensors(batch) if on_tensorflow else batch


def _unpack_validation(data: Batches) -> tuple[Inputs, Inputs, SampleWeight]:
    if not isinstance(data, tuple | list):
        return data, None, None
    if len(data) not in (2, 3):
        raise ValueError(
            "`validation_data` must be `(x, labels)`, `(x, labels, sample_weight)` or a dataset. "
            f"Received: {len(data)} items."
        )
    return keras.utils.unpack_x_y_sample_weight(data)


def _refuse_endless(x: Batches, steps: int | None, name: str) -> None:
    if not steps and feeds.is_endless(x):
        raise ValueError(f"The dataset is endless, so `{name}` must be given. Received: {steps}.")
