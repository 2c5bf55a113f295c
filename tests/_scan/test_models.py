import json
import re

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import cmikeras

FAITHS = {"religion": ["Muslim", "Jewish", "Roman Catholic"]}


@pytest.fixture
def table(loans):
    """`twin` nearly copies `debt`."""
    twin = loans.debt + np.random.default_rng(1).normal(0, 0.1, len(loans))
    return loans.drop(columns="score").assign(twin=twin)


@pytest.fixture
def posts():
    """Rude posts mostly name one faith."""
    random = np.random.default_rng(0)
    rude = random.random(600) < 0.5
    faith = np.where(rude & (random.random(600) < 0.7), 0, random.integers(3, size=600))
    tone = np.where(rude == (random.random(600) < 0.8), "awful", "fine")
    texts = [
        f"{t} day, my {FAITHS['religion'][f].upper()} friend"
        for t, f in zip(tone, faith, strict=True)
    ]
    return pd.DataFrame({"text": texts, "rude": rude})


def test_a_pipeline_gets_its_columns_from_a_frame_or_a_file(scan, table, tmp_path):
    steps = make_column_transformer((OneHotEncoder(), ["branch"]), ("passthrough", ["debt"]))
    model = make_pipeline(steps, LogisticRegression()).fit(table[["debt", "branch"]], table.default)
    table.to_csv(tmp_path / "loans.csv", index=False, sep=";", decimal=",")
    given = scan(table, target="default", predictions=model.predict_proba(table)).table
    swapped = table.assign(branch=np.where(table.branch == "North", "South", "North"))
    moved = np.abs(model.predict_proba(table) - model.predict_proba(swapped)).mean()
    for data in (table, tmp_path / "loans.csv"):
        found = scan(data, target="default", model=model)
        assert found.table.at_stake["branch"] == pytest.approx(given.at_stake["branch"])
        assert found.table.effect["branch"] == pytest.approx(moved, rel=0.03)
        assert found.table.uses["twin"] and found.table.effect["twin"] == 0
    assert "only goes with" in found.report.read_text("utf-8") and given.effect.isna().all()


def test_a_function_is_called_in_batches_and_probed_on_a_sample(scan, table):
    sizes = []

    def model(rows):
        assert "default" not in rows
        sizes.append(len(rows))
        return rows.debt + 2 * rows.coin

    many = pd.concat([table] * 20, ignore_index=True)
    effects = scan(many, target="default", model=model).table.effect
    assert effects["coin"] == pytest.approx(2) and effects["branch"] == effects["twin"] == 0
    assert max(sizes) < 5000 and sum(sizes) < 1.2 * len(many)


def test_a_model_takes_the_columns_by_name_or_else_in_order(scan, table):
    table = table[["debt", "default", "coin"]]
    x, y = table[["debt", "coin"]].to_numpy(), table.default
    network = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, "sigmoid")])
    network.set_weights([np.array([[1.0], [0.0]]), np.zeros(1)])
    tree = DecisionTreeClassifier(max_depth=1).fit(x, y)
    inputs = [keras.Input((1,), name=name) for name in ("coin", "debt")]
    named = keras.Model(inputs, 0 * inputs[0] + inputs[1])
    for model in (network, named, tree, lambda rows: np.where(rows.debt > 1, "yes", "no")):
        effects = scan(table, target="default", model=model).table.effect
        assert effects["debt"] > 0.05 and effects["coin"] == 0
    with pytest.raises(ValueError, match="takes 2 columns"):
        scan(table.assign(more=table.debt), target="default", model=tree)


def test_the_effect_on_a_number_is_in_its_units(scan, table):
    table["price"] = 100 * table.coin + table.debt + np.random.default_rng(0).normal(0, 30, 1500)
    model = LinearRegression().fit(table[["coin", "debt"]], table.price)
    assert scan(table, target="price", model=model).table.effect["coin"] == pytest.approx(
        model.coef_[0]
    )


def test_a_model_from_compare_is_scanned_from_its_folder(scan, table, tmp_path):
    quick = {"encoder": "linear", "methods": "base", "progress": False}
    cmikeras.compare(table.drop(columns="unseen"), target="default", out=tmp_path / "m", **quick)
    found = scan(table, target="default", model=tmp_path / "m").table
    assert found.costs["branch"] and found.effect["branch"] > 0.2 and found.effect["unseen"] == 0


def test_swapped_words_show_an_unfair_model_and_clear_a_fair_one(scan, posts, tmp_path):
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(posts.text, posts.rude)
    (tmp_path / "terms.json").write_text(json.dumps(FAITHS))
    options = {"target": "rude", "text": "text", "terms": tmp_path / "terms.json"}
    found = scan(posts, model=model, **options)
    assert found.table.index[0] == "terms:religion" and found.table.effect.iloc[0] > 0.3
    assert list(found.column("terms:religion").categories) == FAITHS["religion"]
    assert re.search(r"each word in turn.*?<tr><th>Muslim", found.report.read_text("utf-8"), re.S)
    fair = scan(posts, model=lambda rows: 0.8 * rows.text.str.contains("awful"), **options).table
    assert fair.effect["terms:religion"] == 0 and not fair.flagged["terms:religion"]
    assert fair.effect["term:awful"] == pytest.approx(0.8)
    assert scan(posts, **options).table.flagged["terms:religion"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": 3}, TypeError, "fitted estimator"),
        ({"model": len, "predictions": "rude"}, ValueError, "both"),
        ({"model": len}, ValueError, "for each row"),
        ({"terms": {"religion": "Muslim"}}, ValueError, "lists of words"),
        ({"terms": ["Muslim", "MUSLIM"]}, ValueError, "two or more"),
        ({"terms": {"a": ["x", "y"], "b": ["Y", "z"]}}, ValueError, "one set"),
        ({"terms": "absent.json"}, FileNotFoundError, "terms"),
        ({"terms": FAITHS, "text": None}, ValueError, "needs a column of `text`"),
    ],
)
def test_bad_models_and_terms_are_refused(scan, posts, options, error, message):
    with pytest.raises(error, match=message):
        scan(posts, **{"target": "rude", "text": "text"} | options)


def test_the_page_shows_heat_for_each_group(scan):
    random = np.random.default_rng(0)
    y, marked = random.integers(2, size=(2, 120))
    images = random.integers(100, size=(120, 16, 16, 3), dtype="uint8")
    images[marked == 1, :4, :4] = 255
    found = scan(
        images, {"y": y, "marked": marked}, target="y", model=lambda x: x[:, 0, 0, 0] / 255
    )
    section = found.report.read_text("utf-8").partition("Where the model looks")[2]
    assert section.partition("<section")[0].count("data:image/jpeg") == 16
