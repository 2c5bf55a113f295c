"""An ordinary model, trained quickly. Each row is predicted by a copy that did not see it."""

import functools
from collections.abc import Callable

import keras
import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cmikeras._core.types import ArrayLike
from cmikeras._data.rows import Subset, chunks, whole
from cmikeras._data.task import Task
from cmikeras._data.vectors import vector_matrix
from cmikeras._encoders.choice import Encoder
from cmikeras._findings.candidate import draw_lots
from cmikeras._findings.columns import as_numbers
from cmikeras._findings.terms import text_columns
from cmikeras._findings.vectors import sparse_vectors
from cmikeras._scan.predictions import Predictions

_FOLDS, _NETWORK_FOLDS = 3, 2
_MAX_CELLS = 10_000_000  # Of one fit's training rows.
_WIDE = 64  # An array with more columns is taken for embeddings.
_MAX_CATEGORY = 254  # scikit-learn's trees take no more.
_BATCH, _PASSES, _STEPS = 64, 8, (200, 1500)
_LATENT = 32

Fit = Callable[[np.ndarray, np.ndarray], np.ndarray]  # Trains on some rows, and predicts others.


def on_features(task: Task, embedded: np.ndarray | None, rows: np.ndarray) -> Predictions:
    """Trees for a table or a narrow array, and a linear model for texts and embeddings."""
    if text_columns(task):
        x, model = sparse_vectors(task), "a linear model of the terms"
        if embedded is not None:
            scaled = StandardScaler().fit_transform(embedded) / np.sqrt(embedded.shape[1])
            x, model = sparse.hstack([x, scaled], format="csr"), f"{model} and the embeddings"
        linear = Ridge() if task.is_numeric else LogisticRegression(C=3, max_iter=500, tol=1e-3)
        return _cross_predict(task, functools.partial(_fit, task, linear, x), rows, model)
    if embedded is None and (task.inputs.is_typed or task.inputs.x.shape[1] <= _WIDE):
        return _cross_predict(task, trees(task), rows, "boosted trees")
    x = whole(task.inputs.x) if embedded is None else embedded
    if task.is_numeric:
        linear = RidgeCV(np.logspace(0, 5, 11))
    else:
        linear = LogisticRegression(C=0.01, max_iter=500, tol=1e-3)
    fit = functools.partial(_fit, task, make_pipeline(StandardScaler(), linear), x)
    return _cross_predict(task, fit, rows, "a linear model of the embeddings")


def by_network(prepared: Task, encoder: Encoder, rows: np.ndarray) -> Predictions:
    """The network that `compare` would train, for a few passes."""
    fit = functools.partial(_fit_network, prepared, encoder)
    return _cross_predict(prepared, fit, rows, f"a network ({encoder.name})", _NETWORK_FOLDS)


def trees(task: Task, rounds: int = 100) -> Fit:
    """For a table without text, or an array of vectors."""
    if task.inputs.is_typed:
        columns = task.inputs.features
        x = np.column_stack([_tree_column(task.inputs.x[each.name], each.size) for each in columns])
        categories = [each.kind == "category" for each in columns for _ in range(each.size or 1)]
    else:
        x, categories = whole(task.inputs.x), None
    kind = HistGradientBoostingRegressor if task.is_numeric else HistGradientBoostingClassifier
    model = kind(
        max_iter=rounds,
        max_leaf_nodes=15,
        l2_regularization=1.0,
        categorical_features=categories,
        early_stopping=False,
        random_state=0,
    )
    return functools.partial(_fit, task, model, x)


def _tree_column(cells: pd.Series, size: int) -> np.ndarray:
    if size:
        return vector_matrix(cells, size)
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        return as_numbers(cells).astype("float32")
    codes = cells.cat.codes.to_numpy("int64") + 1
    commonest_first = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return commonest_first[codes].clip(max=_MAX_CATEGORY).astype("float32")


def _cross_predict(
    task: Task, fit: Fit, rows: np.ndarray, model: str, folds: int = _FOLDS
) -> Predictions:
    (truth,) = task.targets.values()
    shape = () if truth.classes is None else (len(truth.classes),)
    values = np.zeros((len(truth.values), *shape))
    # Dealing the subjects out class by class gives every fold the same mix of classes.
    lots, first, subject_of = np.unique(
        draw_lots(task, seed=0)[rows], return_index=True, return_inverse=True
    )
    order = np.lexsort((lots, next(iter(task.groups.labels.values()))[rows[first]]))
    fold_of = (np.argsort(order) % folds)[subject_of]
    for fold in np.unique(fold_of):
        unseen = rows[fold_of == fold]
        values[unseen] = fit(rows[fold_of != fold], unseen)
    return Predictions.of(task, values, model)


def _fit(
    task: Task, model: BaseEstimator, x: ArrayLike, train: np.ndarray, unseen: np.ndarray
) -> np.ndarray:
    (truth,) = task.targets.values()
    width = x.nnz / x.shape[0] if sparse.issparse(x) else x.shape[1]
    train = np.sort(np.random.default_rng(0).permutation(train)[: int(_MAX_CELLS / (width + 1))])
    fitted = clone(model).fit(x[train], truth.values[train])
    if truth.classes is None:
        return fitted.predict(x[unseen])
    chances = np.zeros((len(unseen), len(truth.classes)))
    chances[:, fitted.classes_] = fitted.predict_proba(x[unseen])[:, : len(fitted.classes_)]
    return chances


def _fit_network(task: Task, encoder: Encoder, train: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    (truth,) = task.targets.values()
    y, mean, spread = truth.values, 0.0, 1.0
    if truth.classes is None:
        mean, spread = y[train].mean(), y[train].std() or 1.0
        y, loss = (y - mean) / spread, keras.losses.MeanSquaredError()
    else:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    head = keras.layers.Dense(len(truth.classes or "1"), kernel_initializer="zeros")
    network = keras.Sequential([encoder.build(_LATENT, seed=0), head])
    steps = int(np.clip(_PASSES * len(train) // _BATCH, *_STEPS))
    rate = keras.optimizers.schedules.CosineDecay(encoder.learning_rate, steps)
    network.compile(keras.optimizers.Adam(rate), loss)
    for batch in np.random.default_rng(0).choice(train, (steps, _BATCH)):
        network.train_on_batch(Subset(task.inputs.x, batch)[np.arange(_BATCH)], y[batch])
    parts = [network(chunk, training=False) for chunk in chunks(Subset(task.inputs.x, unseen))]
    outputs = np.concatenate([keras.ops.convert_to_numpy(part) for part in parts], dtype="float64")
    return mean + spread * outputs[:, 0] if truth.classes is None else special.softmax(outputs, 1)
