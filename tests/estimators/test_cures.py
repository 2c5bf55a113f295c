"""The cures that wrap a user's own model."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from cmikeras.estimators import (
    ConstrainedRegressor,
    JointClassifier,
    ReweightedClassifier,
    ReweightedRegressor,
    ThresholdClassifier,
)

BEST = 0.84  # The worst group's accuracy from the marker alone.


def patients(rows=6000, *, ill=0.3, agree=0.9, classes=2, seed=0):
    """Each class has a marker, and each site a scanner. Most patients are at their class's site."""
    random = np.random.default_rng(seed)
    y = random.choice(classes, rows, p=[1 - ill, ill] if classes == 2 else None)
    site = np.where(
        random.random(rows) < agree, y, (y + random.integers(1, classes, rows)) % classes
    )
    marks = np.eye(classes)[:, 1:]
    return random.normal(np.hstack([2 * marks[y], 2 * marks[site]])), y, site


def worst_group(model, classes=2, form=np.asarray):
    x, y, site = patients(8000, agree=0.5, classes=classes, seed=1)
    return pd.Series(model.predict(form(x)) == y).groupby([y, site]).mean().min()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wraps", [False, True], ids=["default", "wrapped"])
@pytest.mark.parametrize(
    "cure",
    [
        JointClassifier,
        ReweightedClassifier,
        ThresholdClassifier,
        ReweightedRegressor,
        ConstrainedRegressor,
    ],
)
def test_scikit_learns_own_checks_pass(cure, wraps):
    inner = LogisticRegression() if "Classifier" in cure.__name__ else Ridge()
    check_estimator(cure(inner if wraps else None))


@pytest.mark.parametrize(
    "cure",
    [
        JointClassifier(),
        JointClassifier(LinearDiscriminantAnalysis()),  # It takes no weights.
        JointClassifier(
            HistGradientBoostingClassifier(max_iter=30, max_depth=3, monotonic_cst=[1, 0])
        ),
        ReweightedClassifier(),
        ReweightedClassifier(make_pipeline(StandardScaler(), LogisticRegression())),
    ],
    ids=repr,
)
def test_a_cure_nears_the_best_worst_group_with_true_probabilities(cure):
    x, y, site = patients()
    assert worst_group(LogisticRegression().fit(x, y)) < 0.55
    assert worst_group(cure.fit(x, y, nuisance=site)) > BEST - 0.06
    x, y, _ = patients(20_000, agree=0.5, seed=2)  # No link, and the classes as in training.
    chances = cure.predict_proba(x)[:, 1]
    assert np.abs(np.bincount((chances * 5).astype(int), chances - y)).sum() / len(y) < 0.04


def test_a_tuned_threshold_leaves_the_ranking_and_so_the_leaning():
    x, y, site = patients(ill=0.1)
    plain, tuned = LogisticRegression().fit(x, y), ThresholdClassifier(LogisticRegression())
    tuned.fit(x, y, nuisance=site)
    ranks = [pd.Series(each.predict_proba(x)[:, 1]) for each in (plain, tuned)]
    assert ranks[0].corr(ranks[1], "spearman") > 0.9999
    assert worst_group(plain) + 0.1 < worst_group(tuned) < BEST - 0.15


def test_one_rule_decides_for_everybody_unless_the_groups_are_evened_out():
    x, y, site = patients(20_000)
    x[:, 0] += y * site  # The marker shows more plainly at one site.
    one, each = (JointClassifier(even_out=on).fit(x, y, nuisance=site) for on in (False, True))
    np.testing.assert_array_equal(one.predict_proba(x), each.predict_proba(x))
    chances = one.predict_proba(x)[:, 1]
    for model, is_one_rule in ((one, True), (each, False)):
        decided = model.predict(x) == 1
        assert (chances[decided].min() >= chances[~decided].max()) == is_one_rule
    worst = [pd.Series(m.predict(x) == y).groupby([y, site]).mean().min() for m in (one, each)]
    assert worst[1] >= worst[0] - 0.005


def test_costs_give_the_textbook_threshold_and_leave_the_probabilities():
    x, y, site = patients()
    y = np.array(["well", "ill"])[y]
    cure = JointClassifier(costs={"ill": 5, "well": 1}).fit(x, y, nuisance=site)
    chances = cure.predict_proba(x)
    np.testing.assert_array_equal(cure.predict(x) == "ill", chances[:, 0] > 1 / 6)
    np.testing.assert_array_equal(
        chances, JointClassifier().fit(x, y, nuisance=site).predict_proba(x)
    )


def as_frame(x):
    return pd.DataFrame({"marker": x[:, 0], "scanner": x[:, 1].round().clip(-1, 3).astype(str)})


@pytest.mark.parametrize("cure", [JointClassifier, ReweightedClassifier])
def test_a_pipeline_gets_its_dataframe_in_a_search(cure):
    x, y, site = patients(3000)
    columns = make_column_transformer((OneHotEncoder(), ["scanner"]), remainder="passthrough")
    name = "estimator__logisticregression__C"
    search = GridSearchCV(
        cure(make_pipeline(columns, LogisticRegression())),
        {name: [1e-9, 1]},
        cv=2,
        scoring="neg_log_loss",
    )
    search.fit(as_frame(x), y, nuisance=site)
    assert worst_group(search, form=as_frame) > BEST - 0.08
    with sklearn.config_context(enable_metadata_routing=True):
        search.set_params(param_grid={name: [1]}).fit(as_frame(x), y, nuisance=site)
    assert worst_group(search, form=as_frame) > BEST - 0.08


@pytest.mark.parametrize("estimator", [None, LogisticRegression()], ids=repr)
@pytest.mark.parametrize("kind", ["gaps", "several", "amounts", "codes", "sparse", "frame"])
def test_every_kind_of_nuisance_and_input(estimator, kind):
    x, y, site = patients()
    random = np.random.default_rng(3)
    nuisance = {
        "gaps": np.where(random.random(len(y)) < 0.6, None, np.array(["n", "s"])[site]),
        "several": pd.DataFrame({"coin": random.integers(3, size=len(y)), "site": site}),
        "amounts": 40 + 30 * site + random.normal(size=len(y)),
        "codes": 2 * random.integers(1, 150, len(y)) + site,
    }.get(kind, site)
    form = {"sparse": sparse.csr_matrix, "frame": pd.DataFrame}.get(kind, np.asarray)
    cure = JointClassifier(estimator).fit(form(x), y, nuisance=nuisance)
    assert worst_group(cure, form=form) > BEST - 0.09


@pytest.mark.parametrize("estimator", [None, LogisticRegression()], ids=repr)
def test_many_classes(estimator):
    x, y, site = patients(9000, agree=0.7, classes=4)
    cure = JointClassifier(estimator).fit(x, y, nuisance=site)
    assert worst_group(cure, 4) > worst_group(LogisticRegression().fit(x, y), 4) + 0.15


@pytest.mark.parametrize(
    ("cure", "left"),
    [
        (ConstrainedRegressor(), 0.1),
        (ConstrainedRegressor(KNeighborsRegressor(200)), 0.2),  # It takes no weights.
        (ReweightedRegressor(), 0.4),
        (ReweightedRegressor(make_pipeline(StandardScaler(), Ridge())), 0.4),
    ],
    ids=repr,
)
def test_a_regressor_stops_following_the_nuisance(cure, left):
    random = np.random.default_rng(0)
    town = random.integers(2, size=6000)
    price = 1e6 * random.normal(town)
    x = random.normal(np.column_stack([price / 1e6, 4 * town]))
    both_towns = np.array([[0.5, 0], [0.5, 4]])
    gap = np.ptp(Ridge().fit(x, price).predict(both_towns))
    cure.fit(x, price, nuisance=np.array(["a", "b"])[town])
    assert np.ptp(cure.predict(both_towns)) < left * gap
    assert cure.score(x, price) > 0.45


class Counted(ClassifierMixin, BaseEstimator):
    rows = []  # noqa: RUF012

    def fit(self, x, y):
        self.rows.append(len(x))
        self.model_ = LogisticRegression().fit(x, y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, x):
        return self.model_.predict_proba(x)


def test_a_wrapped_fit_costs_four_passes_and_keeps_no_row():
    sizes = []
    for rows in (600, 6000):
        x, y, site = patients(rows)
        Counted.rows.clear()
        sizes.append(len(pickle.dumps(JointClassifier(Counted()).fit(x, y, nuisance=site))))
        assert (len(Counted.rows), sum(Counted.rows)) == (6, 4 * rows)
    assert sizes[1] < sizes[0] + 100


@pytest.mark.parametrize(
    ("cure", "nuisance", "error", "message"),
    [
        (JointClassifier(LinearSVC()), None, TypeError, "`predict_proba`"),
        (ReweightedClassifier(LinearDiscriminantAnalysis()), None, TypeError, "need no weights"),
        (JointClassifier(), "site", TypeError, "a value for each row"),
        (JointClassifier(), [0, 1], ValueError, "a row for each of the 200"),
        (JointClassifier(costs={0: 1}), None, ValueError, "each of the classes"),
        (JointClassifier(costs={0: 1, 1: 2}, even_out=True), None, ValueError, "Keep one"),
    ],
)
def test_bad_input_is_named(cure, nuisance, error, message):
    x, y, _ = patients(200)
    with pytest.raises(error, match=message):
        cure.fit(x, y, nuisance=nuisance)


def test_they_need_no_tensorflow_and_keras_still_finds_our_layers(fixtures):
    program = f"""
import sys, numpy as np
from cmikeras import estimators
x = np.random.default_rng(0).normal(size=(200, 2))
estimators.JointClassifier().fit(x, x[:, 0] > 0, nuisance=x[:, 1] > 0).predict(x)
estimators.ConstrainedRegressor().fit(x, x[:, 0], nuisance=x[:, 1]).predict(x)
assert not {{"keras", "tensorflow"}} & set(sys.modules)
import keras
announced = {{name for name in keras.saving.get_custom_objects() if "cmikeras" in name}}
keras.saving.load_model({str(fixtures / "subspace_model.keras")!r})
import cmikeras.layers
assert announced == {{name for name in keras.saving.get_custom_objects() if "cmikeras" in name}}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
