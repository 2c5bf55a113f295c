"""A pretrained model, trained further with stock `fit` and frozen again.

Heads are then solved on its embeddings, as on those of any frozen model.
"""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import keras
import numpy as np
from keras import ops
from scipy import special
from sklearn.metrics import r2_score, roc_auc_score
from tqdm import tqdm

from cmikeras import __version__, distribute
from cmikeras._core.attributes import split
from cmikeras._core.devices import whole_batch
from cmikeras._core.files import atomic_path
from cmikeras._core.groups import Sizes, group_labels
from cmikeras._core.prior import IMPOSSIBLE, group_scores
from cmikeras._core.runs import run_key
from cmikeras._core.types import Outputs, Tensor
from cmikeras._encoders.embeddings import Frozen
from cmikeras._encoders.keras_models import copy_encoder, encoder_key
from cmikeras._encoders.networks import CropAndFlip
from cmikeras._encoders.preparation import Backbone
from cmikeras.estimators._cure import balancing
from cmikeras.estimators._linear import fit_linear, scales_of
from cmikeras.evaluation._folds import Pair
from cmikeras.evaluation._labelling import Labelling
from cmikeras.evaluation._stake import pair_counts
from cmikeras.models._training.compat import all_layers

_PASSES, _MIN_STEPS = 3, 100
_RATE, _TRANSFORMER_RATE = 1e-3, 5e-5  # The heads learn at the first.
_BATCH, _TRANSFORMER_BATCH = 64, 32
_WEIGHT_DECAY = 0.05
_POOL = 8  # Batches.
_CHECKS, _MOST_STEPS_A_CHECK, _PATIENCE = 4, 500, 3


def balance_for(penalty: str | None, balance: str | None, *, numeric: bool) -> str | None:
    """How the pretrained model learns for a method. Methods that agree share one training."""
    if not penalty and balance in (None, "dfr"):
        return None
    return "weights" if numeric or balance in ("weights", "dro") else "joint"


@dataclasses.dataclass(frozen=True)
class FineTuning:
    backbone: Backbone
    labelling: Labelling
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    store: Path | None = None  # Where a run keeps its state, so that it resumes after a kill.
    progress: bool = False

    @property
    def key(self) -> str:
        budget = [self.steps, self.batch_size, self.learning_rate, self.seed, _policy()]
        return run_key({"x": self.backbone.features.key, "fine-tuning": budget})

    def __call__(self, balance: str | None, fold: Pair) -> Backbone:
        """Trained on the first rows, unless the others show that it was better as it came."""
        labelling = self.labelling.simplified()
        tuned = self.backbone.with_model(_Run(self, labelling, balance, fold).fit(), self.progress)

        def merit(backbone: Backbone) -> float:
            x = np.asarray(backbone.embeddings)
            heads = fit_linear(x, labelling, [fold], balance=balance).heads
            return _merit(heads.outputs(x[fold[1]]), labelling.at(fold[1]))

        if merit(tuned) >= merit(self.backbone):
            return tuned
        warnings.warn("Fine-tuning did not help, so the encoder stays as it came.", stacklevel=2)
        return self.backbone


def _merit(outputs: Outputs, held: Labelling) -> float:
    """The AUC or the variance explained, without the link. No threshold sways it."""
    levels, found = held.crossed()[0] + 1, []
    for name in held.targets:
        known = held.groups.labels[name] >= 0
        classes, scores = held.groups.labels[name][known], outputs[name][known]
        if held.is_numeric:
            weights = balancing(held)[known]
            found.append(r2_score(held.numbers[name][known], scores, sample_weight=weights))
        elif len(present := np.unique(classes)) > 1:
            # Overlap weights. Under group weights, a handful of rare rows would decide.
            inverse = 1 / (pair_counts(classes, levels[known]) + 0.5)
            weights = (inverse / inverse.sum(axis=0))[classes, levels[known]]
            marks, scores = classes[:, None] == present, special.log_softmax(scores, axis=1)
            found.append(roc_auc_score(marks, scores[:, present], sample_weight=weights))
    return float(np.mean(found or 0))


def _policy() -> str:
    """Half precision pays on a GPU alone. A Keras policy that the user has set comes first."""
    policy = keras.config.dtype_policy().name
    has_gpu = any(name.startswith("gpu") for name in keras.distribution.list_devices())
    return "mixed_float16" if policy == "float32" and has_gpu else policy


@dataclasses.dataclass(frozen=True)
class _Run:
    tuning: FineTuning
    labelling: Labelling
    balance: str | None
    fold: Pair

    def fit(self) -> Frozen:
        frozen, strategy = self.tuning.backbone.model, distribute.default_strategy()
        if type(strategy).__name__ == "CollectiveAllReduceStrategy":
            raise NotImplementedError("`fine_tune` uses the GPUs of one machine. Unset TF_CONFIG.")
        kinds = [type(layer).__name__ for layer in all_layers(frozen.model)]
        is_transformer = any("Attention" in kind for kind in kinds)
        rate = self.tuning.learning_rate or (_TRANSFORMER_RATE if is_transformer else _RATE)
        size = self.tuning.batch_size or (_TRANSFORMER_BATCH if is_transformer else _BATCH)
        batches = self._batches(whole_batch(size, strategy.num_replicas_in_sync))
        with strategy.scope():
            encoder = _trainable_copy(frozen.model)
            model = self._compiled(encoder, rate, len(batches))
        weights = self._train(model, encoder, batches)
        tuned = copy_encoder(frozen.model, 0)
        tuned.set_weights(weights)
        tuned.name, tuned.trainable = "frozen", False
        return dataclasses.replace(frozen, model=tuned, key=encoder_key(tuned))

    def _batches(self, size: int) -> np.ndarray:
        """`(steps, size)` rows. A pass runs on into the next, so that all batches are full."""
        rows = self.fold[0][self._learned.has_target[self.fold[0]]]
        steps = self.tuning.steps or max(_MIN_STEPS, _PASSES * len(rows) // size)
        random = np.random.default_rng(self.tuning.seed)
        passes = [random.permutation(rows) for _ in range(math.ceil(steps * size / len(rows)))]
        order, lengths = np.concatenate(passes)[: steps * size], self.tuning.backbone.lengths
        if lengths is None:
            return order.reshape(steps, size)
        # Texts of like length share a batch, which spares most of the padding.
        pools = np.arange(len(order)) // (_POOL * size)
        batches = order[np.lexsort([lengths[order], pools])].reshape(steps, size)
        return batches[np.lexsort([random.random(steps), pools[::size]])]

    def _compiled(self, encoder: keras.Model, rate: float, steps: int) -> keras.Model:
        specs = self.tuning.backbone.model_inputs(self.fold[1][:1])
        inputs = [keras.Input(encoder.inputs[0].shape[1:], dtype=each.dtype.name) for each in specs]
        # No mirror images: they would change the meaning of a digit, or the side of a finding.
        shift = CropAndFlip(flip=False) if specs[0].ndim == 4 else keras.layers.Identity()
        flat = keras.layers.Flatten(dtype="float32")
        x = ops.concatenate([flat(encoder(shift(each))) for each in inputs], axis=1)
        x = keras.layers.LayerNormalization(center=False, scale=False, dtype="float32")(x)
        head = keras.layers.Dense(sum(self._sizes.values()), None, True, "zeros", dtype="float32")
        model = keras.Model(inputs, head(x) * max(_RATE / rate, 1))
        states = [each for each in model.variables if each.name == "seed_generator_state"]
        for index, state in enumerate(states):
            state.assign(np.array([self.tuning.seed * 1000 + index, 0], state.dtype))
        schedule = keras.optimizers.schedules.CosineDecay(
            0.0, steps - steps // 10, warmup_target=rate, warmup_steps=max(steps // 10, 1)
        )
        optimizer = keras.optimizers.AdamW(schedule, _WEIGHT_DECAY)
        if _policy() == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        model.compile(optimizer, self._loss())
        optimizer.build(model.trainable_variables)
        return model

    def _train(self, model: keras.Model, encoder: keras.Model, batches: np.ndarray) -> list:
        """The encoder's weights at its best check."""
        parts = np.array_split(batches, max(_CHECKS, len(batches) // _MOST_STEPS_A_CHECK))
        parts = [each for each in parts if len(each)]
        state = [*model.variables, *model.optimizer.variables]
        merits, best, last = self._read()
        for variable, value in zip(state, last, strict=False):
            variable.assign(value)

        def is_done() -> bool:
            is_stuck = bool(merits) and len(merits) - int(np.argmax(merits)) > _PATIENCE
            return len(merits) == len(parts) or is_stuck

        about, done = (
            f"Fine-tuning ({self.balance or 'plain'})",
            sum(map(len, parts[: len(merits)])),
        )
        quiet = not self.tuning.progress or is_done() or None
        with tqdm(desc=about, total=len(batches), initial=done, unit="step", disable=quiet) as bar:
            tick = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: bar.update())
            while not is_done():
                if self.tuning.progress and bar.disable:  # A log file gets lines, and no bar.
                    print(f"{about}: part {len(merits) + 1} of {len(parts)}", flush=True)
                data = self._dataset(list(parts[len(merits)]))
                model.fit(data, shuffle=False, verbose=0, callbacks=[tick])
                merits.append(self._score(model, batches.shape[1]))
                if np.argmax(merits) == len(merits) - 1:
                    best = encoder.get_weights()
                self._write(merits, best, [] if is_done() else [each.numpy() for each in state])
        return best

    def _score(self, model: keras.Model, size: int) -> float:
        held = self.fold[1]
        batches = np.split(held, range(size, len(held), size))
        found = np.asarray(model.predict(self._dataset(batches), verbose=0))
        if not np.isfinite(found).all():
            raise FloatingPointError("Fine-tuning broke down. Lower `learning_rate`.")
        outputs = dict(zip(self._sizes, split(found, list(self._sizes.values())), strict=True))
        if self.labelling.is_numeric:
            outputs = {name: self._scales[name].in_units(each) for name, each in outputs.items()}
        return _merit(outputs, self.labelling.at(held))

    def _dataset(self, batches: list[np.ndarray]) -> Tensor:
        import tensorflow as tf

        from cmikeras._core.tf_data import untuned

        def read() -> Iterator[tuple]:
            for rows in batches:
                labels, weights = (each[rows] for each in self._wanted)
                yield tuple(self.tuning.backbone.model_inputs(rows)), labels, weights

        def spec(part: np.ndarray) -> Tensor:
            return tf.TensorSpec([None, *part.shape[1:]], part.dtype)

        x, *rest = keras.tree.map_structure(spec, next(read()))
        shape = [None, *self.tuning.backbone.model.shape]  # A text's length is open.
        x = tuple(tf.TensorSpec(shape, each.dtype) for each in x)
        data = tf.data.Dataset.from_generator(read, output_signature=(x, *rest))
        data = data.apply(tf.data.experimental.assert_cardinality(len(batches)))
        return data.prefetch(2).with_options(untuned())

    def _loss(self) -> Callable[[Tensor, Tensor], Tensor]:
        if self.labelling.is_numeric:
            return _squared_error
        mix = self._mix if self.balance != "weights" else np.ones_like(self._mix)
        priors = np.log([mix, mix * self._boosts], dtype="float32")
        return functools.partial(_joint_loss, sizes=self._sizes, priors=priors)

    @functools.cached_property
    def _mix(self) -> np.ndarray:
        return self._learned.at(self.fold[0]).mix().ravel() + 0.5 / len(self.fold[0])

    @property
    def _boosts(self) -> np.ndarray:
        """Each group's weight in the joint model. Without, a rare one would shape no feature."""
        boosts = self._mix ** (-0.5 * (self.balance == "joint"))
        return boosts / (boosts @ self._mix)

    @functools.cached_property
    def _learned(self) -> Labelling:
        is_joint = self.balance == "joint"
        return self.labelling if is_joint else self.labelling.only(self.labelling.targets)

    @functools.cached_property
    def _sizes(self) -> Sizes:
        sizes = self._learned.groups.sizes
        return dict.fromkeys(sizes, 1) if self.labelling.is_numeric else sizes

    @functools.cached_property
    def _scales(self) -> dict:
        return scales_of(self._learned.at(self.fold[0]))

    @functools.cached_property
    def _wanted(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's labels, and its weight."""
        labels, weights = self._learned.groups.labels, np.ones(len(self.labelling), "float32")
        if self.labelling.is_numeric:
            labels = {n: self._scales[n].standard(self.labelling.numbers[n]) for n in self._sizes}
        if self.balance == "joint":
            weights[:] = np.append(self._boosts, 1)[self._learned.groups.numbers]
        elif self.balance == "weights":
            weights[self.fold[0]] = balancing(self.labelling.at(self.fold[0]))
        return np.column_stack(list(labels.values())).astype("float32"), weights

    @functools.cached_property
    def _path(self) -> Path | None:
        rows = [self.labelling.digest, self.balance, *self.fold]
        key = run_key(
            {"run": self.tuning.key, "rows": rows, "with": [__version__, keras.__version__]}
        )
        return self.tuning.store and self.tuning.store / f"fine-tuning-{key}.npz"

    def _read(self) -> tuple[list[float], list[np.ndarray], list[np.ndarray]]:
        """The checks so far, the best weights, and the state to go on from."""
        if not (self._path and self._path.exists()):
            return [], [], []
        with np.load(self._path) as stored:
            merits, count, *arrays = stored.values()
        return list(merits), arrays[:count], arrays[count:]

    def _write(self, merits: list[float], best: list[np.ndarray], last: list[np.ndarray]) -> None:
        if self._path:
            with atomic_path(self._path) as temporary:
                np.savez(temporary, merits, len(best), *best, *last)


def _trainable_copy(model: keras.Model) -> keras.Model:
    """Word vectors stay frozen, since those that moved would show which words the texts held."""
    twin = copy_encoder(model, 0)
    for layer in all_layers(twin):  # Parents come first.
        layer.trainable = not isinstance(layer, keras.layers.Embedding)
    inner = [
        each for top in twin.layers if isinstance(top, keras.Model) for each in all_layers(top)
    ]
    for layer in inner:
        layer.dtype_policy = _policy()
    return twin


def _squared_error(wanted: Tensor, outputs: Tensor) -> Tensor:
    is_gap = ops.isnan(wanted)
    return ops.sum(ops.where(is_gap, 0.0, outputs - ops.where(is_gap, 0.0, wanted)) ** 2, axis=1)


def _joint_loss(labels: Tensor, logits: Tensor, *, sizes: Sizes, priors: np.ndarray) -> Tensor:
    """Minus the log probability of the labels that a row has. The prior explains their link.

    The second prior is for rows with every label, which come weighted.
    """
    heads = dict(zip(sizes, split(logits, list(sizes.values())), strict=True))
    prior = ops.where(ops.all(labels >= 0, axis=1, keepdims=True), priors[1], priors[0])
    scores = group_scores(heads, sizes) + prior
    classes = np.array(list(group_labels(sizes).values()), "float32")
    labels = ops.expand_dims(labels, -1)
    fits = ops.all(ops.logical_or(labels < 0, ops.equal(labels, classes)), axis=1)
    return ops.logsumexp(scores, axis=1) - ops.logsumexp(
        ops.where(fits, scores, IMPOSSIBLE), axis=1
    )
