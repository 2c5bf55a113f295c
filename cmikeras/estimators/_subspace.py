"""The Keras methods, CMI among them: `SubspaceModel` on any encoder."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from cmikeras._core.checks import check_choice, check_integer, check_number, check_seed
from cmikeras._core.methods import Method
from cmikeras._core.types import ArrayLike, FilePath
from cmikeras._data.rows import Subset
from cmikeras._encoders.choice import Encoder, make_encoder, on_vectors, open_encoder
from cmikeras._encoders.pretrained import Pretrained
from cmikeras.estimators import _decision
from cmikeras.estimators._cure import Cure, CureClassifier, CureRegressor, Fit
from cmikeras.estimators._linear import fit_linear
from cmikeras.estimators._network import Network, apply
from cmikeras.estimators._solver import LinearHeads
from cmikeras.estimators._steps import Trainer, make_recipe
from cmikeras.estimators._training import place
from cmikeras.evaluation._folds import Pair
from cmikeras.evaluation._labelling import Labelling

_SEEDS = 3


def check_budget(seeds: Any, steps: Any, batch_size: Any, learning_rate: Any) -> None:
    for name, value in {"seeds": seeds, "steps": steps, "batch_size": batch_size}.items():
        if value is not None:
            check_integer(name, value, minimum=2 if name == "batch_size" else 1)
    if learning_rate is not None:
        check_number("learning_rate", learning_rate, low=1e-12)


class _OnEncoder(Cure):
    encoder: Encoder | keras.Model | FilePath | None
    penalty: str | None
    balance: str | None
    seeds: int | None
    steps: int | None
    batch_size: int | None
    learning_rate: float | None

    @property
    def network_(self) -> Network:
        if isinstance(self.heads_, LinearHeads) and self._linear:
            return Network.solved(self.heads_, self._linear)
        return self.heads_

    def _features(self, X: ArrayLike, *, reset: bool) -> ArrayLike:
        if isinstance(self.encoder, Encoder):  # `compare` has made both it and the rows.
            return X
        return validate_data(self, X, reset=reset, allow_nd=True, dtype="numeric")

    def _open(self, train: ArrayLike) -> Encoder:
        if isinstance(self.encoder, Encoder):
            return self.encoder
        choice = open_encoder(self.encoder)
        if isinstance(choice, Pretrained):
            raise ValueError(
                f"`encoder` must be built in, or a Keras model. Received: {choice.name}. "
                "`cmikeras.compare` takes pretrained models by name."
            )
        return make_encoder(choice, train)

    def _fit_heads(self, x: ArrayLike, labelling: Labelling, folds: list[Pair]) -> Fit:
        budget = self.steps, self.batch_size, self.learning_rate
        check_budget(self.seeds, *budget)
        (train, held), encoder = folds[0], self._open(Subset(x, folds[0][0]))
        penalty = self.penalty if len(labelling.groups.labels) > 1 else None
        self._linear, self.seeds_ = encoder.linear, 1
        # Without rows that hold every label, only steps can learn how those go together.
        if encoder.solves and (labelling.at(train).shows_mix or not (penalty or self.balance)):
            options = {"penalty": penalty, "balance": self.balance}
            return fit_linear(x, labelling, folds, blocks=encoder.blocks, **options)
        placement = place(encoder)
        recipe = make_recipe(encoder, placement, labelling.at(train), *budget)
        method = Method(
            "", penalty=None if penalty == "constraint" else penalty, balance=self.balance
        )
        self.seeds_, first = self.seeds or (_SEEDS if placement.is_small else 1), self.random_state
        seeds = range(first := check_seed(first), first + self.seeds_)
        network = Trainer(x, labelling, folds[0], method, encoder, recipe, placement).fit(seeds)
        if penalty == "constraint":
            network = _with_constrained_heads(network, x, labelling, folds[0])
        return Fit(network, held, network.outputs(Subset(x, held)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


def _with_constrained_heads(
    network: Network, x: ArrayLike, labelling: Labelling, fold: Pair
) -> Network:
    features = apply(network.trunk, x)
    standard = on_vectors(features, "linear").blocks
    if standard is None:
        raise FloatingPointError("The encoder's last layer is too wide to solve a head on.")
    found = fit_linear(features, labelling, [fold], penalty="constraint", blocks=standard).heads
    width = features.shape[1]
    at_zero, at_ones = (found.outputs(each) for each in (np.zeros((1, width)), np.eye(width)))
    heads = {name: [at_ones[name] - bias, bias[0]] for name, bias in at_zero.items()}
    return dataclasses.replace(network, heads=heads)


class SubspaceClassifier(_OnEncoder, CureClassifier):
    """A Keras network with a subspace and a head for each label, calibrated and tuned.

    On the encoder "linear" the method is solved, and not trained by steps.

    Args:
        encoder: "mlp", "linear", "convnet", "convnet-flip", a Keras model or a .keras file. By
            default "convnet" for images, and else "mlp". Your model is copied, never changed.
        penalty: "cmi", "mi" or None, as in `SubspaceModel`.
        balance: "joint", "weights", "logits", "dro" or None, as in `SubspaceModel`; or "dfr", which
            refits the heads on balanced rows that the encoder never saw.
        costs: As in `JointClassifier`.
        even_out: As in `JointClassifier`.
        seeds: How many networks are trained. By default three small ones, which are averaged, or
            one of over a million weights.
        steps: Training steps of each. By default 20 passes over the rows, and at least 2,000.
        batch_size: By default 100, or five rows a class if that is more.
        learning_rate: By default 0.001, and 0.002 for the convnets.
        cv: As in `JointClassifier`. A network holds out the first fold alone.
        random_state: The seed of the folds and of the first network.

    >>> random = np.random.default_rng(0)
    >>> ill = random.integers(2, size=4000)
    >>> site = ill ^ (random.random(4000) < 0.1)
    >>> X, unusual = random.normal(2 * np.column_stack([ill, site])), ill != site
    >>> cure = SubspaceClassifier("linear", penalty="cmi").fit(X, ill, nuisance=site)
    >>> round(cure.score(X[unusual], ill[unusual]), 1)
    0.8
    """

    def __init__(
        self,
        encoder: Encoder | keras.Model | FilePath | None = None,
        *,
        penalty: str | None = "cmi",
        balance: str | None = None,
        costs: Mapping | None = None,
        even_out: bool = False,
        seeds: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        cv: Any = 5,
        random_state: int | None = 0,
    ) -> None:
        self.encoder = encoder
        self.penalty = penalty
        self.balance = balance
        self.costs = costs
        self.even_out = even_out
        self.seeds = seeds
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.cv = cv
        self.random_state = random_state

    def _fit_heads(self, x: ArrayLike, labelling: Labelling, folds: list[Pair]) -> Fit:
        check_choice("penalty", self.penalty, ["cmi", "mi", None])
        check_choice("balance", self.balance, ["joint", "weights", "logits", "dro", "dfr", None])
        return super()._fit_heads(x, labelling, folds)

    def _calibrated(self, fit: Fit, held: Labelling, trained: Labelling) -> _decision.Decision:
        reads_groups = self.balance == "joint" or self.even_out
        has_heads = fit.outputs.keys() == held.groups.labels.keys()
        if reads_groups and has_heads and _decision.can_calibrate_groups(held):
            return _decision.by_groups(fit.outputs, held, trained)
        is_cure = bool(self.penalty or self.balance)
        return _decision.by_targets(fit.outputs, held, trained, unlinked=is_cure)


class SubspaceRegressor(_OnEncoder, CureRegressor):
    """`SubspaceClassifier` for a target that is a number.

    Args:
        encoder: As in `SubspaceClassifier`.
        penalty: "cmi"; "constraint", which solves the head as `ConstrainedRegressor` does; or None.
        balance: "weights" or None.
        seeds: As in `SubspaceClassifier`.
        steps: As in `SubspaceClassifier`.
        batch_size: As in `SubspaceClassifier`.
        learning_rate: As in `SubspaceClassifier`.
        cv: As in `SubspaceClassifier`.
        random_state: As in `SubspaceClassifier`.

    >>> random = np.random.default_rng(0)
    >>> town = random.integers(2, size=4000)
    >>> price = random.normal(town)
    >>> X = np.column_stack([random.normal(price), town])
    >>> cure = SubspaceRegressor("linear", penalty="constraint").fit(X, price, nuisance=town)
    >>> bool(np.ptp(cure.predict([[0, 0], [0, 1]])) < 0.1)
    True
    """

    def __init__(
        self,
        encoder: Encoder | keras.Model | FilePath | None = None,
        *,
        penalty: str | None = "cmi",
        balance: str | None = None,
        seeds: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        cv: Any = 5,
        random_state: int | None = 0,
    ) -> None:
        self.encoder = encoder
        self.penalty = penalty
        self.balance = balance
        self.seeds = seeds
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.cv = cv
        self.random_state = random_state

    def _fit_heads(self, x: ArrayLike, labelling: Labelling, folds: list[Pair]) -> Fit:
        check_choice("penalty", self.penalty, ["cmi", "constraint", None])
        check_choice("balance", self.balance, ["weights", None])
        return super()._fit_heads(x, labelling, folds)
