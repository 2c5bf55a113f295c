import numpy as np
import pandas as pd
import pytest

from cmikeras._compare.data import load_data
from cmikeras._compare.groups import correlations, group_counts

ROW = np.arange(600)
X = np.random.default_rng(0).normal(size=(600, 2)).astype("float32")
LABELS = {"a": ROW % 2, "b": ROW // 2 % 2}


def counts(data):
    return group_counts(data.labels, data.classes, data.split)


def test_every_kind_of_input_gives_the_same_data(tmp_path):
    frame = pd.DataFrame({"u": X[:, 0], "v": X[:, 1], **LABELS})
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "all.npz", x=X, a=np.array(["no", "yes"])[LABELS["a"]], b=LABELS["b"])
    frame[["a", "b"]].to_csv(tmp_path / "labels.csv", index=False)
    others = [
        load_data(frame, attributes=["a", "b"]),
        load_data(frame[["u", "v"]], frame[["a", "b"]]),
        load_data(tmp_path / "x.npy", tmp_path / "labels.csv"),
        load_data(tmp_path / "all.npz"),
    ]
    assert {data.digest for data in others} == {load_data(X, LABELS).digest}
    assert load_data(X + 1, LABELS).digest != others[0].digest


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pkl"])
def test_nothing_is_unpickled(tmp_path, name):
    objects = np.array([Marker(tmp_path / "unpickled")], object)
    with (tmp_path / name).open("wb") as file:
        np.savez(file, x=objects) if name == "x.npz" else np.save(file, objects)
    with pytest.raises(ValueError, match="pickle"):
        load_data(tmp_path / name, LABELS)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"c": [f"user{row}" for row in ROW]}, "'c'.* looks like an identifier"),
        ({"c": X[:, 0]}, "'c'.* looks like a measurement"),
        ({"c": ROW % 60}, "limit is 50 classes"),
        ({"c": ROW % 9, "d": ROW % 11}, "396 groups, and the limit is 256"),
        (dict.fromkeys("cdefg", ROW % 3), "2 to 6 attributes"),
        ({"c": ROW * 0}, "at least two classes"),
        ({"b": 1 - ROW % 2}, "'a' and 'b' are perfectly correlated"),
        ({"b": ROW // 2 % 2 * 2 - 1}, r"only -1 and \+1"),
        ({"b": ROW[:10]}, "one length"),
        ({"b": np.eye(2)[ROW % 2]}, "not one-hot"),
    ],
)
def test_labels_that_cannot_be_compared_on_are_explained(labels, message):
    with pytest.raises(ValueError, match=message):
        load_data(X, {**LABELS, **labels})


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X[:500], "a row for each of the 500 rows"),
        (np.where(ROW[:, None] == 17, np.nan, X), "row 17 holds NaN"),
        (X[:, 0], r"shape \(rows, features"),
        (X.astype(str), "must hold numbers"),
        (np.broadcast_to(np.uint8(0), (600, 1024, 1024)), "the limit is 786,432"),
        ("absent.npy", "does not exist"),
        ({"x": X}, "must be an array"),
    ],
)
def test_bad_inputs_are_refused(x, message):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        load_data(x, LABELS)


def test_the_split_is_disjoint_and_stratified():
    data = load_data(X, LABELS)
    assert sorted(np.concatenate(list(data.split.values()))) == ROW.tolist()
    assert counts(data).to_numpy().tolist() == [[90, 30, 30]] * 4


def test_a_split_column_is_honoured():
    parts = np.array(["Train", "val", "TEST"])[ROW // 200]
    data = load_data(X, {**LABELS, "Split": parts})
    assert [rows.tolist() for rows in data.split.values()] == ROW.reshape(3, 200).tolist()
    assert list(data.labels) == ["a", "b"]
    assert load_data(X, LABELS, split=parts).digest == data.digest


def test_a_missing_validation_set_comes_from_the_training_rows():
    data = load_data(X, LABELS, split=np.where(ROW < 400, "train", "test"))
    assert data.split["test"].tolist() == ROW[400:].tolist()
    assert len(data.split["validation"]) == 80
    assert any("no validation rows" in note for note in data.notes)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (["trian"] * 600, "row 0.*'trian'"),
        (ROW % 2, "only 0 and 1"),
        (np.where(ROW % 2, "train", "test"), "No training row has the class '0' of 'a'"),
    ],
)
def test_a_bad_split_is_refused(split, message):
    with pytest.raises(ValueError, match=message):
        load_data(X, LABELS, split=split)


def test_an_empty_group_is_named():
    data = load_data(X, {"a": LABELS["a"], "b": LABELS["a"] & LABELS["b"]})
    assert any(note.startswith("Empty groups") and "(a: 0, b: 1)" in note for note in data.notes)


def test_scarce_complete_rows_go_to_measuring():
    hidden = {"a": np.where(ROW >= 360, -1, LABELS["a"])}
    hidden["b"] = np.where((ROW >= 120) & (ROW < 360), -1, LABELS["b"])
    data = load_data(X, hidden)
    assert counts(data).to_numpy().tolist() == [[10, 10, 10]] * 4
    assert len(data.split["train"]) == 520


def test_a_handful_of_complete_rows_measure_nothing():
    alone = (ROW >= 16) * (1 + ROW // 4 % 2)
    data = load_data(X, {n: np.where(alone == k, -1, LABELS[n]) for k, n in enumerate("ab", 1)})
    assert not data.has_groups
    assert any("each class is scored alone" in note for note in data.notes)


def test_correlations_are_pearsons_or_cramers(draw_table):
    frame = draw_table(600).assign(size=ROW % 3)
    frame["ripe"] = frame["ripe"].map({"yes": "hard", "no": "soft"})
    data = load_data(frame, attributes=["colour", "ripe", "size"])
    table = correlations(data.labels, data.classes)
    expected = np.corrcoef(data.labels["colour"], data.labels["ripe"])[0, 1]
    assert expected < -0.7
    assert table["correlation"][0] == pytest.approx(expected)
    assert table["measure"].tolist() == ["Pearson", "Cramér's V", "Cramér's V"]
