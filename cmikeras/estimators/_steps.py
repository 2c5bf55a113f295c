"""A method on a network: trained by steps, kept at its best checkpoint, and averaged over seeds."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np

from cmikeras._core.attributes import CONTINUOUS
from cmikeras._core.devices import whole_batch
from cmikeras._core.methods import Method
from cmikeras._core.runs import file_once
from cmikeras._core.types import ArrayLike, Outputs
from cmikeras._data.rows import Subset
from cmikeras._encoders.choice import Encoder
from cmikeras.callbacks import WorstGroupCheckpoint
from cmikeras.estimators._cure import balancing
from cmikeras.estimators._linear import scales_of, squared_error
from cmikeras.estimators._network import Network, apply
from cmikeras.estimators._programs import Recipe
from cmikeras.estimators._training import Placement, train
from cmikeras.evaluation._folds import Pair, stratified
from cmikeras.evaluation._labelling import MIN_COMPLETE_ROWS, Labelling
from cmikeras.evaluation._measures import group_scores
from cmikeras.models import SubspaceModel

_CHECKS = 10  # How often a run is scored on the held-out rows.
_PASSES, _MIN_STEPS = 20, 2000
_MAX_WARMUP = 2000
_BATCH_SIZE, _ROWS_PER_CLASS = 100, 5
_SUBSPACE = 5
_REFIT_FOLDS = 5  # One of them is kept for DFR's heads.


def make_recipe(
    encoder: Encoder,
    placement: Placement,
    labelling: Labelling,
    steps: int | None,
    batch_size: int | None,
    learning_rate: float | None,
) -> Recipe:
    """Fill in the defaults, and round to what the devices and the checks divide."""
    size = batch_size or max(_BATCH_SIZE, _ROWS_PER_CLASS * max(labelling.groups.sizes.values()))
    size = whole_batch(size, placement.replicas)
    steps = steps or max(_MIN_STEPS, _PASSES * math.ceil(len(labelling) / size))
    steps += -steps % _CHECKS
    return Recipe(
        steps,
        size,
        _CHECKS,
        learning_rate or encoder.learning_rate,
        encoder.weight_decay,
        # However short the run, most of its checkpoints have the penalty at full strength.
        warmup_steps=min(steps // 10, _MAX_WARMUP),
        ramp_steps=min(steps // 4, Recipe.ramp_steps),
        full_batches=True,
    )


class Checkpoint(WorstGroupCheckpoint):
    """Keeps the epoch with the highest `merit`."""

    def __init__(self, merit: Callable[[keras.Model], float]) -> None:
        super().__init__(None, {})
        self._merit = merit

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        """The labels have been checked."""

    def _score(self, model: keras.Model) -> float:
        return self._merit(model)


@dataclasses.dataclass(frozen=True)
class Trainer:
    x: ArrayLike
    labelling: Labelling
    fold: Pair
    method: Method
    encoder: Encoder
    recipe: Recipe
    placement: Placement

    def fit(self, seeds: range) -> Network:
        """Small networks are averaged. Of large ones, the held-out rows pick one."""
        members = [self._stored(seed) for seed in seeds]
        if self.placement.is_small or len(members) == 1:
            found = Network.averaged(members)
        else:
            found = max(members, key=lambda each: self._merit(each.outputs(self._held_x)))
        if not self.labelling.is_numeric:
            return found.with_probes(self.x, self.labelling, self.fold[0])
        scales = self._scales
        heads = {name: scales[name].head_in_units(*found.heads[name]) for name in self._targets}
        return dataclasses.replace(found, heads=heads)

    def _stored(self, seed: int) -> Network:
        if self.encoder.store is None:
            return self._fit(seed)
        fitted = []

        def write(path: Path) -> list[str]:
            with warnings.catch_warnings(record=True, action="always") as caught:
                fitted.append(self._fit(seed))
            fitted[0].save(path)
            return [str(each.message) for each in caught if each.category is UserWarning]

        settings = {
            "encoder": self.encoder.key,
            "recipe": dataclasses.asdict(self.recipe),
            "replicas": self.placement.replicas,
            "method": [self.method.penalty, self.method.balance],
            "seed": seed,
        }
        path, said = file_once(self.encoder.store, settings, ".keras", write)
        for text in said:
            warnings.warn(text, stacklevel=2)
        return fitted[0] if fitted else Network.load(path, self._names)

    def _fit(self, seed: int) -> Network:
        rows, labelling, method = self.fold[0], self.labelling, self.method
        if method.balance == "dfr":
            return self._refitted(seed)
        if labelling.is_numeric and method.balance:  # Rows are repeated by their weights.
            shares = np.cumsum(balancing(labelling.at(rows)))
            marks = np.linspace(0, shares[-1], 4 * len(rows), endpoint=False)
            rows = rows[np.searchsorted(shares, marks, "right")]
            method = dataclasses.replace(method, balance=None)
        return Network.of(
            self._train(method, rows, seed, lambda model: apply(model._quick_call(), self._held_x))
        )

    def _refitted(self, seed: int) -> Network:
        """DFR: Base, with heads that are fitted again on balanced rows that it never saw."""
        kept = refit_rows(self.labelling, self.fold[0], seed)

        def refitted(model: SubspaceModel) -> Network:
            return Network.of(model).refitted(Subset(self.x, kept), self.labelling.groups.at(kept))

        rest = np.setdiff1d(self.fold[0], kept)
        plain = dataclasses.replace(self.method, balance=None)
        return refitted(self._train(plain, rest, seed, lambda m: refitted(m).outputs(self._held_x)))

    def _train(
        self, method: Method, rows: np.ndarray, seed: int, validate: Callable[..., Outputs]
    ) -> SubspaceModel:
        """`validate` gives a checkpoint's outputs for the held-out rows."""
        groups, names = self.labelling.groups, self._names
        kinds: dict[str, int | str] = {name: groups.sizes[name] for name in names}
        rows = rows[np.any([groups.labels[name][rows] >= 0 for name in names], axis=0)]
        labels = {name: groups.labels[name][rows] for name in names}
        for name in set(names) & set(self._scales):
            kinds[name] = CONTINUOUS
            labels[name] = self._scales[name].standard(self.labelling.numbers[name][rows])
        width = max([_SUBSPACE, *(kind for kind in kinds.values() if isinstance(kind, int))])
        # The classes' accuracies alone would favour the checkpoint that leans most.
        can_choose = self._held.has_groups or self.labelling.is_numeric
        return train(
            method,
            functools.partial(self.encoder.build, len(names) * width, seed=seed),
            kinds,
            Subset(self.x, rows),
            labels,
            architecture=(self.encoder.key, self.x.shape[1:], str(self.x.dtype)),
            recipe=self.recipe,
            seed=seed,
            callbacks=[Checkpoint(lambda model: self._merit(validate(model)))] * can_choose,
            placement=self.placement,
        )

    def _merit(self, outputs: Outputs) -> float:
        if not self.labelling.is_numeric:
            decisions = {name: outputs[name].argmax(axis=1)[None] for name in self._targets}
            return float(group_scores(self._held, decisions).standing()[0])
        is_cure = bool(self.method.penalty or self.method.balance)
        loss = squared_error(self._held, self._scales, balanced=is_cure)
        return -loss(np.array([outputs[name].ravel() for name in self._targets]))[0]

    @property
    def _targets(self) -> list[str]:
        return self.labelling.targets

    @property
    def _names(self) -> list[str]:
        """The labels that the network learns."""
        balances = self.method.balance not in (None, "dfr") and not self.labelling.is_numeric
        return list(
            self.labelling.groups.labels if self.method.penalty or balances else self._targets
        )

    @functools.cached_property
    def _scales(self) -> dict:
        return scales_of(self.labelling.at(self.fold[0])) if self.labelling.is_numeric else {}

    @functools.cached_property
    def _held(self) -> Labelling:
        return self.labelling.at(self.fold[1])

    @property
    def _held_x(self) -> Subset:
        return Subset(self.x, self.fold[1])


def refit_rows(labelling: Labelling, rows: np.ndarray, seed: int) -> np.ndarray:
    """The training rows that are kept for DFR's heads. Held-out rows would flatter the score."""
    complete = rows[labelling.groups.numbers[rows] >= 0]
    if len(complete) < MIN_COMPLETE_ROWS:
        raise ValueError(
            f"DFR needs {MIN_COMPLETE_ROWS} training rows with every label. "
            f"Received: {len(complete)}."
        )
    # The encoder needs no nuisance label, so where complete rows are few, all go to the heads.
    count = round(_REFIT_FOLDS * len(complete) / len(rows))
    return (
        complete[stratified(labelling.at(complete), count, seed)[0][1]] if count > 1 else complete
    )
