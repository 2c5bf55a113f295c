"""Tables with words, dates, gaps and text, from `compare` to `predict` and `export`."""

import warnings

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import cmikeras
from cmikeras._data.columns import Column
from cmikeras._features.graph import Graph
from cmikeras._features.preprocessor import Preprocessor
from cmikeras._serving.model_file import read_model

FEATURES = ["dose", "<b>street</b>", "note"]


def draw(rows, seed):
    """Each of a band of doses, a gap, a street and a pair of words is enough for a yes."""
    generator = np.random.default_rng(seed)
    cause = generator.integers(8, size=rows)
    dose = generator.choice([0.0, 6.0], rows) + 4 * generator.random(rows)
    dose = np.where(cause == 0, 4.5 + generator.random(rows), dose)
    street = generator.choice(["Rue Haute", "High St"], rows)
    return pd.DataFrame(
        {
            "dose": np.where(cause == 1, np.nan, dose),
            "<b>street</b>": np.where(cause == 2, "Hauptstraße", street),
            "note": np.where(cause == 3, "Cold soup, warm staff", "Warm soup, cold staff"),
            "yes": cause < 4,
            "site": generator.choice(["a", "b"], rows),
        }
    )


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    quick = {"methods": ["logits"], "seeds": 1, "steps": 300, "learning_rate": 0.01}
    out = tmp_path_factory.mktemp("typed")
    return cmikeras.compare(
        draw(1500, 0), target="yes", nuisance="site", text="note", out=out, progress=False, **quick
    )


def test_every_kind_of_column_is_learned_from(result):
    new = draw(400, 1)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert (cmikeras.predict(result.model, new[FEATURES]).yes == new.yes).mean() > 0.97


def test_the_report_gives_each_columns_use_as_text(result):
    page = result.report.read_text(encoding="utf-8").partition("Your columns")[2]
    assert "<th>Feature: category</th><td>&lt;b&gt;street&lt;/b&gt;</td>" in page
    assert "<th>Nuisance</th><td>site</td>" in page


def test_the_export_answers_as_predict_does_even_for_gaps_and_unseen_words(result, tmp_path):
    rows = [[5.0, "Nowhere", "Novel words"], [np.nan, "", ""], [1.0, " HAUPTSTRASSE", "soup"]]
    new = pd.DataFrame([*rows, [1.0, "high st", "SOUP cold!"]], columns=FEATURES)
    expected = cmikeras.predict(result.model, new, probabilities=True).yes_probability_True
    served = tf.saved_model.load(cmikeras.export(result.model, tmp_path / "serving"))
    outputs = served.serve({name: tf.constant(new[name].tolist()) for name in FEATURES})
    np.testing.assert_allclose(outputs["yes_probabilities"][:, 1], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dose": 5000.0}, r"'dose' in 20 of 20 rows spans 5000 to 5000, against 0\.\d+ to"),
        ({"<b>street</b>": "Elsewhere"}, "unknown category in 20 rows"),
    ],
)
def test_predict_warns_of_rows_unlike_those_of_training(result, change, message):
    with pytest.warns(UserWarning, match=message):
        cmikeras.predict(result.model, draw(20, 2).assign(**change))


def test_the_preprocessor_knows_only_the_training_rows():
    frame = pd.DataFrame({"x": [1, 3, 1000, np.nan], "kind": pd.Categorical(list("aabb"))})
    columns = [Column("x", "number"), Column("kind", "category")]
    fitted = Preprocessor.fit(frame, columns, np.tile([0, 1], 5))
    assert fitted.transform(frame, progress=False).tolist() == [[1, 1], [3, 1], [1000, 0], [2, 0]]


def test_tensorflow_prepares_dates_and_texts_as_numpy_does():
    dates = ["2024-02-29", "1969-12-31 18:00:00", "", "2100-03-01T06:30"]
    texts = ["Café, CAFE\u0301 don't", "很好吃。不好", "", "a b c d e f g\na-b 👍 ﬁne"]
    frame = pd.DataFrame({"day": np.array(dates, "datetime64[s]"), "note": texts})
    columns = [Column("day", "date"), Column("note", "text")]
    fitted = Preprocessor.fit(frame, columns, np.tile(np.arange(4), 5))
    x, serving = fitted.transform(frame, progress=False), fitted.in_graph(Graph())
    assert x[:2, 2].tolist() == [3, 2]  # A Thursday and a Wednesday.
    assert {"a f", "好 很", "café dont".replace("é", "e\u0301")} <= {*fitted.features[1].vocabulary}
    assert "a g" not in fitted.features[1].vocabulary
    raw = {"day": tf.constant(dates), "note": tf.constant(texts)}
    np.testing.assert_allclose(serving(raw), x, rtol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="A date must read"):
        serving(raw | {"day": tf.constant(["31.01.2025"] * 4)})


def test_the_card_holds_the_preprocessor(result):
    features = read_model(result.model)[1].preparation.preprocessor.features
    assert [feature.column.kind for feature in features] == ["number", "category", "text"]
    assert features[0].flags_gaps


def test_a_model_of_the_third_format_still_predicts_and_monitors(fixtures):
    path = fixtures / "compare_model_3.keras"
    rows = [(0, "card", "sour"), (4, "wood", ""), (None, "tin", "Soft, sweet"), (2, "card", "hard")]
    new = pd.DataFrame(rows, columns=["hue", "crate", "note"]).assign(picked="2025-01-02")
    stored = {"even": [0.016, 0.9935, 0.9378, 0.5016], "training": [0.0263, 0.9703, 0.8113, 0.5985]}
    for mix, expected in stored.items():
        table = cmikeras.predict(path, new, probabilities=True, mix=mix)
        np.testing.assert_allclose(table.ripe_probability_yes, expected, atol=2e-4)
    mix = cmikeras.monitor(path, new.iloc[[0, 0, 0, 1] * 10])
    assert mix.share["no", "hill"] == pytest.approx(0.726, abs=1e-3)
