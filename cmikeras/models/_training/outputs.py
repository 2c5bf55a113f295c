"""The losses, metrics and running means of a model's named outputs."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from cmikeras._core.attributes import CONTINUOUS
from cmikeras._core.checks import check_number
from cmikeras._core.devices import Tensors, mean
from cmikeras._core.types import Config, Tensor

Kinds = Mapping[str, int | str]  # A class count, "continuous", or anything else for a raw output.
RowLoss = Callable[[Tensor, Tensor], Tensor]
ByOutput = Any  # One loss, weight or metric, a list of them, or a dict by output.

_OF_ONE_CLASS = (
    keras.metrics.AUC,
    keras.metrics.Precision,
    keras.metrics.Recall,
    keras.metrics.TruePositives,
    keras.metrics.TrueNegatives,
    keras.metrics.FalsePositives,
    keras.metrics.FalseNegatives,
    keras.metrics.PrecisionAtRecall,
    keras.metrics.RecallAtPrecision,
    keras.metrics.SensitivityAtSpecificity,
    keras.metrics.SpecificityAtSensitivity,
)

Sums = dict[str, tuple[Tensor, Tensor]]  # A total and a count for each key.


class Scored(NamedTuple):
    """One output of a batch, for its metrics."""

    target: Tensor  # 0 where the label is missing.
    output: Tensor
    known: Tensor


class _Entry(NamedTuple):
    output: str
    metric: keras.metrics.Metric
    arguments: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    weighted: bool


class CompiledOutputs:
    """It is no Keras object, so the metrics' running sums stay out of saved files.

    Args:
        kinds: The outputs.
        main: The one output that an argument without names is meant for. By default all are.
    """

    def __init__(self, kinds: Kinds, main: str | None = None, **given: ByOutput) -> None:
        self.given = {name: value for name, value in given.items() if value is not None}
        self._kinds, self._main = kinds, main
        self.losses: dict[str, RowLoss] = {
            name: _row_loss(f"loss['{name}']", loss, kinds[name])
            for name, loss in self._by_output("loss", one_each=True).items()
        }
        self.loss_weights = {
            name: check_number(f"loss_weights['{name}']", weight)
            for name, weight in self._by_output("loss_weights", one_each=True).items()
        }
        self._entries: dict[str, _Entry] = {}
        for argument in "metrics", "weighted_metrics":
            for name, metrics in self._by_output(argument, one_each=False).items():
                for metric in metrics if isinstance(metrics, list | tuple) else [metrics]:
                    self._add_metric(argument, name, metric)

    @property
    def metrics(self) -> dict[str, keras.metrics.Metric]:
        """By log key."""
        return {key: entry.metric for key, entry in self._entries.items()}

    def measures(self, output: str) -> bool:
        return any(entry.output == output for entry in self._entries.values())

    def update(self, batch: Mapping[str, Scored], weights: Tensors, replicas: int) -> None:
        """Every replica holds the whole batch, and Keras adds up their sums."""
        for name, metric, arguments, weighted in self._entries.values():
            target, output, known = batch[name]
            weight = known * (weights.get(name, 1.0) if weighted else 1.0) / replicas
            metric.update_state(*arguments(target, output), sample_weight=weight)

    def _by_output(self, argument: str, *, one_each: bool) -> dict[str, ByOutput]:
        value, names = self.given.get(argument), [self._main] if self._main else list(self._kinds)
        if isinstance(value, Mapping):
            if unknown := [name for name in value if name not in self._kinds]:
                raise ValueError(
                    f"`{argument}` must have keys among {list(self._kinds)}. Received: {unknown}."
                )
            named = dict(value)
        elif isinstance(value, list | tuple) and (
            one_each or any(isinstance(each, list | tuple) for each in value)
        ):
            if len(value) != len(names):
                raise ValueError(
                    f"`{argument}` must have one entry for each of {names}, or be a dict by name. "
                    f"Received: {len(value)} entries."
                )
            named = dict(zip(names, value, strict=True))
        else:
            named = dict.fromkeys(names, value)
        return {name: each for name, each in named.items() if each is not None}

    def _add_metric(self, argument: str, output: str, given: ByOutput) -> None:
        kind, weighted = self._kinds[output], argument == "weighted_metrics"
        if given in ("accuracy", "acc") and isinstance(kind, int):
            if given == "accuracy" and not weighted:
                return  # It is always logged.
            given = keras.metrics.SparseCategoricalAccuracy(name=given)
        elif given in ("accuracy", "acc"):
            if (
                not isinstance(self.given[argument], Mapping)
                and int in map(type, self._kinds.values())
                and not self._main
            ):
                return  # It was asked of all outputs, and those with classes have it.
            raise ValueError(
                f"`{argument}` asks for the accuracy of '{output}', which has no classes."
            )
        metric = keras.metrics.get(given)
        if not isinstance(metric, keras.metrics.Metric):
            name = given if isinstance(given, str) else getattr(given, "__name__", "metric")
            metric = keras.metrics.MeanMetricWrapper(metric, name=name)
        elif any(metric is taken for taken in self.metrics.values()):
            metric = metric.from_config(metric.get_config())
        named = isinstance(self.given[argument], Mapping) or not self._main
        prefix = f"{output}_" if named else ""
        name = given if isinstance(given, str) else metric.name
        if weighted and (name == "accuracy" or prefix + name in self._entries):
            name = f"weighted_{name}"
        if prefix + name in self._entries:
            raise ValueError(f"`{argument}` logs '{prefix + name}' twice. Give one a `name`.")
        entry = _Entry(output, metric, _arguments_for(metric, given, kind), weighted)
        with keras.StatelessScope():  # The trial leaves no trace in the metric.
            _try(
                f"{argument}['{output}']",
                kind,
                lambda *pair: metric.update_state(*entry.arguments(*pair)),
            )
        self._entries[prefix + name] = entry


def _row_loss(where: str, given: ByOutput, kind: int | str) -> RowLoss:
    loss = keras.losses.get(given)
    reduction = getattr(loss, "reduction", "mean")
    if reduction not in ("sum_over_batch_size", "mean"):
        raise ValueError(
            f"`{where}` is averaged over the labelled rows, so it must keep the default "
            f"`reduction`. Received: {reduction!r}."
        )
    function = loss.call if isinstance(loss, keras.losses.Loss) else loss
    arguments = _arguments_for(loss, loss, kind)

    def rows(target: Tensor, output: Tensor) -> Tensor:
        values = function(*arguments(target, output))
        if not len(values.shape):
            raise ValueError(f"`{where}` must return a value for each row. Received: one number.")
        return ops.mean(ops.cast(values, "float32"), axis=tuple(range(1, len(values.shape))))

    _try(where, kind, rows)
    return rows


def _arguments_for(
    scorer: object, given: ByOutput, kind: int | str
) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """What a head's labels and outputs must become for this loss or metric.

    Heads give logits, but most of Keras' scorers expect probabilities unless they are told, and
    some the probability of class 1 alone. Fed logits, they would give wrong numbers silently.
    """
    if not isinstance(kind, int):
        column = kind == CONTINUOUS
        return lambda *pair: (pair[0][:, None], pair[1][:, None]) if column else pair
    function = keras.metrics.get(given) if isinstance(given, str) else given
    if inspect.isfunction(function):
        parameter = inspect.signature(function).parameters.get("from_logits")
        name, from_logits = function.__name__, getattr(parameter, "default", None)
    else:
        name = type(scorer).__name__
        stock = type(scorer).__module__.startswith("keras.") and "Wrapper" not in name
        config: Config = getattr(scorer, "get_config", dict)() if stock else {}
        from_logits = getattr(scorer, "from_logits", config.get("from_logits"))
    binary = kind == 2 and (isinstance(scorer, _OF_ONE_CLASS) or name.lower().startswith("binary"))
    return functools.partial(_for_classes, binary=binary, from_logits=from_logits)


def _for_classes(
    target: Tensor, logits: Tensor, *, binary: bool, from_logits: bool | None
) -> tuple[Tensor, Tensor]:
    target = ops.cast(target, "float32")  # As Keras hands labels to a loss.
    if binary:
        logit = logits[:, 1:] - logits[:, :1]
        return target[:, None], logit if from_logits else ops.sigmoid(logit)
    return target, ops.softmax(logits) if from_logits is False else logits


def _try(where: str, kind: int | str, score: Callable[[Tensor, Tensor], object]) -> None:
    """Score a made-up batch of a head, whose length cannot be mistaken for the classes."""
    if not isinstance(kind, int) and kind != CONTINUOUS:
        return
    shape = (kind + 1, kind) if isinstance(kind, int) else (3,)
    try:
        score(ops.zeros(shape[:1]), ops.zeros(shape))
    except Exception as error:  # Each backend has its own for shapes that do not fit.
        takes = f"class numbers and {kind} logits" if isinstance(kind, int) else "one value"
        raise ValueError(
            f"`{where}` must take {takes} a row, as the sparse and regression ones of Keras do. "
            f"Received: one that fails on them. {error}"
        ) from error


class RunningMeans(keras.metrics.Metric):
    """Means weighted by their own counts. Keys that start with `_` stay out of the logs."""

    def __init__(self, keys: Sequence[str]) -> None:
        super().__init__(name="running_means", dtype="float32")
        self.keys = tuple(keys)
        self.logged = tuple(key for key in keys if not key.startswith("_"))
        self.sums = self.add_variable(shape=(2, len(keys)), initializer="zeros", name="sums")

    def update_state(self, sums: Mapping[str, tuple[Tensor, Tensor]]) -> None:
        flat = [ops.cast(sums[key][part], "float32") for part in (0, 1) for key in self.keys]
        self.sums.assign_add(ops.reshape(ops.stack(flat), (2, -1)))

    def as_floats(self) -> dict[str, float]:
        """All means, the hidden ones too."""
        totals, counts = ops.convert_to_numpy(self.sums.value)
        return dict(zip(self.keys, (totals / np.maximum(counts, 1)).tolist(), strict=True))

    def result(self) -> dict[str, Tensor]:
        sums = ops.convert_to_tensor(self.sums)
        means = dict(zip(self.keys, ops.unstack(mean(sums[0], sums[1])), strict=True))
        return {key: means[key] for key in self.logged}

    # The sums last one epoch. Leaving them out of files lets a later release log more.
    def save_own_variables(self, store: object) -> None:
        pass

    def load_own_variables(self, store: object) -> None:
        pass
