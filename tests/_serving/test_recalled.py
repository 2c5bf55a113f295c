"""What a model recalls of how training was written: encoding, century, units and gaps."""

import json
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import cmikeras

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"target": "y", "methods": "base", "encoder": "linear", "seeds": 1, "progress": False}
EPOCH = 1_700_000_000


def draw(rows, seed):
    """Every column says a little of `y`."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=rows)
    hints = random.normal(y, size=(7, rows))
    return pd.DataFrame(
        {
            "city": np.where(hints[0] > 0.5, "Тверь", "Омск"),
            "region": np.where(hints[1] > 0.5, "NA", "EU"),
            "born": pd.Timestamp("1935-01-01") + pd.to_timedelta(1000 * hints[2], "D").round("D"),
            "seen": pd.Timestamp("2025-01-06 12:00Z") + pd.to_timedelta(hints[3], "h").round("s"),
            "wait": pd.to_timedelta(20 + 4 * hints[4], "h").round("s"),
            "stamp": EPOCH + 3 * hints[5],
            "score": np.where(random.random(rows) < 0.2, np.nan, hints[6]),
            "y": y,
        }
    )


NEW = draw(40, 1).drop(columns="y")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recalled")
    draw(600, 0).to_csv(folder / "old.csv", index=False, encoding="cp1251")
    return cmikeras.load(
        cmikeras.compare(folder / "old.csv", encoding="cp1251", out=folder / "run", **QUICK).model
    )


def chances(model, data):
    return model.predict(data, probabilities=True).y_probability_1.to_numpy()


def same(model, data, frame=NEW):
    np.testing.assert_allclose(chances(model, data), chances(model, frame), atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        {"city": "Омск"},
        {"region": NEW.region.replace("NA", None)},
        {"born": NEW.born + pd.DateOffset(years=100)},
        {"seen": NEW.seen + pd.Timedelta(hours=4)},
        {"wait": NEW.wait + pd.Timedelta(hours=4)},
        {"stamp": NEW.stamp + 3},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_column_counts(model, change):
    assert np.abs(chances(model, NEW.assign(**change)) - chances(model, NEW)).max() > 0.02


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8", "utf-16"])
def test_a_file_is_in_trainings_encoding_unless_it_is_in_unicode(model, tmp_path, encoding):
    NEW.to_csv(tmp_path / "new.csv", index=False, encoding=encoding)
    same(model, tmp_path / "new.csv")
    assert model.monitor(tmp_path / "new.csv").attrs["drift"]["city"]["unknown"] == 0


@pytest.mark.parametrize(
    "change",
    [
        {"born": NEW.born.dt.strftime("%d-%b-%y")},
        {"born": NEW.born.dt.strftime("%d.%m.%Y")},
        {"seen": (NEW.seen + pd.Timedelta(hours=2)).dt.strftime("%Y/%m/%d %I:%M:%S %p GMT+2")},
        {"seen": (NEW.seen - pd.Timedelta(hours=5)).dt.strftime("%a %b %d %Y %T GMT-0500 (EST)")},
        {"wait": [str(each.to_pytimedelta()) for each in NEW.wait]},
        {"wait": [each.isoformat() for each in NEW.wait]},
        {"score": NEW.score.fillna(-9999)},
        {"score": NEW.score.astype(object).fillna(".")},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_spelling_gives_the_same_answer(model, change):
    same(model, NEW.assign(**change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"born": ["02/03/1935", "25/03/1935"]}, "row 0.*whether day or month is first"),
        ({"wait": 3600}, "'wait' must be a duration"),
        ({"score": np.inf}, "'score' must be a finite number"),
    ],
)
def test_a_cell_that_training_does_not_explain_is_refused(model, change, message):
    with pytest.raises(ValueError, match=message):
        model.predict(NEW[:2].assign(**change))


def test_json_may_leave_out_a_key_that_had_gaps(model, tmp_path):
    row = json.loads(NEW[:1].drop(columns="score").to_json(orient="records", date_format="iso"))[0]
    (tmp_path / "new.jsonl").write_text(json.dumps(row))
    same(model, tmp_path / "new.jsonl", NEW[:1].assign(score=np.nan))
    del row["stamp"]
    (tmp_path / "new.jsonl").write_text(json.dumps(row))
    with pytest.raises(ValueError, match="names the column 'stamp'"):
        model.predict(tmp_path / "new.jsonl")


def test_the_export_centres_and_finds_gaps_as_predict_does(model, tmp_path):
    cells = {name: tf.constant(NEW[name].astype(str).tolist()) for name in NEW.columns[:4]}
    cells["wait"] = tf.constant(NEW.wait.dt.total_seconds(), "float32")
    cells["stamp"] = tf.constant(NEW.stamp, "float64")
    cells["score"] = tf.constant(NEW.score.fillna(-9999), "float32")
    served = tf.saved_model.load(model.export(tmp_path / "serving"))
    found = served.serve(cells)["y_probabilities"][:, 1]
    np.testing.assert_allclose(found, chances(model, NEW), atol=1e-4)


def test_no_two_threads_are_in_pandas_warning_filters_at_once(model, monkeypatch):
    """The filters belong to the process, so each thread would restore what the other had set."""
    inside, together, enter = set(), [], warnings.catch_warnings.__enter__

    def slowly(self):
        if sys._getframe(1).f_globals["__name__"].startswith("pandas"):
            inside.add(threading.get_ident())
            time.sleep(0.002)
            together.append(len(inside))
            inside.remove(threading.get_ident())
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", slowly)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.predict, [NEW] * 8))
    assert max(together, default=1) == 1
