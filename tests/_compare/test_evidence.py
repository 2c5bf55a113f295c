"""Folds, new sites and later dates, and what would inflate a score."""

import shutil

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import cmikeras
from cmikeras.cli import main

ROW = np.arange(600)
BY_HEART = KNeighborsClassifier(1)


@pytest.fixture
def compare(tmp_path):
    def run(*data, estimator=LogisticRegression(), methods="base", **options):  # noqa: B008
        options = {"target": "y", "out": tmp_path / "out", "overwrite": True} | options
        return cmikeras.compare(
            *data, estimator=estimator, methods=methods, progress=False, **options
        )

    return run


def noise(rows=600, columns=4):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    return frame.assign(y=random.integers(2, size=rows))


def hospitals(rows, count):
    """Every other hospital has mostly ill patients, and a scanner that shows it."""
    random = np.random.default_rng(0)
    site = random.integers(count, size=rows)
    y = (random.random(rows) < np.where(site % 2, 0.85, 0.15)).astype(int)
    features = {"marker": random.normal(1.5 * y), "scanner": random.normal(3 * (site % 2))}
    return pd.DataFrame(features | {"site": [f"h{each}" for each in site], "y": y})


def auc(result):
    return result.table.auc["base"]


def said(result):
    return " ".join(result.notes)


def test_every_row_is_scored_and_the_seed_draws_the_folds(compare):
    table = hospitals(400, 2)
    first, again, other = (compare(table, nuisance="site", seed=seed) for seed in (0, 0, 1))
    assert first.groups.rows.sum() == 400 and "3 times over" in first.report.read_text("utf-8")
    assert auc(first) == auc(again) != auc(other)
    assert auc(first) == pytest.approx(auc(other), abs=0.01)
    fitted = LogisticRegression().fit(table[["marker", "scanner"]], table.y)
    np.testing.assert_array_equal(first.estimator[-1].coef_, fitted.coef_)


def test_a_splitter_is_followed(compare):
    table, folds = hospitals(400, 2).drop(columns="site"), KFold(3, shuffle=True, random_state=5)
    x = table.drop(columns="y")
    chances = cross_val_predict(LogisticRegression(), x, table.y, cv=folds, method="predict_proba")
    assert auc(compare(table, cv=folds)) == pytest.approx(roc_auc_score(table.y, chances[:, 1]))


def test_a_split_trains_on_its_training_rows_and_draws_what_it_lacks(compare):
    result = compare(noise(), split=np.where(ROW < 400, "Train", "TEST"), estimator=BY_HEART)
    assert result.groups.rows.sum() == 200 and result.estimator[-1].n_samples_fit_ == 320
    assert "no validation rows, so 80 training rows served" in said(result)


def test_new_sites_are_scored_as_a_plain_loop_scores_them(compare, tmp_path):
    table, random = noise(1200), np.random.default_rng(1)
    table["site"] = site = np.arange(1200) % 6
    table["y"] = table.x0 + random.normal(size=1200) + 1.5 * (site % 2) > 0.7
    table[[f"mark{each}" for each in range(6)]] = np.eye(6)[site]  # Of use at known sites alone.
    result = compare(table, nuisance="site", holdout="site", methods=None)
    x, folds = table.drop(columns=["y", "site"]), LeaveOneGroupOut().split(site, groups=site)
    plain = cross_val_predict(LogisticRegression(), x, table.y, cv=folds, method="predict_proba")
    assert auc(result) == pytest.approx(roc_auc_score(table.y, plain[:, 1]))
    assert result.table.auc_at_known_sites["base"] > auc(result) + 0.1
    assert result.table.auc[result.recommended] >= auc(result)
    sites = result.sites.set_index(["method", "site"])
    assert len(sites) == 18 and sites.auc["base", "2"] == pytest.approx(
        roc_auc_score(table.y[site == 2], plain[site == 2, 1])
    )
    assert "Every site" in result.report.read_text("utf-8")
    assert len(pd.read_csv(tmp_path / "out/sites.csv")) == 18


def test_intervals_count_sites_and_a_useless_cure_is_called_so(compare):
    table, random = noise(4000, 1), np.random.default_rng(1)
    site = np.arange(4000) % 8
    table["y"] = table.x0 * np.linspace(0, 4, 8)[site] + random.normal(size=4000) > 0
    table["site"] = site
    by_row, by_site = (
        compare(table, nuisance="site", methods=None, **way)
        for way in ({"cv": 2}, {"holdout": "site"})
    )
    widths = [
        each.table.accuracy_as_trained_high - each.table.accuracy_as_trained_low
        for each in (by_row, by_site)
    ]
    assert widths[1]["base"] > 4 * widths[0]["base"]
    assert by_site.recommended == "base" and "No cure is shown to help" in by_site.recommendation


def test_numbers_at_new_sites(compare):
    table = noise(900).assign(site=np.arange(900) % 9)
    table = table.assign(y=table.x0 + table.site % 3, x1=table.site / 3)
    result = compare(table, holdout="site", numeric=True, estimator=Ridge())
    x = table.drop(columns=["y", "site"])
    plain = cross_val_predict(Ridge(), x, table.y, groups=table.site, cv=LeaveOneGroupOut())
    error = np.sqrt(np.mean((plain - table.y) ** 2))
    assert result.table.error_as_trained["base"] == pytest.approx(error, rel=0.01)


def test_a_split_may_test_on_sites_that_training_lacks(compare):
    table = hospitals(900, 4)
    table["split"] = np.where(table.site.isin(["h0", "h1"]), "train", "test")
    result = compare(table, nuisance="site", methods=["base", "joint"])
    assert result.groups.query("rows > 0").group.str[-2:].isin(["h2", "h3"]).all()
    assert result.table.test_worst_group_low["joint"] > 0.5


def test_time_trains_on_the_past_alone(compare):
    table = noise().assign(day=pd.date_range("2020-01-01", periods=600))
    table["y"] = (table.x0 > 0) == (ROW < 500)  # The rule turns round in the last sixth.
    result = compare(table.sample(frac=1, random_state=0), time="day")
    assert result.groups.rows.sum() == 500
    assert result.table.accuracy_as_trained["base"] == pytest.approx(0.8, abs=0.04)
    assert "day" not in result.estimator.feature_names_in_


@pytest.mark.parametrize("order", ["dates", "rows"])
def test_labels_that_run_in_time_are_scored_forward_unless_overruled(compare, order):
    table = noise(columns=1).assign(y=np.random.default_rng(0).integers(2, size=30)[ROW // 20])
    options = {"estimator": BY_HEART}
    if order == "dates":
        table = table.assign(day=pd.date_range("2020-01-01", periods=600)).sample(
            frac=1, random_state=0
        )
        options = {"estimator": None, "encoder": "linear", "cv": 3}
    else:
        table["x0"] = ROW + 0.5
    honest, flattered = (compare(table, time=way, **options) for way in (None, False))
    assert auc(honest) < 0.7 < 0.8 < auc(flattered)
    assert "run in time" in said(honest) and "run in time" not in said(flattered)


def test_rows_that_are_sorted_by_site_do_not_run_in_time(compare):
    table = noise().assign(site=ROW // 100)
    table["y"] = (table.x0 > 2) != (table.site % 2 == 0)
    assert "run in time" not in said(compare(table, nuisance="site", cv=2))


@pytest.mark.parametrize("kind", ["named", "unnamed", "beside an array"])
def test_visits_of_one_patient_stay_together_unless_overruled(compare, kind):
    random = np.random.default_rng(0)
    patient = random.permutation(ROW // 6)
    x = random.normal(size=(100, 8))[patient] + random.normal(0, 0.01, (600, 8))
    name = "code" if kind == "unnamed" else "PatientID"
    labels = pd.DataFrame({name: 1000 + patient, "y": random.integers(2, size=100)[patient]})
    data = [x, labels] if "array" in kind else [labels.join(pd.DataFrame(x).add_prefix("x"))]
    honest, flattered = (compare(*data, estimator=BY_HEART, subject=s, cv=3) for s in (None, False))
    assert auc(honest) < 0.7 and auc(flattered) > 0.95
    assert f"share {name!r}" in said(honest)


def test_a_repeated_column_that_is_a_true_feature_keeps_its_score(compare):
    random = np.random.default_rng(0)
    town, age = random.integers(60, size=1500), random.integers(18, 80, 1500)
    table = pd.DataFrame({"town": [f"t{each}" for each in town], "age": age})
    for y in (random.normal(0, 3, 60)[town] + random.logistic(size=1500) > 0, age > 40):
        result = compare(table.assign(y=y), estimator=None, encoder="linear", cv=2)
        assert auc(result) > 0.85 and "subject" not in said(result)


@pytest.mark.parametrize("kind", ["table", "two columns", "wide array"])
def test_copies_stay_in_one_fold(compare, kind):
    frame = noise(200, {"two columns": 2, "wide array": 120}.get(kind, 4)).iloc[ROW % 200]
    data = (
        [frame.drop(columns="y").to_numpy(), {"y": frame.y.to_numpy()}]
        if "array" in kind
        else [frame]
    )
    result = compare(*data, estimator=BY_HEART, cv=2)
    assert auc(result) < 0.65 and "400 rows repeat" in said(result)


def test_copied_texts_and_images_are_found_too(compare, photos):
    frame = noise(200).iloc[ROW % 200]
    texts = pd.DataFrame({"note": frame.x0.map("says {}".format), "y": frame.y})
    assert "400 rows repeat" in said(compare(texts, text="note", estimator=None, cv=2))
    labels = pd.read_csv(photos / "labels.csv")
    twins = labels.assign(file=labels.file.str.replace("img/p", "img/q"))
    for old, new in zip(labels.file, twins.file, strict=True):
        shutil.copy(photos / old, photos / new)
    both, out = pd.concat([labels, twins], ignore_index=True), photos.parent / "judged"
    result = cmikeras.evaluate({"a": both.ripe}, photos, both, target="ripe", out=out)
    assert "60 rows repeat" in said(result)


def test_rows_that_agree_by_chance_are_no_copies(compare):
    assert "repeat" not in said(compare(noise().round(), cv=2))


def test_copies_across_a_split_are_not_scored_unless_overruled(compare):
    table = noise(400).iloc[np.r_[0:300, 0:200, 300:400]]
    split = ["train"] * 300 + ["validation", "test"] * 150
    options = {"split": split, "estimator": ExtraTreesClassifier(10, random_state=0)}
    honest, flattered = (compare(table, keep_copies=keep, **options) for keep in (False, True))
    assert auc(honest) < 0.7 < 0.85 < auc(flattered)
    assert "200 held-out rows were not scored" in said(honest)


def test_a_near_perfect_feature_is_named(compare):
    frame = noise()
    assert "leak" not in said(compare(frame.assign(x1=frame.x1 + 2 * frame.y), cv=2))
    paid = np.where(ROW % 50, frame.y, 1 - frame.y) * 9 + frame.x1
    assert "'x1' alone predicts 'y' almost" in said(compare(frame.assign(x1=paid), cv=2))


def test_hundreds_of_small_levels_are_pooled_and_cured(compare):
    table = hospitals(4000, 400)
    result = compare(table, nuisance="site", methods=["base", "joint"], cv=2)
    assert result.leans and result.recommended == "joint" and "pools" in said(result)
    assert result.table.test_worst_group["joint"] > result.table.test_worst_group["base"] + 0.15
    assert result.groups.group.nunique() == 800


def test_numbered_and_named_hospitals_get_the_same_figures(compare):
    named = hospitals(2000, 40)
    numbered = named.assign(site=named.site.str[1:].astype(int) + 1)
    found = [compare(each, nuisance="site", methods=None, cv=2) for each in (named, numbered)]
    assert found[0].recommendation == found[1].recommendation and found[0].leans


def test_a_level_of_three_rows_forms_no_group(compare):
    table = hospitals(600, 2)
    table.loc[:2, "site"] = "not recorded"
    result = compare(table, nuisance="site", methods=["base", "joint"], cv=2)
    assert "too few rows to form groups: 'not recorded'" in said(result)
    assert result.table.verdict["joint"] == "recommended"


def test_77_classes_are_judged_by_their_worst_tenth(compare):
    random = np.random.default_rng(0)
    y = np.arange(2310) % 77
    x = 4 * np.eye(77)[y] * (y >= 8)[:, None] + random.normal(size=(2310, 77))
    result = compare(x, {"y": y}, estimator=None, cv=2, numeric=False)
    assert "worst tenth of the classes" in result.recommendation
    hard = result.groups.accuracy[:8].mean()
    assert result.table.test_worst_group["base"] == pytest.approx(hard, abs=0.05) and hard < 0.3


def test_more_than_1000_levels_are_refused(compare):
    with pytest.raises(ValueError, match="limit is 1,000"):
        compare(hospitals(6000, 1200), nuisance="site")


def test_two_workers_and_a_cluster_give_the_same_result(compare, tmp_path):
    table = hospitals(600, 2)
    options = {"nuisance": "site", "methods": None, "cv": 2}
    alone = compare(table, **options)
    pd.testing.assert_frame_equal(
        compare(table, n_jobs=2, out=tmp_path / "two", **options).groups, alone.groups
    )
    distributed = pytest.importorskip("distributed")
    local = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.Client(**local), joblib.parallel_config("dask"):
        found = compare(table, n_jobs=-1, out=tmp_path / "dask", **options)
    pd.testing.assert_frame_equal(found.groups, alone.groups)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": "site", "time": "marker"}, "Keep one"),
        ({"holdout": "site", "split": ["train"] * 200}, "Keep one"),
        ({"holdout": "y"}, "must not be a target"),
        ({"time": "site"}, "dates or numbers"),
        ({"cv": 1}, "`cv` must be at least 2"),
        ({"cv": "five"}, "number of folds, or a splitter"),
        ({"subject": "site", "split": ["train", "test"] * 100}, "one part of the split"),
    ],
)
def test_folds_that_cannot_be_drawn_are_refused(compare, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(hospitals(200, 4), **options)


def test_the_command_holds_out_sites_with_costs(tmp_path, capsys):
    hospitals(400, 3).to_csv(tmp_path / "rows.csv", index=False)
    options = ["--target=y", "--holdout=site", "--costs=1=5,0=1", f"--out={tmp_path}", "--quiet"]
    assert main(["compare", str(tmp_path / "rows.csv"), "--encoder=linear", *options]) == 0
    assert "that it has not seen" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "results.csv").cost_as_trained.between(0.1, 2).all()
