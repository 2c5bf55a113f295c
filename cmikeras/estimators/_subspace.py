"""The Keras methods, CMI among them: `SubspaceModel` on any encoder."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from cmikeras._core.checks import check_choice, check_integer, check_number, check_seed
from cmikeras._core.methods import Method
from cmikeras._core.types import ArrayLike, FilePath, Outputs
from cmikeras._data.columns import Column
from cmikeras._data.rows import Subset, check_inputs
from cmikeras._data.task import Inputs
from cmikeras._encoders.choice import Choice, Encoder, make_encoder, on_vectors, open_encoder
from cmikeras._encoders.embeddings import Frozen
from cmikeras._encoders.preparation import Backbone
from cmikeras._encoders.pretrained import Pretrained
from cmikeras._encoders.text_model import TextModel
from cmikeras.estimators import _decision
from cmikeras.estimators._cure import Cure, CureClassifier, CureRegressor, Fit, Heads
from cmikeras.estimators._fine_tuning import FineTuning, balance_for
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


@dataclasses.dataclass(frozen=True)
class _Embedding:
    """Heads on what a pretrained model makes of images or texts."""

    model: Frozen | TextModel
    heads: Heads

    def outputs(self, x: ArrayLike) -> Outputs:
        if isinstance(self.model, TextModel):
            return self.heads.outputs(self.model.embed(list(x), progress=False))
        return self.heads.outputs(self.model.embed_array(x, progress=False))


class _OnEncoder(Cure):
    encoder: Encoder | keras.Model | FilePath | None
    penalty: str | None
    balance: str | None
    fine_tune: bool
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
        is_flat = isinstance(X, list) or getattr(X, "ndim", 0) == 1
        if is_flat and len(X) and all(isinstance(each, str) for each in X):
            return np.array(X, object)
        return validate_data(self, X, reset=reset, allow_nd=True, dtype="numeric")

    def _fit_heads(self, x: ArrayLike, labelling: Labelling, folds: list[Pair]) -> Fit:
        check_budget(self.seeds, *self._budget)
        if isinstance(self.encoder, Encoder):
            return self._fit_on(self.encoder, x, labelling, folds)
        choice = open_encoder(self.encoder)
        if isinstance(choice, Pretrained) or self.fine_tune:
            return self._fit_pretrained(choice, x, labelling, folds)
        if x.dtype == object:
            raise ValueError(f"Texts need a pretrained `encoder`. Received: {self.encoder!r}.")
        return self._fit_on(make_encoder(choice, Subset(x, folds[0][0])), x, labelling, folds)

    @property
    def _budget(self) -> tuple[int | None, int | None, float | None]:
        return self.steps, self.batch_size, self.learning_rate

    def _fit_pretrained(
        self, choice: Choice, x: ArrayLike, labelling: Labelling, folds: list[Pair]
    ) -> Fit:
        if x.dtype == object:
            inputs = Inputs(pd.DataFrame({"text": x}), "", [Column("text", "text")])
        else:
            inputs = Inputs(x, check_inputs(x, "`X`"))
        embed = Backbone.to_fine_tune if self.fine_tune else Backbone.of
        backbone = embed(choice, inputs, progress=False)
        if self.fine_tune:
            tuning = FineTuning(backbone, labelling, *self._budget, check_seed(self.random_state))
            balance = balance_for(self.penalty, self.balance, numeric=labelling.is_numeric)
            backbone, folds = tuning(balance, folds[0]), folds[:1]
        x = backbone.embeddings
        fit = self._fit_on(on_vectors(Subset(x, folds[0][0]), "linear"), x, labelling, folds)
        return fit._replace(heads=_Embedding(backbone.text_model or backbone.model, fit.heads))

    def _fit_on(
        self, encoder: Encoder, x: ArrayLike, labelling: Labelling, folds: list[Pair]
    ) -> Fit:
        (train, held), budget = folds[0], (None, None, None) if self.fine_tune else self._budget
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
        encoder: "mlp", "linear", "convnet", "convnet-flip", a Keras model or a .keras file; or
            "hf://OWNER/NAME", for pixels from 0 to 255 or a list of texts. By default "convnet"
            for images, and else "mlp". Your model is copied, never changed.
        penalty: "cmi", "mi" or None, as in `SubspaceModel`.
        balance: "joint", "weights", "logits", "dro" or None, as in `SubspaceModel`; or "dfr", which
            refits the heads on balanced rows that the encoder never saw.
        costs: As in `JointClassifier`.
        even_out: As in `JointClassifier`.
        fine_tune: Whether a pretrained `encoder` is trained too, as in `compare`.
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
        fine_tune: bool = False,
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
        self.fine_tune = fine_tune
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
        fine_tune: As in `SubspaceClassifier`.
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
        fine_tune: bool = False,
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
        self.fine_tune = fine_tune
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
