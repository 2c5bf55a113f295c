"""An ordinary model, trained quickly, and what it says of the user's: was that scored fairly?

Each row is predicted by a copy that did not see it.
"""

import dataclasses

import keras
import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cmikeras._core.types import ArrayLike
from cmikeras._data.columns import vector_matrix
from cmikeras._data.rows import Subset, chunks, whole
from cmikeras._data.task import Task
from cmikeras._encoders.choice import Encoder
from cmikeras._findings.candidate import target_codes
from cmikeras._findings.columns import as_numbers
from cmikeras._findings.terms import text_columns
from cmikeras._findings.vectors import sparse_vectors
from cmikeras._scan.ranking import Scored
from cmikeras._serving.outputs import Predictions

_FOLDS, _NETWORK_FOLDS = 3, 2
_MAX_CELLS = 10_000_000  # Of one fit's training rows.
_WIDE = 64  # An array with more columns is taken for embeddings.
_MAX_CATEGORY = 254  # scikit-learn's trees take no more.
_BATCH, _PASSES, _STEPS = 64, 8, (200, 1500)
_LATENT = 32

_NEARLY_PERFECT, _SOME_SKILL = 0.02, 0.9  # Of the loss of guessing.
_FAR_BETTER = 0.5  # Of the loss of our own model.
_CLEARLY_BETTER = 0.8  # Of the loss on the user's held-out rows.
_MIN_ROWS, _REFERENCE_ROWS, _REFERENCE_ROUNDS = 100, 6000, 40

Folds = list[tuple[np.ndarray, np.ndarray]]  # Training rows, and unseen ones.


def on_features(
    task: Task, embedded: np.ndarray | None, rows: np.ndarray
) -> tuple[np.ndarray, str]:
    """The outputs, and the model in words: trees for a table, and a linear one for the rest."""
    if embedded is None and _suits_trees(task):
        (model, x), name = _trees(task), "boosted trees"
    elif text_columns(task):
        x, name = sparse_vectors(task), "a linear model of the terms"
        if embedded is not None:
            scaled = StandardScaler().fit_transform(embedded) / np.sqrt(embedded.shape[1])
            x, name = sparse.hstack([x, scaled], format="csr"), f"{name} and the embeddings"
        model = Ridge() if task.is_numeric else LogisticRegression(C=3, max_iter=500, tol=1e-3)
    else:
        x = whole(task.inputs.x) if embedded is None else embedded
        name, classifier = (
            "a linear model of the embeddings",
            LogisticRegression(C=0.01, max_iter=500, tol=1e-3),
        )
        linear = RidgeCV(np.logspace(0, 5, 11)) if task.is_numeric else classifier
        model = make_pipeline(StandardScaler(), linear)
    return _cross_predict(task, model, x, _folds(task, rows, _FOLDS)), name


def on_both(task: Task, x: ArrayLike, rows: np.ndarray) -> tuple[np.ndarray, str]:
    """`x` holds embeddings and columns, each already in its own scale."""
    model = Ridge() if task.is_numeric else LogisticRegression(C=3, max_iter=500, tol=1e-3)
    outputs = _cross_predict(task, model, x, _folds(task, rows, _FOLDS))
    return outputs, "a linear model of the embeddings and the columns"


def by_network(task: Task, encoder: Encoder, rows: np.ndarray) -> tuple[np.ndarray, keras.Model]:
    """The outputs of the network that `compare` would train, after a few passes; and one copy."""
    (truth,) = task.targets.values()
    y, mean, spread = truth.values, 0.0, 1.0
    if truth.classes is None:
        mean, spread = y[rows].mean(), y[rows].std() or 1.0
        y, loss = (y - mean) / spread, keras.losses.MeanSquaredError()
    else:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    outputs = np.zeros((len(y), len(truth.classes or "1")))
    for train, unseen in _folds(task, rows, _NETWORK_FOLDS):
        head = keras.layers.Dense(outputs.shape[1], kernel_initializer="zeros")
        network = keras.Sequential([encoder.build(_LATENT, seed=0), head])
        steps = int(np.clip(_PASSES * len(train) // _BATCH, *_STEPS))
        rate = keras.optimizers.schedules.CosineDecay(encoder.learning_rate, steps)
        network.compile(keras.optimizers.Adam(rate), loss)
        for batch in np.random.default_rng(0).choice(train, (steps, _BATCH)):
            network.train_on_batch(whole(Subset(task.inputs.x, batch)), y[batch])
        parts = [network(chunk, training=False) for chunk in chunks(Subset(task.inputs.x, unseen))]
        outputs[unseen] = np.concatenate([keras.ops.convert_to_numpy(part) for part in parts])
    if truth.classes is None:
        return mean + spread * outputs[:, 0], network
    return special.softmax(outputs, axis=1), network


def unseen_rows(
    scored: Scored, rows: np.ndarray, parts: np.ndarray | None, notes: list[str]
) -> np.ndarray:
    """`rows`, less the training rows of the user's split if they were learned by heart."""
    is_training = np.zeros(len(rows), bool) if parts is None else parts[rows] == "train"
    seen, unseen = rows[is_training], rows[~is_training]
    if min(len(seen), len(unseen)) < _MIN_ROWS:
        return rows
    fewest = min(pd.Series(scored.codes[each]).value_counts().min() for each in (seen, unseen))
    ours, theirs = scored.loss(seen), scored.loss(unseen)
    if ours >= _CLEARLY_BETTER * theirs or theirs - ours <= 2 * np.sqrt(theirs / 2 / fewest):
        return rows
    notes.append(
        "The predictions are much better on the training rows of the split than on the others, "
        "so the model seems to have been trained on them. Only the others were scanned."
    )
    return unseen


def sign_of_memorising(task: Task, scored: Scored, rows: np.ndarray) -> str | None:
    """A model can learn its training rows by heart, unusual ones too, and then shows no leaning."""
    loss = scored.loss(rows)
    if loss < _NEARLY_PERFECT:
        return "nearly perfect"
    # Only on a table are small trees nearly as good as any model.
    if loss >= _FAR_BETTER * _SOME_SKILL or len(rows) < _MIN_ROWS or not _suits_trees(task):
        return None
    model, x = _trees(task, _REFERENCE_ROUNDS)
    some = np.random.default_rng(0).permutation(rows)[:_REFERENCE_ROWS]
    if pd.DataFrame(x[some]).duplicated().mean() > 0.5:
        return None  # These columns cannot tell the rows apart, so the model saw others.
    train, unseen = _folds(task, some, 2)[0]
    outputs = _cross_predict(task, model, x, [(train, unseen)])
    reference = dataclasses.replace(scored, predictions=Predictions.of(outputs)).loss(unseen)
    if reference < _SOME_SKILL and loss < _FAR_BETTER * reference - _NEARLY_PERFECT / 2:
        return "far better than those of boosted trees on rows that they did not see"
    return None


def _suits_trees(task: Task) -> bool:
    if task.inputs.is_typed:
        return not text_columns(task)
    return len(task.inputs.x.shape) == 2 and task.inputs.x.shape[1] <= _WIDE


def _trees(task: Task, rounds: int = 100) -> tuple[BaseEstimator, np.ndarray]:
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
    return model, x


def _tree_column(cells: pd.Series, size: int) -> np.ndarray:
    if size:
        return vector_matrix(cells, size)
    if not isinstance(cells.dtype, pd.CategoricalDtype):
        # The trees fail on a column that a fold has only gaps in, so a gap is the lowest number.
        return np.nan_to_num(as_numbers(cells), nan=-float(np.finfo("float32").max))
    codes = cells.cat.codes.to_numpy("int64") + 1
    commonest_first = np.argsort(np.argsort(-np.bincount(codes), kind="stable"))
    return commonest_first[codes].clip(max=_MAX_CATEGORY)


def _folds(task: Task, rows: np.ndarray, count: int) -> Folds:
    """A subject's rows stay together."""
    codes, subjects = target_codes(task)[rows], None
    kind = StratifiedKFold if pd.Series(codes).value_counts().min() >= count else KFold
    if task.subjects is not None and len(pd.unique(task.subjects[rows])) >= count:
        kind, subjects = GroupKFold, task.subjects[rows]
    folds = kind(count, shuffle=True, random_state=0).split(rows, codes, subjects)
    return [(rows[train], rows[unseen]) for train, unseen in folds]


def _cross_predict(task: Task, model: BaseEstimator, x: ArrayLike, folds: Folds) -> np.ndarray:
    """For all rows, with 0 where no fold has them as unseen."""
    (truth,) = task.targets.values()
    width = x.nnz / x.shape[0] if sparse.issparse(x) else x.shape[1]
    outputs = np.zeros((x.shape[0], len(truth.classes)) if truth.classes else x.shape[0])
    for train, unseen in folds:
        some = np.sort(np.random.default_rng(0).permutation(train)[: int(_MAX_CELLS / (width + 1))])
        fitted = clone(model).fit(x[some], truth.values[some])
        if truth.classes is None:
            outputs[unseen] = fitted.predict(x[unseen])
        else:
            chances = fitted.predict_proba(x[unseen])[:, : len(fitted.classes_)]
            outputs[np.ix_(unseen, fitted.classes_)] = chances
    return outputs
