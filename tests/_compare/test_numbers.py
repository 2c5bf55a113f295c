"""Numeric targets, from `compare` to `predict`, `export` and `monitor`."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import cmikeras
from cmikeras.cli import main

ROLES = {"target": "price", "nuisance": "size", "progress": False}
UNIT = 1e6


def draw(rows, correlation, seed=0):
    """The linear task of Funke et al.'s Table 1, with the target in large units."""
    random = np.random.default_rng(seed)
    s = random.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], rows)
    x = s + random.normal(0, 0.1**0.5, s.shape)
    return pd.DataFrame(
        {"a": x[:, 0], "b": x[:, 1], "price": UNIT * (9 + s[:, 0]), "size": s[:, 1]}
    )


def error(model, rows):
    return np.sqrt(np.mean((cmikeras.predict(model, rows).price - rows.price) ** 2))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    table = draw(20_000, 0.8)
    table.loc[::5, "size"] = np.nan
    return cmikeras.compare(table, out=tmp_path_factory.mktemp("numbers"), **ROLES)


def test_the_saved_model_gives_the_papers_cmi_column_and_the_reported_errors(result):
    assert result.leans is True and result.recommended in ("constraint", "cmi")
    model, row = cmikeras.load(result.model), result.table.loc[result.recommended]
    for mix, at in {"as_trained": 0.8, "uncorrelated": 0, "reversed": -0.8}.items():
        found = error(model, draw(20_000, at, seed=1))
        assert 1 - (found / UNIT) ** 2 == pytest.approx(0.909, abs=0.01)
        assert row[f"error_{mix}"] == pytest.approx(found, rel=0.08)
    base = 1 - (result.table.loc["base", ["error_as_trained", "error_uncorrelated"]] / UNIT) ** 2
    assert base.tolist() == pytest.approx([0.919, 0.876], abs=0.012)
    assert result.recommendation in result.report.read_text("utf-8")


def test_it_is_served_and_monitored_in_its_own_units(result, tmp_path, capsys):
    model, new = cmikeras.load(result.model), draw(300, 0.8, seed=2)
    table = model.predict(new)
    assert list(table) == ["row", "price"]
    served = tf.saved_model.load(model.export(tmp_path / "serving"))
    found = served.serve({name: tf.constant(new[name], "float32") for name in "ab"})["price"]
    np.testing.assert_allclose(found, table.price, rtol=1e-5)
    new.assign(b=new.b + 1).to_csv(tmp_path / "new.csv", index=False)
    drift = model.monitor(tmp_path / "new.csv")
    assert drift.drifted.to_dict() == {"b": True, "a": False}
    assert drift.attrs["true_error"]["price"][0] == pytest.approx(error(model, new), rel=0.05)
    assert main(["monitor", str(result.model), str(tmp_path / "new.csv")]) == 0
    assert "True, on the labelled new rows" in capsys.readouterr().out
    for option in ({"mix": "training"}, {"probabilities": True}):
        with pytest.raises(ValueError, match="of numbers"):
            model.predict(new, **option)


def test_new_rows_are_read_in_the_given_encoding(result, tmp_path):
    model, new = cmikeras.load(result.model), draw(300, 0.8, seed=2)
    path = tmp_path / "new.csv"
    new.to_csv(path, index=False, encoding="cp500")  # Not even its digits are ASCII.
    found = model.predict(path, encoding="cp500")
    np.testing.assert_allclose(found.price, model.predict(new).price, rtol=1e-5)
    pd.testing.assert_frame_equal(model.monitor(path, encoding="cp500"), model.monitor(new))


def test_an_independent_nuisance_keeps_base_and_outliers_do_no_harm(tmp_path):
    table = draw(4000, 0).assign(size=np.arange(4000) % 2)
    table.loc[::400, "price"] *= 1000
    result = cmikeras.compare(table, encoder="linear", out=tmp_path, **ROLES)
    assert result.leans is False and result.recommended == "base"
    assert error(result.model, draw(2000, 0, seed=1)) < 0.36 * UNIT
    assert any("10 values of 'price' lie far outside" in note for note in result.notes)


def test_networks_take_numbers_too(tmp_path):
    table = draw(6000, 0.8)
    names = ["base", "cmi", "weights", "constraint"]
    quick = {"seeds": 1, "steps": 600, "learning_rate": 0.01, "out": tmp_path}
    result = cmikeras.compare(table[["a", "b"]].to_numpy(), table, methods=names, **quick, **ROLES)
    errors = result.table.error_reversed
    assert errors["constraint"] < 0.85 * errors["base"]
    assert errors["weights"] < errors["base"]
    with pytest.raises(ValueError, match="'joint', which needs classes"):
        cmikeras.compare(table, methods="joint", overwrite=True, **quick, **ROLES)
