"""New rows are read as the training rows were, and nothing is lost or changed in silence."""

import errno
import os
import warnings

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import cmikeras

QUICK = {"methods": "joint", "seeds": 1, "steps": 300, "learning_rate": 0.01, "progress": False}
HEADER = "rooms;amount;day"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained on a file with semicolons, decimal commas and the day first. Over 4,500 is a yes."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("new_rows")
    amounts = random.uniform(0, 9000, 800)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(366, size=800), "D")
    columns = {
        "rooms": random.choice(["1", "2", "many", "total"], 800),
        "amount": [f"{each:,.2f}".translate(str.maketrans(".,", ",.")) for each in amounts],
        "day": days.strftime("%d/%m/%Y"),
        "y": (amounts > 4500).astype(int),
        "site": random.integers(2, size=800),
    }
    pd.DataFrame(columns).to_csv(folder / "old.csv", sep=";", index=False)
    cmikeras.compare(folder / "old.csv", target="y", nuisance="site", out=folder, **QUICK)
    return folder


@pytest.fixture(scope="module")
def model(run):
    return cmikeras.load(run)


@pytest.fixture
def read(model, tmp_path):
    """The predictions for a file of these lines, and all that was said."""

    def predict(*lines):
        (tmp_path / "new.csv").write_text("\n".join(lines) + "\n")
        with warnings.catch_warnings(record=True, action="always") as said:
            table = model.predict(tmp_path / "new.csv")
        return table, " ".join(str(each.message) for each in said)

    return predict


def test_a_loaded_model_says_what_it_knows_and_needs_its_file_no_more(run, tmp_path):
    (tmp_path / "model.keras").write_bytes((run / "model.keras").read_bytes())
    model = cmikeras.load(tmp_path)
    (tmp_path / "model.keras").unlink()
    assert (model.columns, model.classes) == (HEADER.split(";"), {"y": [0, 1]})
    row = pd.DataFrame({"rooms": ["1"], "amount": 8000, "day": "2024-03-01"})
    assert cmikeras.predict(model, row, mix="training").y.tolist() == [1]


@pytest.mark.parametrize("index", [[7, 3], ["a", "a"], pd.MultiIndex.from_product([[1], [5, 2]])])
def test_predictions_carry_the_frames_index(model, index):
    new = pd.DataFrame({"rooms": "1", "amount": [8000, 100], "day": "2024-03-01"}, index)
    table = model.predict(new)
    assert table.index.equals(new.index) and table.row.tolist() == [0, 1]
    assert new.assign(guess=table.y).guess.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("lines", "kept", "said"),
    [
        (["many;;", "1;2;", "2;3;", "1;4;"], [2, 3, 4, 5], None),
        (["1;2;", "2;3;", "total;5;"], [2, 3, 4], None),
        ([";EUR;", "1;2;", "2;3;", "1;4;"], [3, 4, 5], "line 2 was left out as a row of units"),
        (["1;2;", "2;3;", "Sum;5;"], [2, 3], "line 4, 'Sum', was left out"),
        (["1;2;", ";;", "2;3;", "", "1;1;"], [2, 4, 6], "left out: line 3, 5"),
    ],
)
def test_no_row_is_lost_in_silence(read, lines, kept, said):
    table, told = read(HEADER, *lines)
    assert table.line.tolist() == kept
    assert said in told if said else "left out" not in told


def test_the_header_is_found_by_the_stored_names(read):
    table, told = read("made;by;the;front;desk", "ROOMS;Amount;day", "1;8.250;", "1;2,5;")
    assert table.y.tolist() == [1, 0] and "read as a title" in told


def test_a_number_keeps_the_format_of_training(read):
    table, told = read(f"{HEADER};unused", "1;8.250;01/02/2024;2.1")
    assert (table.y.tolist(), told) == ([1], "")
    for others in ([], ["1,8000.5,2024-02-01"]):
        table, told = read("rooms,amount,day", "1,8.250,2024-02-01", *others)
        assert (table.y[0], told) == (0, "")


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, "1;8.250;", "1;2.5;"],
        ["rooms,amount,day", "1,8.250,", '1,"2,5",'],
        ["rooms\tamount\tday", "1\t8.250\t2024-02-01"],
    ],
)
def test_no_other_row_changes_what_a_number_means(read, lines):
    with pytest.raises(ValueError, match=r"line 2.*'amount' must be an unambiguous.*'8\.250'"):
        read(*lines)


def test_a_date_in_the_other_order_is_refused(read):
    with pytest.raises(ValueError, match=r"line 3.*'day' must be a date, day first like training"):
        read(HEADER, "1;2;02/03/2024", "1;2;02/25/2024")


@pytest.mark.parametrize(
    ("change", "said"),
    [({"amount": np.nan}, "'amount' has a gap in 12"), ({"rooms": "9"}, "'rooms' has an unknown")],
)
def test_a_column_with_far_more_gaps_or_unknown_words_is_named(model, change, said):
    usual = pd.DataFrame({"rooms": ["1"] * 30, "amount": 500.0, "day": "2024-03-01"})
    with pytest.warns(UserWarning, match=said):
        model.predict(pd.concat([usual, usual[:12].assign(**change)]))
    with warnings.catch_warnings(action="error", category=UserWarning):
        model.predict(pd.concat([usual, usual[:2].assign(**change)]))


def test_a_time_zone_where_training_had_none_is_refused(model):
    with pytest.raises(ValueError, match="'day' must have no time zone"):
        model.predict(pd.DataFrame({"rooms": ["1"], "amount": 5, "day": "2024-03-01 10:00+09:00"}))


def test_an_empty_table_is_called_so(model, read, tmp_path):
    empty = pd.DataFrame(columns=model.columns)
    empty.to_parquet(tmp_path / "empty.parquet")
    for data in (empty, tmp_path / "empty.parquet"):
        with pytest.raises(ValueError, match="an empty table"):
            model.predict(data)
    with pytest.raises(ValueError, match="no rows of data"):
        read(HEADER)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:999] + b"x" + b[1000:]]
)
def test_a_damaged_model_is_called_so(run, tmp_path, damage):
    (tmp_path / "model.keras").write_bytes(damage((run / "model.keras").read_bytes()))
    with pytest.raises(ValueError, match="damaged or incomplete"):
        cmikeras.load(tmp_path)


def test_a_full_disk_is_named_and_the_earlier_file_stays(model, run, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (out := tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"disk is full, so .*out\.csv was not written"):
        model.predict(run / "old.csv", out=out, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_export_takes_a_mix_and_leaves_other_files(model, tmp_path):
    folder = model.export(tmp_path / "serving/1")
    (folder / "variables/notes.txt").write_text("mine")
    served = tf.saved_model.load(model.export(folder, mix="training", overwrite=True))
    assert (folder / "variables/notes.txt").read_text() == "mine"
    assert [path.name for path in folder.parent.iterdir()] == ["1"]
    new = {"rooms": ["1", "many"], "amount": [4400.0, 4600.0], "day": ["2024-03-01", ""]}
    expected = model.predict(pd.DataFrame(new), mix="training", probabilities=True)
    found = served.serve({name: tf.constant(cells) for name, cells in new.items()})
    np.testing.assert_allclose(found["y_probabilities"][:, 1], expected.y_probability_1, atol=1e-5)
