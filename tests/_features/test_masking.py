import pickle

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import cmikeras
from cmikeras import cli
from cmikeras._features.masking import masked, masked_in_graph

CUISINES = ["Thai", "Türkisch", "Sri Lankan"]
SWAPPED = [f"The {each} food was fine" for each in ("thai", "TÜRKISCH", "Sri  Lankan")]
OPTIONS = {"target": "complaint", "text": "text", "methods": "base", "cv": 2, "progress": False}


@pytest.fixture
def reviews():
    random = np.random.default_rng(0)
    complaint = random.random(400) < 0.5
    cuisine = np.where(complaint & (random.random(400) < 0.7), "Thai", random.choice(CUISINES, 400))
    tone = np.where(complaint, *(random.choice([each, "fine"], 400) for each in ("cold", "good")))
    texts = [f"The {cuisine[row]} food was {tone[row]} {row}" for row in range(400)]
    return pd.DataFrame({"text": texts, "complaint": complaint})


def test_whole_words_are_masked_in_any_case_alike_in_python_and_in_a_graph():
    sets = {"x\\1": ["gay", "gay people", "Straße", "é", "c++", "佛教"]}
    expected = {
        "Gay people, GAY gay gay.": "x, x x x.",
        "gaye égay gay's anti-gay": "gaye égay x's anti-x",
        "STRASSE e\u0301 C++ c+": "x x x c+",
        "他信佛教了": "他信x了",
        "": "",
    }
    wanted = [text.replace("x", "x\\1") for text in expected.values()]
    assert masked(expected, sets) == wanted
    found = masked_in_graph(tf.constant(list(expected)), sets).numpy()
    assert [text.decode() for text in found] == wanted


def test_the_saved_model_and_its_export_cannot_tell_the_words_apart(reviews, tmp_path):
    new = pd.DataFrame({"text": [*SWAPPED, "The Thai food was cold"]})

    def chances(**options):
        cmikeras.compare(
            reviews, encoder="linear", out=tmp_path, overwrite=True, **OPTIONS, **options
        )
        return cmikeras.predict(tmp_path, new, probabilities=True).iloc[:, -1].to_numpy()

    assert np.ptp(chances()[:3]) > 0.3
    cured = chances(terms={"cuisine": CUISINES})
    assert np.ptp(cured[:3]) < 1e-6 and cured[3] > cured[0] + 0.2
    export = tf.saved_model.load(cmikeras.export(tmp_path, tmp_path / "export"))
    served = export.serve({"text": tf.constant(new.text.tolist())})["complaint_probabilities"]
    np.testing.assert_allclose(served[:, 1], cured, atol=1e-5)


def test_a_users_estimator_comes_back_with_the_masking(reviews, tmp_path):
    mine = make_pipeline(make_column_transformer((CountVectorizer(), "text")), LogisticRegression())
    result = cmikeras.compare(reviews, estimator=mine, terms=CUISINES, out=tmp_path, **OPTIONS)
    model = pickle.loads(pickle.dumps(result.estimator))
    assert np.ptp(model.predict_proba(pd.DataFrame({"text": SWAPPED}))[:, 1]) == 0


def test_the_command_reads_the_words_from_a_file(reviews, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reviews.to_csv("rows.csv", index=False)
    (tmp_path / "cuisine.txt").write_text("\r\n".join([*CUISINES, ""]), "utf-8-sig")
    words = ["rows.csv", "--target", "complaint", "--text", "text", "--terms", "cuisine.txt"]
    assert cli.main(["compare", *words, "--methods", "base", "--encoder", "linear"]) == 0
    assert "400 of 400 rows hold one" in capsys.readouterr().out
    assert cli.main(["scan", *words, "--model", "cmikeras-report"]) == 0
    assert pd.read_csv("cmikeras-scan/scan.csv", index_col=0).effect["terms:cuisine"] == 0
