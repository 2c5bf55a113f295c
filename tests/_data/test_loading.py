import numpy as np
import pandas as pd
import pytest

from cmikeras._compare.tables import correlations
from cmikeras._data.loading import load_task
from cmikeras.evaluation._folds import one_split

ROW = np.arange(600)
X = np.random.default_rng(0).normal(size=(600, 2)).astype("float32")
LABELS = {"a": ROW % 2, "b": ROW // 2 % 2}


def test_every_kind_of_input_gives_the_same_data(tmp_path):
    frame = pd.DataFrame({"u": X[:, 0], "v": X[:, 1], **LABELS})
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "all.npz", x=X, a=np.array(["no", "yes"])[LABELS["a"]], b=LABELS["b"])
    frame[["a", "b"]].to_csv(tmp_path / "labels.csv", index=False)
    as_table = load_task(frame, attributes=["a", "b"]).digest
    assert load_task(frame, target=["a", "b"]).digest == as_table
    assert load_task(frame[["u", "v"]], frame[["a", "b"]]).digest == as_table
    as_array = load_task(X, LABELS).digest
    assert load_task(tmp_path / "x.npy", tmp_path / "labels.csv").digest == as_array
    assert load_task(tmp_path / "all.npz").digest == as_array
    assert load_task(X + 1, LABELS).digest != as_array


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
        load_task(tmp_path / name, LABELS)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"c": [f"user{row}" for row in ROW]}, "'c'.* looks like an identifier"),
        ({"c": X[:, 0]}, "must all be classes, or all be numbers"),
        ({"c": ROW % 9, "d": ROW % 7, "e": ROW % 5}, "1,260 groups, and the limit is 1,000"),
        (dict.fromkeys("cdefg", ROW % 3), "2 to 6 attributes"),
        ({"c": ROW * 0}, "at least two classes"),
        ({"b": 1 - ROW % 2}, "'a' and 'b' are perfectly correlated"),
        ({"b": ROW // 2 % 3 - 1}, "'b'.* could be a class or a missing label"),
        ({"b": ROW[:10]}, "one length"),
        ({"b": np.eye(2)[ROW % 2]}, "not one-hot"),
    ],
)
def test_labels_that_cannot_be_compared_on_are_explained(labels, message):
    with pytest.raises(ValueError, match=message):
        load_task(X, {**LABELS, **labels})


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
        load_task(x, LABELS)


def drawn(task):
    """The rows of one split, by part, and each part's rows in each group."""
    fold = one_split(task.labelling, task.parts, 0)
    parts = [fold.train, fold.validation, fold.test]
    return parts, [task.labelling.at(rows).counts.tolist() for rows in parts]


def test_the_split_is_disjoint_and_stratified():
    parts, counts = drawn(load_task(X, LABELS))
    assert sorted(np.concatenate(parts)) == ROW.tolist()
    assert counts == [[90] * 4, [30] * 4, [30] * 4]


def test_a_split_column_is_honoured():
    parts = np.array(["Train", "val", "TEST"])[ROW // 200]
    data = load_task(X, {**LABELS, "Split": parts})
    assert [rows.tolist() for rows in drawn(data)[0]] == ROW.reshape(3, 200).tolist()
    assert list(data.groups.labels) == ["a", "b"]
    assert load_task(X, LABELS, split=parts).digest == data.digest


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
        load_task(X, LABELS, split=split)


def test_scarce_complete_rows_go_to_measuring():
    hidden = {"a": np.where(ROW >= 360, -1, LABELS["a"])}
    hidden["b"] = np.where((ROW >= 120) & (ROW < 360), -1, LABELS["b"])
    parts, counts = drawn(load_task(X, hidden))
    assert counts == [[10] * 4] * 3 and len(parts[0]) == 520


def test_correlations_are_pearsons_or_cramers(draw_table):
    frame = draw_table(600).assign(size=ROW % 3)
    frame["ripe"] = frame["ripe"].map({"yes": "hard", "no": "soft"})
    data = load_task(frame, attributes=["colour", "ripe", "size"])
    table = pd.DataFrame(correlations(data.labelling))
    expected = np.corrcoef(data.groups.labels["colour"], data.groups.labels["ripe"])[0, 1]
    assert expected < -0.7
    assert table["correlation"][0] == pytest.approx(expected)
    assert table["measure"].tolist() == ["Pearson", "Cramér's V", "Cramér's V"]


def test_a_nuisance_and_a_subject_are_no_features():
    frame = pd.DataFrame({"u": X[:, 0], "person": ROW // 7, **LABELS})
    task = load_task(frame, target="b", nuisance="a", subject="person")
    assert (list(task.targets), task.nuisances, task.inputs.columns) == (["b"], ["a"], ["u"])


@pytest.mark.parametrize(
    ("column", "ranges"),
    [
        (18 + ROW // 4 % 50, ["lowest to 30", "31 to 42", "43 to 55", "56 to highest"]),
        (np.where(ROW < 500, 0, ROW / 4), ["0", "125 to highest"]),
        (np.minimum(ROW, 40), ["lowest to 39", "40"]),
        (ROW // 2 % 3, ["0", "1", "2"]),
    ],
)
def test_a_numeric_nuisance_is_cut_into_stated_ranges(column, ranges):
    column = np.where(ROW == 599, np.nan, column)
    task = load_task(X, {"a": LABELS["a"], "age": column}, target="a", nuisance="age")
    assert task.groups.classes["age"] == ranges
    assert any("; ".join(ranges) in note for note in task.notes) == (len(ranges) != 3)
    assert task.groups.labels["age"][599] == -1
    for code, name in enumerate(ranges):
        held = column[task.groups.labels["age"] == code]
        extremes = {"lowest": np.nanmin(column), "highest": np.nanmax(column)}
        ends = {float(extremes.get(end, end)) for end in name.split(" to ")}
        assert {held.min(), held.max()} == ends


@pytest.mark.parametrize("split", [None, np.where(ROW < 480, "train", "test")])
def test_a_subject_stays_in_one_part(split):
    labels = {"a": LABELS["a"], "b": np.where(ROW % 5, ROW // 12 % 2, np.nan), "person": ROW // 6}
    task = load_task(X, labels, subject="person", split=split)
    parts, counts = drawn(task)
    people = [set(rows // 6) for rows in parts]
    assert sum(map(len, people)) == 100
    assert 15 <= len(people[1]) <= 25 and np.min(counts) > 10


def test_a_subject_in_two_given_parts_is_refused():
    split = np.where(ROW < 400, "train", "test")
    with pytest.raises(ValueError, match=r"'66' in both train and test .*row 400"):
        load_task(X, {**LABELS, "person": ROW // 6}, subject="person", split=split)


def test_a_part_without_the_target_is_refused():
    labels = {**LABELS, "a": np.where(ROW < 400, LABELS["a"], np.nan)}
    with pytest.raises(ValueError, match=r"no labelled rows for \['test'\]"):
        drawn(load_task(X, labels, target="a", nuisance="b", split=ROW // 200))


def test_one_complete_row_makes_no_groups():
    alone = (ROW % 200 > 0) * (1 + ROW // 4 % 2)
    labels = {n: np.where(alone == k, -1, LABELS[n]) for k, n in enumerate("ab", 1)}
    assert not load_task(X, labels, split=ROW // 200).labelling.has_groups


@pytest.mark.parametrize(
    ("column", "in_a_file"),
    [
        ([False, True], [False, True]),
        ([3, 8], [3, 8]),
        ([0.5, 2.0], [0.5, 2.0]),
        (["3", "8"], [3, 8]),
        (["007", "8"], ["007", "8"]),
        ([" no", " yes"], ["no", "yes"]),
    ],
)
def test_classes_keep_their_own_type(tmp_path, column, in_a_file):
    frame = pd.DataFrame({"u": X[:, 0], "a": column * 300})
    frame.to_csv(tmp_path / "table.csv", index=False)
    for data, expected in ((frame, column), (tmp_path / "table.csv", in_a_file)):
        assert repr(load_task(data, target="a").targets["a"].classes) == repr(expected)
