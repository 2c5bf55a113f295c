"""Every method on every fold, through joblib. Finished fits are kept and reused."""

import dataclasses
import functools
import inspect
import pickle
import time
import uuid
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import joblib
import keras
import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils import _safe_indexing
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from cmikeras import __version__
from cmikeras._compare.methods import Candidate, for_trees
from cmikeras._compare.planning import Plan
from cmikeras._core.runs import code_digest, file_once, fingerprint, run_key
from cmikeras._core.types import ArrayLike, Config
from cmikeras._data.rows import Subset, whole
from cmikeras._data.task import Target
from cmikeras._encoders.choice import Encoder
from cmikeras._encoders.preparation import Features, Prepared
from cmikeras._features.design import as_design, fits_in_memory
from cmikeras.estimators._cure import Cure, Fit
from cmikeras.estimators._fine_tuning import FineTuning, balance_for
from cmikeras.estimators._linear import fit_linear
from cmikeras.evaluation._folds import Fold
from cmikeras.evaluation._labelling import Labelling
from cmikeras.evaluation._measures import Predictions

_BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}]"
_PILOT_ROWS, _PILOT_CELLS, _PILOT_CLASSES = 6000, 300_000, 20
_CHEAP = 50_000_000  # Rows times columns times classes, of a linear model that gets many folds.
_PILOT_LEAD = 0.05  # Of the linear model's loss. A network is not worth less.


class Fitted(NamedTuple):
    estimator: BaseEstimator
    prepared: Prepared | None  # None if it took the rows as they came.
    rows: np.ndarray  # That it was given.
    learned: tuple[Labelling, Fit] | None  # What one of our cures made of their labels.


@dataclasses.dataclass
class Result:
    """One method over all folds. Without predictions, it broke down."""

    predictions: Predictions | None
    seconds: float  # Of one fit.
    seeds: int
    warnings: list[str]


@dataclasses.dataclass(frozen=True)
class Job:
    """All that a worker needs to fit the methods on a fold."""

    features: Features
    raw: ArrayLike  # The rows as they came, if a method takes them so.
    targets: dict[str, Target]
    plan: Plan
    candidates: dict[str, Candidate]
    directory: Path
    fine_tuning: FineTuning | None = None

    def fit(self, name: str, fold: Fold, prepare: Callable[..., Prepared] | None = None) -> Fitted:
        candidate = self.candidates[name]
        prepared, method, numeric = None, candidate.method, self.plan.labelling.is_numeric
        if candidate.takes != "raw":
            balance = balance_for(method.penalty, method.balance, numeric=numeric)
            balance = balance if self.fine_tuning else None  # All methods then share their rows.
            prepared = prepare(balance) if prepare else self._prepare(fold, balance)
        estimator = candidate.make(prepared and prepared.encoder)  # type: ignore[arg-type]
        rows = np.concatenate([fold.train, fold.validation])
        if isinstance(estimator, Cure):
            encoder = getattr(estimator, "encoder", None)
            is_slow = isinstance(encoder, Encoder) and not encoder.solves
            folds = self.plan.tuning(fold, is_slow=is_slow or bool(self.fine_tuning))
            estimator.set_params(cv=folds[:1] if self.fine_tuning else folds)
            x = self._inputs(estimator, candidate, prepared, rows)
            learned = estimator._fit(x, *self._frames(rows))
            estimator.set_params(cv=len(estimator.cv) + 1)  # The indices would grow with the rows.
            fitted = estimator if candidate.is_tuned else estimator._untuned()
            return Fitted(fitted, prepared, rows, learned)
        rows = fold.train[self.plan.labelling.has_target[fold.train]]
        y, nuisance = self._frames(rows)
        options = {}
        if nuisance is not None and "nuisance" in inspect.signature(estimator.fit).parameters:
            options["nuisance"] = nuisance.squeeze(axis=1)
        estimator.fit(
            self._inputs(estimator, candidate, prepared, rows), np.asarray(y.iloc[:, 0]), **options
        )
        return Fitted(estimator, prepared, rows, None)

    def run(
        self, fold: Fold, keep: dict[str, Fitted] | None = None
    ) -> dict[str, tuple[Config, Config]]:
        """Each method's outputs for the held-out rows, and facts of its fit. `keep` gets those."""
        prepare, fits = functools.cache(functools.partial(self._prepare, fold)), dict[str, Fitted]()
        rows, found = np.concatenate([fold.validation, fold.test]), {}

        def write(name: str, path: Path) -> Config:
            candidate, start = self.candidates[name], time.monotonic()
            about, arrays = {"seeds": 1, "warnings": []}, dict[str, ArrayLike]()
            with warnings.catch_warnings(record=True, action="always") as caught:
                try:
                    fitted = self._fit_once(name, fold, prepare, fits)
                    arrays = self._predict(fitted, candidate, rows)
                    about["seeds"] = getattr(fitted.estimator, "seeds_", 1)
                    (keep if keep is not None else {})[name] = fitted
                except FloatingPointError as error:
                    warnings.warn(str(error), stacklevel=1)
                except (ValueError, TypeError) as error:
                    if candidate.takes == "raw":
                        error.add_note(
                            f"{candidate.method.title} gets every column that has no role, as it "
                            "came. Name those that your estimator cannot take in `ignore`."
                        )
                    raise
            said = [str(each.message) for each in caught if issubclass(each.category, UserWarning)]
            np.savez(path, **arrays)
            return about | {
                "warnings": [text.split("\n")[0] for text in said],
                "seconds": time.monotonic() - start,
            }

        # NumPy's products here are small, and its idle threads spin on the cores that others need.
        with threadpool_limits(1, "blas"):
            for name, candidate in self.candidates.items():
                settings = self._settings(fold) | {"held": fingerprint(rows)}
                settings |= {"method": self._keys[name], "tuned": candidate.is_tuned}
                path, about = file_once(
                    self.directory, settings, ".npz", functools.partial(write, name)
                )
                with np.load(path) as arrays:
                    found[name] = dict(arrays), about
        return found

    def _fit_once(
        self, name: str, fold: Fold, prepare: Callable[..., Prepared], fits: dict[str, Fitted]
    ) -> Fitted:
        """Base and the tuned threshold are one fit."""
        key, candidate = self._keys[name], self.candidates[name]
        if key not in fits:
            tuned = {name: dataclasses.replace(candidate, is_tuned=True)}
            fits[key] = dataclasses.replace(self, candidates=tuned).fit(name, fold, prepare)
        found = fits[key]
        return found if candidate.is_tuned else found._replace(estimator=found.estimator._untuned())

    @functools.cached_property
    def _keys(self) -> dict[str, str]:
        return {
            name: run_key({each.takes: _digest(each.key)}) for name, each in self.candidates.items()
        }

    @functools.cached_property
    def _data(self) -> str:
        raw = joblib.hash(self.raw) if isinstance(self.raw, pd.DataFrame) else None
        choice = self.features.choice if isinstance(self.features.choice, str) else None
        return run_key(
            {
                "x": [self.features.key, choice, raw, self.fine_tuning and self.fine_tuning.key],
                "y": [self.plan.labelling.digest, self.plan.blocks],
            }
        )

    def _settings(self, fold: Fold) -> Config:
        return {
            "data": self._data,
            "fold": [fingerprint(fold.train, fold.validation), self.plan.seed, fold.repeat],
            "software": [__version__, keras.__version__, keras.config.backend()],
            "precision": keras.config.dtype_policy().name,
        }

    def _prepare(self, fold: Fold, balance: str | None) -> Prepared:
        features, tuned = self.features, None
        if self.fine_tuning:  # It leaves the rows alone on which the cures are tuned.
            rows = np.concatenate([fold.train, fold.validation])
            train, held = self.plan.tuning(fold, is_slow=True)[0]
            tuned = self.fine_tuning(balance, (rows[train], rows[held]))
            features = dataclasses.replace(tuned.features, choice=features.choice)
        prepared = features.prepare(self.plan.labelling, fold.train)
        store = self.directory / run_key(self._settings(fold))
        encoder = dataclasses.replace(prepared.encoder, store=store)
        return prepared._replace(encoder=encoder, tuned=tuned)

    def _inputs(
        self,
        estimator: BaseEstimator,
        candidate: Candidate,
        prepared: Prepared | None,
        rows: np.ndarray,
    ) -> ArrayLike:
        if prepared is None:
            is_frame = isinstance(self.raw, pd.DataFrame)
            return _safe_indexing(self.raw, rows) if is_frame else whole(Subset(self.raw, rows))
        if isinstance(getattr(estimator, "encoder", None), Encoder):
            return Subset(prepared.x, rows)
        x = whole(Subset(prepared.x, rows))
        return as_design(prepared.encoder.blocks, x) if candidate.takes == "design" else x

    def _frames(self, rows: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """`y` and `nuisance`. Classes are categories, which no estimator then reads as amounts."""
        labelling, columns = self.plan.labelling.at(rows), {}
        for name, codes in labelling.groups.labels.items():
            if labelling.is_numeric and name in labelling.numbers:
                columns[name] = labelling.numbers[name]
            else:
                own = self.targets[name].classes if name in self.targets else None
                columns[name] = pd.Categorical.from_codes(
                    codes, own or labelling.groups.classes[name]
                )
        frame = pd.DataFrame(columns)
        return frame[labelling.targets], frame[labelling.nuisances] if labelling.nuisances else None

    def _predict(self, fitted: Fitted, candidate: Candidate, rows: np.ndarray) -> Config:
        estimator = fitted.estimator
        x = self._inputs(estimator, candidate, fitted.prepared, rows)
        decisions, arrays = pd.DataFrame(estimator.predict(x)), {}
        chances: ArrayLike = []
        classes: ArrayLike = []
        if hasattr(estimator, "predict_proba") and not self.plan.labelling.is_numeric:
            chances, classes = estimator.predict_proba(x), getattr(estimator, "classes_", None)
            chances, classes = (
                (chances, classes) if len(self.targets) > 1 else ([chances], [classes])
            )
        for at, (name, target) in enumerate(self.targets.items()):
            if target.classes is None:
                arrays[f"decisions_{at}"] = decisions.iloc[:, at].to_numpy(float)
                continue
            known = pd.Index(target.classes)
            arrays[f"decisions_{at}"] = found = known.get_indexer(
                decisions.iloc[:, at].astype(object)
            )
            if (found < 0).any():
                raise ValueError(
                    f"{candidate.method.title} must predict the classes of {name!r}, "
                    f"{target.classes[:50]}. Received: {decisions.iloc[found.argmin(), at]!r}."
                )
            if len(chances):
                places = (
                    slice(None) if classes[at] is None else known.get_indexer(list(classes[at]))
                )
                arrays[f"chances_{at}"] = np.zeros((len(rows), len(known)), "float32")
                arrays[f"chances_{at}"][:, places] = chances[at]
        return arrays


def _digest(value: object) -> str:
    """It changes with an estimator's settings and with the code that it names."""
    try:
        state = joblib.hash(value)
    except (pickle.PicklingError, TypeError, AttributeError):  # Then no fit is reused.
        state = uuid.uuid4().hex
    return code_digest([state, _settings(value)])


def _settings(value: ArrayLike) -> object:
    if isinstance(value, list | tuple):
        return [_settings(each) for each in value]
    if hasattr(value, "get_params") and not isinstance(value, type):
        return [type(value), _settings(list(value.get_params(deep=False).items()))]
    return value


def cross_validate(
    job: Job, *, n_jobs: int | None, progress: bool, keep: dict[str, Fitted] | None = None
) -> dict[str, Result]:
    """Of one split, `keep` gets the fits."""
    folds = job.plan.folds
    if len(folds) == 1 or job.fine_tuning:  # One such training takes all the cores.
        done: ArrayLike = (job.run(fold, keep if len(folds) == 1 else None) for fold in folds)
    else:
        if n_jobs not in (None, 1) and not isinstance(job.features.x, np.ndarray | pd.DataFrame):
            in_memory = dataclasses.replace(job.features, x=whole(job.features.x))
            job = dataclasses.replace(job, features=in_memory)
        # Every worker then has the keys that this process gives the user's estimators.
        done = joblib.Parallel(n_jobs, return_as="generator")(
            joblib.delayed(job.run)(fold) for fold in folds if job._keys
        )
    about = f"Fitting {', '.join(each.method.title for each in job.candidates.values())}"
    bar = tqdm(done, about, len(folds), bar_format=_BAR, disable=not progress or None)
    if progress and bar.disable:  # A log file gets a line, and no bar.
        print(f"{about}, on {len(folds)} fold{'s' * (len(folds) > 1)}", flush=True)
    runs = list(bar)
    return {name: _gathered(job, [run[name] for run in runs]) for name in job.candidates}


def _gathered(job: Job, runs: list[tuple[Config, Config]]) -> Result:
    """The folds' outputs in one table, with a row for each row."""
    folds, size = job.plan.folds, len(job.plan.labelling)
    arrays, facts = zip(*runs, strict=True)
    said = list(dict.fromkeys(text for each in facts for text in each["warnings"]))
    result = Result(
        None, float(np.mean([each["seconds"] for each in facts])), facts[0]["seeds"], said
    )
    if not all(arrays):
        return result
    result.predictions = Predictions({}, {})
    for at, name in enumerate(job.targets):
        for kind, found in result.predictions._asdict().items():
            first = arrays[0].get(f"{kind}_{at}")
            if first is None:
                continue
            table = np.zeros(
                (1 if kind == "chances" else folds[-1].repeat + 1, size, *first.shape[1:]),
                first.dtype,
            )
            # A row that some repeat lacks gets another's outputs, and the first repeat wins.
            for fold, each in reversed(list(zip(folds, arrays, strict=True))):
                table[:, np.concatenate([fold.validation, fold.test])] = each[f"{kind}_{at}"]
            for fold, each in zip(folds, arrays, strict=True):
                if 0 < fold.repeat < len(table):
                    table[fold.repeat, fold.test] = each[f"{kind}_{at}"]
            found[name] = table[0] if kind == "chances" else table
    return result


def settle_encoder(features: Features, plan: Plan, *, has_budget: bool) -> tuple[Features, bool]:
    """The features with their encoder named, and whether training on it is slow."""
    is_flat, rows = len(features.x.shape) == 2, len(plan.labelling)
    if is_flat and features.choice is None and not has_budget:
        name = "mlp" if _needs_network(features, plan) else "linear"
        features = dataclasses.replace(features, choice=name)
    only_text = features.columns and all(each.kind == "text" for each in features.columns)
    is_linear = features.choice == "linear" or (
        only_text and not isinstance(features.choice, keras.Model)
    )
    width = features.x.shape[1]
    is_large = (
        rows
        * max(width, 10)
        * sum(plan.labelling.groups.sizes[name] for name in plan.labelling.targets)
        > _CHEAP
    )
    return features, not (is_linear and fits_in_memory(rows, width)) or is_large


def _needs_network(features: Features, plan: Plan) -> bool:
    """Whether columns interact: small trees clearly beat a linear model on some training rows."""
    name, random, fold = plan.labelling.targets[0], np.random.default_rng(0), plan.folds[0]
    labelling, given = plan.labelling.only([name]), np.concatenate([fold.train, fold.validation])
    most = min(_PILOT_ROWS, _PILOT_CELLS // features.x.shape[1])
    train, held = (
        np.sort(random.permutation(rows[labelling.has_target[rows]])[: max(most, 500)])
        for rows in (given[places] for places in plan.tuning(fold, is_slow=True)[0])
    )
    classes = labelling.groups.labels[name]
    if len(labelling.counts) > _PILOT_CLASSES or not labelling.at(train).counts.all():
        return False
    rows = np.concatenate([train, held])
    x = features.x.iloc[rows] if features.columns else whole(Subset(features.x, rows))
    some, (train, held) = labelling.at(rows), np.split(np.arange(len(rows)), [len(train)])
    x, encoder, *_ = dataclasses.replace(features, x=x, beside=None).prepare(some, train)
    if encoder.is_linear or encoder.blocks is None:
        return not encoder.is_linear
    linear = fit_linear(x, some, [(train, held)], blocks=encoder.blocks).heads.outputs(x[held])[
        name
    ]
    x, options = for_trees(x, encoder.categories), {"max_iter": 60, "max_leaf_nodes": 8}
    options |= {"categorical_features": list(encoder.categories) or None}  # type: ignore[dict-item]
    if labelling.is_numeric:
        y = some.numbers[name]
        y = y.clip(*np.quantile(y, [0.005, 0.995]))
        trees = HistGradientBoostingRegressor(**options).fit(x[train], y[train]).predict(x[held])
        losses = np.square([linear[:, 0] - y[held], trees - y[held]])
    else:
        y = classes[rows]
        trees = HistGradientBoostingClassifier(**options).fit(x[train], y[train])
        chances = np.array([special.softmax(linear, axis=1), trees.predict_proba(x[held])])
        losses = np.square(chances - np.eye(chances.shape[2])[y[held]]).sum(axis=2)
    gains = losses[0] - losses[1]
    return bool(gains.mean() - 2 * gains.std() / len(gains) ** 0.5 > _PILOT_LEAD * losses[0].mean())
