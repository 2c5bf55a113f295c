"""`compare` with the user's own Pipeline, and with their own cure."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import cmikeras
from cmikeras._compare import methods
from cmikeras.estimators import JointClassifier

ROLES = {"target": "ripe", "nuisance": "colour", "cv": 2, "progress": False}
COLUMNS = make_column_transformer(
    (OneHotEncoder(), ["crate"]), (StandardScaler(), ["hue", "grams"])
)
PIPELINE = make_pipeline(COLUMNS, LogisticRegression())


@pytest.fixture(scope="module")
def fruit(draw_table):
    return draw_table(8000).assign(crate=["Wood", "Tin"] * 4000, id=range(8000))


@pytest.mark.parametrize("as_file", [False, True])
def test_a_pipeline_is_cured_and_comes_back_as_an_object(fruit, draw_table, tmp_path, as_file):
    fruit.to_csv(path := tmp_path / "fruit.csv", index=False)
    (out := tmp_path / "out").mkdir()
    (out / "model.keras").write_text("Of the report that is replaced.")
    data = path if as_file else fruit
    result = cmikeras.compare(data, estimator=PIPELINE, out=out, overwrite=True, **ROLES)
    worst = result.table.test_worst_group
    assert list(worst.index) == ["base", "balanced", "joint"] and result.recommended == "joint"
    assert worst["joint"] > max(0.75, worst["base"] + 0.1)
    assert result.model is None and not list(out.rglob("*.keras"))
    cure = pickle.loads(pickle.dumps(result.estimator))
    assert isinstance(cure[-1], JointClassifier) and not hasattr(PIPELINE[-1], "coef_")
    assert (cure.predict(data) == cure.predict(fruit.drop(columns=["ripe", "colour"]))).all()
    assert (cure.predict(data) == fruit.ripe)[
        (fruit.ripe == "yes") != (fruit.colour == "red")
    ].mean() > 0.75


def test_a_regressor_is_constrained(tmp_path):
    random = np.random.default_rng(0)
    town = random.integers(2, size=2000)
    price = random.normal(2 * town)
    table = pd.DataFrame({"a": random.normal(price), "b": random.normal(4 * town)})
    options = {"target": "price", "nuisance": "town", "out": tmp_path, "progress": False}
    result = cmikeras.compare(table.assign(price=price, town=town), estimator=Ridge(), **options)
    errors = result.table.error_reversed
    assert result.recommended == "constraint" and errors["constraint"] < 0.85 * errors["base"]
    assert np.corrcoef(result.estimator.predict(table), price)[0, 1] > 0.7


class Even(ClassifierMixin, BaseEstimator):
    """It keeps equally many rows of every group, and gives no probabilities."""

    def __init__(self, estimator=None):
        self.estimator = estimator

    def fit(self, x, y, *, nuisance):
        groups = pd.Series(range(len(y))).groupby([y, np.asarray(nuisance)])
        rows = groups.head(groups.size().min()).to_numpy()
        self.model_ = LogisticRegression().fit(x[rows], y[rows])
        return self

    def predict(self, x):
        return self.model_.predict(x)


def test_a_cure_of_your_own_gets_the_same_features_and_can_win(fruit, tmp_path):
    options = {"methods": ["base", ("$mine$", Even())], "encoder": "linear", "out": tmp_path}
    result = cmikeras.compare(fruit, **options, **ROLES)
    assert result.recommended == "$mine$" and result.model is None
    assert "Use $mine$." in result.report.read_text("utf-8")
    assert (result.estimator.predict(fruit) == fruit.ripe).mean() > 0.75


def test_a_built_in_cure_is_one_class_and_one_line(fruit, tmp_path, monkeypatch):
    monkeypatch.setitem(methods.FOR_CLASSES, "even", Even)
    options = {"methods": ["base", "even", "trees"], "encoder": "linear", "out": tmp_path}
    table = cmikeras.compare(fruit, **options, **ROLES).table
    assert table.verdict.tolist() == ["", "recommended", "reference"]
    assert (table.test_worst_group[1:] > table.test_worst_group["base"] + 0.1).all()


class Killable(LogisticRegression):
    def fit(self, x, y):
        LOG.append(len(x))
        if np.size(LOG) == 3:
            raise KeyboardInterrupt
        return super().fit(x, y)


class Log:
    """Its contents are no part of the code that names it."""

    def __array__(self, **_):
        return np.array(Log.__dict__["__entries__"])

    __entries__ = []  # noqa: RUF012
    append = __entries__.append


LOG = Log()


def test_a_killed_run_resumes_from_its_folds_but_not_for_other_settings(fruit, tmp_path):
    def run(**settings):
        options = ROLES | {"cv": 4, "methods": "base", "out": tmp_path, "overwrite": True}
        cmikeras.compare(fruit, estimator=Killable(**settings), ignore=["crate", "id"], **options)

    with pytest.raises(KeyboardInterrupt):
        run()
    run()
    assert np.asarray(LOG).tolist() == [6000] * 5 + [8000]
    run(C=0.5)
    assert np.size(LOG) == 11


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": Ridge()}, "must be a classifier, as 'ripe' was read as classes"),
        ({"estimator": SVC()}, "`predict_proba`"),
        ({"estimator": LogisticRegression}, "must be a scikit-learn estimator"),
        ({"estimator": PIPELINE, "methods": "cmi"}, "cannot wrap your `estimator`"),
        ({"estimator": PIPELINE, "encoder": "mlp"}, "do not apply to `estimator`"),
        ({"methods": [("joint", Even())]}, "a new name"),
        ({"methods": [Even()]}, r"\(name, estimator\) pairs"),
        ({"methods": "trees"}, "one whose model can be saved"),
        ({"costs": {"yes": 3}}, "each of the classes"),
    ],
)
def test_bad_models_are_refused_before_training(fruit, tmp_path, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cmikeras.compare(fruit, out=tmp_path / "out", **options, **ROLES)
    assert not (tmp_path / "out").exists()
