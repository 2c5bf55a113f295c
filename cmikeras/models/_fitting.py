"""`fit`, `evaluate` and `predict`: Keras' own loops, behind checks and resumable batches."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import keras

from cmikeras._core.attributes import Labels, check_labels
from cmikeras._core.checks import check_integer, check_number
from cmikeras.models import _feeds
from cmikeras.models._backend import backend
from cmikeras.models._watch import Watch

BATCH_SIZE = 128
_INFERENCE_BATCH_SIZE = 256


class Fitting(keras.Model):
    """The data-facing half of `MultiOptimizerModel`."""

    steps_per_execution: int

    def fit(
        self,
        x: Any = None,
        labels: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        *,
        y: Any = None,
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        shuffle: bool = True,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train as `keras.Model.fit` does, after checking the labels.

        Args:
            x: Arrays, or a `tf.data.Dataset` of `(x, labels)` batches. Anything with `shape`,
                `dtype` and `x[rows]` counts as an array, and is read a batch at a time.
            labels: A dict from attribute name to a 1-D array. Keras' name `y` works too.
            batch_size: For arrays; 128 by default. Under `tf.distribute` it is the global size.
        """
        backend()
        self._assert_compile_called("fit")
        _refuse_weights(kwargs)
        if batch_size is not None and _feeds.is_batched(x):
            raise ValueError("`batch_size` is for arrays. Received: a dataset, which has its own.")
        if steps_per_epoch is not None:
            check_integer("steps_per_epoch", steps_per_epoch)
        _refuse_endless(x, steps_per_epoch, "steps_per_epoch")
        labels = labels if y is None else y
        batch_size = BATCH_SIZE if batch_size is None else check_integer("batch_size", batch_size)
        if validation_split and validation_data is None:
            (x, labels), validation_data = self._split(x, labels, validation_split)
        seed = self.seed if shuffle else None
        data, first, seen = self._feed(x, labels, batch_size, seed=seed, steps=steps_per_epoch)
        if validation_data is not None:
            pair = isinstance(validation_data, tuple | list)
            if pair and len(validation_data) != 2:
                raise ValueError(
                    "`validation_data` must be `(x, labels)` or a dataset. "
                    f"Received: {len(validation_data)} items."
                )
            validation_data, validation_steps = self._evaluation_feed(
                *(validation_data if pair else (validation_data, None)),
                batch_size=validation_batch_size or batch_size,
                steps=validation_steps,
                steps_name="validation_steps",
            )
        arrays = isinstance(data, _feeds.ArrayFeed)
        self._check_split(batch_size if arrays else len(next(iter(first.values()))))
        self._build_optimizers()

        if isinstance(callbacks, keras.callbacks.CallbackList):
            callbacks = callbacks.callbacks
        callbacks = keras.tree.flatten(callbacks) if callbacks else []
        initial_epoch = self._restore(callbacks) or initial_epoch
        self._before_fit(first, seen)
        watch = Watch(data)
        if arrays:
            steps_per_epoch = None
        elif steps_per_epoch:
            data = _feeds.continue_from(data, self._steps_done(), initial_epoch * steps_per_epoch)
        with self._steps_per_call(data, steps_per_epoch, validation_steps):
            try:
                return super().fit(
                    _feeds.for_keras(data),
                    epochs=epochs,
                    callbacks=[watch, *callbacks],
                    validation_data=validation_data,
                    validation_steps=validation_steps,
                    shuffle=False,
                    initial_epoch=initial_epoch,
                    steps_per_epoch=steps_per_epoch,
                    **kwargs,
                )
            finally:
                self._initial_epoch = None  # Or a later `fit` would resume too.

    def evaluate(
        self,
        x: Any = None,
        labels: Any = None,
        batch_size: int | None = None,
        *,
        y: Any = None,
        steps: int | None = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Return the logs on labelled data: a dict, or a list in the order of `metrics_names`."""
        backend()
        self._assert_compile_called("evaluate")
        _refuse_weights(kwargs)
        if kwargs.get("_use_cached_eval_dataset"):  # Validation, which `fit` has prepared.
            return super().evaluate(x, return_dict=True, **kwargs)
        labels = labels if y is None else y
        data, steps = self._evaluation_feed(x, labels, batch_size=batch_size, steps=steps)
        with self._steps_per_call(data, steps):
            logs = super().evaluate(data, steps=steps, return_dict=True, **kwargs)
        logs = {key: logs[key] for key in self.metrics_names}
        return logs if return_dict else list(logs.values())

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: Any = 0, **kwargs: Any
    ) -> Any:
        """Return the model's outputs for arrays or a dataset, as NumPy arrays."""
        data = self._inference_feed(x, batch_size, kwargs.get("steps"))
        with self._steps_per_call(data, 1):  # Keras would compile one copy of the network a step.
            return super().predict(data, verbose=verbose, **kwargs)

    def _inference_feed(self, x: Any, batch_size: int | None, steps: int | None = None) -> Any:
        if _feeds.is_batched(x):
            _refuse_endless(x, steps, "steps")
            return x
        x = self._inputs(x)
        self._build_for(x)
        return _feeds.for_keras(_feeds.ArrayFeed(x, None, batch_size or _INFERENCE_BATCH_SIZE))

    def _evaluation_feed(
        self,
        x: Any,
        labels: Any,
        *,
        batch_size: int | None,
        steps: int | None,
        steps_name: str = "steps",
    ) -> tuple[Any, int | None]:
        _refuse_endless(x, steps, steps_name)
        if steps and _feeds.is_dataset(x):
            x, steps = x.take(steps), None
        data = self._feed(x, labels, batch_size or _INFERENCE_BATCH_SIZE)[0]
        return _feeds.for_keras(data), steps

    def _feed(
        self, x: Any, labels: Any, batch_size: int, **order: int | None
    ) -> tuple[Any, Labels, Labels]:
        """Check the data and build for it. Returns it, one batch's labels and all labels seen."""
        if _feeds.is_batched(x):
            if labels is not None:
                raise ValueError(
                    "A dataset yields its own labels, so `labels` must be left out. "
                    f"Received: {type(labels).__name__}."
                )
            data, (x, first), seen = _feeds.inspect_batches(x, self.attributes)
        else:
            x = self._inputs(x)
            data = _feeds.ArrayFeed(x, None, batch_size, **order)
            data.labels = seen = check_labels(labels, self.attributes, rows=data.rows)
            first = data[0][1]
        _feeds.check_finite(x)
        self._build_for(x)
        return data, first, seen

    def _inputs(self, x: Any) -> Any:
        return _feeds.as_inputs(x, several=len(getattr(self.encoder, "inputs", None) or ()) > 1)

    def _build_for(self, x: Any) -> None:
        if not self.built:
            with self._scope():
                self.build(_feeds.shape_of(x))

    def _split(self, x: Any, labels: Any, share: float) -> tuple[Any, Any]:
        """Hold out the last rows, as Keras does."""
        if _feeds.is_batched(x):
            raise ValueError("`validation_split` is for arrays. Pass `validation_data` instead.")
        whole = self._feed(x, labels, BATCH_SIZE)[0]
        cut = int(whole.rows * (1 - check_number("validation_split", share, high=1)))
        if not 0 < cut < whole.rows:
            raise ValueError(
                f"`validation_split` must leave rows on both sides. Received: {share} of "
                f"{whole.rows} rows."
            )
        return whole.take(slice(cut)), whole.take(slice(cut, None))

    def _check_split(self, batch_size: int) -> None:
        replicas = backend().replicas(self)
        if batch_size % replicas:
            raise ValueError(
                f"The global batch size must be a multiple of the {replicas} replicas. "
                f"Received: {batch_size}. Use {batch_size + -batch_size % replicas}."
            )

    def _restore(self, callbacks: list[Any]) -> int | None:
        """Load a backup now, since the data must start at the restored step. Returns its epoch."""
        for callback in callbacks:
            if isinstance(callback, keras.callbacks.BackupAndRestore):
                callback.set_model(self)
                callback.on_train_begin()
        return self._initial_epoch

    @contextlib.contextmanager
    def _steps_per_call(self, data: Any, *lengths: int | None) -> Iterator[None]:
        """Run as many steps a call as divide the epochs' `lengths`, since Keras would overrun."""
        before = self.steps_per_execution
        if self.compiled and self._compile_options["steps_per_execution"] == "auto":
            trains = keras.config.backend() != "torch" and not self.run_eagerly
            most = backend().STEPS_PER_CALL if trains and backend().replicas(self) == 1 else 1
            if (total := _feeds.length(data)) and not any(lengths):
                most = math.ceil(total / math.ceil(total / most))  # Keeps the progress bar right.
            self.steps_per_execution = max(
                steps for steps in range(1, most + 1) if not any(n and n % steps for n in lengths)
            )
        try:
            yield
        finally:
            self.steps_per_execution = before


def _refuse_weights(arguments: Mapping[str, Any]) -> None:
    for name in ("sample_weight", "class_weight"):
        if arguments.get(name) is not None:
            raise ValueError(
                f"`{name}` is not supported. Mark rows to ignore with the label -1, and weight "
                "groups with `SubspaceModel(..., balance='weights')`."
            )


def _refuse_endless(x: Any, steps: int | None, name: str) -> None:
    if not steps and _feeds.is_endless(x):
        raise ValueError(f"The dataset is endless, so `{name}` must be given. Received: {steps}.")
